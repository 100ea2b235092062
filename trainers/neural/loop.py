"""The one training loop of every neural model. It needs neither Ray nor Beam."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import torch

from ...schemas.memory import retaining_freed_memory
from ...schemas.methods.neural import NeuralSettings
from ..checkpoints import Checkpoints, TrainingCheckpoint
from ..job import Job
from ..metrics_log import History, MetricsLog
from ..timing import time_steps
from .batches import Batch, BatchSource
from .devices import seed_torch, to_device
from .divergence import Health
from .early_stopping import EarlyStopping, StoppingRule
from .loading import Loader, micro_batch_rows, micro_batches
from .noise import StepRandomness, using_randomness
from .objective import Objective
from .optimiser import Optimiser, decay_start, learning_rate_at
from .parallelize import Replica, full_tensor
from .throughput import Speedometer, profiling


def fit(
    job: Job[NeuralSettings],
    build: Callable[[], Objective],
    training: BatchSource,
    validation: BatchSource,
    stopping_rule: StoppingRule | None = None,
    loads_ahead: bool = True,
) -> tuple[Objective, History]:
    """Trains from the last checkpoint, if there is one.

    Every worker gets back the whole network, on the CPU, and its history.
    """
    torch.set_num_threads(job.threads)
    seed_torch(torch.device("cpu"), job.seed)  # Every worker starts alike, on any device.
    run = _Training(job, Replica(build(), job), validation, stopping_rule)
    with retaining_freed_memory():
        if job.settings.budget:
            take_step = partial(train_step, job, run.network, run.optimiser, training)
            time_steps(job, job.settings.budget, take_step)
        run.take_steps(Loader(job, training, loads_ahead))

    trained = _with_weights_of(run.network, build())
    job.require_finite(sum(p.detach().sum().item() for p in trained.parameters()), "at the end")
    return trained.eval(), run.history


class _Training:
    """All that a checkpoint holds, and what is done between two steps."""

    def __init__(
        self,
        job: Job[NeuralSettings],
        network: Replica,
        validation: BatchSource,
        stopping_rule: StoppingRule | None,
    ):
        settings, group = job.settings, job.process_group
        self.job, self.network, self.validation = job, network, validation
        self.optimiser = Optimiser(network.weights, settings, group, network.objective)
        self.stopping = stopping_rule and EarlyStopping(stopping_rule, network, group)
        # Within a period of truncated BPTT, a network has hidden state that no checkpoint holds.
        shared = decay_start(settings) // settings.steps_per_row * settings.steps_per_row
        # From a GPU the arrays are copies, so training can go on while they are written.
        is_copied = network.device.type != "cpu"
        self.checkpoints = Checkpoints(job, settings.steps, shared, in_background=is_copied)
        self.history: History = []
        self.unlogged: History = []  # the metrics of each step since the last record
        self.health = Health()

    def take_steps(self, loader: Loader) -> None:
        job, settings = self.job, self.job.settings
        first_step = self._resume() + 1
        speed = Speedometer(job, self.network)
        log = MetricsLog(job, settings.steps, "steps", self.history)
        with log, loader, self.checkpoints, profiling(job) as mark_step:
            for step in range(first_step, settings.steps + 1):
                is_last = step == settings.steps
                batches = loader.step(step)
                metrics = train_step(job, self.network, self.optimiser, batches, step)
                mark_step()
                speed.count(batches)
                loss = self._checked_loss(step, metrics)
                if self.stopping:
                    log.total = self.stopping.after_step(step, log.history)
                log.advance(step, loss)
                if self.unlogged and (step % settings.log_every == 0 or is_last):
                    log.record(step, self._training_record() | speed.read())
                if len(self.validation) and (step % settings.validate_every == 0 or is_last):
                    log.record(step, self._validation_record(step))
                if self.stopping and step == log.total:
                    self.stopping.keep_best()
                    break
                if step % settings.steps_per_row == 0 or is_last:
                    self._save_if_due(step)

    def _checked_loss(self, step: int, metrics: dict[str, float]) -> float | None:
        """It is None if the step was skipped."""
        job, terms = self.job, self.network.objective.terms
        loss = sum(weight * metrics[term] for term, weight in terms.items())
        is_skipped = not math.isfinite(sum(metrics.values()))
        self.health.note(step, math.nan if is_skipped else loss)
        if not is_skipped:
            self.unlogged.append(metrics)
            return loss
        # After the last step, only a validation could show that the network still works.
        is_unchecked = step == job.settings.steps and not len(self.validation)
        if is_unchecked or self.health.has_diverged(step, job.settings.steps):
            job.require_finite(math.nan, f"at step {step}")
        job.notices.append(f"Step {step:,} is skipped, as its loss or gradient is not finite.")
        return None

    def _training_record(self) -> dict[str, float]:
        steps, self.unlogged = self.unlogged, []
        record = {f"train/{key}": float(np.mean([step[key] for step in steps])) for key in steps[0]}
        skipped = len(self.health.skipped)
        return record | {"train/skipped_steps": skipped} if skipped else record

    def _validation_record(self, step: int) -> dict[str, float]:
        losses = evaluate(self.job, self.network, micro_batches(self.job, self.validation))
        self.job.require_finite(sum(losses.values()), f"in the validation at step {step}")
        return {f"validation/{term}": loss for term, loss in losses.items()}

    def _save_if_due(self, step: int) -> None:
        def gather_state() -> dict[str, np.ndarray]:
            arrays = self.optimiser.arrays(keep=self.job.process_group.is_rank_zero)
            return arrays | self.stopping.arrays() if self.stopping else arrays

        health = self.health
        is_sound = health.is_sound and step not in health.skipped
        after = replace(health, sound_checkpoint=step) if is_sound else health
        notes = {"history": self.history, "recent": self.unlogged, "health": asdict(after)}
        # The checkpoints that outlast a training should not be more than it needs.
        stands_alone = step == self.checkpoints.total or (
            is_sound and step == self.checkpoints.shared
        )
        keep = 0 if stands_alone else health.sound_checkpoint
        if self.checkpoints.save_if_due(step, gather_state, notes, keep):
            self.health = after

    def _resume(self) -> int:
        """Returns the number of steps that have been taken."""
        saved = self.checkpoints.latest() or self._before_divergence()
        if not saved:
            return 0
        self.optimiser.restore(saved.arrays)
        if self.stopping:
            self.stopping.restore(saved.arrays)
        self.history, self.unlogged = saved.notes["history"], saved.notes["recent"]
        self.health = Health(**saved.notes.get("health", {}))
        return saved.step

    def _before_divergence(self) -> TrainingCheckpoint | None:
        """A sound checkpoint of the same training at a higher rate, if possible not its last."""
        if not self.job.diverged:
            return None
        chosen = None
        for index, saved in enumerate(self.checkpoints.newest_first(self.job.diverged)):
            if saved.notes.get("health", {}).get("sound_checkpoint") == saved.step:
                chosen = saved
                if index > 0:
                    break
        if chosen:
            self.job.notices.append(
                f"It diverged at a higher rate, and goes on from step {chosen.step:,} of that run."
            )
        return chosen


def train_step(
    job: Job[NeuralSettings],
    network: Replica,
    optimiser: Optimiser,
    examples: BatchSource,
    step: int,
) -> dict[str, float]:
    """Takes one optimiser step, and returns its mean losses, gradient norm and learning rate.

    A step reads the same rows at any number of workers. It changes no weight unless all its
    results are finite.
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
    for rows, batch in zip(micro_batch_rows(job, start, settings.batch), batches, strict=True):
        if not (rows or objective.uses_all_weights):
            continue
        randomness = StepRandomness.of(objective, job.seed, step, rows or [start])
        with (
            network.accumulating(more_to_come=batch is not batches[-1]),
            using_randomness(randomness),
        ):
            losses = network(batch) / counts
            (loss_weights * losses).sum().backward()
        local_losses += losses.detach()
    network.finish_gradients()

    # They are read together, so that a step waits for the device only once.
    results = torch.stack([optimiser.local_norm().to(local_losses), *local_losses])
    local_norm, *loss_shares = results.tolist()
    gradient_norm = optimiser.clip(local_norm)
    mean_losses = group.sum(loss_shares)
    learning_rate = objective.scheduled_learning_rate() or learning_rate_at(settings, step)
    if math.isfinite(mean_losses.sum() + gradient_norm):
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


def _counts(objective: Objective, batch: Batch) -> np.ndarray:
    counts = objective.counts(batch)
    return np.array([counts[term] for term in objective.terms])


def _with_weights_of(network: Replica, objective: Objective) -> Objective:
    """Copies the trained weights into a new network that is neither sharded nor compiled."""
    weights = {name: full_tensor(weight.detach()).cpu() for name, weight in network.weights.items()}
    objective.load_state_dict(objective.state_dict() | weights)
    return objective
