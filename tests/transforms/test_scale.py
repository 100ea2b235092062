"""What a corpus of very many partitions needs, shown with small limits on a small one."""

import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import ENCODER, build, examples_of, manifest, rows, sentences
from textmill.schemas import Part
from textmill.schemas.arrow.tables import FREQUENCIES
from textmill.schemas.config.settings import Mix
from textmill.transforms.corpus import parsing
from textmill.transforms.engine import shuffle, store
from textmill.transforms.text.kernels import disk_shuffle, string_index
from textmill.transforms.text.kernels.random import shuffled
from textmill.transforms.text.masking import mixing
from textmill.transforms.text.masking.mixing import SWEEPS, draw_rows
from textmill.transforms.text.tokenizers import shards as token_shards
from textmill.transforms.text.words import cooccurrence as pairs
from textmill.transforms.tokens import lm_ngrams, mask_blocks
from textmill.transforms.words import cooccurrence, matrix_sums

WINDOW = 4
PART = 10 * SWEEPS  # items, so that a window has 40


def parts_of(sizes):
    return [Part(counters={"n": size}, origin="ab"[n % 2]) for n, size in enumerate(sizes)]


def draw(rows, sizes, mix=None, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mixing, "WINDOW_PARTS", WINDOW)
        return draw_rows(np.array(rows), parts_of(sizes), "n", mix or Mix(), seed=3, **options)


@settings(max_examples=60)
@given(st.lists(st.integers(0, 30), min_size=1, max_size=30).filter(any), st.integers(0, 10**6))
def test_an_epoch_has_each_item_once_and_each_sweep_few_parts_under_way(sizes, epoch):
    total = sum(sizes)
    rows = range(epoch * total, (epoch + 2) * total)

    items = draw(rows, sizes)

    assert sorted(items[:total]) == sorted(items[total:]) == list(range(total))
    assert [draw([row], sizes)[0] for row in rows[::37]] == items[::37].tolist()
    parts = np.repeat(range(len(sizes)), sizes)[items[:total]]
    sweep_sizes = [len(range(sweep, total, SWEEPS)) for sweep in range(SWEEPS)]
    for order in np.split(parts, np.cumsum(sweep_sizes)):
        assert all(len(set(order[:row]) & set(order[row:])) <= WINDOW for row in range(len(order)))


@pytest.mark.parametrize("sizes", [[PART] * 40, [3] * 32 + [PART] * 8], ids=["even", "short parts"])
def test_a_sweep_takes_evenly_spread_items_of_the_whole_corpus(sizes):
    sweeps = draw(range(sum(sizes)), sizes).reshape(SWEEPS, -1)

    for number, items in enumerate(sweeps):
        assert sorted(items) == list(range(number, sum(sizes), SWEEPS))


def test_a_window_has_the_corpus_in_its_proportions_and_changes_with_the_sweep():
    parts = draw(range(80 * PART), [PART] * 40) // PART
    sweeps = parts.reshape(2 * SWEEPS, 10, 40)

    for window in sweeps.reshape(-1, 40):
        assert Counter(window // 10) == dict.fromkeys(range(4), 10)
    assert len({frozenset(map(frozenset, windows)) for windows in sweeps}) == 2 * SWEEPS


def test_a_variant_has_other_items_of_the_same_window():
    first, other = (draw(range(40), [PART] * 40, variant=variant) for variant in (0, 1))

    assert sorted(first) == sorted(other) and (first == other).mean() < 0.2


def test_weights_hold_in_windows():
    items = draw(range(40 * PART), [PART] * 40, Mix(weights={"a": 1, "b": 1}))

    assert sorted(items) == list(range(40 * PART))
    assert len(set(items[:80] // PART)) == 2 * WINDOW


def test_a_corpus_of_one_window_is_shuffled_whole():
    assert draw(range(90), [10] * WINDOW).tolist() == shuffled(np.arange(90), 40, 3).tolist()


@pytest.mark.parametrize("method", ["spanbert", "bert"])
def test_a_block_of_masks_reads_only_its_windows(recipe, monkeypatch, method):
    monkeypatch.setattr(parsing, "PARTITION_BYTES", 1000)
    monkeypatch.setattr(mixing, "WINDOW_PARTS", WINDOW)
    monkeypatch.setattr(mask_blocks, "BLOCK_TOKENS", 10 * ENCODER["length"])
    recipe["models"] = {"encoder": ENCODER | {"method": method}}

    build(recipe, stage="masks")

    examples = examples_of(recipe)
    shards = [set(examples.segments(range(n, n + 10)).values[:, 0]) for n in range(0, 60, 10)]
    assert len(manifest(recipe, "shards").parts) > 5 * WINDOW
    assert max(map(len, shards)) <= 2 * WINDOW


@pytest.fixture
def repetitive(tmp_path, monkeypatch):
    """Many partitions, with copies, near copies and replaced records."""
    monkeypatch.setattr(parsing, "PARTITION_BYTES", 4000)
    monkeypatch.setattr(disk_shuffle, "RANGE_BYTES", 12_000)
    lines = list(sentences(900))
    texts = [" ".join(lines[start : start + 6]) for start in range(0, 900, 6)]
    texts += texts[::5] + [f"{text} And so on." for text in texts[1::5]]
    records = (json.dumps({"id": n % 190, "text": text}) for n, text in enumerate(texts))
    (tmp_path / "texts.jsonl").write_text("\n".join(records))
    corpus = {"sources": [str(tmp_path / "texts.jsonl")], "id_field": "id", "dedup": "near"}
    corpus["validation"] = 0.1  # or the stage would run again, once it has chosen a share
    return lambda name: {"workspace": str(tmp_path / name), "corpus": corpus}


def test_merging_in_groups_changes_no_result_and_reads_less(repetitive, monkeypatch):
    direct, merged, reads = repetitive("direct"), repetitive("merged"), Counter()
    table = Part.table
    monkeypatch.setattr(Part, "table", lambda part, name: reads.update([name]) or table(part, name))
    build(direct, stage="words")
    direct_reads = reads.copy()
    reads.clear()
    monkeypatch.setattr(shuffle, "GROUP_PARTS", 4)

    build(merged, stage="words")

    counters = manifest(direct, "documents").counters
    assert min(counters[reason] for reason in ("duplicate", "near_duplicate", "replaced")) > 10
    for stage in ("documents", "words"):
        assert manifest(merged, stage).content == manifest(direct, stage).content
    assert all(reads[name] < direct_reads[name] / 2 for name in ("keys", "matches"))
    assert all(reads[name] < direct_reads[name] / 2 for name in ("candidates", "signed"))
    # Signing and selecting each read a partition's own survey, and no other.
    assert reads["survey"] <= 3 * len(manifest(merged, "documents").parts)


def test_counts_that_are_summed_in_two_rounds_are_the_same(repetitive, monkeypatch):
    models = {"v": {"method": "glove", "epochs": 1}, "n": {"method": "ngram", "order": 3}}
    direct, merged = (repetitive(name) | {"models": models} for name in ("direct", "merged"))
    expected = build(direct).models
    monkeypatch.setattr(shuffle, "GROUP_PARTS", 4)
    monkeypatch.setattr(lm_ngrams, "RANGE_ROWS", 300)
    monkeypatch.setattr(cooccurrence, "GROUP_WORDS", 1000)
    monkeypatch.setattr(matrix_sums, "FAN_IN", 3)
    monkeypatch.setattr(pairs, "SUM_CELLS", 500)

    arpa = build(merged).models["n"] / "model.arpa"

    assert len(manifest(merged, "cooccurrence").parts) > 1
    assert rows(merged, "cooccurrence") == rows(direct, "cooccurrence")
    assert arpa.read_bytes() == (expected["n"] / "model.arpa").read_bytes()


def test_token_frequencies_of_many_shards_are_scaled_up_from_a_sample(tmp_path, monkeypatch):
    out = store.PartWriter(tmp_path, "key")
    parts = [Part(files=out.table("frequencies", FREQUENCIES, [n, 1])) for n in range(6)]
    assert token_shards.token_frequencies(parts).tolist() == [15, 6]

    monkeypatch.setattr(token_shards, "MAX_COUNTED_SHARDS", 2)

    assert token_shards.token_frequencies(parts).tolist() == [3 * (0 + 3), 6]


def test_the_list_of_shards_is_hashed_as_often_for_any_number_of_blocks(recipe, monkeypatch):
    monkeypatch.setattr(parsing, "PARTITION_BYTES", 4000)
    monkeypatch.setattr(mask_blocks, "BLOCK_TOKENS", 6 * ENCODER["length"])
    build(recipe, stage="shards")
    fingerprint, mentions = store.fingerprint, []

    def counting(*values):
        mentions[-1] += repr(values).count("'shard'")
        return fingerprint(*values)

    monkeypatch.setattr(store, "fingerprint", counting)
    for steps in (2, 20):
        mentions.append(0)
        build(recipe, f"models.encoder.steps={steps}", stage="masks")

    assert mentions[0] == mentions[1] > 0


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.text("aé ", max_size=10), min_size=1, unique=True), st.data(), st.booleans())
def test_an_index_of_strings_agrees_with_a_list_even_where_hashes_collide(words, data, collides):
    queries = data.draw(st.lists(st.sampled_from(words) | st.text("aé ", max_size=10)))
    with pytest.MonkeyPatch.context() as patch:
        if collides:
            patch.setattr(string_index, "long_hashes", lambda rows: rows.lengths.astype(np.uint64))
        index = string_index.StringIndex(pa.array(words))
        found = index.positions(pa.array(queries, pa.string()), missing=-2)

    assert found.tolist() == [words.index(query) if query in words else -2 for query in queries]
