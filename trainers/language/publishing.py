"""Scores a new language model on held-out shards."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...schemas.arrow.tables import Split
from ...schemas.workspace.artifacts import Part
from ...transforms.text.kernels.arrays import Ragged, column, numbers
from ...transforms.text.masking.mention_offsets import Placed
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..job import Job
from ..neural.batches import Mentions
from .model import LanguageModel, Text, TextScore

FEWEST_TOKENS = 1_000  # to which a long document is cut


def tokens_of(job: Job) -> TextTokenizer:
    return TextTokenizer.of(job.inputs["tokenizer"].parts[0]).predicting()


def sample_texts(shards: Sequence[Part], split: Split, end: int, most: int) -> list[Text]:
    """All documents, or else the starts of documents from all over, of about so many tokens."""
    sizes, rows = [np.zeros(0, np.int64)], []
    for shard in shards:
        table = shard.table("shard")
        lengths = Ragged.of(column(table, "tokens")).lengths
        rows.append(own := np.flatnonzero((numbers(table, "split") == split) & (lengths > 0)))
        sizes.append(lengths[own] + 1)
    lengths = np.concatenate(sizes)
    longest = most if lengths.sum() <= most else max(FEWEST_TOKENS, most // len(lengths))
    stride, passed, texts = max(1, math.ceil(lengths.clip(max=longest).sum() / most)), 0, []
    for shard, own in zip(shards, rows, strict=True):
        offsets, values = Ragged.of(column(shard.table("shard"), "tokens"))
        for row in own[-passed % stride :: stride]:
            start = int(offsets[row])
            stop = min(int(offsets[row + 1]), start + longest)
            ids = np.append(values[start:stop].astype(np.int64), end)[:longest]
            texts.append(Text(ids, _mentions(shard, start, stop)))
        passed += len(own)
    return texts


def held_out_scores(job: Job, model: LanguageModel) -> dict[str, Any]:
    found, shards = dict[str, Any](), job.inputs["shards"].parts
    if texts := sample_texts(shards, Split.VALIDATION, model.end, model.scored_tokens):
        logs = np.concatenate(model.log_chances(texts))
        perplexity = TextScore(-logs.sum(dtype=float), len(logs)).perplexity
        found["held_out"] = {"perplexity": perplexity, "tokens": len(logs)}
    return found


def _mentions(shard: Part, start: int, end: int) -> Mentions | None:
    if "mentions" not in shard.files:
        return None
    bounds = map(np.array, ([0, 1], [0], [start], [end]))
    placed = Placed.read(lambda _: shard.table("mentions"), *bounds)
    return Mentions.listed(placed.table, placed.row, placed.start, placed.end)
