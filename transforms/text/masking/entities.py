"""The masking strategies that need a text's entity mentions."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from ....schemas.arrow.knowledge_tables import MentionKind
from ....schemas.arrow.tables import EditKind
from ....schemas.config.tokens import Masks
from ..kernels.arrays import Ragged, column, offsets_of, spread_ranges
from ..kernels.random import uniforms
from ..tokenizers.tokenizer import TextTokenizer
from . import span_sampling
from .edits import MaskedRuns, mask_all, merge_edits
from .lexicon import NO_NGRAM, segment
from .mention_offsets import ExampleMentions
from .passages import Passages
from .sentence_pairs import sentence_starts
from .strategies import MENTION_MARKERS, MaskingInput, corrupt_picked, put_sentinels, room_for_swaps

SWAP_PROBABILITY = 0.5
MAX_SWAP_DRAWS = 8  # attempts to draw another entity's name


def _mask_units(text: MaskingInput, settings: Masks) -> pa.Array:
    """Baidu's ERNIE, where each example masks at the level of words, phrases or entities.

    A mention or a phrase is always picked whole. The units of the example's level are drawn first.
    """
    mentions = _mentions(text)
    starts = _unit_starts(text)
    levels = text.draw_per_example()[:, None]
    preferred = mentions.covering(starts.shape) & (levels < settings.entity_share)
    tails = mentions.where(_preferred_tails(text, settings)).covering(starts.shape)
    if text.lexicon is not None:
        units = segment(text.passages._replace(word_starts=starts), text.lexicon)
        starts = starts & units.starts
        preferred |= (units.ngrams != NO_NGRAM) & (levels >= 1 - settings.phrase_share)
    preferred = np.where(tails.any(axis=1, keepdims=True), tails, preferred)
    picked = _pick_units(text, settings, starts, preferred)
    return corrupt_picked(text, settings, picked)


def _mask_salient_spans(text: MaskingInput, settings: Masks) -> pa.Array:
    """Masks one mention in each sentence that has any."""
    mentions = _mentions(text)
    shape = text.passages.tokens.shape
    starts_sentence = sentence_starts(text.passages, text.tokenizer.ends_sentence)
    starts_sentence &= ~mentions.covering(shape, skip_first=True)
    starts_sentence |= text.passages.segment_starts
    sentence_ids = starts_sentence.cumsum().reshape(shape)[mentions.row, mentions.start]

    draws = uniforms(text.seeds, mentions.row)
    draws[_preferred_tails(text, settings)] -= 1
    chosen = mentions.where(_lowest_in_each_group(sentence_ids, draws))
    if settings.decodes:
        return put_sentinels(text, chosen.covering(shape))
    return mask_all(_as_runs(chosen, text), text.tokenizer.id("mask"))


def _mark_mention(text: MaskingInput, _: Masks) -> pa.Array:
    """Marks one mention with a mask on either side. Links and annotations go before aliases."""
    linked = _linked_mentions(text)
    draws = uniforms(text.seeds, linked.row)
    draws[linked.field("kind") == MentionKind.ALIAS] += 1
    chosen = linked.where(_lowest_in_each_group(linked.row, draws))

    offsets, tokens = _tokens_of(chosen, text.passages)
    marked = np.insert(tokens, np.append(offsets[:-1], offsets[1:]), text.tokenizer.id("mask"))
    replacements = Ragged(offsets + MENTION_MARKERS * np.arange(len(offsets)), marked)
    entities = pa.array(chosen.field("entity"), pa.int64())
    return _as_runs(chosen, text).edits(EditKind.MENTION, replacements, targets=entities)


def _swap_mentions(text: MaskingInput, settings: Masks) -> pa.Array:
    """WKLM's entity replacement, with masked words outside the mentions.

    The other names come from the text too, so that a rare spelling gives nothing away.
    """
    assert text.others is not None
    linked = _linked_mentions(text)
    names = _tokens_of(linked, text.passages)
    pool = _linked_mentions(text.others)
    pool_names = _tokens_of(pool, text.others.passages)

    drawn = _draw_substitutes(text, linked, names, pool, pool_names)
    is_eligible = (uniforms(text.seeds, linked.row) < SWAP_PROBABILITY) & (drawn >= 0)
    growth = np.append(pool_names.lengths, 0)[drawn] - names.lengths
    is_swapped = span_sampling.pick_apart(linked.row, is_eligible, growth, room_for_swaps(settings))

    all_names = pa.concat_arrays([names.as_lists(), pool_names.as_lists()])
    name_indices = np.where(is_swapped, len(drawn) + drawn, np.arange(len(drawn)))
    mention_edits = _as_runs(linked, text).edits(
        kinds=np.where(is_swapped, EditKind.SWAP, EditKind.MENTION),
        replacements=Ragged.of(all_names.take(name_indices)),
    )

    outside = ~_mentions(text).covering(text.passages.tokens.shape)
    picked = _pick_units(text, settings, _unit_starts(text), preferred=outside)
    return merge_edits(mention_edits, corrupt_picked(text, settings, picked & outside))


def _draw_substitutes(
    text: MaskingInput,
    mentions: ExampleMentions,
    names: Ragged,
    pool: ExampleMentions,
    pool_names: Ragged,
) -> np.ndarray:
    """For each mention, one from the pool with its type that is no alias of its entity, or -1."""
    groups = _swap_groups(mentions, names, text.tokenizer)
    pool_groups = _swap_groups(pool, pool_names, text.tokenizer)
    pool_order = np.argsort(pool_groups, kind="stable")
    group_starts = np.searchsorted(pool_groups[pool_order], groups, "left")
    group_sizes = np.searchsorted(pool_groups[pool_order], groups, "right") - group_starts

    candidates = Ragged.of(column(pool.table, "candidates"))
    drawn = np.full(len(groups), -1)
    for _ in range(MAX_SWAP_DRAWS):
        ranks = group_starts + (uniforms(text.seeds, mentions.row) * group_sizes).astype(np.int64)
        pending = np.flatnonzero((drawn < 0) & (group_sizes > 0))
        proposals = pool_order[ranks[pending]]
        owners, indices = spread_ranges(
            candidates.offsets[proposals], candidates.offsets[proposals + 1]
        )
        is_alias = candidates.values[indices] == mentions.field("entity")[pending][owners]
        is_accepted = np.bincount(owners[is_alias], minlength=len(pending)) == 0
        drawn[pending[is_accepted]] = proposals[is_accepted]
    return drawn


def _swap_groups(mentions: ExampleMentions, names: Ragged, tokenizer: TextTokenizer) -> np.ndarray:
    """Two names can be swapped if they have one type, and both or neither start with a space."""
    starts_with_space = tokenizer.spaced[names.values[names.offsets[:-1]]]
    return mentions.field("type").astype(np.int64) * 2 + starts_with_space


def _mentions(text: MaskingInput) -> ExampleMentions:
    assert text.mentions is not None
    return text.mentions


def _linked_mentions(text: MaskingInput) -> ExampleMentions:
    mentions = _mentions(text)
    return mentions.where(mentions.field("entity") >= 0)


def _as_runs(mentions: ExampleMentions, text: MaskingInput) -> MaskedRuns:
    offsets = offsets_of(np.bincount(mentions.row, minlength=len(text.seeds)))
    return MaskedRuns(offsets, mentions.row, mentions.start, mentions.end)


def _tokens_of(mentions: ExampleMentions, passages: Passages) -> Ragged:
    owners, positions = spread_ranges(mentions.start, mentions.end)
    tokens = passages.tokens[mentions.row[owners], positions]
    return Ragged(offsets_of(mentions.end - mentions.start), tokens)


def _lowest_in_each_group(groups: np.ndarray, draws: np.ndarray) -> np.ndarray:
    order = np.lexsort((draws, groups))
    return order[np.diff(groups[order], prepend=-1) != 0]


def _preferred_tails(text: MaskingInput, settings: Masks) -> np.ndarray:
    """Flags the mentions that are the tail of a triple, in `fact_share` of the examples."""
    mentions = _mentions(text)
    prefers_facts = text.draw_per_example() < settings.fact_share
    return prefers_facts[mentions.row] & mentions.field("is_tail")


def _unit_starts(text: MaskingInput) -> np.ndarray:
    """Word starts, as [example, length], where each mention counts as one word."""
    mentions = _mentions(text)
    word_starts = text.passages.word_starts
    starts = word_starts & ~mentions.covering(word_starts.shape)
    starts = np.pad(starts, ((0, 0), (0, 1)))  # A mention may end with its row.
    starts[mentions.row, mentions.start] = True
    starts[mentions.row, mentions.end] = True
    return np.ascontiguousarray(starts[:, :-1])


def _pick_units(
    text: MaskingInput, settings: Masks, starts: np.ndarray, preferred: np.ndarray
) -> np.ndarray:
    every_token = np.ones_like(starts)
    return span_sampling.pick_groups(
        starts, every_token, text.passages.lengths, settings.mask_rate, text.seeds, preferred
    )


MENTION_STRATEGIES: dict[str, Callable[[MaskingInput, Masks], pa.Array]] = {
    "units": _mask_units,
    "salient": _mask_salient_spans,
    "salient-sentinels": _mask_salient_spans,
    "swaps": _swap_mentions,
    "mention": _mark_mention,
}
