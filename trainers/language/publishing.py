"""Scores a new language model on held-out shards."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...schemas.arrow.tables import Split
from ...schemas.workspace.artifacts import Part
from ...transforms.text.kernels.arrays import Ragged, column, numbers
from ...transforms.text.masking.mention_offsets import ExampleMentions
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..job import Job
from ..neural.batches import Mentions
from .model import LanguageModel, TextScore, TokenizedText

MIN_TRUNCATED_TOKENS = 1_000  # no document is cut to fewer


def tokenizer_of(job: Job) -> TextTokenizer:
    return TextTokenizer.of(job.inputs["tokenizer"].parts[0]).for_language_model()


def sample_texts(
    shards: Sequence[Part], split: Split, end: int, token_budget: int
) -> list[TokenizedText]:
    """Returns all documents of the split if they fit in the budget.

    Otherwise it returns the starts of evenly spaced documents, with about that many tokens in all.
    """
    rows_by_shard = []
    lengths_by_shard = [np.zeros(0, np.int64)]
    for shard in shards:
        table = shard.table("shard")
        lengths = Ragged.of(column(table, "tokens")).lengths
        rows = np.flatnonzero((numbers(table, "split") == split) & (lengths > 0))
        rows_by_shard.append(rows)
        lengths_by_shard.append(lengths[rows] + 1)  # with the end token
    lengths = np.concatenate(lengths_by_shard)

    max_length = token_budget
    if lengths.sum() > token_budget:
        max_length = max(MIN_TRUNCATED_TOKENS, token_budget // len(lengths))
    stride = max(1, math.ceil(lengths.clip(max=max_length).sum() / token_budget))

    texts = []
    documents_before = 0
    for shard, rows in zip(shards, rows_by_shard, strict=True):
        offsets, tokens = Ragged.of(column(shard.table("shard"), "tokens"))
        for row in rows[-documents_before % stride :: stride]:
            start = int(offsets[row])
            stop = min(int(offsets[row + 1]), start + max_length)
            ids = np.append(tokens[start:stop].astype(np.int64), end)[:max_length]
            texts.append(TokenizedText(ids, _mentions_between(shard, start, stop)))
        documents_before += len(rows)
    return texts


def held_out_scores(job: Job, model: LanguageModel) -> dict[str, Any]:
    shards = job.inputs["shards"].parts
    texts = sample_texts(shards, Split.VALIDATION, model.end, model.scored_tokens)
    if not texts:
        return {}
    log_probs = np.concatenate(model.token_log_probs(texts))
    score = TextScore(loss=-log_probs.sum(dtype=float), tokens=len(log_probs))
    return {"held_out": {"perplexity": score.perplexity, "tokens": score.tokens}}


def _mentions_between(shard: Part, token_start: int, token_end: int) -> Mentions | None:
    if "mentions" not in shard.files:
        return None
    # The range is read as one example with one segment, which is in shard 0.
    offsets = np.array([0, 1])
    segment = np.array([[0], [token_start], [token_end]])
    placed = ExampleMentions.read(lambda _: shard.table("mentions"), offsets, *segment)
    return Mentions.listed(placed.table, placed.row, placed.start, placed.end)
