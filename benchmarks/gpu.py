"""Tokens a second and model FLOPs utilisation of a masked-LM step, beside transformers.

    python -m benchmarks.gpu

It needs no data, and neither Beam, Prefect nor Ray. Without a GPU it runs on the CPU.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np
import torch

from textmill.schemas.config.compute import TrainCompute
from textmill.schemas.methods.neural import SIZES
from textmill.trainers.neural.devices import autocast_for, choose_device
from textmill.trainers.neural.transformer.model_config import ModelConfig

from .steps import MASK_RATE, RandomRows, masked_lm_step

# The makers' figures for dense bf16, by the first part of the device's name that fits.
PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H100": 989, "H200": 989, "A100": 312}
WARM_STEPS = 5

Step = Callable[[int], object]


def flops_per_token(shape: ModelConfig) -> float:
    """Forward and backward, of what the loss needs. Both contenders are credited with this.

    So the last layer's queries and feed-forward, and the output layer, count at masked places only.
    """
    width = shape.width
    keys_and_values, the_rest = 4 * width**2, 20 * width**2 + 4 * shape.length * width
    layers = shape.layers * keys_and_values + (shape.layers - 1 + MASK_RATE) * the_rest
    return 3 * (layers + MASK_RATE * 2 * width * (width + shape.vocabulary))


def theirs(shape: ModelConfig, batch: int, micro_batch: int, compute: TrainCompute) -> Step:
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
    device, rows = choose_device(compute, 1), RandomRows(shape)
    model = BertForMaskedLM(config).to(device).train()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    forward = torch.compile(model) if compute.compile else model

    def step(number: int) -> float:
        total = torch.zeros((), device=device)
        starts = range((number - 1) * batch, number * batch, micro_batch)
        for start in starts:
            (ids, *_), targets, _ = rows.batch(range(start, start + micro_batch))
            labels = np.full_like(ids, -100)
            labels[targets.row, targets.slot] = targets.token
            ids, labels = (torch.from_numpy(array).to(device) for array in (ids, labels))
            with autocast_for(device, compute):
                loss = forward(ids, attention_mask=ids != 0, labels=labels).loss / len(starts)
            loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        return total.item()

    return step


def seconds(step: Step, numbers: range, device: torch.device) -> float:
    started = time.perf_counter()
    for number in numbers:
        step(number)
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--size", choices=SIZES, default="base")
    add("--length", type=int, default=512)
    add("--micro-batch", type=int, default=64)
    add("--accumulate", type=int, default=4, help="micro-batches in a step")
    add("--dropout", type=float, default=0.1)
    add("--steps", type=int, default=10, help="in each round")
    add("--rounds", type=int, default=3)
    add("--compile", action=argparse.BooleanOptionalAction, default=True, help="both contenders")
    add("--peak", type=float, help="the device's TFLOP/s, if it is not a known one")
    given = parser.parse_args()

    shape = ModelConfig(*SIZES[given.size][:4], given.length, given.dropout)
    batch = given.accumulate * given.micro_batch
    device = choose_device(compute := TrainCompute(compile=given.compile), 1)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    peak = given.peak or next((v for known, v in PEAK_TFLOPS.items() if known in name), None)
    print(f"{name}: {given.size}, {batch} x {given.length} tokens a step, compile {given.compile}")

    ours = masked_lm_step(shape, batch, given.micro_batch, compile=given.compile)
    steps = {
        "textmill": partial(ours, RandomRows(shape)),
        "BertForMaskedLM": theirs(shape, batch, given.micro_batch, compute),
    }
    rates: dict[str, list[float]] = {label: [] for label in steps}
    for step in steps.values():
        seconds(step, range(1, 1 + WARM_STEPS), device)
    for first in range(1 + WARM_STEPS, 1 + WARM_STEPS + given.rounds * given.steps, given.steps):
        for label, step in steps.items():
            took = seconds(step, range(first, first + given.steps), device)
            rates[label].append(given.steps * batch * given.length / took)
    for label, found in rates.items():
        tflops = median(found) * flops_per_token(shape) / 1e12
        used = f"{tflops / peak:.1%} of the peak" if peak else "give --peak for the utilisation"
        print(f"  {label:<18}{median(found):>12,.0f} tokens/s{tflops:>10.3f} TFLOP/s   {used}")
    ratios = sorted(a / b for a, b in zip(*rates.values(), strict=True))
    print(f"  textmill is {median(ratios):.2f}x as fast ({ratios[0]:.2f} to {ratios[-1]:.2f})")


if __name__ == "__main__":
    main()
