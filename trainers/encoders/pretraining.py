"""From an objective to a published encoder: start it, train it, score it, export it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ...schemas.storage.paths import to_fill
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..hub.load_init import start_of
from ..job import Job
from ..neural.devices import memory_advice, seed_on
from ..neural.loop import fit
from ..neural.objective import Objective
from ..neural.transformer.initialisation import initialise
from ..neural.transformer.model_config import ModelConfig
from .scores import examples_of, probe, score


def pretrain(
    job: Job,
    make: Callable[[ModelConfig, TextTokenizer], Objective],
    add_files: Callable[[Objective, Path], None] | None = None,
    notes: Sequence[str] = (),
) -> None:
    tokens = TextTokenizer.of(job.inputs["tokenizer"].parts[0], job.settings.decodes)
    start = start_of(job, tokens, job.last or job.inputs.get("init"))
    metrics = dict[str, Any](steps=job.settings.steps)
    metrics |= {"notes": [*notes]} if notes else {}

    def build() -> Objective:
        seed_on(torch.device("cpu"), job.seed)  # so every worker starts alike, on any device
        initialise(objective := make(start.model_config, tokens))
        objective.initialise()
        if start.weights and (created := start.load_into(objective)):
            metrics["created"] = created
        return objective

    torch.set_num_threads(job.threads)
    with memory_advice(job.name):
        if start.weights and (before := probe(job, build(), tokens.frame)):
            metrics["before"] = before
        streams = (examples_of(job, stream, tokens.frame) for stream in ("train", "validation"))
        trained, history = fit(job, build, *streams)
        metrics |= score(job, trained, tokens.frame)
    if job.process_group.is_rank_zero:
        with to_fill(job.out) as out:
            replace(start, weights=start.weights | trained.cpu().state_dict()).write(out, tokens)
            if add_files:
                add_files(trained, out)
        job.finish(metrics, history)
