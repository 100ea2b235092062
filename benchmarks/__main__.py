"""Runs textmill and its peers in turn, and prints ratios, peak memory and quality."""

import argparse
import compileall
import os
from pathlib import Path

from . import (
    applying,
    driver,
    duplicates,
    encoder,
    entities,
    gpt_steps,
    graphs,
    memory,
    ngrams,
    reading,
    refreshing,
    sizing,
    start_up,
    tokens,
    vectors,
    windows,
    word2vec,
    workers,
)
from .harness import Setting, measure_one, run_benchmark

BENCHMARKS = {
    "wiki": reading.WIKI,
    "near": duplicates.NEAR,
    "files": reading.files_benchmark("documents"),
    "files-counts": reading.files_benchmark("cooccurrence"),
    "memory": memory.memory_benchmark(local=True),
    "memory-ray": memory.memory_benchmark(local=False),
    **{f"size-{size.split()[0]}": sizing.sizing_benchmark(size) for size in sizing.COPIES},
    "start-up": start_up.START_UP,
    "windows": windows.windows_benchmark([8, 32], shard_bytes=64 << 10),
    "windows-256": windows.windows_benchmark([256], shard_bytes=4 << 10),
    "counts": vectors.COUNTS,
    "glove": vectors.GLOVE,
    **{method: word2vec.equal_benchmark(method) for method in word2vec.RATES},
    "defaults": word2vec.DEFAULTS,
    "methods": word2vec.EVERY_METHOD,
    "bpe": tokens.BPE,
    "shards": tokens.SHARDS,
    "shards-gpt2": tokens.GPT2_SHARDS,
    "shards-checkpoint": tokens.CHECKPOINT_SHARDS,
    "masks": encoder.MASKS,
    "step": encoder.step_benchmark(dropout=0.1),
    "step-no-dropout": encoder.step_benchmark(dropout=0.0),
    "ngram": ngrams.NGRAM,
    "gpt-step": gpt_steps.step_benchmark(dropout=0.1),
    "gpt-step-no-dropout": gpt_steps.step_benchmark(dropout=0.0),
    "gpt-step-modern": gpt_steps.step_benchmark(dropout=0.0, preset="modern"),
    "aliases": entities.ALIASES,
    "entities-memory": entities.MEMORY,
    "entities-driver": driver.ENTITIES,
    "transe": graphs.TRANSE,
    "transe-fb15k": graphs.FB15K,
    "wikipedia2vec": graphs.WIKIPEDIA2VEC,
    "apply-embed": applying.EMBED,
    "apply-classify": applying.CLASSIFY,
    "apply-memory": applying.MEMORY,
    "refresh": refreshing.cost_benchmark(links=False, cold=False),
    "refresh-linked": refreshing.cost_benchmark(links=True, cold=False),
    "refresh-cold": refreshing.cost_benchmark(links=False, cold=True),
    "refresh-linked-cold": refreshing.cost_benchmark(links=True, cold=True),
    "ray-tasks": workers.scaling_benchmark(on_ray=True, copies=4),
    "ray-tasks-small": workers.scaling_benchmark(on_ray=True, copies=1),
    "threads": workers.scaling_benchmark(on_ray=False, copies=4),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"of {', '.join(BENCHMARKS)}; all if none is given")
    add("--data", type=Path, default=os.environ.get("TEXTMILL_DATA"), help="or set TEXTMILL_DATA")
    add("--files", type=int, help="use only the first so many files of the corpus")
    add("--rounds", type=int, default=3)
    add("--threads", type=int, default=2)
    add("--glove", type=Path, help="the folder with Stanford's four GloVe programs")
    add("--folder", type=Path, default=Path("runs/benchmarks"), help="for inputs and results")
    add("--fresh", action="store_true", help="measure again what an earlier call has finished")
    add("--contender", nargs=2, help=argparse.SUPPRESS)
    add("--seed", type=int, default=0, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)!r}")
    corpus = (
        sorted(given.data.glob("corpus/enwiki/*.jsonl.gz"))[: given.files] if given.data else []
    )
    if not corpus:
        parser.error("--data must name a folder with corpus/enwiki/*.jsonl.gz")
    folder = given.folder.absolute() / f"{len(corpus)}-files-{given.threads}-threads"
    setting = Setting(
        given.data, [p.absolute() for p in corpus], folder, given.threads, given.glove, given.seed
    )
    if given.contender:  # the harness calls itself so, to have each in a new process
        measure_one(BENCHMARKS[given.contender[0]], given.contender[1], setting)
        return
    # The peers have the bytecode that pip wrote for them. An editable install may have none.
    for package in ("schemas", "transforms", "trainers", "flows"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    for name in given.names or BENCHMARKS:
        run_benchmark(name, BENCHMARKS[name], setting, given.rounds, given.fresh)


main()
