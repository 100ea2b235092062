"""A GPT's loss after one epoch in shuffled windows of shards, and under a full shuffle.

Three unlike corpora follow one another, and the shards and windows are scaled down with the text.
"""

import gzip
from functools import partial
from itertools import islice
from unittest.mock import patch

from .harness import Benchmark, Clock, Contender, Setting
from .inputs import artifact, recipe

# The number of documents that are taken from each, which is about 1.4 MB.
CORPORA = {
    "corpus/enwiki/part-00.jsonl.gz": 80,
    "domains/biomed/unlabelled/ohsumed.jsonl.gz": 1200,
    "domains/cs/unlabelled/acl-anthology.jsonl.gz": 1400,
}
MODEL = {"method": "gpt", "preset": "modern", "epochs": 1}


def one_epoch(window: int, shard_bytes: int, setting: Setting, clock: Clock) -> str:
    from textmill.flows import run
    from textmill.transforms.corpus import parsing
    from textmill.transforms.text.masking import mixing

    sources = [setting.scratch / f"{number}.jsonl" for number in range(len(CORPORA))]
    for source, (name, count) in zip(sources, CORPORA.items(), strict=True):
        with gzip.open(setting.data / name) as file:
            source.write_bytes(b"".join(islice(file, count)))
    fields = recipe(setting, sources, setting.scratch / "w", models={"m": MODEL}, seed=setting.seed)
    fields["corpus"]["validation"] = 0.05
    with (
        patch.object(parsing, "PARTITION_BYTES", shard_bytes),
        patch.object(mixing, "WINDOW_PARTS", window),
        clock.running(),
    ):
        loss = run(fields, local=True).metrics["m"]["held_out_gain"]["loss"]
    shards = len(artifact(setting, "shards", "scratch/w").parts)
    return f"seed {setting.seed}: {loss:.4f} bits a byte, from {shards} shards"


def windows_benchmark(windows: list[int], shard_bytes: int) -> Benchmark:
    sizes = {f"textmill in windows of {size}": size for size in windows} | {"a full shuffle": 10**6}
    return Benchmark(
        "one epoch in windows of shards, and under a full shuffle",
        lambda _: None,
        {name: Contender(partial(one_epoch, size, shard_bytes)) for name, size in sizes.items()},
    )
