"""The benchmark of a refresh's exactness reads the stages' internals, so it must follow them."""

import gzip
import subprocess
import sys
from itertools import islice

import pytest

from helpers import ROOT


@pytest.mark.slow
def test_the_streaming_benchmark_finds_a_refresh_equal_to_a_rebuild(data, tmp_path):
    (corpus := tmp_path / "corpus/enwiki").mkdir(parents=True)
    (tmp_path / "knowledge").symlink_to(data / "knowledge")
    for path in (data / "corpus/enwiki").glob("*.jsonl.gz"):
        with gzip.open(path) as articles:
            (corpus / path.name).write_bytes(gzip.compress(b"".join(islice(articles, 12))))
    options = ["--data", tmp_path, "--folder", tmp_path / "run"]
    command = [sys.executable, "-m", "benchmarks.streaming", "exact", *options]

    printed = subprocess.check_output(command, cwd=ROOT, text=True)

    verdicts = [(line.split(":")[0], line.split(", ")[-1]) for line in printed.splitlines()]
    assert verdicts == [(stage, "equal") for stage in ("words", "mentions", "cooccurrence")]
