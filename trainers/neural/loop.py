"""The one training loop of every neural model. It needs neither Ray nor Beam."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import numpy as np
import torch

from ...schemas.memory import reusing_memory
from ...schemas.methods.neural import NeuralSettings
from ..checkpoints import Checkpoints
from ..job import Job
from ..metrics_log import MetricsLog
from .batches import Batch, BatchSource, Groups
from .devices import seed_on, send
from .noise import StepRandomness, using_randomness
from .objective import Objective
from .optimiser import Optimiser, decay_start, learning_rate_at
from .parallelize import Replica, full_tensor


def fit(
    job: Job, build: Callable[[], Objective], training: BatchSource, validation: BatchSource
) -> tuple[Objective, list[dict[str, float]]]:
    """Trains from the last checkpoint, if there is one. Gives the whole network and its history."""
    settings: NeuralSettings = job.settings
    torch.set_num_threads(job.threads)
    seed_on(torch.device("cpu"), job.seed)  # so every worker starts alike, on any device
    network = Replica(build(), job)
    sharing = job.process_group if network.is_sharded else None
    optimiser = Optimiser(network.weights, settings, sharing, network.objective)
    period = settings.period  # within one, a network has a state that no checkpoint holds
    checkpoints = Checkpoints(job, settings.steps, decay_start(settings) // period * period)
    done, notes = 0, {"history": [], "recent": []}
    if saved := checkpoints.latest():
        optimiser.restore(saved.arrays)
        done, notes = saved.step, saved.notes
    recent: list[dict[str, float]] = notes["recent"]

    with reusing_memory(), MetricsLog(job, settings.steps, "steps", notes["history"]) as journal:
        for step in range(done + 1, settings.steps + 1):
            recent.append(train_step(job, network, optimiser, training, step))
            journal.advance(
                step, sum(w * recent[-1][t] for t, w in network.objective.terms.items())
            )
            if step % settings.log_every == 0 or step == settings.steps:
                means = {name: float(np.mean([r[name] for r in recent])) for name in recent[0]}
                journal.record(step, {f"train/{name}": mean for name, mean in means.items()})
                recent.clear()
            if (step % settings.validate_every == 0 or step == settings.steps) and len(validation):
                losses = evaluate(job, network, micro_batches(job, validation))
                job.require_finite(sum(losses.values()), f"in the validation at step {step}")
                journal.record(step, {f"validation/{name}": v for name, v in losses.items()})
            if step % period == 0 or step == settings.steps:
                notes = {"history": journal.history, "recent": recent}
                checkpoints.save_if_due(
                    step, lambda: optimiser.arrays(job.process_group.is_rank_zero), notes
                )

    trained = build()
    learned = {name: full_tensor(weight.detach()).cpu() for name, weight in network.weights.items()}
    trained.load_state_dict(trained.state_dict() | learned)
    job.require_finite(sum(p.detach().sum().item() for p in trained.parameters()), "at the end")
    return trained.eval(), journal.history


def train_step(
    job: Job, network: Replica, optimiser: Optimiser, examples: BatchSource, step: int
) -> dict[str, float]:
    """Step s reads the same rows at any number of workers. Gives the mean losses."""
    settings: NeuralSettings = job.settings
    objective, team = network.objective, job.process_group
    seed_on(network.device, job.seed, step, team.rank)  # so a checkpoint needs no random state
    start = (step - 1) * settings.batch
    batches = list(micro_batches(job, examples, start, settings.batch))
    objective.train().step = step
    totals = team.sum(np.sum([_counts(objective, batch) for batch in batches], axis=0)).clip(1)
    divisors = send(totals.astype(np.float32), network.device)
    # The workers' gradients will be averaged.
    weights = send(team.size * np.array([*objective.terms.values()], np.float32), network.device)

    optimiser.zero_grad()
    losses = torch.zeros_like(divisors)
    for rows, batch in zip(_own_rows(job, start, settings.batch), batches, strict=True):
        noise = StepRandomness.of(objective, job.seed, step, rows or [start])
        with network.accumulating(more_to_come=batch is not batches[-1]), using_randomness(noise):
            shares = network(batch) / divisors
            (weights * shares).sum().backward()
        losses += shares.detach()
    norm, rate = optimiser.clip(), objective.own_rate() or learning_rate_at(settings, step)
    means = team.sum(losses.tolist())
    job.require_finite(means.sum() + norm, f"at step {step}")
    optimiser.step(rate)
    named = dict(zip(objective.terms, means.tolist(), strict=True))
    return named | {"gradient_norm": norm, "rate": rate}


def micro_batches(
    job: Job, examples: BatchSource, start: int = 0, size: int | None = None
) -> Iterator[Batch]:
    """This worker's share of `size` rows, or of all, in micro-batches.

    Workers meet in each one, so those with fewer make up the number with blanks.
    """
    size, group_size = len(examples) if size is None else size, job.settings.group_size
    read = lru_cache(2)(examples.batch)
    for rows in _own_rows(job, start, size):
        batch = read(rows) if rows else read(range(start, start + 1)).blank()
        if rows and isinstance(batch, Batch):  # a task's is a list of items
            groups = _groups(read, rows, range(start, start + size), group_size)
            batch = batch._replace(layout=batch.layout._replace(rows=rows, groups=groups))
        yield batch


def _own_rows(job: Job, start: int, size: int) -> Iterator[range]:
    team, micro_batch = job.process_group, job.settings.micro_batch
    first, last = (start + size * rank // team.size for rank in (team.rank, team.rank + 1))
    for at in range(first, first - (-size // team.size), micro_batch):
        yield range(at, min(last, at + micro_batch))


def _groups(
    read: Callable[[range], Batch], rows: range, full_tensor: range, size: int
) -> Groups | None:
    """They divide the `whole` step or held-out stream, whatever the workers and micro-batches."""
    if not size:
        return None
    numbers, of_row = np.unique((np.array(rows) - full_tensor.start) // size, return_inverse=True)
    return Groups(of_row, [read(full_tensor[n * size : (n + 1) * size]) for n in numbers.tolist()])


@torch.no_grad()
def evaluate(job: Job, network: Replica, batches: Iterable[Batch]) -> dict[str, float]:
    """The mean of each loss that has targets, over all workers' batches."""
    objective = network.objective.eval()
    own = np.zeros((2, len(objective.terms)))
    for batch in batches:
        rows = batch.layout.rows or range(len(batch.layout.ids))
        with using_randomness(
            StepRandomness.of(objective, job.seed, 0, rows)
        ):  # for an objective that samples
            own += [network(batch).tolist(), _counts(objective, batch)]
    losses, totals = job.process_group.sum(own).tolist()
    return {t: loss / n for t, loss, n in zip(objective.terms, losses, totals, strict=True) if n}


def _counts(objective: Objective, batch: Batch) -> np.ndarray:
    counts = objective.counts(batch)
    return np.array([counts[term] for term in objective.terms])
