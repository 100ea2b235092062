import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import build, manifest, rows
from textmill.schemas.arrow import tables
from textmill.schemas.config.tokens import Masks, SpanLengths
from textmill.transforms.text.kernels.arrays import Ragged
from textmill.transforms.text.kernels.random import seeds_of, shuffled
from textmill.transforms.text.masking import span_sampling
from textmill.transforms.text.masking.edits import MaskedRuns, corrupt
from textmill.transforms.text.masking.passages import Passages, cut_passages
from textmill.transforms.text.masking.strategies import text_length
from textmill.transforms.text.tokenizers.bpe import MASK
from textmill.transforms.tokens import mask_blocks


def passages_of(word_sizes, count=1):
    starts = np.tile(np.concatenate([np.arange(size) == 0 for size in word_sizes]), (count, 1))
    tokens = np.full(starts.shape, 9, np.uint32)
    return Passages(np.full(count, starts.shape[1]), tokens, starts, np.zeros_like(starts))


def seeds(count, seed=0):
    return seeds_of(np.arange(count), seed, 0)


def test_span_lengths_are_those_of_the_paper():
    probabilities = span_sampling.span_length_probabilities(SpanLengths())

    assert (probabilities[0], probabilities[9]) == pytest.approx((0.2241, 0.0301), abs=5e-5)
    assert probabilities @ np.arange(1, 11) == pytest.approx(3.797, abs=5e-4)


def test_drawn_spans_have_those_lengths():
    # So sparse that spans seldom touch, and so many that the last one's cut hardly counts.
    picked = span_sampling.pick_spans(
        passages_of([1] * 300_000, 30), 0.003, SpanLengths(), seeds(30)
    )

    edges = np.flatnonzero(np.diff(np.pad(picked, ((0, 0), (1, 1))).ravel()))
    assert (edges[1::2] - edges[::2]).mean() == pytest.approx(3.797, abs=0.1)


@given(sizes=st.lists(st.integers(1, 5), min_size=1, max_size=60), seed=st.integers(0, 2**62))
def test_words_are_masked_whole_and_within_the_budget(sizes, seed):
    [picked] = span_sampling.pick_spans(passages_of(sizes), 0.15, SpanLengths(), seeds(1, seed))

    words = np.split(picked, np.cumsum(sizes)[:-1])
    assert all(word.all() or not word.any() for word in words)
    only_one = sum(word.any() for word in words) == 1
    assert only_one or 0 < picked.sum() <= math.ceil(0.15 * sum(sizes))


@pytest.mark.parametrize("sizes", [[1, 2, 1, 3, 1] * 15, [120]])
def test_the_budget_is_met_even_in_text_without_spaces(sizes):
    picked = span_sampling.pick_spans(passages_of(sizes, 200), 0.15, SpanLengths(), seeds(200))

    assert (picked.sum(axis=1) == 18).all()


@given(sizes=st.lists(st.integers(1, 4), min_size=1, max_size=60), seed=st.integers(0, 2**62))
def test_bert_picks_its_budget_of_tokens_or_of_whole_words(sizes, seed):
    lengths, _, starts, _ = passages_of(sizes)
    every, budget = np.ones_like(starts), max(1, round(0.15 * sum(sizes)))

    [tokens] = span_sampling.pick_groups(every, every, lengths, 0.15, seeds(1, seed))
    [whole] = span_sampling.pick_groups(starts, every, lengths, 0.15, seeds(1, seed))

    assert tokens.sum() == budget
    words = np.split(whole, np.cumsum(sizes)[:-1])
    assert all(word.all() or not word.any() for word in words)
    assert sum(word.any() for word in words) == 1 or whole.sum() <= budget
    assert all(whole.sum() + len(word) > budget for word in words if not word.any())


def test_t5s_568_tokens_are_85_in_28_spans_and_an_input_of_512():
    picked = span_sampling.pick_runs(passages_of([1] * 568, 50), 0.15, 3, 99, seeds(50))

    assert set(picked.sum(axis=1)) == {85}
    assert set(np.diff(MaskedRuns.of(picked, np.zeros_like(picked)).offsets)) == {28}
    assert not picked[:, 0].any() and picked[:, -1].all()
    assert text_length(Masks(rows=0, length=512, hide="sentinels")) == 568


def test_t5_divides_its_tokens_in_every_way_equally_often():
    picked = span_sampling.pick_runs(passages_of([1] * 8, 9000), 0.5, 2, 99, seeds(9000))

    ways = Counter(map(bytes, picked))  # four kept and four masked, each cut in one of three places
    assert list(ways.values()) == pytest.approx([1000] * 9, rel=0.1)


def test_a_span_has_one_fate_and_random_tokens_follow_frequency():
    passages = passages_of([1] * 100, 5000)
    picked = span_sampling.pick_spans(passages, 0.15, SpanLengths(), seeds(5000))
    frequencies = np.array([0, 0, 0, 0, 0, 3 * 10**10, 10**10])

    runs = MaskedRuns.of(picked, passages.segment_starts)
    edits = corrupt(passages.tokens, runs, MASK, frequencies, seeds(5000, 1))

    replacements, spans_seen = {kind: Counter() for kind in [*tables.EditKind][:3]}, Counter()
    for row in edits.to_pylist():
        assert all(a["token_end"] < b["token_start"] for a, b in pairwise(row))
        for edit in row:
            replacements[edit["kind"]].update(edit["replacement"])
            spans_seen[edit["kind"]] += 1
    shares = [spans_seen[kind] / spans_seen.total() for kind in replacements]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.01)
    assert [set(tokens) for tokens in replacements.values()] == [{MASK}, {5, 6}, {9}]
    assert replacements[tables.EditKind.RANDOM][5] / replacements[tables.EditKind.RANDOM][
        6
    ] == pytest.approx(3, rel=0.1)
    assert sum(tokens.total() for tokens in replacements.values()) == picked.sum()


@given(size=st.integers(1, 300), seed=st.integers(0, 2**62))
def test_every_pass_has_every_passage_once(size, seed):
    first, second = shuffled(np.arange(2 * size), size, seed).reshape(2, size).tolist()

    assert sorted(first) == sorted(second) == list(range(size))
    assert size < 20 or list(range(size)) != first != second


@given(st.lists(st.lists(st.integers(1, 3), max_size=30), max_size=8), st.booleans())
def test_passages_cover_each_document_and_end_with_words(documents, packed):
    flags = [[at == 0 for size in sizes for at in range(size)] for sizes in documents]
    starts = Ragged.of(pa.array(flags, pa.large_list(pa.bool_())))

    found, firsts = cut_passages(starts, np.ones(len(flags), np.bool_), 8, packed)

    bounds = found[:2].T.tolist()
    assert all(sum(b - a + 2 for a, b in bounds[i:j]) <= 10 for i, j in pairwise(firsts))
    assert [at for a, b in bounds for at in range(a, b)] == list(range(len(starts.values)))
    assert all(starts.values[a] and 0 < b - a <= 8 for a, b in bounds)
    assert not any(a < edge < b for a, b in bounds for edge in starts.offsets)


@pytest.mark.slow
def test_a_row_depends_on_its_index_and_the_seed_alone(recipe, monkeypatch):
    build(recipe, stage="masks")
    short = rows(recipe, "masks")
    monkeypatch.setattr(mask_blocks, "BLOCK_TOKENS", 7 * 24)
    build(recipe, "models.encoder.steps=20", "models.encoder.batch=5", stage="masks")

    assert (len(short), len(longer := rows(recipe, "masks"))) == (60, 100)
    assert longer[:60] == short
    build(recipe, "seed=1", stage="masks")
    assert rows(recipe, "masks")[0] != short[0]


def test_each_stream_draws_on_its_own_split(built):
    recipe, _ = built
    shard = manifest(recipe, "shards").parts[0].table("shard")
    split_at = np.repeat(shard["split"], Ragged.of(shard["tokens"].chunk(0)).lengths)

    for stream, split in mask_blocks.STREAMS.items():
        [block] = manifest(recipe, "masks").parts_with(stream)
        starts = [row[0]["token_start"] for row in block.table(stream)["segments"].to_pylist()]
        assert set(split_at[starts]) == {split}
