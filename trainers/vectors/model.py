"""Published word vectors, in word2vec's text format."""

import unicodedata
from concurrent.futures import Executor
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ...schemas.errors import TextmillError
from ...transforms.text.arrays import pc

_ROWS_AT_ONCE = 4096


class WordVectors:
    """`words` are in falling order of frequency, and `vectors` has a row for each."""

    def __init__(
        self, words: list[str], vectors: np.ndarray, lowercase: bool, normalize: str = "none"
    ):
        self.words, self.vectors, self.lowercase = words, vectors, lowercase
        self._form: Any = normalize.upper()
        self._ids = {word: id for id, word in enumerate(words)}

    @classmethod
    def open(cls, folder: Path, about: dict[str, Any]) -> "WordVectors":
        return cls(
            *read_vectors(folder / "vectors.txt"), about["words"]["lowercase"], about["normalize"]
        )

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return self._fold(word) in self._ids

    def __getitem__(self, word: str) -> np.ndarray:
        return self.vectors[self._id(word)]

    @cached_property
    def normalised(self) -> np.ndarray:
        norms = np.sqrt(np.einsum("ij,ij->i", self.vectors, self.vectors))
        return self.vectors / np.maximum(norms, 1e-30)[:, None]

    def neighbors(self, word: str, count: int = 10) -> list[tuple[str, float]]:
        """The nearest other words, with their cosines."""
        own = self._id(word)
        cosines = self.normalised @ self.normalised[own]
        nearest = [id for id in np.argsort(-cosines)[: count + 1] if id != own][:count]
        return [(self.words[id], float(cosines[id])) for id in nearest]

    def sample_words(self, count: int = 8) -> list[str]:
        """Common words to judge the vectors by, spread out after the function words."""
        common = self.words[: max(len(self) // 10, min(len(self), 200))][:3000]
        words = [word for word in common if len(word.encode()) > 4 and word.isalpha()] or common
        places = np.linspace(len(words) // 20, len(words) - 1, count).astype(int)
        return list(dict.fromkeys(words[place] for place in places))

    def _fold(self, word: str) -> str:
        word = word if self._form == "NONE" else unicodedata.normalize(self._form, word)
        return word.lower() if self.lowercase else word

    def _id(self, word: str) -> int:
        if word not in self:
            near = ", ".join(get_close_matches(self._fold(word), self.words))
            advice = f" Near spellings: {near}." if near else ""
            raise TextmillError(f"{word!r} is not among the {len(self):,} words.{advice}")
        return self._ids[self._fold(word)]


def write_vectors(path: Path, words: pa.Array, vectors: Any, pool: Executor) -> None:
    """Each number has the fewest digits that read back as the same float."""
    dim, space = vectors.shape[1], pa.scalar(" ", pa.large_string())

    def lines(start: int) -> bytes:
        rows = vectors[start : start + _ROWS_AT_ONCE]
        digits = pa.array(rows.ravel()).cast(pa.large_string())
        listed = pa.LargeListArray.from_arrays(np.arange(len(rows) + 1) * dim, digits)
        keys = words.slice(start, len(rows))
        joined = pc.binary_join_element_wise(keys, pc.binary_join(listed, space), space)
        return b"\n".join([*joined.cast(pa.large_binary()).to_pylist(), b""])

    with path.open("wb") as file:
        file.write(f"{len(words)} {dim}\n".encode())
        file.writelines(pool.map(lines, range(0, len(words), _ROWS_AT_ONCE)))


def read_vectors(path: Path) -> tuple[list[str], np.ndarray]:
    with path.open("rb") as file:
        size, dim = map(int, file.readline().split())
        longest = max(map(len, file), default=0)
    types = {"word": pa.large_string()} | dict.fromkeys(map(str, range(dim)), pa.float32())
    batches = pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(skip_rows=1, column_names=[*types], block_size=longest + 2**22),
        pyarrow.csv.ParseOptions(delimiter=" ", quote_char=False),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=[]),
    )
    words, vectors = [], np.empty((size, dim), np.float32)
    for batch in batches:
        rows = slice(len(words), len(words) + len(batch))
        vectors[rows] = np.stack([values.to_numpy() for values in batch.columns[1:]], axis=1)
        words += batch["word"].to_pylist()
    if len(words) != size:
        raise TextmillError(
            f"{path} has {len(words):,} of its {size:,} words. Run its recipe again."
        )
    return words, vectors
