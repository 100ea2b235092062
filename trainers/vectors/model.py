"""Published word vectors."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file

from ...schemas.errors import TextmillError
from ...transforms.text.words.lines import UNKNOWN_WORD
from ...transforms.text.words.orthography import Orthography
from .formats.writers import read_vectors
from .word2vec.subwords import Hashing, Subwords

Nearest = list[tuple[str, float]]


class Sense(NamedTuple):
    share: float  # of the word's uses, or of its weight on the atoms
    vector: np.ndarray
    neighbors: Nearest


class WordVectors:
    """`words` are in falling order of frequency, and `vectors` has a row for each."""

    def __init__(
        self,
        words: list[str],
        vectors: np.ndarray,
        lowercase: bool,
        normalize: str = "none",
        language: str | None = None,
    ):
        self.words, self.vectors, self.lowercase = words, vectors, lowercase
        self.orthography = Orthography.of(language)
        self.subwords: Subwords | None = None
        self._form: Any = normalize.upper()
        self._ids = {word: id for id, word in reversed(list(enumerate(words)))}
        self._unknown: int | None = None
        self._senses: dict[str, np.ndarray] = {}

    @classmethod
    def open(cls, folder: Path, about: dict[str, Any]) -> "WordVectors":
        return cls.of({path.name: path for path in folder.iterdir()}, about)

    @classmethod
    def of(cls, files: Mapping[str, Path], about: dict[str, Any]) -> "WordVectors":
        words = about["words"]
        reading = words["lowercase"], about["normalize"], words.get("language")
        self = cls(*read_vectors(files["vectors.txt"]), *reading)
        self._unknown = self._ids.get(UNKNOWN_WORD) if words["unknown"] else None
        if "buckets" in about:
            hashing = Hashing(about["min_n"], about["max_n"], about["buckets"])
            self.subwords = Subwords(hashing, **load_file(files["subwords.safetensors"]))
        if "senses" in about:
            self._senses = load_file(files["senses.safetensors"])
        return self

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __contains__(self, word: str) -> bool:
        """Whether it is in the vocabulary. Other words may have vectors too."""
        return self._id(word) is not None

    def __getitem__(self, word: str) -> np.ndarray:
        """An unseen word gets the mean of its n-grams or that of `<unk>`, if there are any."""
        try:
            return self._own_vector(word)
        except TextmillError:
            if self._unknown is None:
                raise
            return self.vectors[self._unknown]

    @cached_property
    def normalised(self) -> np.ndarray:
        return unit_rows(self.vectors)

    @cached_property
    def folded_ids(self) -> dict[str, int]:
        """By lower case, each word's commonest spelling."""
        spell = self.orthography.spell
        return {spell(word): id for id, word in reversed(list(enumerate(self.words)))}

    def neighbors(self, word: str, count: int = 10) -> Nearest:
        """The nearest other words, with their cosines."""
        return self._nearest(self._own_vector(word), [word], count)

    def analogy(self, a: str, b: str, c: str, count: int = 10) -> Nearest:
        """a is to b as c is to these."""
        vectors = unit_rows(np.stack([self._own_vector(word) for word in (a, b, c)]))
        return self._nearest(vectors[1] - vectors[0] + vectors[2], [a, b, c], count)

    def senses(self, word: str, count: int = 10) -> list[Sense]:
        """The largest first, each with its nearest words. A word that was not split has one."""
        if not (found := self._senses):
            raise TextmillError("This model has no senses. Train sense-clusters or sense-atoms.")
        own, places = self._own_vector(word), np.flatnonzero(found["words"] == self._id(word))
        listed = zip(
            found["shares"][places].tolist(), found["vectors"][found["rows"][places]], strict=True
        )
        ordered = sorted(listed, key=lambda sense: -sense[0]) or [(1.0, own)]
        return [Sense(share, v, self._nearest(v, [word], count)) for share, v in ordered]

    def sample_words(self, count: int = 8) -> list[str]:
        """Common words to judge the vectors by, spread out after the function words."""
        common = self.words[: max(len(self) // 10, min(len(self), 200))][:3000]
        words = [word for word in common if len(word.encode()) > 4 and word.isalpha()] or common
        places = np.linspace(len(words) // 20, len(words) - 1, count).astype(int)
        return list(dict.fromkeys(words[place] for place in places))

    def _nearest(self, vector: np.ndarray, but: Iterable[str], count: int) -> Nearest:
        if not vector.any():  # as when none of a word's counts is above chance
            return []
        cosines, given = self.normalised @ unit_rows(vector), set(map(self._id, but))
        nearest = [id for id in np.argsort(-cosines)[: count + len(given)] if id not in given]
        return [(self.words[id], float(cosines[id])) for id in nearest[:count]]

    def _fold(self, word: str) -> str:
        word = word if self._form == "NONE" else unicodedata.normalize(self._form, word)
        return self.orthography.spell(word, self.lowercase)

    def _id(self, word: str) -> int | None:
        return next((self._ids[each] for each in self._spellings(word) if each in self._ids), None)

    def _spellings(self, word: str) -> Iterator[str]:
        """The likeliest first. `new york` stands for `new_york`."""
        yield word
        if word == UNKNOWN_WORD:  # where it does not stand for the rare words, it is the text's
            yield f"\\{word}"
        word = word if self._form == "NONE" else unicodedata.normalize(self._form, word)
        if self.orthography is Orthography.UNICODE:  # other vocabularies keep optional characters
            yield "_".join(Orthography.LEGACY.spell(word, self.lowercase).split())
        yield (folded := self._fold(word))
        yield (folded := "_".join(folded.split()))
        if self.lowercase and word.isupper():  # STRASSE, ΟΔΟΣ
            yield self._by_caseless_form.get(self.orthography.caseless(folded), folded)

    @cached_property
    def _by_caseless_form(self) -> dict[str, str]:
        """The commonest word for each."""
        wide = (word for word in reversed(self.words) if not word.isascii())
        return {self.orthography.caseless(word): word for word in wide}

    def _own_vector(self, word: str) -> np.ndarray:
        if (id := self._id(word)) is not None:
            return self.vectors[id]
        if self.subwords:
            sums, counts = self.subwords.sums_of(["_".join(self._fold(word).split())])
            if sums.any():
                return sums[0] / int(counts[0])
        near = ", ".join(get_close_matches(self._fold(word), self.words))
        advice = f" Near spellings: {near}." if near else ""
        raise TextmillError(f"{word!r} is not among the {len(self):,} words.{advice}")


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Zeros stay zeros."""
    norms = np.sqrt(np.einsum("...j,...j->...", vectors, vectors))
    return vectors / np.maximum(norms, 1e-30)[..., None]
