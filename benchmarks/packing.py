"""What packing saves on articles and on short texts, and how much work a step leaves to the host.

    python -m benchmarks.packing

The short texts are pieces of the same articles, with log-normal lengths of 40 words on average.
Each step is timed in turn as it is, and with its padding sent through the layers.
"""

import gzip
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from textmill.flows import run
from textmill.trainers.neural import loop
from textmill.trainers.neural.batches import Layout
from textmill.trainers.neural.transformer.model import Stack
from textmill.trainers.neural.transformer.packing import Texts

from .language import parser_of

METHODS = ["spanbert", "ernie-gram", "bert", "t5", "roberta", "gpt"]
MEAN_WORDS, LENGTH_SPREAD = 40, 0.6
STEPS = 5
HOST_METHODS = ["ernie-gram", "t5", "roberta", "gpt"]
HOST_LENGTHS = [16, 512, 2048]


class Measured(BaseException):
    """Ends a training, once its steps have been measured."""


def write_short_texts(articles: Path, path: Path) -> None:
    random = np.random.default_rng(0)
    mean_log = np.log(MEAN_WORDS) - LENGTH_SPREAD**2 / 2
    with gzip.open(articles, "rt") as lines, path.open("w") as out:
        for words in (json.loads(line)["text"].split() for line in lines):
            while len(words) >= (count := round(random.lognormal(mean_log, LENGTH_SPREAD))):
                print(json.dumps({"text": " ".join(words[:count])}), file=out)
                del words[:count]


def measure_steps(recipe: dict[str, Any], measure: Callable[..., Any], count: int) -> list[Any]:
    """`measure` gets a function that takes a step, and then the arguments of that step."""
    results, train_step = [], loop.train_step

    def measured_step(*arguments: Any) -> dict[str, float]:
        results.append(measure(lambda: train_step(*arguments), *arguments))
        if len(results) == count:
            raise Measured
        return dict.fromkeys(arguments[1].objective.terms, 0.0)

    quietly = redirect_stdout(StringIO())
    with patch.object(loop, "train_step", measured_step), suppress(Measured), quietly:
        run(recipe, local=True)
    return results


@contextmanager
def computing_padding() -> Iterator[None]:
    read = Stack.read

    def read_padding(stack: Stack, x: Any, layout: Layout, *others: Any, **options: Any) -> Any:
        positions = layout.positions
        if positions is not None:
            positions = np.where(layout.real, positions, 1)
        padded = layout._replace(lengths=Layout.full(layout.ids).lengths, positions=positions)
        return read(stack, x, padded, *others, **options)

    with patch.object(Stack, "read", read_padding):
        yield


@contextmanager
def counting_padding(counts: Counter[str]) -> Iterator[None]:
    """Counts slots, and a layer's multiplications for each unit of its width."""
    read = Stack.read

    def counted_read(stack: Stack, x: Any, layout: Layout, *others: Any, **options: Any) -> Any:
        texts = Texts.whole_rows(layout) if stack.decodes else Texts.of(layout, x.device)
        pairs = sum(len(group) * int(texts.lengths[group].max()) ** 2 for group in texts.groups)
        tokens = int(layout.lengths.sum())
        counts.update(slots=layout.ids.size, tokens=tokens)
        counts["work"] += 12 * stack.model_config.width * tokens + 2 * pairs
        counts["wasted"] += 2 * (pairs - int((texts.lengths**2).sum()))
        return read(stack, x, layout, *others, **options)

    with patch.object(Stack, "read", counted_read):
        yield


def seconds_of(take_step: Callable[[], object]) -> float:
    started = time.perf_counter()
    take_step()
    return time.perf_counter() - started


def packing_line(recipe: dict[str, Any]) -> str:
    counts = Counter[str]()

    def both_ways(take_step: Callable[[], object], *arguments: Any) -> tuple[float, float]:
        # The first call builds the kernels for the step's shapes, which a longer run has at hand.
        with computing_padding():
            _, padded = seconds_of(take_step), seconds_of(take_step)
        with counting_padding(counts):
            take_step()
        packed = seconds_of(take_step)
        return arguments[3].tokens / packed, padded / packed

    speeds, gains = zip(*measure_steps(recipe, both_ways, STEPS), strict=True)
    return (
        f"{1 - counts['tokens'] / counts['slots']:.1%} of the batch is padding, and it takes "
        f"{counts['wasted'] / counts['work']:.1%} of the layers' work. {median(speeds):,.0f} "
        f"tokens/s is {median(gains):.2f} times as fast ({min(gains):.2f} to {max(gains):.2f})"
    )


def host_milliseconds(take_step: Callable[[], object], *_: Any) -> float:
    """The time of a step that lies outside torch's operators, which a GPU would run."""
    with torch.profiler.profile() as profiler, torch.profiler.record_function("step"):
        take_step()
    [step] = [event for event in profiler.events() if event.name == "step"]
    return step.self_cpu_time_total / 1000


def main() -> None:
    parser = parser_of("packing", __doc__)
    parser.add_argument("--size", default="mini")
    parser.add_argument("--methods", nargs="+", default=METHODS)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    sources = {"articles": given.data / "corpus/enwiki/part-07.jsonl.gz"}
    sources["short"] = given.folder / "short.jsonl"
    write_short_texts(sources["articles"], sources["short"])

    def recipe_of(texts: str, **model: Any) -> dict[str, Any]:
        return {
            "workspace": str(given.folder.absolute() / texts),
            "corpus": {"sources": [str(sources[texts].absolute())]},
            "models": {"m": model | {"steps": STEPS, "batch": 32, "decay": 0}},
            "compute": {"train": {"threads": given.threads}},
            "tracking": [],
        }

    for method in given.methods:
        for texts in sources:
            line = packing_line(recipe_of(texts, method=method, size=given.size, length=128))
            print(f"{method} on {texts}: {line}.", flush=True)
        for length in HOST_LENGTHS if method in HOST_METHODS else []:
            recipe = recipe_of("articles", method=method, width=16, dropout=0, length=length)
            host = median(measure_steps(recipe, host_milliseconds, count=4)[1:])
            print(f"{method}: {host:.1f} ms on the host, for 32 x {length} tokens.", flush=True)


if __name__ == "__main__":
    main()
