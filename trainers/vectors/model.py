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
from .split_advice import split_advice
from .word2vec.subwords import NgramHasher, SubwordTable

Neighbors = list[tuple[str, float]]  # words with their cosines, the nearest first


class Sense(NamedTuple):
    share: float  # of the word's uses, or of its weight on the atoms
    vector: np.ndarray
    neighbors: Neighbors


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
        self.words = words
        self.vectors = vectors
        self.lowercase = lowercase
        self.orthography = Orthography.of(language)
        self.subwords: SubwordTable | None = None
        self._unicode_form: Any = normalize.upper()
        self._ids = {word: id for id, word in reversed(list(enumerate(words)))}
        self._split = "whitespace"  # of the training text. Another tool's file does not say
        self._unknown_id: int | None = None
        self._senses: dict[str, np.ndarray] = {}

    @classmethod
    def open(cls, folder: Path, description: dict[str, Any], /) -> "WordVectors":
        return cls.from_files({path.name: path for path in folder.iterdir()}, description)

    @classmethod
    def from_files(cls, files: Mapping[str, Path], description: dict[str, Any]) -> "WordVectors":
        """`description` is the content of the model's `model.json`."""
        word_settings = description["words"]
        words, vectors = read_vectors(files["vectors.txt"])
        model = cls(
            words,
            vectors,
            lowercase=word_settings["lowercase"],
            normalize=description["normalize"],
            language=word_settings.get("language"),
        )
        model._split = word_settings.get("split", model._split)
        if word_settings["unknown"]:
            model._unknown_id = model._ids.get(UNKNOWN_WORD)
        if "buckets" in description:
            hasher = NgramHasher(description["min_n"], description["max_n"], description["buckets"])
            model.subwords = SubwordTable(hasher, **load_file(files["subwords.safetensors"]))
        if "senses" in description:
            model._senses = load_file(files["senses.safetensors"])
        return model

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __contains__(self, word: str) -> bool:
        """Whether the word is in the vocabulary. Other words may have vectors too."""
        return self._id(word) is not None

    def __getitem__(self, word: str) -> np.ndarray:
        """An unseen word gets the mean of its n-grams or the vector of `<unk>`, if there is one."""
        try:
            return self._vector(word)
        except TextmillError:
            if self._unknown_id is None:
                raise
            return self.vectors[self._unknown_id]

    @cached_property
    def normalised(self) -> np.ndarray:
        return unit_rows(self.vectors)

    @cached_property
    def folded_ids(self) -> dict[str, int]:
        """Maps each lower-cased word to the id of its commonest spelling."""
        spell = self.orthography.spell
        return {spell(word): id for id, word in reversed(list(enumerate(self.words)))}

    def neighbors(self, word: str, count: int = 10) -> Neighbors:
        """Returns the nearest other words, with their cosines."""
        return self._nearest(self._vector(word), count, excluded=[word])

    def analogy(self, a: str, b: str, c: str, count: int = 10) -> Neighbors:
        """Returns the words that are to c as b is to a."""
        vectors = unit_rows(np.stack([self._vector(word) for word in (a, b, c)]))
        return self._nearest(vectors[1] - vectors[0] + vectors[2], count, excluded=[a, b, c])

    def senses(self, word: str, count: int = 10) -> list[Sense]:
        """Returns the word's senses, the commonest first. A word that was not split has one."""
        table = self._senses
        if not table:
            raise TextmillError("This model has no senses. Train sense-clusters or sense-atoms.")
        word_vector = self._vector(word)
        entries = np.flatnonzero(table["words"] == self._id(word))
        shares = table["shares"][entries].tolist()
        vectors = table["vectors"][table["rows"][entries]]
        senses = sorted(zip(shares, vectors, strict=True), key=lambda sense: -sense[0])
        return [
            Sense(share, vector, self._nearest(vector, count, excluded=[word]))
            for share, vector in senses or [(1.0, word_vector)]
        ]

    def sample_words(self, count: int = 8) -> list[str]:
        """Picks common words to judge the vectors by, spread out after the function words."""
        common = self.words[: max(len(self) // 10, min(len(self), 200))][:3000]
        words = [word for word in common if len(word.encode()) > 4 and word.isalpha()] or common
        indices = np.linspace(len(words) // 20, len(words) - 1, count).astype(int)
        return list(dict.fromkeys(words[index] for index in indices))

    def _nearest(self, vector: np.ndarray, count: int, excluded: Iterable[str]) -> Neighbors:
        if not vector.any():  # as when none of a word's counts is above chance
            return []
        cosines = self.normalised @ unit_rows(vector)
        excluded_ids = {self._id(word) for word in excluded}
        best = np.argsort(-cosines)[: count + len(excluded_ids)]
        nearest = [id for id in best if id not in excluded_ids]
        return [(self.words[id], float(cosines[id])) for id in nearest[:count]]

    def _normalise_unicode(self, word: str) -> str:
        if self._unicode_form == "NONE":
            return word
        return unicodedata.normalize(self._unicode_form, word)

    def _fold(self, word: str) -> str:
        """Spells the word as the training text would have it."""
        return self.orthography.spell(self._normalise_unicode(word), self.lowercase)

    def _id(self, word: str) -> int | None:
        for spelling in self._spellings(word):
            if spelling in self._ids:
                return self._ids[spelling]
        return None

    def _spellings(self, word: str) -> Iterator[str]:
        """Yields the ways in which the vocabulary may spell a word, the likeliest first."""
        yield word
        if word == UNKNOWN_WORD:  # a literal `<unk>` in the text is stored with a backslash
            yield f"\\{word}"
        word = self._normalise_unicode(word)
        if self.orthography is Orthography.UNICODE:  # other vocabularies keep optional characters
            yield _as_phrase(Orthography.LEGACY.spell(word, self.lowercase))
        folded = self._fold(word)
        yield folded
        phrase = _as_phrase(folded)
        yield phrase
        if self.lowercase and word.isupper():  # STRASSE, ΟΔΟΣ
            yield self._by_caseless_form.get(self.orthography.caseless(phrase), phrase)

    @cached_property
    def _by_caseless_form(self) -> dict[str, str]:
        """Maps each caseless form to its commonest word, for the words that are not ASCII."""
        non_ascii = (word for word in reversed(self.words) if not word.isascii())
        return {self.orthography.caseless(word): word for word in non_ascii}

    def _vector(self, word: str) -> np.ndarray:
        """Unlike `[word]`, it does not fall back on `<unk>`."""
        id = self._id(word)
        if id is not None:
            return self.vectors[id]
        if self.subwords:
            sums, counts = self.subwords.ngram_sums([_as_phrase(self._fold(word))])
            if sums.any():
                return sums[0] / int(counts[0])
        sentences = [f"{word!r} is not among the {len(self):,} words."]
        if near := get_close_matches(self._fold(word), self.words):
            sentences.append(f"Near spellings: {', '.join(near)}.")
        if advice := self._split_advice(word):
            sentences.append(advice)
        raise TextmillError(" ".join(sentences))

    def _split_advice(self, query: str) -> str:
        """Says how to keep the first word of the query that the training text had in pieces."""
        if query == UNKNOWN_WORD:
            return ""
        query = self._normalise_unicode(query)
        if self._split == "unicode" and any("_" in word for word in self.words):
            query = query.replace("_", " ")  # under this split, only phrases have underscores
        advice = (split_advice(word, self._split, self.orthography) for word in query.split())
        return next(filter(None, advice), "")


def _as_phrase(words: str) -> str:
    """A vocabulary has `new york` as `new_york`."""
    return "_".join(words.split())


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Scales each row to length 1. A row of zeros stays so."""
    norms = np.sqrt(np.einsum("...j,...j->...", vectors, vectors))
    return vectors / np.maximum(norms, 1e-30)[..., None]
