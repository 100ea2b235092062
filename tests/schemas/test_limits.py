import gzip
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from helpers import build
from textmill.schemas import TextmillError
from textmill.schemas.config import patterns
from textmill.schemas.config.corpus import ReadOptions
from textmill.schemas.config.loading import load_recipe
from textmill.transforms.text.readers import Reader

MINIMAL = {"workspace": "w", "corpus": {"sources": ["a.txt"]}}


def aliases(levels):
    lists = [f"&a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(levels)]
    return f"[&a0 x, {', '.join(lists)}]"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (aliases(6), "aliases stand for more than the limit of 1,000,000"),
        ("[" * 5000 + "]" * 5000, "deeper than the limit of 50 levels"),
        ("&a [*a]", "deeper than the limit"),
        (f"[&a0 x, {', '.join(f'&a{n + 1} [*a{n}]' for n in range(60))}]", "deeper than the limit"),
    ],
    ids=["aliases", "nesting", "a loop", "a chain"],
)
def test_yaml_that_would_fill_the_memory_or_the_stack_is_refused(tmp_path, value, message):
    (tmp_path / "r.yaml").write_text(f"workspace: w\ntracking: {value}\n")

    with pytest.raises(TextmillError, match=f"r.yaml, line 2: .*{message}"):
        load_recipe(tmp_path / "r.yaml")
    with pytest.raises(TextmillError, match=f"value of seed: .*{message}"):
        load_recipe(MINIMAL, [f"seed={value}"])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("models.m={method: bert, batch: 1000000000}", "models.m.batch: 1,000,000,000 is above"),
        ("models.m={method: bert, steps: 9000000, batch: 90000}", "steps, batch and length make"),
        ("models.m={method: gpt, steps: 1, batch: 9000, length: 30000}", "tokens in a step"),
        ("models.m={method: lstm, width: 10000000}", "width: 10,000,000 is above .* 32,768"),
        ("models.m={method: lstm, layers: 50, hidden: 30000}", "layers, width and hidden make"),
        ("models.m={method: fasttext, buckets: 1000000000}", "buckets and dim make"),
        ("models.m={method: glove, dim: 100000000}", "models.m.dim"),
        ("models.m={method: transe, negatives: 1000000000}", "models.m.negatives"),
        ("tasks.t={kind: seq2seq, train: a, beams: 1000000}", "tasks.t.beams"),
        ("tasks.t={kind: tag, train: a, epochs: 1.0e+30}", "tasks.t.epochs"),
        ("refresh.steps=1000000000", "refresh.steps"),
        ("compute.data.workers=1000000", "compute.data.workers"),
        (f"words.min_count={10**30}", "words.min_count"),
        ("words.split=(a{1000}){1000}", "counts in braces"),
        ("words.split=" + "(" * 4000 + ")" * 4000, "nested too deeply"),
        ("compute" + ".a" * 5000 + "=1", "limit of 50 levels"),
    ],
    ids=lambda text: text[:40],
)
def test_sizes_beyond_real_use_are_refused_on_loading(override, message):
    with pytest.raises(TextmillError, match=message):
        load_recipe(MINIMAL, [override])


@pytest.mark.parametrize(
    "model",
    [
        "{method: bert, size: large, steps: 1000000, batch: 256}",  # Devlin et al. 2019
        "{method: roberta, size: large, steps: 100000, batch: 8000}",  # Liu et al. 2019
        "{method: bilm, layers: 2, width: 1024, hidden: 8192}",  # Jozefowicz et al. 2016
        "{method: fasttext, dim: 300, buckets: 10000000}",
    ],
)
def test_the_sizes_of_published_models_are_accepted(model):
    overrides = [f"models.m={model}", f"seed={2**62}", r"words.split=\w{8}(-\w{4}){3}-\w{12}|\w+"]

    assert load_recipe(MINIMAL, overrides).models["m"].method in model


def test_a_pattern_that_backtracks_without_end_is_stopped(corpus_of, monkeypatch):
    monkeypatch.setattr(patterns, "SPARE_SECONDS", 0.1)

    with pytest.raises(TextmillError, match=r"words\.split: .* backtracks .* 61 characters"):
        build(corpus_of(["a" * 60 + "!"], words={"split": "(a|aa)+$"}), stage="words")


def test_slow_words_add_up(corpus_of, monkeypatch):
    seconds = iter(range(1000))
    monkeypatch.setattr(time, "thread_time", lambda: next(seconds))

    with pytest.raises(TextmillError, match="backtracks"):
        build(corpus_of(["a b c d e f"], words={"split": "[a-z]+"}), stage="words")


def test_a_network_that_does_not_fit_in_memory_is_explained():
    import torch

    from textmill.trainers.neural.devices import memory_advice

    with (
        pytest.raises(TextmillError, match=r"m: this machine is out of memory"),
        memory_advice("m"),
    ):
        torch.empty(2**58)


def blocks_of(path):
    return list(Reader(str(path), ReadOptions()).blocks())


@pytest.mark.parametrize("line", [b"a b c\n", b"a\r"])
def test_an_archive_of_short_lines_is_refused_near_its_start(tmp_path, line):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(line * 4_000_000))

    *read, last = blocks_of(tmp_path / "a.txt.gz")

    assert "over 500 times its size" in last.detail
    assert sum(block.data.count(b"\n") for block in read) < 1_100_000


@pytest.mark.parametrize(("size", "rows"), [(1, 3_000_000), (2_000_000, 100)])
@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_columns_that_repeat_one_value_are_refused(tmp_path, suffix, size, rows):
    texts = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), rows), ["a" * size])
    table = pa.table({"text": texts})
    path = tmp_path / f"a.{suffix}"
    if suffix == "parquet":
        pq.write_table(table, path, compression="zstd", store_schema=False)
    else:
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_file(path, table.schema, options=options) as file:
            file.write_table(table)

    assert "over 500 times its size" in blocks_of(path)[-1].detail
