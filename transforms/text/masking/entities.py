"""The ways to hide text that read its mentions."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from ....schemas.arrow.knowledge_tables import Mention
from ....schemas.arrow.tables import Edit
from ....schemas.config.tokens import Masks
from ..kernels.arrays import Ragged, column, offsets_of, spread_ranges
from ..kernels.random import uniforms
from . import span_sampling
from .edits import Runs, mask_all, merged
from .lexicon import NO_NGRAM, segment
from .mention_offsets import Placed
from .passages import Passages
from .sentence_pairs import sentence_starts
from .strategies import Text, corrupt_picked, put_sentinels, room_for_swaps

SWAPPED = 0.5  # of the mentions that may be
TRIES = 8  # to draw another entity's name


def _mentions(text: Text) -> Placed:
    assert text.mentions is not None
    return text.mentions


def _runs(mentions: Placed, examples: int) -> Runs:
    offsets = offsets_of(np.bincount(mentions.row, minlength=examples))
    return Runs(offsets, mentions.row, mentions.start, mentions.end)


def _tokens_of(mentions: Placed, passages: Passages) -> Ragged:
    owners, places = spread_ranges(mentions.start, mentions.end)
    values = passages.tokens[mentions.row[owners], places]
    return Ragged(offsets_of(mentions.end - mentions.start), values)


def _one_in_each(groups: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Of each group, the member with the lowest draw."""
    order = np.lexsort((draws, groups))
    return order[np.diff(groups[order], prepend=-1) != 0]


def _tails(text: Text, how: Masks) -> np.ndarray:
    """Which mentions go first: those that end a triple, in `fact_share` of the examples."""
    asks = uniforms(text.seeds, np.arange(len(text.seeds))) < how.fact_share
    return asks[_mentions(text).row] & _mentions(text).field("is_tail")


def _unit_starts(text: Text) -> np.ndarray:
    """Words, where a mention counts as one."""
    mentions, starts = _mentions(text), text.passages.word_starts
    starts = np.pad(starts & ~mentions.covering(starts.shape), ((0, 0), (0, 1)))
    starts[mentions.row, mentions.start] = starts[mentions.row, mentions.end] = True
    return np.ascontiguousarray(starts[:, :-1])


def _units(text: Text, how: Masks) -> pa.Array:
    """Baidu's three levels. A mention or a phrase is always picked whole, and first at its own."""
    starts, lengths = _unit_starts(text), text.passages.lengths
    levels = uniforms(text.seeds, np.arange(len(lengths)))[:, None]
    first = _mentions(text).covering(starts.shape) & (levels < how.entity_share)
    tails = _mentions(text).where(_tails(text, how)).covering(starts.shape)
    if text.lexicon is not None:
        units = segment(text.passages._replace(word_starts=starts), text.lexicon)
        starts = starts & units.starts
        first |= (units.ngrams != NO_NGRAM) & (levels >= 1 - how.phrase_share)
    every, first = np.ones_like(starts), np.where(tails.any(axis=1, keepdims=True), tails, first)
    picked = span_sampling.pick_groups(starts, every, lengths, how.mask_rate, text.seeds, first)
    return corrupt_picked(text, how, picked)


def _salient(text: Text, how: Masks) -> pa.Array:
    mentions, shape = _mentions(text), text.passages.tokens.shape
    opens = sentence_starts(text.passages, text.tokens.ends_sentence)
    opens = opens & ~mentions.covering(shape, inner=True) | text.passages.segment_starts
    sentences = opens.cumsum().reshape(shape)[mentions.row, mentions.start]
    draws = uniforms(text.seeds, mentions.row) - _tails(text, how)
    chosen = mentions.where(_one_in_each(sentences, draws))
    if how.decodes:
        return put_sentinels(text, chosen.covering(shape))
    return mask_all(_runs(chosen, shape[0]), text.tokens.id("mask"))


def _mention(text: Text, _: Masks) -> pa.Array:
    """One mention between two masks, which mark it. A given one is taken before any other."""
    linked = _mentions(text).where(_mentions(text).field("entity") >= 0)
    draws = uniforms(text.seeds, linked.row) + (linked.field("kind") == Mention.ALIAS)
    chosen = linked.where(_one_in_each(linked.row, draws))
    offsets, tokens = _tokens_of(chosen, text.passages)
    marked = np.insert(tokens, np.append(offsets[:-1], offsets[1:]), text.tokens.id("mask"))
    put = Ragged(offsets + 2 * np.arange(len(offsets)), marked)
    entities = pa.array(chosen.field("entity"), pa.int64())
    return _runs(chosen, len(text.seeds)).edits(Edit.MENTION, put, entities)


def _swaps(text: Text, how: Masks) -> pa.Array:
    """WKLM's. Other names come from the text too, so that a rare spelling gives nothing away."""
    assert text.others is not None
    passages, mentions = text.passages, _mentions(text)
    linked, pool = (m.where(m.field("entity") >= 0) for m in (mentions, _mentions(text.others)))
    own, names = _tokens_of(linked, passages), _tokens_of(pool, text.others.passages)
    drawn = _draw_others(linked, own, pool, names, text)
    wanted = (uniforms(text.seeds, linked.row) < SWAPPED) & (drawn >= 0)
    growth = np.append(names.lengths, 0)[drawn] - own.lengths
    swapped = span_sampling.pick_apart(linked.row, wanted, growth, room_for_swaps(how))
    both = pa.concat_arrays([own.as_lists(), names.as_lists()])
    put = Ragged.of(both.take(np.where(swapped, len(drawn) + drawn, np.arange(len(drawn)))))
    kinds = np.where(swapped, Edit.SWAP, Edit.MENTION)

    outside, starts = ~mentions.covering(passages.tokens.shape), _unit_starts(text)
    counts = np.ones_like(starts), passages.lengths, how.mask_rate, text.seeds, outside
    words = corrupt_picked(text, how, span_sampling.pick_groups(starts, *counts) & outside)
    return merged(_runs(linked, len(starts)).edits(kinds, put), words)


def _draw_others(
    linked: Placed, own: Ragged, pool: Placed, names: Ragged, text: Text
) -> np.ndarray:
    """For each mention one of the pool, or -1: of its type, and no alias of its entity."""

    def groups(mentions: Placed, tokens: Ragged) -> np.ndarray:
        is_spaced = text.tokens.spaced[tokens.values[tokens.offsets[:-1]]]
        return mentions.field("type").astype(np.int64) * 2 + is_spaced

    order, wanted = np.argsort(groups(pool, names), kind="stable"), groups(linked, own)
    low, high = (np.searchsorted(groups(pool, names)[order], wanted, s) for s in ("left", "right"))
    candidates, drawn = Ragged.of(column(pool.table, "candidates")), np.full(len(wanted), -1)
    for _ in range(TRIES):
        places = low + (uniforms(text.seeds, linked.row) * (high - low)).astype(np.int64)
        asked = np.flatnonzero((drawn < 0) & (low < high))
        others = order[places[asked]]
        owners, at = spread_ranges(candidates.offsets[others], candidates.offsets[others + 1])
        is_alias = candidates.values[at] == linked.field("entity")[asked][owners]
        fits = np.bincount(owners[is_alias], minlength=len(asked)) == 0
        drawn[asked[fits]] = others[fits]
    return drawn


HIDE: dict[str, Callable[[Text, Masks], pa.Array]] = {
    "units": _units,
    "salient": _salient,
    "salient-sentinels": _salient,
    "swaps": _swaps,
    "mention": _mention,
}
