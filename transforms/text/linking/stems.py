"""Narrows a word to its stem where a mention leaves out a prefix or a particle."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..kernels.arrays import Ragged
from ..words.clitics import Stem, is_chance_stem, stems_of
from ..words.orthography import Orthography
from .aliases import Aliases
from .atoms import WITH_CLITICS, Atoms
from .matching import find_aliases, longest_aliases_with
from .spans import Spans


class Stems(NamedTuple):
    """Those of the words of some texts. Of one word's, the longest comes first."""

    atom: np.ndarray  # of the whole word
    start: np.ndarray
    end: np.ndarray
    entry: np.ndarray
    entries: list[tuple[str, Stem]]  # each distinct word with each of its stems
    alone: Atoms  # a text for each entry: its stem

    @classmethod
    def of(cls, atoms: Atoms, texts: pa.Array, language: str, orthography: Orthography) -> "Stems":
        places = np.flatnonzero(atoms.flags & WITH_CLITICS)
        owners = atoms.text_at(atoms.start[places])
        read = {row: texts[row].as_py() for row in np.unique(owners).tolist()}
        spans = np.stack([atoms.start[places], atoms.end[places]]) - atoms.firsts[owners]
        words = [read[row][a:b] for row, a, b in zip(owners.tolist(), *spans.tolist(), strict=True)]
        distinct = pa.array(words, pa.large_string()).dictionary_encode()

        entries: list[tuple[str, Stem]] = []
        firsts = [0]
        for word in distinct.dictionary.to_pylist():
            entries += ((word, stem) for stem in stems_of(word, language))
            firsts.append(len(entries))
        of_words = Ragged(np.array(firsts), np.arange(len(entries))).as_lists()
        offsets, entry = Ragged.of(of_words.take(distinct.indices))
        atom = places.repeat(np.diff(offsets))
        edges = np.array([stem[:2] for _, stem in entries], np.int64).reshape(-1, 2)
        start, end = edges[entry].T + atoms.start[atom]
        spellings = pa.array([stem.spelling for _, stem in entries], pa.large_string())
        return cls(atom, start, end, entry, entries, Atoms.of(spellings, orthography))


def narrow_to_stems(
    atoms: Atoms, stems: Stems, given: Spans, aliases: Aliases | None, cased: bool
) -> None:
    """Where a `given` mention has the stem's edge, or a longer alias has the stem than the word."""
    has_prefix = stems.start > atoms.start[stems.atom]
    inner = stems.alone.offsets[stems.entry]
    merits = np.zeros(len(inner), np.int64)
    if aliases:
        merits = _gains(atoms, stems, has_prefix, aliases)
    is_given = np.where(
        has_prefix, np.isin(stems.start, given.start), np.isin(stems.end, given.end)
    )
    merits[is_given] = np.iinfo(np.int32).max

    ranked = np.argsort(-merits, kind="stable")[: np.count_nonzero(merits)]
    places, firsts = np.unique(stems.atom[ranked], return_index=True)
    best = ranked[firsts]
    atoms.start[places], atoms.end[places] = stems.start[best], stems.end[best]
    atoms.key[places] = stems.alone.key[inner[best]]
    if cased:
        atoms.capitals[places] = stems.alone.capitals[inner[best]]
        atoms.spelling[places] = stems.alone.spelling[inner[best]]


def _gains(atoms: Atoms, stems: Stems, has_prefix: np.ndarray, aliases: Aliases) -> np.ndarray:
    """How many more atoms an alias covers with each stem than any does with the whole word."""
    keys = stems.alone.key[stems.alone.offsets[stems.entry]]
    lengths = longest_aliases_with(atoms, aliases, stems.atom, keys, has_prefix)
    single = np.unique(stems.entry[lengths == 1]).tolist()
    by_chance = [entry for entry in single if is_chance_stem(*stems.entries[entry])]
    lengths[(lengths == 1) & np.isin(stems.entry, by_chance)] = 0
    if not lengths.any():
        return lengths
    firsts, lasts, *_ = find_aliases(atoms, aliases, np.zeros(0, np.uint64), False)
    nearest = np.searchsorted(lasts, stems.atom, "right")
    firsts, lasts = (np.append(edges, len(atoms.key))[nearest] for edges in (firsts, lasts))
    return np.maximum(lengths - np.where(firsts <= stems.atom, lasts - firsts, 0), 0)
