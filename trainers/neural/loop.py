"""The one training loop of every neural model. It needs neither Ray nor Beam."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from ...schemas.models import Neural
from ..checkpoints import Checkpoints
from ..job import Job
from ..journal import Journal
from .examples import Batch, Stream
from .optimiser import Optimiser, decay_start, rate_at


class Objective(nn.Module):
    """A network and its losses. It knows nothing of workers, accumulation or checkpoints.

    It gives each loss as a sum and a count. The loop divides by the count over all workers and
    micro-batches, so splitting a batch leaves the gradient as it is, and no targets add zero.
    """

    terms: tuple[str, ...]

    def counts(self, batch: Batch) -> dict[str, int]:
        raise NotImplementedError

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        raise NotImplementedError


def fit(
    job: Job, build: Callable[[], Objective], training: Stream, validation: Stream
) -> tuple[Any, list[dict[str, float]]]:
    """Trains from the last checkpoint, if there is one. Gives the objective and its history."""
    settings: Neural = job.settings
    torch.set_num_threads(job.threads)
    _seed(job.seed)
    objective = build()
    optimiser = Optimiser(objective, settings)
    checkpoints = Checkpoints(job, settings.steps, shared=decay_start(settings))
    done, notes = 0, {"history": [], "recent": []}
    if saved := checkpoints.latest():
        optimiser.restore(saved.arrays)
        done, notes = saved.step, saved.notes
    recent: list[dict[str, float]] = notes["recent"]

    with Journal(job, settings.steps, "steps", notes["history"]) as journal:
        for step in range(done + 1, settings.steps + 1):
            recent.append(train_step(job, objective, optimiser, training, step))
            journal.advance(step, sum(recent[-1][term] for term in objective.terms))
            if step % settings.log_every == 0 or step == settings.steps:
                means = {name: float(np.mean([r[name] for r in recent])) for name in recent[0]}
                journal.record(step, {f"train/{name}": mean for name, mean in means.items()})
                recent.clear()
            if (step % settings.validate_every == 0 or step == settings.steps) and len(validation):
                losses = evaluate(job, objective, own_batches(job, validation))
                job.require_finite(sum(losses.values()), f"in the validation at step {step}")
                journal.record(step, {f"validation/{name}": v for name, v in losses.items()})
            notes = {"history": journal.history, "recent": recent}
            checkpoints.save_if_due(step, optimiser.arrays, notes)
    job.require_finite(sum(p.detach().sum().item() for p in objective.parameters()), "at the end")
    return objective.eval(), journal.history


def train_step(
    job: Job, objective: Objective, optimiser: Optimiser, examples: Stream, step: int
) -> dict[str, float]:
    """Step s reads the same rows at any number of workers. Gives the mean losses."""
    settings: Neural = job.settings
    _seed(job.seed, step, job.rank)  # for dropout: a checkpoint then needs no random state
    batches = list(own_batches(job, examples, (step - 1) * settings.batch, settings.batch))
    counts: Counter[str] = Counter()
    for batch in batches:
        counts.update(objective.counts(batch))
    totals = _sum_over_workers(job, counts, objective.terms)

    objective.train()
    optimiser.gradient.zero_()
    losses: Counter[str] = Counter()
    for batch in batches:
        shares = {term: loss / max(1, totals[term]) for term, loss in objective(batch).items()}
        torch.stack(list(shares.values())).sum().backward()
        losses.update({term: share.item() for term, share in shares.items()})
    if job.workers > 1:
        dist.all_reduce(optimiser.gradient)
    means = _sum_over_workers(job, losses, objective.terms)
    norm, rate = optimiser.clip(), rate_at(settings, step)
    job.require_finite(sum(means.values()) + norm, f"at step {step}")
    optimiser.step(rate)
    return means | {"gradient_norm": norm, "rate": rate}


def own_batches(
    job: Job, examples: Stream, start: int = 0, size: int | None = None
) -> Iterator[Batch]:
    """This worker's share of `size` rows, or of all, in micro-batches. It may be empty."""
    size = len(examples) if size is None else size
    first, last = (start + size * rank // job.workers for rank in (job.rank, job.rank + 1))
    for at in range(first, last, job.settings.micro_batch):
        yield examples.batch(range(at, min(last, at + job.settings.micro_batch)))


@torch.no_grad()
def evaluate(job: Job, objective: Objective, batches: Iterable[Batch]) -> dict[str, float]:
    """The mean of each loss that has targets, over all workers' batches."""
    objective.eval()
    sums: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for batch in batches:
        sums.update({term: loss.item() for term, loss in objective(batch).items()})
        counts.update(objective.counts(batch))
    losses, totals = (_sum_over_workers(job, own, objective.terms) for own in (sums, counts))
    return {term: losses[term] / totals[term] for term in objective.terms if totals[term]}


def _sum_over_workers(job: Job, own: Counter[str], terms: tuple[str, ...]) -> dict[str, float]:
    values = torch.tensor([own[term] for term in terms], dtype=torch.float64)
    if job.workers > 1:
        dist.all_reduce(values)
    return dict(zip(terms, values.tolist(), strict=True))


def _seed(*numbers: int) -> None:
    torch.default_generator.manual_seed(int(np.random.SeedSequence(numbers).generate_state(1)[0]))
