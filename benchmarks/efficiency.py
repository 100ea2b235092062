"""How much of the CPU a step of 4 x 256 uses, and what sparse attention saves at length 4,096.

python -m benchmarks.efficiency
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from math import prod
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch.utils import flop_counter

from textmill.flows import run
from textmill.schemas.memory import retaining_freed_memory, use_huge_pages
from textmill.schemas.methods.encoders import RobertaSettings
from textmill.schemas.methods.neural import SIZES
from textmill.trainers.neural.batches import Batch, BatchSource
from textmill.trainers.neural.transformer.model_config import ModelConfig
from textmill.trainers.neural.transformer.onednn_linear import linear

from .steps import RandomRows, examples_in, masked_lm_step

BATCH, LENGTH, LONG, STEPS = 32, 128, 4096, 10
VOCABULARY = SIZES["mini"].vocabulary


class Watched:
    def __init__(self, examples: BatchSource):
        self.examples, self.seconds, self.slots, self.tokens = examples, 0.0, 0, 0

    def batch(self, rows: range) -> Batch:
        started = time.perf_counter()
        batch = self.examples.batch(rows)
        self.seconds += time.perf_counter() - started
        self.slots += batch.layout.ids.size
        self.tokens += batch.layout.lengths.sum()
        return batch


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def flops_of(work: Callable[[], object]) -> int:
    """Of the matrix products that torch executes. It has no rule for a CPU's fused attention."""
    aten: Any = torch.ops.aten
    rules = {
        aten._scaled_dot_product_flash_attention_for_cpu: (
            lambda *shapes, **_: flop_counter.sdpa_flop_count(*shapes[:3])
        ),
        aten._scaled_dot_product_flash_attention_for_cpu_backward: (
            lambda *shapes, **_: flop_counter.sdpa_backward_flop_count(*shapes[:4])
        ),
        torch.ops.mkldnn._linear_pointwise: lambda x, weight, *_, **__: 2 * prod(x) * weight[0],
    }
    with flop_counter.FlopCounterMode(display=False, custom_mapping=rules) as counter:
        work()
    return counter.get_total_flops()


def matmul_peak() -> float:
    """The best of some square products, by either library."""
    rates = []
    for size in (1024, 2048) * 3:
        a, b, out = torch.randn(3, size, size)
        rates.append(2 * size**3 / seconds(partial(torch.mm, a, b, out=out)))
        rates.append(2 * size**3 / seconds(partial(linear, a, b)))
    return max(rates)


def spread(values: list[float], form: str) -> str:
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def utilisation(data: Path, folder: Path, rounds: int) -> None:
    model = {"method": "roberta", "size": "mini", "batch": BATCH, "length": LENGTH, "steps": STEPS}
    corpus = {"sources": [str(data / "corpus/enwiki/part-00.jsonl.gz")]}
    recipe = {"workspace": str(folder), "corpus": corpus, "models": {"m": model}}
    run(recipe, local=True, stage="masks")
    step = masked_lm_step(ModelConfig(4, 256, 4, VOCABULARY, LENGTH), BATCH, device="cpu")

    def steps(examples: Any) -> None:
        for number in range(1, 1 + STEPS):
            step(examples, number)

    flops = flops_of(partial(steps, examples := examples_in(folder)))
    watched, peaks, times = Watched(examples), [], []
    for _ in range(rounds):
        peaks.append(matmul_peak())
        times.append(seconds(partial(steps, watched)))
    shares = [flops / took / peak for took, peak in zip(times, peaks, strict=True)]
    print(f"4 x 256 on {BATCH} x {LENGTH} tokens: {flops / median(times) / 1e9:.0f} GFLOP/s")
    print(f"  {spread(shares, '.1%')} of the matmul peak of {median(peaks) / 1e9:.0f}")
    print(f"  {1 - watched.tokens / watched.slots:.2%} padding")
    print(f"  {watched.seconds / sum(times):.2%} of the time waiting for data")


def long_input(rounds: int) -> None:
    times: dict[str, list[float]] = {"full": [], "linformer": [], "bigbird": []}
    steps = {}
    for attention in times:
        settings = RobertaSettings(size="mini", length=LONG, dropout=0, attention=attention)
        shape = ModelConfig.new(settings, VOCABULARY)
        steps[attention] = partial(masked_lm_step(shape, 1, device="cpu"), RandomRows(shape), 1)
        steps[attention]()
    for _ in range(rounds):
        for attention, step in steps.items():
            times[attention].append(seconds(step) + seconds(step))
    print(
        f"4 x 256 on {LONG:,} tokens: full attention takes {median(times['full']) / 2:.2f} s a step"
    )
    for attention in ("linformer", "bigbird"):
        ratios = [a / b for a, b in zip(times["full"], times[attention], strict=True)]
        print(f"  {attention} is {spread(ratios, '.2f')} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.efficiency", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=os.environ.get("TEXTMILL_DATA"), help="or set TEXTMILL_DATA")
    add("--folder", type=Path, default=Path("runs/benchmarks/efficiency"))
    add("--rounds", type=int, default=5)
    add("--threads", type=int, default=2)
    given = parser.parse_args()
    if not given.data:
        parser.error("--data must name a folder with corpus/enwiki/*.jsonl.gz")
    use_huge_pages()
    torch.set_num_threads(given.threads)
    with retaining_freed_memory():
        utilisation(given.data, given.folder, given.rounds)
        long_input(given.rounds)


if __name__ == "__main__":
    main()
