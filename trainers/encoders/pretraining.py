"""From an objective to a published encoder: start it, train it, score it and export it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ...schemas.methods.encoders import DenoisingSettings
from ...schemas.storage.paths import writable_folder
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..hub.load_init import starting_checkpoint
from ..job import Job
from ..neural.batches import BatchSource
from ..neural.coverage import note_coverage
from ..neural.devices import memory_advice, seed_torch
from ..neural.loop import fit
from ..neural.objective import Objective
from ..neural.transformer.initialisation import initialise
from ..neural.transformer.model_config import ModelConfig
from .masked_lm import MaskedLM
from .scores import held_out_scores, open_examples, whole_word_scores


def pretrain(
    job: Job[DenoisingSettings],
    make_objective: Callable[[ModelConfig, TextTokenizer], Objective],
    add_files: Callable[[Objective, Path], None] | None = None,
    notes: Sequence[str] = (),
    *,
    mix: Callable[[BatchSource], BatchSource] | None = None,
) -> Objective:
    """Trains an objective on masked text, and writes the model's folder.

    It starts from the recipe's `init`, from the previous version in a refresh, or from new
    weights. It resumes from the job's last checkpoint, and scores the result on held-out text.
    Call it once from a method's `train` function, on every worker.

    Args:
        job: The job that `train` was given. Its inputs must include `tokenizer`, `shards` and
            `masks`.
        make_objective: Builds the untrained objective, usually a `MaskedLM`, from the network's
            config and the tokenizer. It is called several times, and must build the same
            network each time. Linear layers and embeddings are initialised afterwards, so set any
            special starting weights in `Objective.initialise`.
        add_files: Writes any files of the method's own into the model. It is called on rank 0
            with the trained objective and the folder, after the usual files are there.
        notes: Remarks for the user, which are stored in the model's metrics.
        mix: Is given the training examples, and returns those to train on in their place. A row
            must depend only on its index, so that workers and resumed runs agree.

    Returns:
        The trained objective, on every worker.

    Raises:
        TextmillError: The loss diverged, memory ran out, or the checkpoint does not fit.
    """
    tokenizer = TextTokenizer.of(job.inputs["tokenizer"].parts[0], job.settings.decodes)
    special = tokenizer.frame
    start = starting_checkpoint(job, tokenizer, job.last or job.inputs.get("init"))
    metrics: dict[str, Any] = {"steps": job.settings.steps}
    if notes:
        metrics["notes"] = list(notes)

    def build() -> Objective:
        seed_torch(torch.device("cpu"), job.seed)  # Every worker starts alike, on any device.
        objective = make_objective(start.model_config, tokenizer)
        if isinstance(objective, MaskedLM):
            objective.has_muon = getattr(job.settings, "preset", "") == "modern"
        initialise(objective)
        objective.initialise()
        if start.weights:
            new_heads = start.load_into(objective)
            if new_heads:
                metrics["created"] = new_heads
        return objective

    torch.set_num_threads(job.threads)
    with memory_advice(job.name):
        if start.weights and not job.settings.budget:  # A job with a budget is only timed.
            scores_before = whole_word_scores(job, build(), special)
            if scores_before:
                metrics["before"] = scores_before
        training = open_examples(job, "train", special)
        validation = open_examples(job, "validation", special)
        trained, history = fit(job, build, mix(training) if mix else training, validation)
        metrics |= held_out_scores(job, trained, special)

    if job.process_group.is_rank_zero:
        # Heads of the starting checkpoint that this objective does not use are kept.
        checkpoint = replace(start, weights=start.weights | trained.cpu().state_dict())
        with writable_folder(job.out) as folder:
            checkpoint.write(folder, tokenizer)
            if add_files:
                add_files(trained, folder)
        note_coverage(job, metrics)
        job.finish(metrics, history)
    return trained
