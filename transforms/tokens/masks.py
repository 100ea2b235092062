"""The `masks` stage: the run's stream of examples, in blocks, as far as training will read.

A row follows from the seed, the shards and its own index. So every worker and every resumed run
sees the same example at the same place, and a longer stream begins with the shorter one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from ...schemas.arrow import tables
from ...schemas.arrow.tables import Split
from ...schemas.config.refresh import Replay
from ...schemas.config.settings import Mix
from ...schemas.config.tokens import Masks
from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import Part
from ..engine.steps import Gather, StageTransform
from ..engine.store import PartWriter, Store
from ..text.kernels.arrays import Ragged, column, numbers, spread_ranges
from ..text.kernels.random import seeds_of
from ..text.masking import entities, strategies
from ..text.masking.mention_offsets import Placed
from ..text.masking.mixing import draw_rows, settled
from ..text.masking.passages import FRAME_TOKENS, Passages, Segments, cut_passages
from ..text.masking.sentence_pairs import TRIES, draw_pairs
from ..text.tokenizers.shards import token_frequencies
from ..text.tokenizers.tokenizer import TextTokenizer

BLOCK_TOKENS = 2 << 20
HELD_OUT_TOKENS = 1 << 16
POOL_TOKENS = 1 << 19  # of the examples whose names are swapped into a block's
HIDE = strategies.MASKING_STRATEGIES | entities.HIDE

# `validation` has training's kind of masks. `probe` has the same passages and hidden words under
# every method, so that models can be compared on it.
STREAMS = {"train": Split.TRAIN, "validation": Split.VALIDATION, "probe": Split.VALIDATION}
NUMBERS = {stream: number for number, stream in enumerate(STREAMS)}


@dataclass(frozen=True)
class Block:
    stream: str
    start: int
    end: int
    replay: Replay | None = None


class Cut(NamedTuple):
    tokens: int  # of text in an example
    packed: bool = False
    # "whole" cuts through no mention. "any" also drops passages with none, and "entity" those with
    # none that is linked.
    mentions: str = ""


class MaskSpans(StageTransform):
    """`(shards, tokenizer)` in, and a lexicon after them if n-grams are to be hidden.

    Out, blocks of `train` rows, then `validation` and `probe`.
    """

    name = "masks"

    def __init__(
        self, settings: Masks, store: Store, mix: Mix | None = None, replay: Replay | None = None
    ):
        super().__init__(store)
        self.settings, self.mix, self.replay = settings, mix or Mix(), replay

    def expand(self, input_or_inputs: Any) -> Any:
        shards, tokenizer, *lexicon = input_or_inputs
        if self.settings.hide == "ngrams" and not lexicon:
            raise TextmillError("To hide n-grams, give MaskSpans (shards, tokenizer, lexicon).")
        how = self.settings.model_copy(update={"rows": 0})  # so a longer stream keeps the blocks
        cuts = {stream: _cut_of(stream, how) for stream in STREAMS}
        passages = shards | "Cut passages" >> self.each(cut_shard, cuts) | "Gather" >> Gather()
        if self.replay:
            passages |= "Divide by age" >> beam.Map(by_age, self.replay, _held_out_rows(how))
        frequencies = passages | "Sum frequencies" >> self.each(sum_frequencies)
        corpus = map(AsSingleton, (passages, frequencies, tokenizer))
        known = AsSingleton(lexicon[0]) if lexicon else None
        return (
            passages
            | "Plan blocks" >> beam.FlatMap(plan_blocks, self.settings, self.replay)
            | "Mask" >> self.each(mask_block, *corpus, known, how, self.mix)
        )


def _cut_of(stream: str, how: Masks) -> Cut:
    if stream == "probe":
        return Cut(how.length - FRAME_TOKENS)
    needs = {"units": "whole", "swaps": "entity", "mention": "entity"}.get(how.hide, "any")
    return Cut(strategies.text_length(how), how.layout == "packed", needs * how.reads_mentions)


def cut_shard(shard: Part, cuts: dict[str, Cut], out: PartWriter) -> Iterator[Part]:
    table = shard.table("shard")
    starts, splits = Ragged.of(column(table, "word_starts")), numbers(table, "split")
    files, counters = dict(shard.files), {}
    for stream, split in STREAMS.items():
        cut = Cut(*cuts[stream])
        if cut.mentions:
            bounds, firsts = _cut_at_mentions(shard, starts, splits == split, cut)
        else:
            bounds, firsts = cut_passages(starts, splits == split, cut.tokens, cut.packed)
        files |= out.table(f"passages-{stream}", tables.PASSAGES, *bounds)
        files |= out.table(f"firsts-{stream}", tables.STARTS, firsts)
        counters[stream] = len(firsts) - 1
    yield shard.holding(files, **counters)


def _cut_at_mentions(
    shard: Part, word_starts: Ragged, wanted: np.ndarray, cut: Cut
) -> tuple[np.ndarray, np.ndarray]:
    if "mentions" not in shard.files:
        raise TextmillError("To hide mentions, give EncodeShards (chunks, tokenizer, mentions).")
    table, flags = shard.table("mentions"), word_starts.values.copy()
    starts, ends = numbers(table, "token_start"), numbers(table, "token_end")
    flags[spread_ranges(starts + 1, ends)[1]] = False
    bounds, firsts = cut_passages(Ragged(word_starts.offsets, flags).frozen(), wanted, cut.tokens)
    if cut.mentions == "whole":
        return bounds, firsts
    counted = (numbers(table, "entity") >= 0) | (cut.mentions == "any")
    lasts = np.searchsorted(ends[counted], bounds[1], "right")
    bounds = bounds[:, np.searchsorted(starts[counted], bounds[0]) < lasts]
    return bounds, np.arange(bounds.shape[1] + 1)


def _held_out_rows(how: Masks) -> int:
    return max(64, HELD_OUT_TOKENS // how.length)


def by_age(shards: list[Part], replay: Replay, rows: int) -> list[Part]:
    """The held-out streams keep to the generation's first text, if that has enough of them."""
    first = sum(shard.counters["validation"] for shard in shards if shard.batch <= replay.pinned)
    if 4 * first < rows:
        return shards
    return [
        shard.holding(shard.files, **shard.counters | {"validation": 0, "probe": 0})
        if shard.batch > replay.pinned
        else shard
        for shard in shards
    ]


def sum_frequencies(shards: list[Part], out: PartWriter) -> Iterator[Part]:
    if not (frequencies := token_frequencies(shards)).any():
        raise TextmillError("The tokenizer finds no tokens in the training text. Check the corpus.")
    yield Part(files=out.table("frequencies", tables.FREQUENCIES, frequencies))


def plan_blocks(shards: list[Part], masks: Masks, replay: Replay | None) -> Iterator[Block]:
    size = BLOCK_TOKENS // masks.length
    if not any(shard.counters["train"] for shard in shards) and masks.reads_mentions:
        raise TextmillError(
            "The training text mentions no entity, so this method has nothing to learn from. See "
            "`textmill show WORKSPACE mentions`, and check the aliases and knowledge.case."
        )
    replay = replay and settled(replay, shards, "train", masks.rows)
    for start in range(0, masks.rows, size):
        yield Block("train", start, min(start + size, masks.rows), replay)
    for stream in ("validation", "probe"):
        held_out = sum(shard.counters[stream] for shard in shards)
        yield Block(stream, 0, min(held_out, _held_out_rows(masks)))


def choose_text(
    block: Block, shards: list[Part], tokens: TextTokenizer, how: Masks, mix: Mix
) -> tuple[Segments, Ragged, np.ndarray]:
    """The block's segments and labels, and the seeds that its masks are drawn from."""
    stream, rows = block.stream, np.arange(block.start, block.end)
    mix = mix if stream == "train" else Mix()
    # Each refresh replays other text.
    seed = how.seed ^ (block.replay.since + 1 << 20 if block.replay else 0)
    wanted = draw_rows(rows, shards, stream, mix, seed, block.replay)
    if how.copies and stream == "train":  # all else then follows from the passage and its copy
        rows = wanted * how.copies + rows // sum(s.counters[stream] for s in shards) % how.copies
    seeds = seeds_of(rows, seed, NUMBERS[stream])
    segments = Segments.find(shards, stream, wanted)
    if how.layout != "pairs" or stream == "probe":
        return segments, Ragged(np.zeros(len(rows) + 1, np.int64), np.zeros(0, np.int64)), seeds

    def others(attempt: int) -> Segments:
        drawn = draw_rows(rows * TRIES + attempt, shards, stream, mix, seed ^ 0x5EED, block.replay)
        return Segments.find(shards, stream, drawn)

    length = strategies.text_length(how)
    segments, labels = draw_pairs(shards, segments, others, length, tokens.ends_sentence, seeds)
    return segments, Ragged(np.arange(len(rows) + 1), labels), seeds


def mask_block(
    block: Block,
    shards: list[Part],
    frequencies: Part,
    tokenizer: Part,
    lexicon: Part | None,
    how: Masks,
    mix: Mix,
    out: PartWriter,
) -> Iterator[Part]:
    stream, tokens = block.stream, TextTokenizer.of(tokenizer, how.suiting)
    ngrams = Ragged.of(column(lexicon.table("lexicon"), "tokens")) if lexicon else None
    corpus, cut = (tokens, token_frequencies([frequencies]), ngrams), _cut_of(stream, how)

    def read(block: Block) -> tuple[Segments, Ragged, strategies.Text]:
        segments, labels, seeds = choose_text(block, shards, tokens, how, mix)
        passages, mentions = Passages.read(shards, segments, cut.tokens), None
        if cut.mentions:
            mentions = Placed.read(lambda shard: shards[shard].table("mentions"), *segments[:4])
        return segments, labels, strategies.Text(passages, seeds, *corpus, mentions)

    segments, labels, text = read(block)
    passages, seeds = text.passages, text.seeds
    if cut.mentions and how.hide == "swaps":  # equally many, wherever the stream ends
        end = block.start + POOL_TOKENS // how.length * bool(len(seeds))
        text = text._replace(others=read(replace(block, end=end))[2])
    edits = (strategies.probe if stream == "probe" else HIDE[how.hide])(text, how)

    places = pa.StructArray.from_arrays(segments[1:4], type=tables.SEGMENT)
    columns = pa.LargeListArray.from_arrays(segments.offsets, places), edits, labels.as_lists()
    files = out.table(stream, tables.MASKS, *columns)
    part = Part(batch=NUMBERS[stream], index=block.start)
    if stream == "train":
        starts, ends = (edits.values.field(f"token_{n}").to_numpy() for n in ("start", "end"))
        counts = {"spans": len(starts), "tokens": passages.lengths.sum()}
        counts["masked_tokens"] = (ends - starts).sum()
        counts = {"tokens": counts["tokens"]} if how.hide == "nothing" else counts
        yield part.holding(files, rows=len(seeds), **counts)
    else:
        none = "No text is held out, so there will be no validation scores (corpus.validation)."
        part = part.holding(files, **{f"{stream}_rows": len(seeds)})
        yield replace(part, notes=[] if len(seeds) else [none])
