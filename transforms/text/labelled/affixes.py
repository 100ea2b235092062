"""Where a tagger divides a word, so that a span can start or end inside it.

It learns that from the training examples' `cuts` alone, and divides every text in the same way.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ..words.clitics import stems_of
from .files import Example
from .words import spans_in

LONGEST_AFFIX = 40  # characters
# Of the training words that have an affix, a span must end at it in this share. So one slip of an
# annotator does not divide every plural.
LEAST_PRECISION = 0.01
GAP = " "  # stands for the rest of the word: `berlin `, ` reise`


@dataclass(frozen=True)
class Affixes:
    known: frozenset[str] = frozenset()
    clitics: bool = False  # whether all particles and prefixes count, and not only those seen

    @classmethod
    def learn(cls, examples: Sequence[Example]) -> "Affixes":
        """What stands on either side of the spans' edges within words."""
        cuts = Counter(cut for example in examples for cut in _labelled_cuts(example))
        if not cuts:
            return cls()
        hits = Counter(affix for cut in cuts.elements() for affix in _affixes_at(*cut))
        words = Counter(e["text"][start:end] for e in examples for start, end in spans_in(e))
        uses = Counter[str]()
        for word, count in words.items():
            for at in range(1, len(word)):
                uses.update({affix: count for affix in _affixes_at(word, at) if affix in hits})
        known = {affix for affix in hits if hits[affix] >= LEAST_PRECISION * uses[affix]}
        for cut in cuts:  # the rarer side is always kept, so every training span can be learned
            known.update(sorted(_affixes_at(*cut), key=uses.__getitem__)[:1])
        return cls(frozenset(known), any(at in _clitic_edges(word) for word, at in cuts))

    @classmethod
    def read(cls, lexicon: dict[str, Any]) -> "Affixes":
        return cls(frozenset(lexicon.get("affixes", ())), lexicon.get("clitics", False))

    def as_lexicon(self) -> dict[str, Any]:
        return {"affixes": sorted(self.known), "clitics": self.clitics} if self.known else {}

    def divide(self, example: Example) -> Example:
        """With the pieces of its words as its `words`."""
        if not self.known:
            return example
        pieces = []
        for start, end in spans_in(example):
            cuts = sorted(start + at for at in self._cuts(example["text"][start:end]))
            pieces += pairwise([start, *cuts, end])
        return example | {"words": pieces}

    def _cuts(self, word: str) -> set[int]:
        cuts = {at for at in range(1, len(word)) if self.known.intersection(_affixes_at(word, at))}
        return cuts | _clitic_edges(word) if self.clitics else cuts


def _affixes_at(word: str, at: int) -> list[str]:
    beginning = [word[:at].lower() + GAP] if at <= LONGEST_AFFIX else []
    ending = [GAP + word[at:].lower()] if len(word) - at <= LONGEST_AFFIX else []
    return beginning + ending


def _clitic_edges(word: str) -> set[int]:
    return {stem.start or stem.end for stem in stems_of(word)}


def _labelled_cuts(example: Example) -> Iterator[tuple[str, int]]:
    """Each word that a span starts or ends in, with the place in it."""
    for cut in example.get("cuts", ()):
        start, end = next(word for word in example["words"] if word[0] < cut < word[1])
        yield example["text"][start:end], cut - start
