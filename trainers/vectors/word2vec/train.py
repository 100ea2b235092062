"""Skip-gram and CBOW (Mikolov et al. 2013), and the loop that fastText and the senses share.

An epoch has several rounds. After each, the workers merge what they have learned.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import safe_open

from ....schemas.errors import TextmillError
from ....schemas.methods.vectors import Word2VecSettings
from ....transforms.text.kernels.arrays import Ragged, look_up
from ...checkpoints import Checkpoints
from ...distributed import ProcessGroup
from ...job import Job
from ...metrics_log import History, MetricsLog
from ...tensors import slices
from ..publishing import STATE, initial_vectors, keep_state, publish, require_room
from .kernels import Network, train_windows
from .lanes import new_rows
from .sampling import Noise, keep_chances, thin_out
from .text import Text, sizes_of

LAST_RATE = 1e-4  # of the first
MOST_SOFTMAX_WORDS = 20_000
# A merge costs in proportion to the vocabulary, so a round has this many words for each of those.
ROUND_WORDS, FEWEST_ROUNDS = 50, 10
SHARING = 6
_NONE, _FIRST_ENTITY = np.zeros(0, np.int64), 1 << 32

# A block, its rate and its seed.
Task = tuple[np.void, float, int]
# A stretch of text that has been thinned out, its rate and its seed.
Stretch = tuple[np.ndarray, float, int]


class Round(NamedTuple):
    number: int  # in its epoch
    rounds: int
    rate: float
    seed: int


def train(job: Job) -> None:
    text = Text.of(job)
    net = new_network(job, text)
    history = fit(job, text, net)
    keep_network(job, net)
    publish(job, text.words, net.inputs[:, : job.settings.dim], history)


def new_network(
    job: Job, text: Text, pieces: Ragged | None = None, entities: np.ndarray = _NONE
) -> Network:
    """Both tables have a row for each of the sorted `entities`, after those of the words."""
    settings: Word2VecSettings = job.settings
    more = len(entities)
    words, dim, softmax = len(text.words), settings.dim, settings.loss == "softmax"
    if softmax and words > MOST_SOFTMAX_WORDS:
        raise TextmillError(
            f"{job.name}: the full softmax is for up to {MOST_SOFTMAX_WORDS:,} words, and there "
            f"are {words:,}. Raise words.min_count, or set loss to negative."
        )
    pieces = pieces or Ragged(np.zeros(1, np.int64), np.zeros(0, np.int32))
    rows = max(words + more, int(pieces.values.max(initial=0)) + 1)
    require_room(job, words, 4 * dim * (rows + words + more) * min(2, job.process_group.size))
    inputs, random = new_rows(rows, dim), np.random.default_rng(job.seed)
    for some in slices(inputs.shape):
        inputs[some, :dim] = (random.random((some.stop - some.start, dim), "f") * 2 - 1) / dim
    known, vectors = initial_vectors(job, text.words)
    if len(known) and len(pieces.values):
        lacking = vectors - means_of(inputs, pieces)[known, :dim]
        inputs[known, :dim] += lacking * pieces.lengths[known, None]
    else:
        inputs[known, :dim] = vectors
    noise = Noise.of(text.counts, settings.noise_power)
    negatives = 0 if softmax else settings.negatives
    is_cbow, outputs = job.method == "cbow", new_rows(words + more, dim)
    if state := job.last_file(STATE):
        keys = _keys(words + more, entities)
        restore_rows(state, "keys", keys, inputs=inputs[:, :dim], outputs=outputs[:, :dim])
    return Network(
        inputs,
        outputs,
        pieces,
        int(pieces.lengths.max(initial=0)),
        noise,
        settings.window,
        negatives,
        is_cbow,
        SHARING,
    )


def keep_network(job: Job, net: Network, entities: np.ndarray = _NONE) -> None:
    rows, dim = len(net.outputs), job.settings.dim
    tables = {"inputs": net.inputs[:rows, :dim], "outputs": net.outputs[:, :dim]}
    keep_state(job, tables | {"keys": _keys(rows, entities)})


def _keys(rows: int, entities: np.ndarray) -> np.ndarray:
    return np.append(np.arange(rows - len(entities)), _FIRST_ENTITY + entities)


def restore_rows(path: Path, name: str, keys: np.ndarray, **tables: np.ndarray) -> None:
    """Each row gets the stored one of its key. The file has its sorted keys under `name`."""
    with safe_open(path, "np") as file:
        rows, found = look_up(file.get_tensor(name), keys)
        for own, table in tables.items():
            table[np.flatnonzero(found)] = file.get_tensor(own)[rows[found]]


def means_of(inputs: np.ndarray, pieces: Ragged) -> np.ndarray:
    from scipy.sparse import csr_array

    shares = (1 / pieces.lengths).astype(np.float32).repeat(pieces.lengths)
    return csr_array((shares, *pieces[::-1]), (len(pieces.lengths), len(inputs))) @ inputs


def fit(
    job: Job,
    text: Text,
    net: Network,
    before: History | None = None,
    fits: int = 1,
    also: Callable[[Round], None] | None = None,
) -> History:
    """Of several `fits` in one job, each goes on with the history of those `before` it.

    What a method `also` learns, it learns after each round's text.
    """
    settings: Word2VecSettings = job.settings
    words, before = sizes_of(text.blocks).sum(), before or []
    rounds = min(len(text.blocks), max(FEWEST_ROUNDS, int(words / ROUND_WORDS / len(text.words))))
    epochs = settings.epochs_for(text.size)
    total, earlier = epochs * rounds, int(bool(before))
    checkpoints = Checkpoints(replace(job, folder=job.folder / f"fit-{earlier}"), total, total)
    # Without the padding, which depends on the processor.
    tables = {"inputs": net.inputs[:, : settings.dim], "outputs": net.outputs[:, : settings.dim]}
    saved = checkpoints.latest(into=tables)
    history = saved.notes["history"] if saved else before
    chances, learn = keep_chances(text.counts, settings.sample_for(text.size)), _learner(job, net)

    def stretch(task: Task) -> Stretch:
        block, rate, seed = task
        return thin_out(text.read(block), chances, block["share"], seed), rate, seed + 1

    with MetricsLog(job, round(fits * epochs * words), "words", history) as journal:
        for step in range(saved.step if saved else 0, total):
            tasks, done = _round(job, text, step, rounds, epochs)
            start = (
                [table.copy() for table in tables.values()] if job.process_group.size > 1 else []
            )
            losses, count = job.process_group.sum(
                learn(stretch, tasks[job.process_group.rank :: job.process_group.size])
            )
            if also:
                also(Round(step % rounds, rounds, *tasks[len(tasks) // 2][1:]))
            for table, old in zip(tables.values(), start, strict=False):
                merge(table, old, job.process_group)
            loss = losses / max(1, count)
            job.require_finite(loss, f"in epoch {step // rounds + 1}")
            if count:
                journal.record(len(history) + 1, {"train/loss": loss})
            journal.advance(round((earlier * epochs + done) * words), loss)
            checkpoints.save_if_due(step + 1, lambda: tables, {"history": history})
    if not history:
        raise TextmillError(
            f"{job.name}: no two words of the vocabulary share a line, so there is nothing to "
            "learn from. Add running text, lower words.min_count, or set sample to 0."
        )
    return history


def _round(job: Job, text: Text, step: int, rounds: int, epochs: int) -> tuple[list[Task], float]:
    """Its blocks, each with a rate and a seed, and how many epochs are done after it."""
    epoch, number = divmod(step, rounds)
    random = np.random.default_rng([job.seed, epoch])
    blocks = random.permutation(text.blocks)
    seeds = random.integers(2**62, size=len(blocks))
    shares = sizes_of(blocks) / sizes_of(blocks).sum()
    done = epoch + np.cumsum(shares)
    rates = job.settings.rate * np.maximum(LAST_RATE, 1 - (done - shares / 2) / epochs)
    own = slice(len(blocks) * number // rounds, len(blocks) * (number + 1) // rounds)
    tasks = zip(blocks[own], rates[own].tolist(), seeds[own].tolist(), strict=True)
    return list(tasks), done[own.stop - 1]


def _learner(
    job: Job, net: Network
) -> Callable[[Callable[[Task], Stretch], list[Task]], np.ndarray]:
    if job.compute.vectors_in_torch and not len(net.pieces.values):
        from .torch_steps import learn_in_torch

        return lambda stretch, tasks: learn_in_torch(job, net, map(stretch, tasks))

    def learn(stretch: Callable[[Task], Stretch], tasks: list[Task]) -> np.ndarray:
        def one(task: Task) -> tuple[float, int]:
            ids, rate, seed = stretch(task)
            return train_windows(ids, net, rate, seed)

        pool = ThreadPoolExecutor(job.threads)
        try:
            return np.sum([(0, 0), *pool.map(one, tasks)], axis=0)
        finally:
            pool.shutdown(cancel_futures=True)

    return learn


def merge(table: np.ndarray, old: np.ndarray, team: ProcessGroup) -> None:
    """A row gets the sum of changes that are at right angles, and the mean of equal ones.

    A plain sum would overshoot on common words, and a plain mean would starve the rare ones.
    """
    table -= old
    apart = team.sum(np.einsum("ij,ij->i", table, table))
    team.all_reduce(table)
    together = np.einsum("ij,ij->i", table, table)
    table *= np.minimum(1, apart / np.maximum(together, 1e-30)).astype(np.float32)[:, None]
    table += old
