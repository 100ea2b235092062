"""Opens a file of vectors in any format, and exports a model to one."""

import mmap
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ....schemas.errors import TextmillError, suggest
from ....schemas.storage.atomic import atomic_write, write_text
from ....schemas.storage.paths import Location
from ....transforms.text.readers.decoding import UnreadableError, decompressed, is_compressed
from ..model import WordVectors
from .fasttext_bin import MAGIC, read_fasttext, write_fasttext
from .readers import FileContent, is_binary, read_binary, read_text
from .writers import write_binary, write_vectors

_PROJECTOR_FILES = "words.tsv", "projector_config.pbtxt", "vectors.tsv"
_PROJECTOR_CONFIG = 'embeddings {\n  tensor_path: "vectors.tsv"\n  metadata_path: "words.tsv"\n}\n'


def open_file(location: Location) -> WordVectors:
    """The format is known by the content. Queries are lower-cased if all the words are."""
    try:
        model = _read_any_format(location)
    except UnreadableError as error:
        raise TextmillError(f"{location}: {error}") from None
    not_finite = np.flatnonzero(~np.isfinite(model.vectors.sum(axis=1)))
    if len(not_finite):
        word = model.words[not_finite[0]]
        raise TextmillError(f"{location}: the vector of {word!r} is NaN or infinite.")
    model.lowercase = not model.subwords and all(word == word.lower() for word in model.words)
    return model


def _read_any_format(location: Location) -> WordVectors:
    first_block = next(decompressed(location), b"")
    if first_block.startswith(MAGIC):
        return read_fasttext(str(location), _content(location))
    if is_binary(first_block):
        words, vectors = read_binary(str(location), _content(location))
    else:
        words, vectors = read_text(str(location))
    return WordVectors(words, vectors, lowercase=False)


def _content(location: Location) -> FileContent:
    if isinstance(location, Path):
        with location.open("rb") as file:
            if not is_compressed(file.read(16)):
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return b"".join(decompressed(location))


def exported_files(format: str, location: Location) -> list[Location]:
    """Lists the files that `export` writes."""
    return [location / name for name in _PROJECTOR_FILES] if format == "projector" else [location]


def export(model: WordVectors, format: str, location: Location) -> None:
    if format not in FORMATS:
        raise TextmillError(f"There is no format {format!r}. {suggest(format, FORMATS)}")
    vectors_file = location
    if format == "projector":  # a folder, for `tensorboard --logdir`
        words_file, config_file, vectors_file = exported_files(format, location)
        write_text(words_file, "".join(f"{word}\n" for word in model.words))
        write_text(config_file, _PROJECTOR_CONFIG)
    elif isinstance(location, Path) and location.is_dir():
        raise TextmillError(f"{location} is a folder. Name the file to write.")
    elif format in ("word2vec", "word2vec-binary"):
        for word in model.words:
            if " " in word:
                raise TextmillError(f"The word {word!r} has a space, which {format} cannot hold.")
    with atomic_write(vectors_file) as path:
        FORMATS[format](path, model)


def _write_text(path: Path, model: WordVectors, header: bool = True) -> None:
    with ThreadPoolExecutor(2) as pool:
        write_vectors(path, pa.array(model.words, pa.large_string()), model.vectors, pool, header)


def _write_tsv(path: Path, model: WordVectors) -> None:
    columns = list(model.vectors.T.copy())
    table = pa.table(columns, names=[str(index) for index in range(len(columns))])
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
    pyarrow.csv.write_csv(table, path, options)


FORMATS: dict[str, Callable[[Path, WordVectors], None]] = {
    "word2vec": _write_text,
    "word2vec-binary": lambda path, model: write_binary(path, model.words, model.vectors),
    "glove": lambda path, model: _write_text(path, model, header=False),
    "projector": _write_tsv,
    "fasttext": write_fasttext,
}
