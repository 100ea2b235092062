"""Shards of random documents, and their masks, written by the stages' steps without Beam."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from tokenizers import BertWordPieceTokenizer

from textmill.schemas.arrow import tables
from textmill.schemas.config.settings import Mix
from textmill.schemas.config.tokens import Masks
from textmill.schemas.methods.encoders import DenoisingSettings
from textmill.schemas.workspace.artifacts import Part
from textmill.trainers.neural.examples import Examples
from textmill.transforms.engine.store import PartWriter
from textmill.transforms.text.kernels.arrays import offsets_of
from textmill.transforms.text.tokenizers.tokenizer import TOKENIZER_JSON, TextTokenizer
from textmill.transforms.tokens import mask_blocks

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
SHARDS = 16
SHARD_TOKENS = 1 << 19
LENGTH_SPREAD = 0.8  # the standard deviation of the logarithm of a document's length


def random_examples(
    folder: Path, settings: DenoisingSettings, vocabulary: int, median_tokens: int
) -> Examples:
    out = PartWriter(folder, "random")
    tokenizer = random_tokenizer(vocabulary, out)
    masks = Masks(**settings.masks(), rows=settings.rows)
    rules = {stream: mask_blocks.passage_rule(stream, masks) for stream in mask_blocks.STREAMS}

    shards = []
    for index in range(SHARDS):
        shard = random_shard(index, vocabulary, median_tokens, out)
        shards += mask_blocks.cut_shard(shard, rules, out)
    [frequencies] = mask_blocks.sum_frequencies(shards, out)
    inputs = shards, frequencies, tokenizer, None, masks, Mix(), out
    blocks = [b for b in mask_blocks.plan_blocks(shards, masks, None) if b.stream == "train"]
    parts = [part for block in blocks for part in mask_blocks.mask_block(block, *inputs)]
    return Examples(parts, shards, "train", TextTokenizer.of(tokenizer).frame)


def random_tokenizer(vocabulary: int, out: PartWriter) -> Part:
    words = SPECIAL_TOKENS + [f"w{id}" for id in range(len(SPECIAL_TOKENS), vocabulary)]
    backend = BertWordPieceTokenizer({word: id for id, word in enumerate(words)})
    return Part(files=out.text(TOKENIZER_JSON, backend.to_str()))


def random_shard(index: int, vocabulary: int, median_tokens: int, out: PartWriter) -> Part:
    """Its tokens follow Zipf's law."""
    random = np.random.default_rng(index)
    count = SHARD_TOKENS // median_tokens
    lengths = np.ceil(random.lognormal(np.log(median_tokens), LENGTH_SPREAD, count)).astype(int)
    tokens = np.geomspace(len(SPECIAL_TOKENS), vocabulary - 1, 10**6).astype(np.uint32)
    tokens = random.choice(tokens, lengths.sum())
    lists = [
        pa.LargeListArray.from_arrays(offsets_of(lengths), values)
        for values in (tokens, np.ones(len(tokens), np.bool_))
    ]
    files = out.table("shard", tables.SHARD, np.arange(count), np.zeros(count, np.uint8), *lists)
    files |= out.table("frequencies", tables.FREQUENCIES, np.bincount(tokens, minlength=vocabulary))
    return Part(index=index, files=files)
