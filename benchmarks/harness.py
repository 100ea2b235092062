"""Interleaves contenders, each in a process of its own, and keeps every finished measurement."""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psutil


@dataclass(frozen=True)
class Setting:
    data: Path
    corpus: list[Path]
    folder: Path
    threads: int
    glove: Path | None
    seed: int  # the number of the round

    @property
    def scratch(self) -> Path:
        """Emptied before each measurement."""
        return self.folder / "scratch"


@dataclass
class Clock:
    seconds: float = 0.0
    tokens: int = 0  # where contenders do different amounts of work
    training: float = 0.0  # of those seconds, where that is told apart

    @contextmanager
    def running(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started


class Contender(NamedTuple):
    """`run` times its own work. `judge` then says what came of it, outside time and memory."""

    run: Callable[[Setting, Clock], str | None]
    judge: Callable[[Setting], str] | None = None
    needs: str = "textmill"  # a module, a program, or "--glove"


@dataclass(frozen=True)
class Benchmark:
    title: str
    prepare: Callable[[Setting], object]
    contenders: dict[str, Contender]


def measure_one(benchmark: Benchmark, name: str, setting: Setting) -> None:
    quality = benchmark.contenders[name].run(setting, clock := Clock())
    result = vars(clock) | {"quality": quality}
    (setting.scratch / "result.json").write_text(json.dumps(result))


def run_benchmark(
    name: str, benchmark: Benchmark, setting: Setting, rounds: int, fresh: bool
) -> None:
    print(f"\n{name}: {benchmark.title}", flush=True)
    setting.folder.mkdir(parents=True, exist_ok=True)
    path = setting.folder / f"{name}.jsonl"
    if fresh:
        path.unlink(missing_ok=True)
    done = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    results = {(result["contender"], result["round"]): result for result in done}
    present = []
    for label, contender in benchmark.contenders.items():
        needs = contender.needs
        if setting.glove if needs == "--glove" else find_spec(needs) or shutil.which(needs):
            present.append(label)
        else:
            print(f"  {label} is absent: it needs {contender.needs}")
    wanted = [(label, number) for number in range(rounds) for label in present]
    if missing := [key for key in wanted if key not in results]:
        with redirect_stdout(StringIO()):
            benchmark.prepare(setting)
    for label, number in missing:
        result = _in_a_process(name, label, number, setting) | {"contender": label, "round": number}
        if judge := benchmark.contenders[label].judge:
            result["quality"] = judge(setting)
        results[label, number] = result
        with path.open("a") as file:
            print(json.dumps(result), file=file)
    shutil.rmtree(setting.scratch, ignore_errors=True)
    _print({label: [results[label, number] for number in range(rounds)] for label in present})


def _in_a_process(name: str, label: str, seed: int, setting: Setting) -> dict[str, Any]:
    shutil.rmtree(setting.scratch, ignore_errors=True)
    setting.scratch.mkdir()
    if hasattr(os, "sync"):
        os.sync()  # the last contender's writes are not this one's to wait for
    command = [sys.executable, "-m", "benchmarks", *sys.argv[1:], "--contender", name, label]
    command += ["--seed", str(seed)]
    threads = dict.fromkeys(("RAYON_NUM_THREADS", "OMP_NUM_THREADS"), str(setting.threads))
    log, peak, private = setting.folder / "last.log", 0, 0
    with log.open("w") as output:
        process = psutil.Popen(command, env=os.environ | threads, stdout=output, stderr=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                sizes = [member.memory_info() for member in family]
                peak = max(peak, sum(size.rss for size in sizes))
                # Pages of mapped files count in each process, and the system may drop them.
                private = max(private, sum(size.rss - getattr(size, "shared", 0) for size in sizes))
            time.sleep(0.1)
    if process.returncode:
        sys.exit(f"{label} failed:\n{log.read_text()[-3000:]}")
    result = json.loads((setting.scratch / "result.json").read_text())
    return result | {"peak": peak, "private": private}


def _print(results: dict[str, list[dict[str, Any]]]) -> None:
    """Each peer's cost over that of each of ours, in the same round: the median and the range."""
    costs = {
        label: [r["seconds"] / (r["tokens"] or 1) for r in rounds]
        for label, rounds in results.items()
    }
    for label, rounds in results.items():
        cost, peak = median(costs[label]), max(result["peak"] for result in rounds)
        speed = f"{1 / cost:,.0f} tokens/s" if rounds[0]["tokens"] else f"{cost:.2f} s"
        private = max(result["private"] for result in rounds)
        print(f"  {label:<28}{speed:>20}{peak / 1e9:>7.2f} GB, {private / 1e9:.2f} without files")
        for quality in dict.fromkeys(result["quality"] for result in rounds if result["quality"]):
            print(f"      {quality}")
    ours = [label for label in results if label.startswith("textmill")]
    for own, peer in ((own, peer) for own in ours for peer in results if peer not in ours):
        print(f"  {own} is {_ratio(costs[peer], costs[own], peer)}", flush=True)
        theirs, mine = ([r.get("training") for r in results[label]] for label in (peer, own))
        if all(theirs + mine):
            alone = f"{median(mine):.1f} s and {median(theirs):.1f} s"
            print(f"  Training alone takes {alone}: {_ratio(theirs, mine, peer)}", flush=True)


def _ratio(theirs: list[float], mine: list[float], peer: str) -> str:
    ratios = sorted(a / b for a, b in zip(theirs, mine, strict=True))
    spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f} in {len(ratios)} rounds"
    return f"{median(ratios):.2f}x as fast as {peer} ({spread})"
