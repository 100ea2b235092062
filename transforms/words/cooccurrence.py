"""The `cooccurrence` stage: how often, and how near, each word occurs to each other word."""

from collections.abc import Iterator
from typing import NamedTuple

import apache_beam as beam
import numpy as np

from ...schemas.arrow import tables
from ...schemas.config.refresh import KeptIds
from ...schemas.config.settings import Cooccurrence, Mix
from ...schemas.workspace.artifacts import Part
from ...schemas.workspace.compaction import tiers_of
from ..engine.steps import BeamCollection, Gather, StageTransform
from ..engine.store import PartWriter, Store
from ..text.masking.mixing import scales_of
from ..text.words.cooccurrence import (
    count_rows,
    ranges_to_count,
    weights_of,
)
from ..text.words.lines import END, GAP, ids_of
from .matrix_sums import SumMatrices, matrix_part

# Partitions are counted together up to this many words. Fewer groups leave less to sum.
GROUP_WORDS = 32 << 20
SMALL_LAYER_WORDS = 1 << 18
WEIGHT_SCALE = 1024  # a source's weight is rounded to so many parts, so that counts stay integers


class CountCooccurrences(StageTransform):
    """Takes lines, and gives one part of `cooccurrence` rows for each range of words.

    While the vocabulary is frozen, later batches are counted into layers of their own, whose sum is
    the matrix. A part's `batch` is the number of its layer.
    """

    name = "cooccurrence"

    def __init__(
        self,
        settings: Cooccurrence,
        store: Store,
        mix: Mix | None = None,
        kept: KeptIds | None = None,
    ):
        super().__init__(store)
        self.settings = settings
        self.mix = mix or Mix()
        self.base_batch = kept.batch if kept and not self.mix.weights else None

    def expand(self, input_or_inputs: BeamCollection) -> BeamCollection:
        return (
            input_or_inputs
            | "Gather partitions" >> Gather()
            | "Form groups" >> beam.FlatMap(form_groups, self.mix, self.base_batch)
            | "Join" >> self.each(join_group, self.settings.window)
            | "Count" >> self.each(count_group_range, self.settings)
            | "Sum" >> SumMatrices(self)
        )


class PartitionGroup(NamedTuple):
    """Partitions of one layer and one origin, which are counted together."""

    position: Part  # its batch is the layer, and its index is the group's number in that layer
    partitions: list[Part]
    scale: int  # what each count is multiplied by, or 0 if the sources have no weights
    is_summand: bool  # whether its layer has other groups


def form_groups(
    partitions: list[Part], mix: Mix, base_batch: int | None
) -> Iterator[PartitionGroup]:
    weights = scales_of(partitions, "words", mix)
    layers = tiers_of(partitions, _max_id_count, base_batch, SMALL_LAYER_WORDS)
    for number, layer in enumerate(layers):
        groups = _group_by_origin_and_size(layer)
        for index, group in enumerate(groups):
            scale = max(1, round(weights[group[0].origin] * WEIGHT_SCALE)) if mix.weights else 0
            yield PartitionGroup(Part(batch=number, index=index), group, scale, len(groups) > 1)


def _group_by_origin_and_size(partitions: list[Part]) -> list[list[Part]]:
    groups: list[list[Part]] = []
    size = 0
    for part in sorted(partitions, key=lambda part: part.origin):
        size += _max_id_count(part)
        if not groups or size > GROUP_WORDS or groups[-1][0].origin != part.origin:
            groups.append([])
            size = _max_id_count(part)
        groups[-1].append(part.only("ids"))
    return groups


def _max_id_count(partition: Part) -> int:
    """An upper bound on the number of a partition's ids, from the size of their file."""
    return partition.files["ids"].size // 4


def join_group(group: PartitionGroup, window: int, out: PartWriter) -> Iterator[Part]:
    """Concatenates the group's ids, and yields them once for each range of the matrix's rows.

    Words outside the vocabulary go before distances are taken, as in the code of GloVe's authors.
    Rare words have the most cells, so they go first and leave no long task for the end.
    """
    stream = np.empty(sum(map(_max_id_count, group.partitions)), np.int32)
    size = 0
    counts = np.zeros(2, np.int64)  # of line ends, and then of each word
    for partition in group.partitions:
        ids = ids_of(partition)
        ids = ids[ids != GAP]
        stream[size : size + len(ids)] = ids
        size += len(ids)
        new_counts = np.bincount(ids - END, minlength=len(counts))
        counts = new_counts + np.pad(counts, (0, len(new_counts) - len(counts)))
    files = out.table("ids", tables.WORD_IDS, stream[:size])
    counters = {"scale": group.scale, "is_summand": group.is_summand}
    for start, end in reversed(ranges_to_count(counts[1:], window)):
        yield group.position.with_files(files, start=start, end=end, **counters)


def count_group_range(group: Part, settings: Cooccurrence, out: PartWriter) -> Iterator[Part]:
    start, end, scale = (group.counters[name] for name in ("start", "end", "scale"))
    weight_by_distance, unit = weights_of(settings)
    if scale:
        weight_by_distance = weight_by_distance * scale
        unit *= WEIGHT_SCALE
    sides = 2 if settings.sides == "apart" else 1
    rows = count_rows(ids_of(group), start, end, weight_by_distance, sides)
    if group.counters["is_summand"] and rows.weights.max(initial=0) < 2**32:
        rows = rows._replace(weights=rows.weights.astype(np.uint32))  # a third less to store
    yield matrix_part(group, rows, {"unit": str(unit), "sides": str(sides)}, out)
