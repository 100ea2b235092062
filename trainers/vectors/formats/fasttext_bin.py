"""fastText's own model files, in version 12 of their layout."""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....schemas.errors import TextmillError
from ...tensors import slices
from ..model import WordVectors
from ..word2vec.subwords import NgramHasher, SubwordTable
from .readers import FileContent

MAGIC = struct.pack("<i", 793712314)
VERSION = struct.pack("<i", 12)
_ARGUMENTS = struct.Struct("<12id")  # the fields of `_FastTextArguments`
_DICTIONARY = struct.Struct("<3i2q")  # entries, words, labels, tokens, and pruned rows or -1
_ENTRY = struct.Struct("<qb")  # after each word and its NUL: a count, and whether it is a label
_MATRIX = struct.Struct("<?2q")  # whether it is quantised, and its shape
_PRUNED_ROW_BYTES = 8


class _FastTextArguments(NamedTuple):
    """The training arguments in a file's header. Look-ups need only `dim` and the n-grams."""

    dim: int
    window: int = 5
    epochs: int = 5
    min_count: int = 1
    negatives: int = 5
    word_ngrams: int = 1
    loss: int = 2  # negative sampling
    model: int = 2  # skip-gram
    buckets: int = 0
    min_n: int = 0
    max_n: int = 0
    learning_rate_interval: int = 100
    subsampling: float = 1e-4


def write_fasttext(path: Path, model: WordVectors) -> None:
    """It is for look-ups: its counts only keep the words' order, and its outputs are 0."""
    subwords = model.subwords
    if not subwords:
        raise TextmillError("Only a fasttext model has character n-grams. Try word2vec-binary.")
    size, dim = model.vectors.shape
    min_n, max_n, buckets = subwords.hasher
    arguments = _FastTextArguments(dim=dim, buckets=buckets, min_n=min_n, max_n=max_n)
    with path.open("wb") as file:
        file.write(MAGIC + VERSION + _ARGUMENTS.pack(*arguments))
        file.write(_DICTIONARY.pack(size, size, 0, size * (size + 1) // 2, -1))
        for rank, word in enumerate(model.words):
            file.write(word.encode().replace(b"\0", b"_") + b"\0" + _ENTRY.pack(size - rank, 0))

        file.write(_MATRIX.pack(False, size + buckets, dim))
        # fastText takes a word's vector to be the mean of its own row and those of its n-grams.
        sums, counts = subwords.ngram_sums(model.words)
        file.write((model.vectors * (counts[:, None] + 1) - sums).astype("<f4").tobytes())
        for bucket_range in slices((buckets, dim)):
            start, stop = bucket_range.start, bucket_range.stop
            trained = slice(*np.searchsorted(subwords.used, [start, stop]))
            rows = np.zeros((stop - start, dim), "<f4")
            rows[subwords.used[trained] - start] = subwords.rows[trained]
            file.write(rows.tobytes())

        file.write(_MATRIX.pack(False, size, dim) + bytes(4 * size * dim))


def read_fasttext(path: str, data: FileContent) -> WordVectors:
    try:
        arguments, words, inputs = _parse(path, data)
    except (struct.error, ValueError):
        raise TextmillError(f"{path} is cut off or damaged. Replace the file.") from None
    size = len(inputs) - arguments.buckets
    model = WordVectors(words, inputs[:size], lowercase=False)
    if arguments.buckets and arguments.max_n:
        hasher = NgramHasher(arguments.min_n, arguments.max_n, arguments.buckets)
        model.subwords = SubwordTable(hasher, used=np.arange(hasher.buckets), rows=inputs[size:])
        sums, counts = model.subwords.ngram_sums(model.words)
        model.vectors = (model.vectors + sums) / (counts[:, None] + 1).astype(np.float32)
    return model


def _parse(path: str, data: FileContent) -> tuple[_FastTextArguments, list[str], np.ndarray]:
    """Returns the arguments, the words, and the input rows: the words' and then the buckets'."""
    offset = len(MAGIC + VERSION)
    arguments = _FastTextArguments(*_ARGUMENTS.unpack_from(data, offset))
    offset += _ARGUMENTS.size
    entry_count, word_count, _, _, pruned_rows = _DICTIONARY.unpack_from(data, offset)
    offset += _DICTIONARY.size

    entries = []
    for _ in range(entry_count):
        end = data.find(b"\0", offset)
        if end < 0:
            break
        entries.append(data[offset:end].decode(errors="replace"))
        offset = end + 1 + _ENTRY.size

    offset += _PRUNED_ROW_BYTES * max(0, pruned_rows)
    is_quantised, row_count, _ = _MATRIX.unpack_from(data, offset)
    if is_quantised or pruned_rows >= 0:
        raise TextmillError(f"{path} is quantised. Name the .bin or the .vec that it came from.")
    values = np.frombuffer(data, "<f4", row_count * arguments.dim, offset + _MATRIX.size)
    inputs = values.reshape(word_count + arguments.buckets, arguments.dim)
    return arguments, entries[:word_count], inputs
