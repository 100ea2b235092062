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
from ....schemas.storage.paths import to_fill
from ....transforms.text.kernels.arrays import Ragged, column, numbers
from ....transforms.text.kernels.jit import kernel
from ....transforms.text.kernels.random import mix
from ....transforms.text.knowledge.base import KnowledgeBase
from ...job import Job
from ...vectors.word2vec.kernels import train_pairs
from ...vectors.word2vec.sampling import Noise, keep_chances
from ...vectors.word2vec.text import Text
from ...vectors.word2vec.train import Round, fit, keep_network, new_network
from .model import write_entities

USUAL_MIN_COUNT, FEWEST_ENTITIES = 5, 1000
MOST_IN_A_TASK = 20_000  # mentions or edges


class Anchors(NamedTuple):
    entities: np.ndarray
    before: Ragged
    after: Ragged


def train(job: Job) -> None:
    settings: Wikipedia2VecSettings = job.settings
    text, base = Text.of(job), KnowledgeBase(job.inputs["entities"].parts[0])
    parts = job.inputs["anchors"].parts
    anchors = [
        Anchors(numbers(t, "entity"), *(Ragged.of(column(t, side)) for side in ("before", "after")))
        for t in (part.table("anchors") for part in parts)
    ]
    links = (np.stack(part.table("edges").columns, axis=1) for part in parts)
    edges = np.concatenate([base.triples()[:, ::2], *links])
    seen = np.concatenate([edges.ravel(), *(each.entities for each in anchors)])
    counts = np.bincount(seen, minlength=len(base))
    enough = (counts >= USUAL_MIN_COUNT).sum() >= FEWEST_ENTITIES
    least = settings.min_entity_count or (USUAL_MIN_COUNT if enough else 1)
    if not len(kept := np.flatnonzero(counts >= least)):
        raise TextmillError(
            f"{job.name}: no entity has {least} or more mentions and links. See `textmill show "
            "WORKSPACE mentions`, and check min_entity_count."
        )
    words, rows = len(text.words), np.full(len(base), -1, np.int32)
    rows[kept] = words + np.arange(len(kept))
    edges = rows[edges][(rows[edges] >= 0).all(axis=1)]
    edges = np.random.default_rng(job.seed).permutation(np.concatenate([edges, edges[:, ::-1]]))
    net, evenly = new_network(job, text, entities=kept), Noise.of(np.ones(len(kept)), 0)
    chances = keep_chances(text.counts, settings.sample_for(text.size))

    def tasks(turn: Round) -> Iterator[tuple[Anchors | None, slice]]:
        for own in [*anchors * settings.anchors, *[None] * settings.graph]:
            size = len(own.entities if own else edges)
            first, last = (size * n // turn.rounds for n in (turn.number, turn.number + 1))
            for at in range(first, last, MOST_IN_A_TASK):
                yield own, slice(at, min(last, at + MOST_IN_A_TASK))

    def learn_entities(turn: Round) -> None:
        def learn(number: int, task: tuple[Anchors | None, slice]) -> None:
            (own, some), seed = task, turn.seed + 2 * number
            if own is None:
                return train_pairs(edges[some], net, evenly, words, turn.rate, seed)
            pairs = _pairs_of(own, some.start, some.stop, rows, chances, settings.window, seed)
            train_pairs(pairs, net, net.noise, 0, turn.rate, seed + 1)

        numbered = [*enumerate(tasks(turn))][job.process_group.rank :: job.process_group.size]
        with ThreadPoolExecutor(job.threads) as pool:
            list(pool.map(lambda each: learn(*each), numbered))

    history = fit(job, text, net, also=learn_entities)
    vectors = net.inputs[:, : settings.dim]
    job.require_finite(float(vectors.sum()), "at the end")
    keep_network(job, net, kept)
    if job.process_group.is_rank_zero:
        with to_fill(job.out) as out:
            write_entities(out, base, kept, counts[kept], vectors, text.words)
        job.finish({"loss": history[-1]["train/loss"], "entities": len(kept)}, history)


@kernel
def _pairs_of(
    anchors: Anchors,
    first: int,
    last: int,
    rows: np.ndarray,
    chances: np.ndarray,
    window: int,
    seed: int,
) -> np.ndarray:
    """Each mention's entity with the words in a window of random width, thinned out."""
    entities, before, after = anchors
    pairs, count = np.empty((2 * window * (last - first), 2), np.int32), 0
    for at in range(first, last):
        bits = mix(seed, at)
        radius = 1 + np.int64(bits >> np.uint64(1)) % window
        for side in range(2 * (rows[entities[at]] >= 0)):
            offsets, words = after if side else before
            start, end = offsets[at], offsets[at + 1]
            start, end = (
                (start, min(end, start + radius)) if side else (max(start, end - radius), end)
            )
            for place in range(start, end):
                bits = mix(bits, 0)
                pairs[count, 0], pairs[count, 1] = rows[entities[at]], words[place]
                count += bits < chances[words[place]] * 2.0**64
    return pairs[:count]
