"""fastText's own model files, in version 12 of their layout."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from ....schemas.errors import TextmillError
from ...tensors import slices
from ..model import WordVectors
from ..word2vec.subwords import Hashing, Subwords

MAGIC = struct.pack("<i", 793712314)
VERSION = 12
# dim, window, epochs, least count, negatives, word n-grams, loss, model, buckets, shortest,
# longest, the rate's interval, and the threshold of subsampling.
_SETTINGS = struct.Struct("<12id")
_DICTIONARY = struct.Struct("<3i2q")  # entries, words, labels, tokens, and pruned rows or -1
_ENTRY = struct.Struct("<qb")  # after each word and its NUL: a count, and whether it is a label
_MATRIX = struct.Struct("<?2q")  # whether it is quantised, and its shape
_NEGATIVE_SAMPLING = _SKIP_GRAM = 2


def write_fasttext(path: Path, model: WordVectors) -> None:
    """For looking words up. The counts only keep the words' order, and the outputs are zeros."""
    if not (subwords := model.subwords):
        raise TextmillError("Only a fasttext model has character n-grams. Try word2vec-binary.")
    (words, dim), (shortest, longest, buckets) = model.vectors.shape, subwords.hashing
    how = _NEGATIVE_SAMPLING, _SKIP_GRAM, buckets, shortest, longest
    with path.open("wb") as file:
        file.write(
            MAGIC + struct.pack("<i", VERSION) + _SETTINGS.pack(dim, 5, 5, 1, 5, 1, *how, 100, 1e-4)
        )
        file.write(_DICTIONARY.pack(words, words, 0, words * (words + 1) // 2, -1))
        for rank, word in enumerate(model.words):
            file.write(word.encode().replace(b"\0", b"_") + b"\0" + _ENTRY.pack(words - rank, 0))
        file.write(_MATRIX.pack(False, words + buckets, dim))
        # A word's vector is the mean of its own row and those of its n-grams.
        sums, counts = subwords.sums_of(model.words)
        file.write((model.vectors * (counts[:, None] + 1) - sums).astype("<f4").tobytes())
        for some in slices((buckets, dim)):
            rows = np.zeros((some.stop - some.start, dim), "<f4")
            own = slice(*np.searchsorted(subwords.used, [some.start, some.stop]))
            rows[subwords.used[own] - some.start] = subwords.rows[own]
            file.write(rows.tobytes())
        file.write(_MATRIX.pack(False, words, dim) + bytes(4 * words * dim))


def read_fasttext(path: str, data: Any) -> WordVectors:
    try:
        dim, *_, buckets, shortest, longest, _, _ = _SETTINGS.unpack_from(data, 8)
        entries, size, _, _, pruned = _DICTIONARY.unpack_from(data, at := 8 + _SETTINGS.size)
        at, words = at + _DICTIONARY.size, []
        while len(words) < entries and (end := data.find(b"\0", at)) >= 0:
            words.append(data[at:end].decode(errors="replace"))
            at = end + 1 + _ENTRY.size
        quantised, *shape = _MATRIX.unpack_from(data, at + 8 * max(0, pruned))
        if quantised or pruned >= 0:
            raise TextmillError(
                f"{path} is quantised. Name the .bin or the .vec that it came from."
            )
        rows = np.frombuffer(data, "<f4", shape[0] * dim, at + _MATRIX.size).reshape(
            size + buckets, dim
        )
    except (struct.error, ValueError):
        raise TextmillError(f"{path} is cut off or damaged. Replace the file.") from None
    model = WordVectors(words[:size], rows[:size], lowercase=False)
    if buckets and longest:
        model.subwords = Subwords(
            Hashing(shortest, longest, buckets), np.arange(buckets), rows[size:]
        )
        sums, counts = model.subwords.sums_of(model.words)
        model.vectors = (model.vectors + sums) / (counts[:, None] + 1).astype(np.float32)
    return model
