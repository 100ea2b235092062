"""Lists the entities that each mention may stand for, with their prior probabilities."""

from typing import NamedTuple

import numpy as np

from .....schemas.config.knowledge import LinkerSettings
from ...kernels.arrays import Ragged, read_only
from ...kernels.jit import bare_kernel, helper
from ...kernels.search import equal_ranges
from ..matches.capitals import WrittenForm, are_in_capitals, case_weight, has_forced_capitals
from ..table.aliases import Aliases, hash_ranges
from ..words.atoms import OPENS, AtomRanges, Atoms


class Candidates(NamedTuple):
    """Each mention's likeliest entity is first. What its priors leave of 1 is for no entity."""

    entities: Ragged
    priors: np.ndarray

    def mention_indices(self) -> np.ndarray:
        """For each candidate, the mention that it belongs to."""
        lengths = self.entities.lengths
        return np.arange(len(lengths)).repeat(lengths)

    def merged(self, others: "Candidates") -> "Candidates":
        """Each mention's candidates, followed by its candidates among the others."""
        owners = np.append(self.mention_indices(), others.mention_indices())
        order = np.argsort(owners, kind="stable")
        entities = np.append(self.entities.values, others.entities.values)[order]
        offsets = self.entities.offsets + others.entities.offsets
        return Candidates(Ragged(offsets, entities), np.append(self.priors, others.priors)[order])


class _Queries(NamedTuple):
    """For each mention, its rows in the table of aliases, and how the text writes it."""

    row_start: np.ndarray
    row_end: np.ndarray
    first_atom: np.ndarray
    spelling: np.ndarray
    lowered_spelling: np.ndarray
    in_capitals: np.ndarray
    known_entity: np.ndarray


def candidates_of(
    atoms: Atoms,
    aliases: Aliases,
    ranges: AtomRanges,
    known_entities: np.ndarray,
    settings: LinkerSettings,
    any_capitals: bool,
) -> Candidates:
    """A mention's known entity, unless that is negative, is always among its candidates."""
    firsts, lasts = ranges
    hashes = hash_ranges(atoms, firsts, lasts)
    row_start, row_end = equal_ranges(aliases.key, hashes.keys)
    queries = _Queries(
        row_start=row_start,
        row_end=row_end,
        first_atom=firsts,
        spelling=hashes.spellings,
        lowered_spelling=hashes.lowered_spellings,
        in_capitals=are_in_capitals(atoms, firsts, lasts) & any_capitals,
        known_entity=read_only(known_entities),
    )
    max_counts = np.minimum(queries.row_end - queries.row_start, settings.candidates) + 1
    offsets = np.zeros(len(firsts) + 1, np.int64)
    entities = np.empty(max_counts.sum(), np.int32)
    priors = np.empty(len(entities), np.float32)
    _rank_candidates(
        atoms.capitals,
        atoms.flags,
        aliases,
        queries,
        settings.candidates,
        settings.min_prior,
        offsets,
        entities,
        priors,
    )
    return Candidates(Ragged(offsets, entities[: offsets[-1]]), priors[: offsets[-1]])


@helper
def _insert_by_weight(
    entities: np.ndarray, weights: np.ndarray, start: int, end: int, entity: int, weight: float
) -> None:
    """Inserts into a range in descending order of weight. Its last entry is overwritten."""
    at = end - 1
    while at > start and weights[at - 1] < np.float32(weight):
        entities[at] = entities[at - 1]
        weights[at] = weights[at - 1]
        at -= 1
    entities[at] = entity
    weights[at] = weight


@bare_kernel
def _rank_candidates(
    capitals: np.ndarray,
    flags: np.ndarray,
    aliases: Aliases,
    queries: _Queries,
    max_candidates: int,
    min_prior: float,
    offsets: np.ndarray,
    entities: np.ndarray,
    priors: np.ndarray,
) -> None:
    """A mention's candidates lie from `start` to `end`. `priors` holds weights until the last."""
    for mention in range(len(offsets) - 1):
        start = end = offsets[mention]
        max_end = start + max_candidates
        atom = queries.first_atom[mention]
        row_end = queries.row_end[mention]
        weight = total = 0.0
        for row in range(queries.row_start[mention], row_end):
            form = WrittenForm(
                queries.spelling[mention],
                queries.lowered_spelling[mention],
                bool(flags[atom] & OPENS),
                has_forced_capitals(capitals, flags, atom),
                queries.in_capitals[mention],
            )
            factor = case_weight(aliases.rule[row], aliases.spelling[row], form)
            weight += aliases.weight[row] * factor
            entity = aliases.entity[row]
            if row + 1 < row_end and aliases.entity[row + 1] == entity:
                continue
            if weight and entity >= 0 and (end < max_end or weight > priors[end - 1]):
                end = min(end + 1, max_end)
                _insert_by_weight(entities, priors, start, end, entity, weight)
            total += weight
            weight = 0.0
        while end > start + 1 and priors[end - 1] < min_prior * total:
            end -= 1

        known = queries.known_entity[mention]
        is_missing = known >= 0
        for at in range(start, end):
            is_missing &= entities[at] != known
        if is_missing:
            end = min(end + 1, max_end)
            weight = min(1.0, priors[end - 2]) if end > start + 1 else 1.0
            entities[end - 1] = known
            priors[end - 1] = weight
            total += weight

        for at in range(start, end):
            priors[at] /= total
        offsets[mention + 1] = end
