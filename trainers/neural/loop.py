"""The one training loop of every neural model. It needs neither Ray nor Beam."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial

import numpy as np
import torch

from ...schemas.memory import retaining_freed_memory
from ...schemas.methods.neural import NeuralSettings
from ..checkpoints import Checkpoints
from ..job import Job
from ..metrics_log import History, MetricsLog
from ..timing import time_steps
from .batches import Batch, BatchSource, Groups
from .devices import seed_torch, to_device
from .early_stopping import EarlyStopping, StoppingRule
from .noise import StepRandomness, using_randomness
from .objective import Objective
from .optimiser import Optimiser, decay_start, learning_rate_at
from .parallelize import Replica, full_tensor


def fit(
    job: Job[NeuralSettings],
    build: Callable[[], Objective],
    training: BatchSource,
    validation: BatchSource,
    stopping_rule: StoppingRule | None = None,
) -> tuple[Objective, History]:
    """Trains from the last checkpoint, if there is one. A stopping rule needs a single worker.

    Every worker gets back the whole network, on the CPU, and its history.
    """
    settings = job.settings
    torch.set_num_threads(job.threads)
    seed_torch(torch.device("cpu"), job.seed)  # Every worker starts alike, on any device.
    network = Replica(build(), job)
    shard_group = job.process_group if network.is_sharded else None
    optimiser = Optimiser(network.weights, settings, shard_group, network.objective)
    stopping = stopping_rule and EarlyStopping(stopping_rule, network)

    def gather_state() -> dict[str, np.ndarray]:
        arrays = optimiser.arrays(keep=job.process_group.is_rank_zero)
        return arrays | stopping.arrays() if stopping else arrays

    if settings.budget:
        with retaining_freed_memory():
            time_steps(job, settings.budget, partial(train_step, job, network, optimiser, training))

    # Within a period of truncated BPTT, a network has hidden state that no checkpoint holds.
    period = settings.steps_per_row
    checkpoints = Checkpoints(job, settings.steps, shared=decay_start(settings) // period * period)
    first_step = 1
    history: History = []
    unlogged: History = []  # the metrics of each step since the last record
    if saved := checkpoints.latest():
        optimiser.restore(saved.arrays)
        if stopping:
            stopping.restore(saved.arrays)
        first_step = saved.step + 1
        history = saved.notes["history"]
        unlogged = saved.notes["recent"]

    with retaining_freed_memory(), MetricsLog(job, settings.steps, "steps", history) as log:
        for step in range(first_step, settings.steps + 1):
            is_last = step == settings.steps
            metrics = train_step(job, network, optimiser, training, step)
            unlogged.append(metrics)
            if stopping:
                log.total = stopping.after_step(step, log.history)
            terms = network.objective.terms
            log.advance(step, sum(weight * metrics[term] for term, weight in terms.items()))
            if step % settings.log_every == 0 or is_last:
                log.record(step, _training_record(unlogged))
                unlogged.clear()
            if (step % settings.validate_every == 0 or is_last) and len(validation):
                losses = evaluate(job, network, micro_batches(job, validation))
                job.require_finite(sum(losses.values()), f"in the validation at step {step}")
                log.record(step, {f"validation/{term}": loss for term, loss in losses.items()})
            if stopping and step == log.total:
                stopping.keep_best()
                break
            if step % period == 0 or is_last:
                notes = {"history": log.history, "recent": unlogged}
                checkpoints.save_if_due(step, gather_state, notes)

    trained = _with_weights_of(network, build())
    job.require_finite(sum(p.detach().sum().item() for p in trained.parameters()), "at the end")
    return trained.eval(), log.history


def train_step(
    job: Job[NeuralSettings],
    network: Replica,
    optimiser: Optimiser,
    examples: BatchSource,
    step: int,
) -> dict[str, float]:
    """Takes one optimiser step, and returns its mean losses, gradient norm and learning rate.

    A step reads the same rows at any number of workers.
    """
    settings = job.settings
    objective = network.objective
    group = job.process_group
    seed_torch(network.device, job.seed, step, group.rank)  # So a checkpoint needs no random state.
    start = (step - 1) * settings.batch
    batches = list(micro_batches(job, examples, start, settings.batch))
    objective.train()
    objective.step = step

    # Each loss is divided by its number of targets over all workers and micro-batches.
    local_counts = np.sum([_counts(objective, batch) for batch in batches], axis=0)
    counts = to_device(group.sum(local_counts).clip(1).astype(np.float32), network.device)
    # The workers' gradients will be averaged, and multiplying by their number makes that a sum.
    term_weights = np.array(list(objective.terms.values()), np.float32)
    loss_weights = to_device(group.size * term_weights, network.device)

    optimiser.zero_grad()
    local_losses = torch.zeros_like(counts)
    for rows, batch in zip(_micro_batch_rows(job, start, settings.batch), batches, strict=True):
        randomness = StepRandomness.of(objective, job.seed, step, rows or [start])
        with (
            network.accumulating(more_to_come=batch is not batches[-1]),
            using_randomness(randomness),
        ):
            losses = network(batch) / counts
            (loss_weights * losses).sum().backward()
        local_losses += losses.detach()

    gradient_norm = optimiser.clip()
    mean_losses = group.sum(local_losses.tolist())
    job.require_finite(mean_losses.sum() + gradient_norm, f"at step {step}")
    learning_rate = objective.scheduled_learning_rate() or learning_rate_at(settings, step)
    optimiser.step(learning_rate)
    metrics = dict(zip(objective.terms, mean_losses.tolist(), strict=True))
    return metrics | {"gradient_norm": gradient_norm, "rate": learning_rate}


@torch.no_grad()
def evaluate(
    job: Job[NeuralSettings], network: Replica, batches: Iterable[Batch]
) -> dict[str, float]:
    """The mean of each loss that has targets, over all workers' batches."""
    objective = network.objective.eval()
    local_sums = np.zeros((2, len(objective.terms)))  # the losses, and the counts
    for batch in batches:
        rows = batch.layout.rows or range(len(batch.layout.ids))
        # Dropout is off, but an objective may still sample.
        with using_randomness(StepRandomness.of(objective, job.seed, step=0, rows=rows)):
            local_sums += [network(batch).tolist(), _counts(objective, batch)]
    losses, counts = job.process_group.sum(local_sums).tolist()
    by_term = zip(objective.terms, losses, counts, strict=True)
    return {term: loss / count for term, loss, count in by_term if count}


def micro_batches(
    job: Job[NeuralSettings], examples: BatchSource, start: int = 0, size: int | None = None
) -> Iterator[Batch]:
    """This worker's share of `size` rows from `start`, or of all rows, in micro-batches.

    Workers communicate in each micro-batch, so those with fewer make up the number with blanks.
    """
    if size is None:
        size = len(examples)
    read = lru_cache(2)(examples.batch)
    for rows in _micro_batch_rows(job, start, size):
        batch = read(rows) if rows else read(range(start, start + 1)).blank()
        if rows and isinstance(batch, Batch):  # A fine-tuning task's batch is a list of items.
            groups = _groups(read, rows, range(start, start + size), job.settings.group_size)
            batch = batch._replace(layout=batch.layout._replace(rows=rows, groups=groups))
        yield batch


def _micro_batch_rows(job: Job[NeuralSettings], start: int, size: int) -> Iterator[range]:
    """Every worker gets equally many ranges, so a worker's last one may be empty."""
    group = job.process_group
    micro_batch = job.settings.micro_batch
    share_start = start + size * group.rank // group.size
    share_end = start + size * (group.rank + 1) // group.size
    largest_share = math.ceil(size / group.size)
    for row in range(share_start, share_start + largest_share, micro_batch):
        yield range(row, min(share_end, row + micro_batch))


def _groups(
    read: Callable[[range], Batch], rows: range, all_rows: range, group_size: int
) -> Groups | None:
    """The groups that `rows` belong to.

    Groups divide `all_rows`, the whole step or held-out stream, so they do not depend on the
    workers or the micro-batches.
    """
    if not group_size:
        return None
    group_of_row = (np.array(rows) - all_rows.start) // group_size
    indices, index_of_row = np.unique(group_of_row, return_inverse=True)
    starts = (indices * group_size).tolist()
    return Groups(index_of_row, [read(all_rows[start : start + group_size]) for start in starts])


def _counts(objective: Objective, batch: Batch) -> np.ndarray:
    counts = objective.counts(batch)
    return np.array([counts[term] for term in objective.terms])


def _training_record(steps: History) -> dict[str, float]:
    return {f"train/{name}": float(np.mean([step[name] for step in steps])) for name in steps[0]}


def _with_weights_of(network: Replica, objective: Objective) -> Objective:
    """Copies the trained weights into a new network that is neither sharded nor compiled."""
    weights = {name: full_tensor(weight.detach()).cpu() for name, weight in network.weights.items()}
    objective.load_state_dict(objective.state_dict() | weights)
    return objective
