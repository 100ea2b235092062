"""Tokens a second and model FLOPs utilisation of RoBERTa's training, beside transformers.

    python -m benchmarks.gpu

textmill runs its whole loop: it reads packed rows from shards on the disk, keeps their documents
apart, logs, and writes checkpoints. The peer gets the same rows, and does none of that. The tokens
are random, so it needs no data, and neither Beam, Prefect nor Ray. Without a GPU it uses the CPU.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch

from textmill.schemas.config.compute import TrainCompute
from textmill.schemas.machine import cores
from textmill.schemas.methods.encoders import RobertaSettings
from textmill.schemas.methods.neural import SIZES
from textmill.trainers.encoders.masked_lm import MaskedLM
from textmill.trainers.job import Job
from textmill.trainers.neural import loop
from textmill.trainers.neural.batches import BatchSource
from textmill.trainers.neural.devices import autocast_for, choose_device, to_device
from textmill.trainers.neural.throughput import peak_flops
from textmill.trainers.neural.transformer.initialisation import initialise
from textmill.trainers.neural.transformer.model_config import ModelConfig

from .random_shards import random_examples

WARM_STEPS = 5

Step = Callable[[int], object]


def flops_of(shape: ModelConfig, examples: BatchSource, rows: range) -> float:
    """Forward and backward, of what the loss needs. Both contenders are credited with this.

    So padding does not count, nor attention between documents. The last layer's queries and
    feed-forward, and the output layer, count at masked places only.
    """
    layout, targets, _ = examples.batch(rows)
    tokens, masked, width = layout.lengths.sum(), len(targets.row), shape.width
    lengths = layout.lengths
    if layout.positions is not None:
        lengths = np.diff(np.flatnonzero(layout.positions[layout.real] == 0), append=tokens)
    per_query = 20 * width**2 + 4 * width * (lengths**2).sum() / tokens
    layers = shape.layers * tokens * 4 * width**2
    layers += ((shape.layers - 1) * tokens + masked) * per_query
    return 3 * float(layers + masked * 2 * width * (width + shape.vocabulary))


def their_step(shape: ModelConfig, job: Job[RobertaSettings], examples: BatchSource) -> Step:
    from transformers import BertConfig, BertForMaskedLM

    config = BertConfig(
        vocab_size=shape.vocabulary,
        hidden_size=shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        intermediate_size=4 * shape.width,
        max_position_embeddings=shape.length,
        hidden_dropout_prob=shape.dropout,
        attention_probs_dropout_prob=shape.dropout,
        attn_implementation="sdpa",
    )
    device, settings = choose_device(job.compute, 1), job.settings
    model = BertForMaskedLM(config).to(device).train()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    forward = torch.compile(model) if job.compute.compile else model

    def step(number: int) -> None:
        starts = range((number - 1) * settings.batch, number * settings.batch, settings.micro_batch)
        for start in starts:
            layout, targets, _ = examples.batch(range(start, start + settings.micro_batch))
            ids = np.pad(layout.ids, ((0, 0), (0, shape.length - layout.ids.shape[1])))
            labels = np.full_like(ids, -100)
            labels[targets.row, targets.slot] = targets.token
            with autocast_for(device, job.compute):
                loss = forward(to_device(ids, device), labels=to_device(labels, device)).loss
            (loss / len(starts)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()

    return step


def race(
    shape: ModelConfig, job: Job[RobertaSettings], examples: BatchSource, rounds: list[range]
) -> tuple[list[float], list[float]]:
    """The seconds of each round, ours and theirs. Their rounds run within our loop, untimed."""
    device, theirs = choose_device(job.compute, 1), their_step(shape, job, examples)
    our_seconds, their_seconds = [], []
    our_step, resumed = loop.train_step, 0.0

    def now() -> float:
        torch.get_device_module(device).synchronize()
        return time.perf_counter()

    def step_after_their_round(*arguments: object) -> dict[str, float]:
        nonlocal resumed
        for steps in [steps for steps in rounds if steps.stop == arguments[-1]]:
            paused = now()
            for number in steps:
                theirs(number)
            our_seconds.append(paused - resumed)
            resumed = now()
            their_seconds.append(resumed - paused)
        return our_step(*arguments)

    def build() -> MaskedLM:
        initialise(model := MaskedLM(shape))
        return model

    with patch.object(loop, "train_step", step_after_their_round):
        loop.fit(job, build, examples, validation=[])
    return our_seconds, their_seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--size", choices=SIZES, default="base")
    add("--length", type=int, default=512)
    add("--tokens", type=int, default=600, help="the median length of a document")
    add("--batch", type=int, default=32, help="32 is one GPU's share of the default on eight")
    add("--micro-batch", type=int, default=32)
    add("--dropout", type=float, default=0.1)
    add("--steps", type=int, default=500, help="in each round")
    add("--rounds", type=int, default=3)
    add("--compile", action=argparse.BooleanOptionalAction, default=True, help="both contenders")
    add("--peak", type=float, help="the device's TFLOP/s, if it is not a known one")
    given = parser.parse_args()

    shape = ModelConfig(*SIZES[given.size][:4], given.length, given.dropout)
    starts = range(1 + WARM_STEPS, 1 + WARM_STEPS + given.rounds * given.steps, given.steps)
    rounds = [range(start, start + given.steps) for start in starts]
    sizes = {"batch": given.batch, "micro_batch": given.micro_batch, "length": given.length}
    settings = RobertaSettings(**sizes, steps=rounds[-1].stop, rate=1e-4, decay=0)
    compute = TrainCompute(compile=given.compile)
    device = choose_device(compute, 1)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    peak = 1e12 * given.peak if given.peak else peak_flops(device)
    print(f"{name}: {given.size}, {given.batch} x {given.length} a step, compile {given.compile}")

    with TemporaryDirectory() as folder:
        examples = random_examples(Path(folder), settings, shape.vocabulary, given.tokens)
        job = Job("gpu", settings, 0, {}, Path(folder), Path(folder), compute)
        warm_up = range(1, rounds[0].start)
        seconds = race(shape, replace(job, threads=cores()), examples, [warm_up, *rounds])
        rows = range(min(1024, len(examples)))
        share = given.steps * given.batch / len(rows)
        tokens = share * examples.batch(rows).layout.lengths.sum()
        flops = share * flops_of(shape, examples, rows)

    ours, theirs = (each[1:] for each in seconds)
    for label, took in (("textmill", median(ours)), ("BertForMaskedLM", median(theirs))):
        used = f"{flops / took / peak:.1%} of the peak" if peak else "give --peak for utilisation"
        speeds = f"{tokens / took:>12,.0f} tokens/s{flops / took / 1e12:>10.3f} TFLOP/s"
        print(f"  {label:<18}{speeds}   {used}")
    ratios = sorted(b / a for a, b in zip(ours, theirs, strict=True))
    print(f"  textmill is {median(ratios):.2f}x as fast ({ratios[0]:.2f} to {ratios[-1]:.2f})")


if __name__ == "__main__":
    main()
