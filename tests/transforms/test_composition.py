import json
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from helpers import build, manifest, sentences, write_jsonl
from textmill import transforms as t
from textmill.schemas import Cooccurrence, Corpus, Masks, Tokenizer, Words
from textmill.transforms.corpus import documents
from textmill.transforms.engine.pool import Pool
from textmill.transforms.tokens import masks


def checksums(parts):
    return sorted(file.checksum for part in parts for file in part.files.values())


def test_a_pipeline_of_ones_own_gives_the_files_of_a_run(built, tmp_path):
    recipe, _ = built
    store, words = t.Store(tmp_path), Words()

    with beam.Pipeline(FnApiRunner(), PipelineOptions([])) as pipeline:
        read = pipeline | t.ReadDocuments(Corpus(**recipe["corpus"]), store)
        chunks = read | t.CutChunks(store)
        vocabulary = chunks | t.CountWords(words, store)
        lines = (chunks, vocabulary) | t.EncodeLines(words, store)
        pairs = lines | t.CountCooccurrences(Cooccurrence(window=4), store)
        tokenizer = chunks | t.TrainTokenizer(Tokenizer(size=300), store)
        shards = (chunks, tokenizer) | t.EncodeShards(words, store)
        examples = (shards, tokenizer) | t.MaskSpans(Masks(rows=60, length=24), store)
        _ = (
            (pairs, examples)
            | beam.Flatten()
            | beam.Map(lambda part: json.dumps([file.checksum for file in part.files.values()]))
            | beam.io.WriteToText(str(tmp_path / "found"), shard_name_template="")
        )

    lines = (tmp_path / "found").read_text().splitlines()
    expected = manifest(recipe, "cooccurrence").parts + manifest(recipe, "masks").parts
    assert sorted(checksum for line in lines for checksum in json.loads(line)) == checksums(
        expected
    )
    steps = {f"CountCooccurrences/{step}" for step in ("Join", "Count", "Gather layers", "Sum")}
    assert steps <= pipeline.applied_labels


def test_artifacts_are_the_same_bytes_at_any_number_of_workers(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "BUNDLE_BYTES", 1)
    monkeypatch.setattr(masks, "BLOCK_TOKENS", 500)
    files = [str(write_jsonl(tmp_path / f"{n}.jsonl", sentences(40, n))) for n in range(5)]
    found = []
    for workers, sources in ((1, files), (4, files[::-1])):
        recipe["workspace"], recipe["corpus"]["sources"] = str(tmp_path / f"w{workers}"), sources
        for stage in ("cooccurrence", "masks"):
            build(recipe, f"compute.data.workers={workers}", stage=stage)
        data = Path(recipe["workspace"], "data")
        found.append({p.relative_to(data): p.read_bytes() for p in data.rglob("*") if p.is_file()})

    assert len(found[0]) > 50
    assert found[0] == found[1]


def test_with_pinned_ids_a_new_file_costs_only_its_share(recipe, tmp_path):
    """Transforms take their vocabulary as an input, so that old ids can be kept."""
    for stage in ("cooccurrence", "shards"):
        build(recipe, stage=stage)
    words, tokenizer, shards = (manifest(recipe, s).parts for s in ("words", "tokenizer", "shards"))
    data = Path(recipe["workspace"], "data")
    before = {path: path.stat().st_mtime_ns for path in data.rglob("*.arrow")}
    recipe["corpus"]["sources"].append(str(write_jsonl(tmp_path / "a.jsonl", sentences(30, 1))))
    build(recipe, stage="chunks")
    chunks, store = manifest(recipe, "chunks").parts, t.Store(data, "next")

    grown = Pool(2).run(t.EncodeShards(Words(), store), chunks, tokenizer)
    lines = Pool(2).run(t.EncodeLines(Words(), store), chunks, words)
    counts = Pool(2).run(t.CountCooccurrences(Cooccurrence(window=4), store), lines)

    assert [part.files for part in grown[:-1]] == [part.files for part in shards]
    assert all(path.stat().st_mtime_ns == time for path, time in before.items())
    for stage in ("lines", "cooccurrence"):
        assert len(list((data / stage / "next").glob("ids-*"))) == 1
    as_one_batch = [type(p)(0, p.source, p.index, p.files, p.counters) for p in lines]
    afresh = t.CountCooccurrences(Cooccurrence(window=4), t.Store(tmp_path / "afresh"))
    rebuilt = Pool(2).run(afresh, as_one_batch)
    assert counts[0].table("cooccurrence") == rebuilt[0].table("cooccurrence")
