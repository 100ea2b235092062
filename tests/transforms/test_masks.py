import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import build, manifest, rows
from textmill.flows.rows import masked_pieces
from textmill.schemas import tables
from textmill.schemas.settings import Spans
from textmill.transforms import masks
from textmill.transforms.text import spans
from textmill.transforms.text.arrays import Ragged
from textmill.transforms.text.bpe import MASK
from textmill.transforms.text.passages import Passages, cut_passages
from textmill.transforms.text.random import seeds_of, shuffled


def passages_of(word_sizes, count=1):
    starts = np.tile(np.concatenate([np.arange(size) == 0 for size in word_sizes]), (count, 1))
    tokens = np.full(starts.shape, 9, np.uint32)
    return Passages([], np.full(count, starts.shape[1]), tokens, starts)


def seeds(count, seed=0):
    return seeds_of(np.arange(count), seed, 0)


def test_span_lengths_are_those_of_the_paper():
    chances = spans.span_lengths(Spans())

    assert (chances[0], chances[9]) == pytest.approx((0.2241, 0.0301), abs=5e-5)
    assert chances @ np.arange(1, 11) == pytest.approx(3.797, abs=5e-4)


def test_drawn_spans_have_those_lengths():
    # So sparse that spans seldom touch, and so many that the last one's cut hardly counts.
    picked = spans.pick_spans(passages_of([1] * 300_000, 30), Spans(mask_rate=0.003), seeds(30))

    edges = np.flatnonzero(np.diff(np.pad(picked, ((0, 0), (1, 1))).ravel()))
    assert (edges[1::2] - edges[::2]).mean() == pytest.approx(3.797, abs=0.1)


@given(sizes=st.lists(st.integers(1, 5), min_size=1, max_size=60), seed=st.integers(0, 2**62))
def test_words_are_masked_whole_and_within_the_budget(sizes, seed):
    [picked] = spans.pick_spans(passages_of(sizes), Spans(), seeds(1, seed))

    words = np.split(picked, np.cumsum(sizes)[:-1])
    assert all(word.all() or not word.any() for word in words)
    only_one = sum(word.any() for word in words) == 1
    assert only_one or 0 < picked.sum() <= math.ceil(0.15 * sum(sizes))


@pytest.mark.parametrize("sizes", [[1, 2, 1, 3, 1] * 15, [120]])
def test_the_budget_is_met_even_in_text_without_spaces(sizes):
    picked = spans.pick_spans(passages_of(sizes, 200), Spans(), seeds(200))

    assert (picked.sum(axis=1) == 18).all()


def test_a_span_has_one_fate_and_random_tokens_follow_frequency():
    passages = passages_of([1] * 100, 5000)
    picked = spans.pick_spans(passages, Spans(), seeds(5000))
    frequencies = np.array([0, 0, 0, 0, 0, 3 * 10**10, 10**10])

    edits = spans.corrupt(passages.tokens, picked, (0.8, 0.1), frequencies, seeds(5000, 1))

    put, spans_seen = {kind: Counter() for kind in tables.Edit}, Counter()
    for row in edits.to_pylist():
        assert all(a["token_end"] < b["token_start"] for a, b in pairwise(row))
        for edit in row:
            put[edit["kind"]].update(edit["replacement"])
            spans_seen[edit["kind"]] += 1
    shares = [spans_seen[kind] / spans_seen.total() for kind in tables.Edit]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.01)
    assert [set(tokens) for tokens in put.values()] == [{MASK}, {5, 6}, {9}]
    assert put[tables.Edit.RANDOM][5] / put[tables.Edit.RANDOM][6] == pytest.approx(3, rel=0.1)
    assert sum(tokens.total() for tokens in put.values()) == picked.sum()


@given(size=st.integers(1, 300), seed=st.integers(0, 2**62))
def test_every_pass_has_every_passage_once(size, seed):
    first, second = shuffled(np.arange(2 * size), size, seed).reshape(2, size).tolist()

    assert sorted(first) == sorted(second) == list(range(size))
    assert size < 20 or list(range(size)) != first != second


@given(documents=st.lists(st.lists(st.integers(1, 3), max_size=30), max_size=4))
def test_passages_cover_each_document_and_end_with_words(documents):
    flags = [[at == 0 for size in sizes for at in range(size)] for sizes in documents]
    starts = Ragged.of(pa.array(flags, pa.large_list(pa.bool_())))

    bounds = list(zip(*cut_passages(starts, np.ones(len(flags), np.bool_), 8), strict=True))

    assert [at for a, b in bounds for at in range(a, b)] == list(range(len(starts.values)))
    assert all(starts.values[a] and 0 < b - a <= 8 for a, b in bounds)
    assert not any(a < edge < b for a, b in bounds for edge in starts.offsets)


def test_a_row_depends_on_its_index_and_the_seed_alone(recipe, monkeypatch):
    build(recipe, stage="masks")
    short = rows(recipe, "masks")
    monkeypatch.setattr(masks, "BLOCK_TOKENS", 7 * 24)
    build(recipe, "models.encoder.steps=20", "models.encoder.batch=5", stage="masks")

    assert (len(short), len(longer := rows(recipe, "masks"))) == (60, 100)
    assert longer[:60] == short
    build(recipe, "seed=1", stage="masks")
    assert rows(recipe, "masks")[0] != short[0]


def test_each_stream_draws_on_its_own_split(built):
    recipe, _ = built
    shard = manifest(recipe, "shards").parts[0].table("shard")
    split_at = np.repeat(shard["split"], Ragged.of(shard["tokens"].chunk(0)).lengths)

    for stream, split in masks.STREAMS.items():
        [block] = manifest(recipe, "masks").having(stream)
        starts = [row[0]["token_start"] for row in block.table(stream)["segments"].to_pylist()]
        assert set(split_at[starts]) == {split}


def edit(start, end, replacement, target=None):
    fields = {"kind": 0, "replacement": [*map(ord, replacement)], "target": target}
    return {"token_start": start, "token_end": end, **fields}


@pytest.mark.parametrize(
    ("ranges", "edits", "labels", "expected"),
    [
        pytest.param([(0, 2), (4, 6)], [edit(2, 3, "_")], [1], "ab_f", id="sentence pair"),
        pytest.param([(0, 6)], [edit(1, 3, "X"), edit(4, 6, "Y")], [], "aXdY", id="T5"),
        pytest.param([(0, 6)], [edit(1, 3, "_", 300_000)], [], "a_def", id="ERNIE-Gram"),
        pytest.param([(0, 6)], [edit(1, 2, "xyz", 5 * 10**9)], [], "axyzcdef", id="WKLM"),
        pytest.param([(0, 3), (3, 6)], [], [], "abcdef", id="language model"),
    ],
)
def test_the_schema_carries_other_objectives(ranges, edits, labels, expected):
    segments = [{"shard": 0, "token_start": a, "token_end": b} for a, b in ranges]
    row = {"segments": segments, "edits": edits, "labels": labels}
    [stored] = pa.Table.from_pylist([row], tables.MASKS).to_pylist()

    tokens = [token for a, b in ranges for token in b"abcdef"[a:b]]
    pieces = masked_pieces(tokens, stored["edits"], lambda ids: bytes(ids).decode())

    assert stored == row
    assert "".join(piece.get("input", piece["text"]) for piece in pieces) == expected
