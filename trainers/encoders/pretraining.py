"""From an objective to a published encoder: train it, see whether it reads context, export it."""

from typing import Any, cast

import numpy as np

from ...schemas.models import SIZES
from ...schemas.places import to_fill
from ...transforms.text.bpe import FIRST_BYTE
from ...transforms.text.shards import token_frequencies
from ..job import Job
from ..neural.devices import memory_advice
from ..neural.examples import Batch, Examples
from ..neural.initialisation import initialise
from ..neural.loop import evaluate, fit, own_batches
from ..neural.replica import Replica
from ..neural.transformer import Shape
from .hugging_face import export
from .masked_lm import MaskedLM


def pretrain(job: Job, kind: type[MaskedLM]) -> None:
    settings, size = job.settings, SIZES[job.settings.size]
    tokenizer, shards = job.inputs["tokenizer"], job.inputs["shards"].parts
    vocabulary = tokenizer.counters["vocabulary"]
    shape = Shape(
        size.layers, size.width, size.heads, vocabulary, settings.length, settings.dropout
    )
    training, validation, probe = (
        Examples(job.inputs["masks"].parts, shards, stream)
        for stream in ("train", "validation", "probe")
    )

    def build() -> MaskedLM:
        objective = kind(shape)
        initialise(objective)
        return objective

    with memory_advice(job.name):
        network, history = fit(job, build, training, validation)
    metrics: dict[str, Any] = {"steps": settings.steps}
    if len(validation):
        metrics["validation"] = evaluate(job, network, own_batches(job, validation))
        metrics["whole_words"] = _probe(job, network, probe, token_frequencies(shards))
    if job.team.leads:
        with to_fill(job.out) as out:
            trained = cast(MaskedLM, network.objective.cpu())
            export(trained, tokenizer.parts[0].files["tokenizer.json"].local(), out)
        job.finish({name: value for name, value in metrics.items() if value != {}}, history)


def _probe(job: Job, network: Replica, probe: Examples, counts: np.ndarray) -> dict[str, Any]:
    """Losses on held-out whole words, beside two that no reading of the context can lower."""
    whole = probe.batch(range(len(probe)))
    if not len(tokens := whole.targets.token):
        return {}
    own = evaluate(job, network, own_batches(job, probe))
    other = evaluate(job, network, own_batches(job, _OtherContexts(whole)))
    smoothed = (counts[tokens] + 1) / (counts.sum() + len(counts) - FIRST_BYTE)
    baselines = {"frequency": float(-np.log(smoothed).mean()), "other_context": other["mlm"]}
    return own | baselines | {"tokens": len(tokens)}


class _OtherContexts:
    """The same masks and targets, each amid the text of the example before it."""

    def __init__(self, batch: Batch):
        rows, positions = batch.targets.row, batch.targets.position
        text, ids = batch.ids.copy(), batch.ids.copy()
        text[rows, positions] = batch.targets.token
        for row, length in enumerate(batch.lengths):
            other = text[row - 1, 1 : batch.lengths[row - 1] - 1]
            ids[row, 1 : length - 1] = np.resize(other, length - 2)
        ids[rows, positions] = batch.ids[rows, positions]
        self._whole = batch._replace(ids=ids)

    def __len__(self) -> int:
        return len(self._whole.ids)

    def batch(self, rows: range) -> Batch:
        ids, lengths, targets = self._whole
        targets = targets.where((rows.start <= targets.row) & (targets.row < rows.stop))
        return Batch(ids[rows], lengths[rows], targets._replace(row=targets.row - rows.start))
