"""The `masks` stage: the run's stream of examples, in blocks, as far as training will read.

A row follows from the seed, the shards and its own index. So every worker and every resumed run
sees the same example at the same place, and a longer stream begins with the shorter one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from ..schemas import tables
from ..schemas.artifacts import Part
from ..schemas.settings import Masks, Mix, Spans
from ..schemas.tables import Split
from .steps import Gather, Stage
from .store import Store, Writer
from .text import spans
from .text.arrays import Ragged, column, numbers
from .text.bpe import Vocabulary
from .text.mixing import draw_rows
from .text.passages import Passages, cut_passages
from .text.random import seeds_of
from .text.shards import token_frequencies

BLOCK_TOKENS = 2 << 20
HELD_OUT_TOKENS = 1 << 16
FRAME_TOKENS = 2  # [CLS] and [SEP]

# `validation` has training's kind of masks. `probe` hides single whole words, always by [MASK].
STREAMS = {"train": Split.TRAIN, "validation": Split.VALIDATION, "probe": Split.VALIDATION}


@dataclass(frozen=True)
class Block:
    stream: str
    start: int
    end: int


class MaskSpans(Stage):
    """`(shards, tokenizer)` in. Out, blocks of `train` rows, then `validation` and `probe`."""

    name = "masks"

    def __init__(self, settings: Masks, store: Store, mix: Mix | None = None):
        super().__init__(store)
        self.settings, self.mix = settings, mix or Mix()

    def expand(self, input_or_inputs: Any) -> Any:
        shards, tokenizer = input_or_inputs
        masks = self.settings
        how = Spans(**masks.model_dump(include=set(Spans.model_fields)))
        passages = (
            shards
            | "Cut passages" >> self.each(cut_shard, masks.length - FRAME_TOKENS)
            | "Gather" >> Gather()
        )
        frequencies = passages | "Sum frequencies" >> self.each(sum_frequencies)
        corpus = AsSingleton(passages), AsSingleton(frequencies), AsSingleton(tokenizer)
        return (
            passages
            | "Plan blocks" >> beam.FlatMap(plan_blocks, masks)
            | "Mask" >> self.each(mask_block, *corpus, how, self.mix, masks.seed)
        )


def cut_shard(shard: Part, length: int, out: Writer) -> Iterator[Part]:
    table = shard.table("shard")
    starts, splits = Ragged.of(column(table, "word_starts")), numbers(table, "split")
    files, counters = dict(shard.files), {}
    for split in (Split.TRAIN, Split.VALIDATION):
        bounds = cut_passages(starts, splits == split, length)
        files |= out.table(f"passages-{split.name.lower()}", tables.PASSAGES, *bounds)
        counters[split.name.lower()] = len(bounds[0])
    yield shard.holding(files, **counters)


def sum_frequencies(shards: list[Part], out: Writer) -> Iterator[Part]:
    yield Part(files=out.table("frequencies", tables.FREQUENCIES, token_frequencies(shards)))


def plan_blocks(shards: list[Part], masks: Masks) -> Iterator[Block]:
    size = BLOCK_TOKENS // masks.length
    for start in range(0, masks.rows, size):
        yield Block("train", start, min(start + size, masks.rows))
    held_out = sum(shard.counters["validation"] for shard in shards)
    for stream in ("validation", "probe"):
        yield Block(stream, 0, min(held_out, max(64, HELD_OUT_TOKENS // masks.length)))


def mask_block(
    block: Block,
    shards: list[Part],
    frequencies: Part,
    tokenizer: Part,
    how: Spans,
    mix: Mix,
    seed: int,
    out: Writer,
) -> Iterator[Part]:
    split, stream = STREAMS[block.stream].name.lower(), list(STREAMS).index(block.stream)
    rows = np.arange(block.start, block.end)
    wanted = draw_rows(rows, shards, split, mix if block.stream == "train" else Mix(), seed)
    passages = Passages.read(shards, split, wanted, how.length - FRAME_TOKENS)
    seeds = seeds_of(rows, seed, stream)
    if block.stream == "probe":
        wordlike = Vocabulary.of(tokenizer.table("tokens")).wordlike
        picked, shares = spans.pick_words(passages, wordlike, how.mask_rate, seeds), (1.0, 0.0)
    else:
        picked, shares = spans.pick_spans(passages, how, seeds), (0.8, 0.1)
    edits = spans.corrupt(passages.tokens, picked, shares, token_frequencies([frequencies]), seeds)

    segments = pa.StructArray.from_arrays(passages.places, type=tables.SEGMENT)
    one_each = pa.LargeListArray.from_arrays(np.arange(len(rows) + 1), segments)
    no_labels = Ragged(np.zeros(len(rows) + 1, np.int64), np.zeros(0, np.int64)).as_lists()
    files = out.table(block.stream, tables.MASKS, one_each, edits, no_labels)
    part = Part(batch=stream, index=block.start)
    if block.stream == "train":
        counts = {"tokens": passages.lengths.sum(), "masked_tokens": picked.sum()}
        yield part.holding(files, rows=len(rows), spans=len(edits.values), **counts)
    else:
        none = "No text is held out, so there will be no validation scores (corpus.validation)."
        part = part.holding(files, **{f"{block.stream}_rows": len(rows)})
        yield replace(part, notes=[] if len(rows) else [none])
