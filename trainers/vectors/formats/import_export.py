"""Other tools' files of vectors, in and out."""

import mmap
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ....schemas.errors import TextmillError, suggest
from ....schemas.storage.atomic import atomic, write_text
from ....schemas.storage.paths import Location
from ....transforms.text.readers.decoding import Unreadable, decompressed, is_compressed
from ..model import WordVectors
from .fasttext_bin import MAGIC, read_fasttext, write_fasttext
from .readers import is_binary, read_binary, read_text
from .writers import write_binary, write_vectors

_PROJECTOR_FILES = "words.tsv", "projector_config.pbtxt", "vectors.tsv"
_PROJECTOR = 'embeddings {\n  tensor_path: "vectors.tsv"\n  metadata_path: "words.tsv"\n}\n'


def open_file(place: Location) -> WordVectors:
    """The format is known by the content. Queries go to lower case if all the words are in it."""
    try:
        start = next(decompressed(place), b"")
        if start.startswith(MAGIC):
            model = read_fasttext(str(place), _content(place))
        elif is_binary(start):
            model = WordVectors(*read_binary(str(place), _content(place)), lowercase=False)
        else:
            model = WordVectors(*read_text(str(place)), lowercase=False)
    except Unreadable as error:
        raise TextmillError(f"{place}: {error}") from None
    if len(broken := np.flatnonzero(~np.isfinite(model.vectors.sum(axis=1)))):
        raise TextmillError(
            f"{place}: the vector of {model.words[broken[0]]!r} is NaN or infinite."
        )
    model.lowercase = not model.subwords and all(word == word.lower() for word in model.words)
    return model


def _content(place: Location) -> Any:
    if isinstance(place, Path):
        with place.open("rb") as file:
            if not is_compressed(file.read(16)):
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return b"".join(decompressed(place))


def files_of(format: str, place: Location) -> list[Location]:
    """Those that `export` writes."""
    return [place / name for name in _PROJECTOR_FILES] if format == "projector" else [place]


def export(model: WordVectors, format: str, place: Location) -> None:
    if format not in FORMATS:
        raise TextmillError(f"There is no format {format!r}. {suggest(format, FORMATS)}")
    if format == "projector":  # a folder, for `tensorboard --logdir`
        words, config, place = files_of(format, place)
        write_text(words, "".join(f"{word}\n" for word in model.words))
        write_text(config, _PROJECTOR)
    elif isinstance(place, Path) and place.is_dir():
        raise TextmillError(f"{place} is a folder. Name the file to write.")
    elif "word2vec" in format and (spaced := next((w for w in model.words if " " in w), None)):
        raise TextmillError(f"The word {spaced!r} has a space, which {format} cannot hold.")
    with atomic(place) as path:
        FORMATS[format](path, model)


def _write_text(path: Path, model: WordVectors, header: bool = True) -> None:
    with ThreadPoolExecutor(2) as pool:
        write_vectors(path, pa.array(model.words, pa.large_string()), model.vectors, pool, header)


def _write_columns(path: Path, model: WordVectors) -> None:
    import pyarrow.csv

    table = pa.table(list(model.vectors.T.copy()), list(map(str, range(model.vectors.shape[1]))))
    pyarrow.csv.write_csv(
        table, path, pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
    )


FORMATS: dict[str, Callable[[Path, WordVectors], None]] = {
    "word2vec": _write_text,
    "word2vec-binary": lambda path, model: write_binary(path, model.words, model.vectors),
    "glove": lambda path, model: _write_text(path, model, header=False),
    "projector": _write_columns,
    "fasttext": write_fasttext,
}
