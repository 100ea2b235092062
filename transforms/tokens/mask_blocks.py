"""The steps of the `masks` stage, which cut shards into passages and mask a block of them.

A row follows from the seed, the shards and its own index. So every worker and every resumed run
sees the same example at the same place, and a longer stream begins with the shorter one.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...schemas.arrow import tables
from ...schemas.arrow.tables import Split
from ...schemas.config.refresh import Replay
from ...schemas.config.settings import Mix
from ...schemas.config.tokens import Masks
from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import Part
from ..engine.store import PartWriter
from ..text.kernels.arrays import Ragged, column, numbers, spread_ranges
from ..text.kernels.random import seeds_of
from ..text.masking import entities, strategies
from ..text.masking.mention_offsets import ExampleMentions
from ..text.masking.mixing import draw_rows, has_windows, with_replay_share
from ..text.masking.passages import FRAME_TOKENS, Passages, Segments, cut_passages
from ..text.masking.sentence_pairs import MAX_PAIR_DRAWS, draw_pairs
from ..text.tokenizers.shards import token_frequencies
from ..text.tokenizers.tokenizer import TextTokenizer

BLOCK_TOKENS = 2 << 20
HELD_OUT_TOKENS = 1 << 16
SWAP_POOL_TOKENS = 1 << 19  # of the examples whose names are swapped into a block's
STRATEGIES = strategies.MASKING_STRATEGIES | entities.MENTION_STRATEGIES

# `validation` has training's kind of masks. `probe` has the same passages and masked words under
# every method, so that models can be compared on it.
STREAMS = {"train": Split.TRAIN, "validation": Split.VALIDATION, "probe": Split.VALIDATION}
STREAM_NUMBERS = {stream: number for number, stream in enumerate(STREAMS)}


@dataclass(frozen=True)
class StreamBlock:
    """A half-open range of the rows of one stream."""

    stream: str
    start: int
    end: int
    replay: Replay | None = None


class PassageRule(NamedTuple):
    """How a shard is cut into the passages of one stream."""

    tokens: int  # of text in an example
    packed: bool = False
    # "whole" cuts through no mention. "any" also drops passages with none, and "entity" those with
    # none that is linked. "" ignores mentions.
    mentions: str = ""


def passage_rule(stream: str, settings: Masks) -> PassageRule:
    if stream == "probe":
        return PassageRule(tokens=settings.length - FRAME_TOKENS)
    mentions = ""
    if settings.reads_mentions:
        by_strategy = {"units": "whole", "swaps": "entity", "mention": "entity"}
        mentions = by_strategy.get(settings.hide, "any")
    return PassageRule(
        tokens=strategies.text_length(settings),
        packed=settings.layout == "packed",
        mentions=mentions,
    )


def cut_shard(shard: Part, rules: dict[str, PassageRule], out: PartWriter) -> Iterator[Part]:
    """Adds each stream's passages to a shard, and counts its examples under the stream's name."""
    table = shard.table("shard")
    word_starts = Ragged.of(column(table, "word_starts"))
    splits = numbers(table, "split")
    files = dict(shard.files)
    counters = {}
    for stream, split in STREAMS.items():
        rule = rules[stream]
        if rule.mentions:
            bounds, firsts = _cut_at_mentions(shard, word_starts, splits == split, rule)
        else:
            bounds, firsts = cut_passages(word_starts, splits == split, rule.tokens, rule.packed)
        files |= out.table(f"passages-{stream}", tables.PASSAGES, *bounds)
        files |= out.table(f"firsts-{stream}", tables.STARTS, firsts)
        counters[stream] = len(firsts) - 1
        counters[f"{stream}_tokens"] = (bounds[1] - bounds[0] + FRAME_TOKENS).sum()
    yield shard.with_files(files, **counters)


def _cut_at_mentions(
    shard: Part, word_starts: Ragged, is_in_split: np.ndarray, rule: PassageRule
) -> tuple[np.ndarray, np.ndarray]:
    if "mentions" not in shard.files:
        raise TextmillError("To mask mentions, give EncodeShards (chunks, tokenizer, mentions).")
    mentions = shard.table("mentions")
    starts, ends = numbers(mentions, "token_start"), numbers(mentions, "token_end")
    _, inner_tokens = spread_ranges(starts + 1, ends)
    may_cut = word_starts.values.copy()
    may_cut[inner_tokens] = False
    cut_points = Ragged(word_starts.offsets, may_cut).frozen()
    bounds, firsts = cut_passages(cut_points, is_in_split, rule.tokens)
    if rule.mentions == "whole":
        return bounds, firsts

    qualifies = (numbers(mentions, "entity") >= 0) | (rule.mentions == "any")
    first_mention = np.searchsorted(starts[qualifies], bounds[0])
    end_mention = np.searchsorted(ends[qualifies], bounds[1], "right")
    bounds = bounds[:, first_mention < end_mention]
    return bounds, np.arange(bounds.shape[1] + 1)


def held_out_row_count(settings: Masks) -> int:
    return max(64, HELD_OUT_TOKENS // settings.length)


def pin_held_out_text(shards: list[Part], replay: Replay, held_out_rows: int) -> list[Part]:
    """Keeps the held-out streams to the batches up to `replay.pinned`, if those have enough."""
    pinned_rows = sum(
        shard.counters["validation"] for shard in shards if shard.batch <= replay.pinned
    )
    if 4 * pinned_rows < held_out_rows:
        return shards

    def without_held_out_text(shard: Part) -> Part:
        return shard.with_files(shard.files, **shard.counters | {"validation": 0, "probe": 0})

    return [
        without_held_out_text(shard) if shard.batch > replay.pinned else shard for shard in shards
    ]


def sum_frequencies(shards: list[Part], out: PartWriter) -> Iterator[Part]:
    frequencies = token_frequencies(shards)
    if not frequencies.any():
        raise TextmillError("The tokenizer finds no tokens in the training text. Check the corpus.")
    yield Part(files=out.table("frequencies", tables.FREQUENCIES, frequencies))


def plan_blocks(
    shards: list[Part], settings: Masks, replay: Replay | None
) -> Iterator[StreamBlock]:
    if settings.reads_mentions and not any(shard.counters["train"] for shard in shards):
        raise TextmillError(
            "The training text mentions no entity, so this method has nothing to learn from. See "
            "`textmill show WORKSPACE mentions`, and check the aliases and knowledge.case."
        )
    rows = settings.rows * _examples_per_row(shards, settings)
    if settings.epochs:
        passages = sum(shard.counters["train"] for shard in shards)
        rows = min(rows, math.ceil(settings.epochs * passages))
    if replay:
        replay = with_replay_share(replay, shards, "train", rows)
    block_rows = BLOCK_TOKENS // settings.length
    for start in range(0, rows, block_rows):
        yield StreamBlock("train", start, min(start + block_rows, rows), replay)
    for stream in ("validation", "probe"):
        available = sum(shard.counters[stream] for shard in shards)
        yield StreamBlock(stream, 0, min(available, held_out_row_count(settings)))


def _examples_per_row(shards: list[Part], settings: Masks) -> int:
    if not settings.fill or settings.layout == "packed":
        return 1
    examples = sum(shard.counters["train"] for shard in shards)
    tokens = sum(shard.counters["train_tokens"] for shard in shards)
    passages_per_example = 2 if settings.layout == "pairs" else 1
    return max(1, settings.length * examples // max(1, passages_per_example * tokens))


def choose_text(
    block: StreamBlock, shards: list[Part], tokenizer: TextTokenizer, settings: Masks, mix: Mix
) -> tuple[Segments, Ragged, np.ndarray]:
    """The block's segments and labels, and the seeds that its masks are drawn from."""
    stream = block.stream
    rows = places = np.arange(block.start, block.end)
    if stream != "train":
        mix = Mix()
    seed = settings.seed
    if block.replay:  # each refresh replays other text
        seed ^= (block.replay.since + 1) << 20
    examples = draw_rows(rows, shards, stream, mix, seed, block.replay)
    if settings.copies and stream == "train":  # all else then follows from the passage and its copy
        epochs = rows // sum(shard.counters[stream] for shard in shards)
        rows = examples * settings.copies + epochs % settings.copies
    seeds = seeds_of(rows, seed, STREAM_NUMBERS[stream])
    segments = Segments.find(shards, stream, examples)
    if settings.layout != "pairs" or stream == "probe":
        no_labels = Ragged(np.zeros(len(rows) + 1, np.int64), np.zeros(0, np.int64))
        return segments, no_labels, seeds

    def draw_others(attempt: int) -> Segments:
        if has_windows(shards, stream):
            drawn = draw_rows(places, shards, stream, mix, seed, block.replay, 1 + attempt)
        else:
            draws = rows * MAX_PAIR_DRAWS + attempt
            drawn = draw_rows(draws, shards, stream, mix, seed ^ 0x5EED, block.replay)
        return Segments.find(shards, stream, drawn)

    length = strategies.text_length(settings)
    segments, labels = draw_pairs(
        shards, segments, draw_others, length, tokenizer.ends_sentence, seeds
    )
    return segments, Ragged(np.arange(len(rows) + 1), labels), seeds


def mask_block(
    block: StreamBlock,
    shards: list[Part],
    frequencies: Part,
    tokenizer_part: Part,
    lexicon: Part | None,
    settings: Masks,
    mix: Mix,
    out: PartWriter,
) -> Iterator[Part]:
    stream = block.stream
    tokenizer = TextTokenizer.of(tokenizer_part, settings.needs_decoder_tokens)
    token_counts = token_frequencies([frequencies])
    ngrams = Ragged.of(column(lexicon.table("lexicon"), "tokens")) if lexicon else None
    rule = passage_rule(stream, settings)

    def read(block: StreamBlock) -> tuple[Segments, Ragged, strategies.MaskingInput]:
        segments, labels, seeds = choose_text(block, shards, tokenizer, settings, mix)
        passages = Passages.read(shards, segments, rule.tokens)
        mentions = None
        if rule.mentions:
            mentions = ExampleMentions.read(
                lambda shard: shards[shard].table("mentions"), *segments[:4]
            )
        text = strategies.MaskingInput(passages, seeds, tokenizer, token_counts, ngrams, mentions)
        return segments, labels, text

    segments, labels, text = read(block)
    row_count = len(text.seeds)
    if rule.mentions and settings.hide == "swaps":
        # The pool has equally many rows, wherever the stream ends.
        pool_rows = SWAP_POOL_TOKENS // settings.length if row_count else 0
        _, _, pool = read(replace(block, end=block.start + pool_rows))
        text = text._replace(others=pool)
    strategy = strategies.probe if stream == "probe" else STRATEGIES[settings.hide]
    edits = strategy(text, settings)

    segment_structs = pa.StructArray.from_arrays(segments[1:4], type=tables.SEGMENT)
    segment_lists = pa.LargeListArray.from_arrays(segments.offsets, segment_structs)
    files = out.table(stream, tables.MASKS, segment_lists, edits, labels.as_lists())
    position = Part(batch=STREAM_NUMBERS[stream], index=block.start)
    if stream == "train":
        yield position.with_files(files, rows=row_count, **_count_masks(edits, text, settings))
        return
    counters = {f"{stream}_rows": row_count}
    # There is exactly one such block.
    if stream == "validation" and (factor := _examples_per_row(shards, settings)) > 1:
        counters["examples_per_row"] = factor
    part = position.with_files(files, **counters)
    if not row_count:
        note = "No text is held out, so there will be no validation scores (corpus.validation)."
        part = replace(part, notes=[note])
    yield part


def _count_masks(edits: pa.Array, text: strategies.MaskingInput, settings: Masks) -> dict[str, int]:
    tokens = text.passages.lengths.sum()
    if settings.hide == "nothing":
        return {"tokens": tokens}
    starts = edits.values.field("token_start").to_numpy()
    ends = edits.values.field("token_end").to_numpy()
    return {"spans": len(starts), "tokens": tokens, "masked_tokens": (ends - starts).sum()}
