"""Splits words at learned affixes, so that a tagger's span can start or end inside a word.

The affixes come only from the training examples' `cuts`, and every text is split in the same way.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ..words.clitics import stems_of
from .files import Example
from .words import word_spans_of, words_in

MAX_AFFIX_LENGTH = 40
# An affix is kept if a span ends at it in this share of the training words that have it. This stops
# one slip of an annotator from splitting every plural.
MIN_PRECISION = 0.01
REST_OF_WORD = " "  # A prefix is stored as `berlin ` and a suffix as ` reise`.


@dataclass(frozen=True)
class Affixes:
    known: frozenset[str] = frozenset()
    clitics: bool = False  # If true, words are split at all clitics, even those not seen.

    @classmethod
    def learn(cls, examples: Sequence[Example]) -> "Affixes":
        """Collects the prefix and the suffix at each span edge that falls inside a word."""
        cuts = Counter(cut for example in examples for cut in _labelled_cuts(example))
        if not cuts:
            return cls()
        hits = Counter(affix for word, cut in cuts.elements() for affix in _affixes_at(word, cut))
        word_counts = Counter(word for example in examples for word in words_in(example))
        occurrences = Counter[str]()
        for word, count in word_counts.items():
            for cut in range(1, len(word)):
                for affix in _affixes_at(word, cut):
                    if affix in hits:
                        occurrences[affix] += count

        known = {affix for affix in hits if hits[affix] >= MIN_PRECISION * occurrences[affix]}
        # The rarer side of each cut is always kept, so that every training span can be learned.
        for word, cut in cuts:
            if affixes := _affixes_at(word, cut):
                known.add(min(affixes, key=lambda affix: occurrences[affix]))
        cuts_at_clitics = any(cut in _clitic_edges(word) for word, cut in cuts)
        return cls(frozenset(known), clitics=cuts_at_clitics)

    @classmethod
    def read(cls, lexicon: dict[str, Any]) -> "Affixes":
        return cls(frozenset(lexicon.get("affixes", ())), lexicon.get("clitics", False))

    def as_lexicon(self) -> dict[str, Any]:
        return {"affixes": sorted(self.known), "clitics": self.clitics} if self.known else {}

    def divide(self, example: Example) -> Example:
        """Returns the example with each of its `words` split into pieces."""
        if not self.known:
            return example
        pieces = []
        for start, end in word_spans_of(example):
            cuts = sorted(start + cut for cut in self._cuts(example["text"][start:end]))
            pieces += pairwise([start, *cuts, end])
        return example | {"words": pieces}

    def _cuts(self, word: str) -> set[int]:
        positions = range(1, len(word))
        cuts = {cut for cut in positions if self.known.intersection(_affixes_at(word, cut))}
        return cuts | _clitic_edges(word) if self.clitics else cuts


def _affixes_at(word: str, cut: int) -> list[str]:
    affixes = []
    if cut <= MAX_AFFIX_LENGTH:
        affixes.append(word[:cut].lower() + REST_OF_WORD)
    if len(word) - cut <= MAX_AFFIX_LENGTH:
        affixes.append(REST_OF_WORD + word[cut:].lower())
    return affixes


def _clitic_edges(word: str) -> set[int]:
    return {stem.start or stem.end for stem in stems_of(word)}


def _labelled_cuts(example: Example) -> Iterator[tuple[str, int]]:
    """Yields each word in which a span starts or ends, with the offset of that edge in the word."""
    for cut in example.get("cuts", ()):
        start, end = next(word for word in example["words"] if word[0] < cut < word[1])
        yield example["text"][start:end], cut - start
