"""Narrows a word to its stem where a mention leaves out a prefix or a particle."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...kernels.arrays import Ragged
from ...words.clitics import Stem, is_false_stem, stems_of
from ...words.orthography import Orthography
from ..matches.matching import find_aliases, longest_aliases_with
from ..spans import MentionSpans
from ..table.aliases import Aliases
from .atoms import WITH_CLITICS, Atoms

_ANNOTATED_SCORE = np.iinfo(np.int32).max


class Stems(NamedTuple):
    """Every possible stem of every word in some texts. A word's longest stem comes first."""

    atom: np.ndarray  # the index of the whole word's atom
    start: np.ndarray
    end: np.ndarray
    entry: np.ndarray  # an index into `entries`
    entries: list[tuple[str, Stem]]  # each distinct word with each of its stems
    entry_atoms: Atoms  # each entry's stem as a text of its own

    @classmethod
    def of(cls, atoms: Atoms, texts: pa.Array, language: str, orthography: Orthography) -> "Stems":
        word_atoms = np.flatnonzero(atoms.flags & WITH_CLITICS)
        words = _texts_of_atoms(atoms, word_atoms, texts).dictionary_encode()

        entries: list[tuple[str, Stem]] = []
        entry_offsets = [0]
        for word in words.dictionary.to_pylist():
            entries += ((word, stem) for stem in stems_of(word, language))
            entry_offsets.append(len(entries))
        entries_by_word = Ragged(np.array(entry_offsets), np.arange(len(entries))).as_lists()
        offsets, entry = Ragged.of(entries_by_word.take(words.indices))

        atom = word_atoms.repeat(np.diff(offsets))
        spans_in_word = np.array([(stem.start, stem.end) for _, stem in entries], np.int64)
        start, end = spans_in_word.reshape(-1, 2)[entry].T + atoms.start[atom]
        spellings = pa.array([stem.spelling for _, stem in entries], pa.large_string())
        return cls(atom, start, end, entry, entries, Atoms.of(spellings, orthography))


def narrow_to_stems(
    atoms: Atoms, stems: Stems, annotated: MentionSpans, aliases: Aliases | None, cased: bool
) -> None:
    """Replaces words in `atoms` by their best stems.

    A stem is taken if an annotated mention has its edge, or if it matches a longer alias than the
    whole word does.
    """
    has_prefix = stems.start > atoms.start[stems.atom]
    if aliases:
        scores = _alias_gains(atoms, stems, has_prefix, aliases)
    else:
        scores = np.zeros(len(stems.atom), np.int64)
    is_annotated = np.where(
        has_prefix, np.isin(stems.start, annotated.start), np.isin(stems.end, annotated.end)
    )
    scores[is_annotated] = _ANNOTATED_SCORE

    ranked = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
    words, first_ranks = np.unique(stems.atom[ranked], return_index=True)
    best = ranked[first_ranks]
    replacements = stems.entry_atoms.offsets[stems.entry[best]]
    atoms.start[words] = stems.start[best]
    atoms.end[words] = stems.end[best]
    atoms.key[words] = stems.entry_atoms.key[replacements]
    if cased:
        atoms.capitals[words] = stems.entry_atoms.capitals[replacements]
        atoms.spelling[words] = stems.entry_atoms.spelling[replacements]


def _texts_of_atoms(atoms: Atoms, indices: np.ndarray, texts: pa.Array) -> pa.Array:
    rows = atoms.text_at(atoms.start[indices])
    strings = {row: texts[row].as_py() for row in np.unique(rows).tolist()}
    starts = atoms.start[indices] - atoms.firsts[rows]
    ends = atoms.end[indices] - atoms.firsts[rows]
    spans = zip(rows.tolist(), starts.tolist(), ends.tolist(), strict=True)
    return pa.array([strings[row][start:end] for row, start, end in spans], pa.large_string())


def _alias_gains(
    atoms: Atoms, stems: Stems, has_prefix: np.ndarray, aliases: Aliases
) -> np.ndarray:
    """How many more atoms an alias covers with each stem than any does with the whole word."""
    keys = stems.entry_atoms.key[stems.entry_atoms.offsets[stems.entry]]
    with_stem = longest_aliases_with(atoms, aliases, stems.atom, keys, has_prefix)
    is_whole_alias = with_stem == 1
    suspects = np.unique(stems.entry[is_whole_alias]).tolist()
    false_stems = [entry for entry in suspects if is_false_stem(*stems.entries[entry])]
    with_stem[is_whole_alias & np.isin(stems.entry, false_stems)] = 0
    if not with_stem.any():
        return with_stem

    firsts, lasts, _, _ = find_aliases(atoms, aliases, np.zeros(0, np.uint64), any_capitals=False)
    nearest = np.searchsorted(lasts, stems.atom, "right")
    firsts = np.append(firsts, len(atoms.key))[nearest]
    lasts = np.append(lasts, len(atoms.key))[nearest]
    with_word = np.where(firsts <= stems.atom, lasts - firsts, 0)
    return np.maximum(with_stem - with_word, 0)
