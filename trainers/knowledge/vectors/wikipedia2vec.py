"""Wikipedia2Vec (Yamada et al. 2016): skip-gram, and two more losses that bring entities in.

An entity predicts the words around its mentions, and its neighbours in the graph of page links and
triples. Entities have the rows after the words.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ....schemas.errors import TextmillError
from ....schemas.methods.knowledge import Wikipedia2VecSettings
from ....schemas.storage.paths import writable_folder
from ....schemas.workspace.artifacts import Part
from ....transforms.text.kernels.arrays import Ragged, column, numbers
from ....transforms.text.kernels.jit import kernel
from ....transforms.text.kernels.random import mix
from ....transforms.text.knowledge.base import KnowledgeBase
from ...job import Job
from ...vectors.word2vec.kernels import train_pairs
from ...vectors.word2vec.sampling import NoiseDistribution, subsampling_probabilities
from ...vectors.word2vec.text import TrainingText
from ...vectors.word2vec.train import TrainingRound, fit, new_network, save_network
from .model import write_entities

# The default minimum count applies only if it leaves enough entities. Otherwise it is 1.
DEFAULT_MIN_COUNT = 5
MIN_ENTITIES_LEFT = 1000
MAX_TASK_SIZE = 20_000  # in mentions or edges


class Anchors(NamedTuple):
    """One partition's mentions, each with the words on both sides of it."""

    entities: np.ndarray
    before: Ragged
    after: Ragged

    @classmethod
    def read(cls, part: Part) -> "Anchors":
        table = part.table("anchors")
        before = Ragged.of(column(table, "before"))
        after = Ragged.of(column(table, "after"))
        return cls(numbers(table, "entity"), before, after)


class _EntityTask(NamedTuple):
    anchors: Anchors | None  # if None, the range is of the graph's edges
    start: int
    stop: int


def train(job: Job[Wikipedia2VecSettings]) -> None:
    settings = job.settings
    text = TrainingText.of(job)
    base = KnowledgeBase(job.inputs["entities"].parts[0])
    parts = job.inputs["anchors"].parts
    anchors = [Anchors.read(part) for part in parts]
    page_links = (np.stack(part.table("edges").columns, axis=1) for part in parts)
    edges = np.concatenate([base.triples()[:, ::2], *page_links])

    occurrences = np.concatenate([edges.ravel(), *(partition.entities for partition in anchors)])
    counts = np.bincount(occurrences, minlength=len(base))
    kept = _frequent_entities(job, counts)
    first_entity_row = len(text.words)
    entity_rows = np.full(len(base), -1, np.int32)
    entity_rows[kept] = first_entity_row + np.arange(len(kept))
    edge_pairs = _edge_pairs(edges, entity_rows, job.seed)

    network = new_network(job, text, entities=kept)
    entity_noise = NoiseDistribution.of(
        np.ones(len(kept)), 0
    )  # negative entities are drawn uniformly
    keep_probabilities = subsampling_probabilities(text.counts, settings.sample_for(text.size))

    def run_task(task: _EntityTask, learning_rate: float, seed: int) -> None:
        anchors, start, stop = task
        if anchors is None:
            pairs = edge_pairs[start:stop]
            train_pairs(pairs, network, entity_noise, first_entity_row, learning_rate, seed)
        else:
            pairs = _anchor_pairs(
                anchors, start, stop, entity_rows, keep_probabilities, settings.window, seed
            )
            train_pairs(pairs, network, network.noise, 0, learning_rate, seed + 1)

    def train_entities(round: TrainingRound) -> None:
        tasks = list(_tasks_of(round, settings, anchors, len(edge_pairs)))

        def run(number: int) -> None:
            run_task(tasks[number], round.rate, seed=round.seed + 2 * number)

        group = job.process_group
        with ThreadPoolExecutor(job.threads) as pool:
            list(pool.map(run, range(group.rank, len(tasks), group.size)))

    history = fit(job, text, network, also=train_entities)
    vectors = network.inputs[:, : settings.dim]
    job.require_finite(float(vectors.sum()), "at the end")
    save_network(job, network, kept)
    if job.process_group.is_rank_zero:
        with writable_folder(job.out) as out:
            write_entities(out, base, kept, counts[kept], vectors, text.words)
        job.finish({"loss": history[-1]["train/loss"], "entities": len(kept)}, history)


def _frequent_entities(job: Job[Wikipedia2VecSettings], counts: np.ndarray) -> np.ndarray:
    leaves_enough = (counts >= DEFAULT_MIN_COUNT).sum() >= MIN_ENTITIES_LEFT
    min_count = job.settings.min_entity_count or (DEFAULT_MIN_COUNT if leaves_enough else 1)
    entities = np.flatnonzero(counts >= min_count)
    if not len(entities):
        raise TextmillError(
            f"{job.name}: no entity has {min_count} or more mentions and links. See `textmill show "
            "WORKSPACE mentions`, and check min_entity_count."
        )
    return entities


def _edge_pairs(edges: np.ndarray, entity_rows: np.ndarray, seed: int) -> np.ndarray:
    """Returns the edges between kept entities as pairs of rows, both ways round and shuffled."""
    pairs = entity_rows[edges]
    pairs = pairs[(pairs >= 0).all(axis=1)]
    return np.random.default_rng(seed).permutation(np.concatenate([pairs, pairs[:, ::-1]]))


def _tasks_of(
    round: TrainingRound, settings: Wikipedia2VecSettings, anchors: list[Anchors], edge_count: int
) -> Iterator[_EntityTask]:
    """A round of an epoch has its share of each partition's anchors, and of the edges."""
    sources: list[tuple[Anchors | None, int]] = []
    if settings.anchors:
        sources += [(partition, len(partition.entities)) for partition in anchors]
    if settings.graph:
        sources.append((None, edge_count))
    for source, size in sources:
        round_start = size * round.number // round.rounds
        round_stop = size * (round.number + 1) // round.rounds
        for start in range(round_start, round_stop, MAX_TASK_SIZE):
            yield _EntityTask(source, start, min(round_stop, start + MAX_TASK_SIZE))


@kernel
def _anchor_pairs(
    anchors: Anchors,
    first: int,
    stop: int,
    entity_rows: np.ndarray,
    keep_probabilities: np.ndarray,
    window: int,
    seed: int,
) -> np.ndarray:
    """Pairs each mention's entity with the words in a window of random width, subsampled."""
    entities, before, after = anchors
    pairs = np.empty((2 * window * (stop - first), 2), np.int32)
    count = 0
    for mention in range(first, stop):
        entity_row = entity_rows[entities[mention]]
        if entity_row < 0:
            continue
        bits = mix(seed, mention)
        radius = 1 + np.int64(bits >> np.uint64(1)) % window
        for side in range(2):
            is_after = side == 1
            offsets, words = after if is_after else before
            start, end = offsets[mention], offsets[mention + 1]
            if is_after:
                end = min(end, start + radius)
            else:
                start = max(start, end - radius)
            for index in range(start, end):
                bits = mix(bits, 0)
                pairs[count, 0] = entity_row
                pairs[count, 1] = words[index]
                # The pair is always written, and kept by advancing the count, to avoid a branch.
                count += bits < keep_probabilities[words[index]] * 2.0**64
    return pairs[:count]
