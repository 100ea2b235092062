import json
from copy import copy
from dataclasses import replace
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from helpers import build, manifest, sentences, write_jsonl
from textmill import transforms
from textmill.schemas import Cooccurrence, Corpus, Masks, Tokenizer, Words
from textmill.transforms.corpus import documents
from textmill.transforms.engine.pool import Pool
from textmill.transforms.engine.runners import run_on_runner
from textmill.transforms.tokens import mask_blocks


def checksums(parts):
    return sorted(file.checksum for part in parts for file in part.files.values())


@pytest.mark.slow
def test_a_pipeline_of_ones_own_gives_the_files_of_a_run(built, tmp_path):
    recipe, _ = built
    store = transforms.Store(tmp_path)
    words = Words()

    with beam.Pipeline(FnApiRunner(), PipelineOptions([])) as pipeline:
        read = pipeline | transforms.ReadDocuments(Corpus(**recipe["corpus"]), store)
        chunks = read | transforms.CutChunks(store)
        vocabulary = chunks | transforms.CountWords(words, store)
        lines = (chunks, vocabulary) | transforms.EncodeLines(words, store)
        pairs = lines | transforms.CountCooccurrences(Cooccurrence(window=4), store)
        tokenizer = chunks | transforms.TrainTokenizer(Tokenizer(size=300), store)
        shards = (chunks, tokenizer) | transforms.EncodeShards(words, store)
        examples = (shards, tokenizer) | transforms.MaskSpans(Masks(rows=60, length=24), store)
        _ = (
            (pairs, examples)
            | beam.Flatten()
            | beam.Map(lambda part: json.dumps([file.checksum for file in part.files.values()]))
            | beam.io.WriteToText(str(tmp_path / "checksums"), shard_name_template="")
        )

    lines = (tmp_path / "checksums").read_text().splitlines()
    written = sorted(checksum for line in lines for checksum in json.loads(line))
    expected = manifest(recipe, "cooccurrence").parts + manifest(recipe, "masks").parts
    assert written == checksums(expected)
    steps = {f"CountCooccurrences/{step}" for step in ("Join", "Count", "Sum/Gather layers", "Sum")}
    assert steps <= pipeline.applied_labels


def test_artifacts_are_the_same_bytes_at_any_number_of_workers(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "BUNDLE_BYTES", 1)
    monkeypatch.setattr(mask_blocks, "BLOCK_TOKENS", 500)
    files = [str(write_jsonl(tmp_path / f"{n}.jsonl", sentences(40, n))) for n in range(5)]
    contents = []
    for workers, sources in ((1, files), (4, files[::-1])):
        recipe["workspace"] = str(tmp_path / f"w{workers}")
        recipe["corpus"]["sources"] = sources
        for stage in ("cooccurrence", "masks"):
            build(recipe, f"compute.data.workers={workers}", stage=stage)
        data = Path(recipe["workspace"], "data")
        paths = [path for path in data.rglob("*") if path.is_file()]
        contents.append({path.relative_to(data): path.read_bytes() for path in paths})

    assert len(contents[0]) > 50
    assert contents[0] == contents[1]


def test_with_pinned_ids_a_new_file_costs_only_its_share(recipe, tmp_path):
    """Transforms take their vocabulary as an input, so that old ids can be kept."""
    for stage in ("cooccurrence", "shards"):
        build(recipe, stage=stage)
    words, tokenizer, shards = (manifest(recipe, s).parts for s in ("words", "tokenizer", "shards"))
    data = Path(recipe["workspace"], "data")
    before = {path: path.stat().st_mtime_ns for path in data.rglob("*.arrow")}
    recipe["corpus"]["sources"].append(str(write_jsonl(tmp_path / "a.jsonl", sentences(30, 1))))
    build(recipe, stage="chunks")
    chunks = manifest(recipe, "chunks").parts
    store = transforms.Store(data, "next")

    grown = Pool(2).run(transforms.EncodeShards(Words(), store), chunks, tokenizer)
    lines = Pool(2).run(transforms.EncodeLines(Words(), store), chunks, words)
    counts = Pool(2).run(transforms.CountCooccurrences(Cooccurrence(window=4), store), lines)

    assert [part.files for part in grown[:-1]] == [part.files for part in shards]
    assert all(path.stat().st_mtime_ns == time for path, time in before.items())
    for stage in ("lines", "cooccurrence"):
        assert len(list((data / stage / "next").glob("ids-*"))) == 1
    as_one_batch = [replace(part, batch=0) for part in lines]
    afresh = transforms.CountCooccurrences(
        Cooccurrence(window=4), transforms.Store(tmp_path / "afresh")
    )
    rebuilt = Pool(2).run(afresh, as_one_batch)
    assert counts[0].table("cooccurrence") == rebuilt[0].table("cooccurrence")


@pytest.mark.slow
def test_beams_own_runner_gives_the_parts_of_the_local_one(recipe, tmp_path, monkeypatch):
    """Only Beam's runner checks the stages' types, and pickles their steps and elements."""
    monkeypatch.setattr(documents, "LARGE_BYTES", 0)
    (tmp_path / "entities.csv").write_text("id,name\n1,garlic\n2,compass\n")
    (tmp_path / "triples.tsv").write_text("1\tnear\t2\n")
    recipe["knowledge"] = {
        "entities": str(tmp_path / "entities.csv"),
        "triples": str(tmp_path / "triples.tsv"),
    }
    recipe["words"] = {"phrases": True}
    recipe["models"] = {
        "glove": {"method": "glove"},
        "wikipedia2vec": {"method": "wikipedia2vec"},
        "ernie-gram": {"method": "ernie-gram", "steps": 2},
        "wklm": {"method": "wklm", "steps": 2},
    }
    run_locally = Pool.run
    compared = set()

    def describe(parts):
        return [(part, checksums([part]), part.counters, part.notes) for part in parts]

    def run_on_both(pool, stage, *inputs):
        elsewhere = copy(stage)
        elsewhere.store = transforms.Store(tmp_path / "elsewhere", stage.store.artifact)
        expected = run_on_runner(["--runner=FnApiRunner"], elsewhere, *inputs)
        parts = run_locally(pool, stage, *inputs)
        assert describe(parts) == describe(expected)
        assert stage.store.used == elsewhere.store.used
        compared.add(stage.name)
        return parts

    monkeypatch.setattr(Pool, "run", run_on_both)
    for stage in ("cooccurrence", "anchors", "lexicon", "masks"):
        build(recipe, stage=stage)

    assert compared >= {"documents", "entities", "mentions", "phrases", "shards", "masks"}
