"""How much of the training text a network reads."""

from dataclasses import replace
from typing import Any, TypeVar

from ...schemas.config.settings import ModelSettings
from ...schemas.methods.neural import NeuralSettings
from ...transforms.text.tokenizers.shards import token_frequencies
from ..job import Job

Settings = TypeVar("Settings", bound=ModelSettings)


def fitted_to_stream(job: Job[Settings]) -> Job[Settings]:
    """A network's batches grow as `fill` says, and its steps end where `epochs` end its masks."""
    settings = job.settings
    if not (isinstance(settings, NeuralSettings) and "masks" in job.inputs):
        return job
    counters = job.inputs["masks"].counters
    factor = counters.get("examples_per_row", 1)
    sizes = {"batch": factor * settings.batch, "micro_batch": factor * settings.micro_batch}
    settings = settings.model_copy(update=sizes) if factor > 1 else settings
    if not settings.epochs:
        return replace(job, settings=settings)
    rows = counters.get("rows", 0)
    batch = min(settings.batch, rows) or settings.batch
    steps = rows // batch * settings.steps_per_row
    return replace(job, settings=settings.ending_after(steps).model_copy(update={"batch": batch}))


def note_coverage(job: Job[NeuralSettings], metrics: dict[str, Any]) -> None:
    """Adds a note for the user. A token that is read twice counts twice."""
    settings = job.settings
    if not settings.steps:
        return
    # Under truncated BPTT, training may end partway through its last rows.
    steps_in_stream = settings.rows // settings.batch * settings.steps_per_row
    read = job.inputs["masks"].counters["tokens"] * settings.steps // steps_in_stream
    total = int(token_frequencies(job.inputs["shards"].parts).sum())
    reader = "This refresh" if job.last else "Training"
    note = f"{reader} read {read:,} tokens, which is {_amount(read / total)} the training text."
    metrics.setdefault("notes", []).append(note)


def _amount(passes: float) -> str:
    if passes >= 1:
        return f"{passes:,.1f} times"
    return f"{passes:.1%} of" if passes >= 0.001 else "under 0.1% of"
