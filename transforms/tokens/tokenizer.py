"""The `tokenizer` stage: byte-level BPE, trained from the counts of distinct chunks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ...schemas.arrow import tables
from ...schemas.config.settings import Normalization
from ...schemas.config.tokens import Tokenizer
from ...schemas.workspace.artifacts import Part
from ..engine.steps import BeamCollection, StageTransform
from ..engine.store import PartWriter, Store
from ..engine.sums import SumCounts, write_counts
from ..text.kernels.arrays import Ragged, column, numbers
from ..text.kernels.distinct import hash_strings
from ..text.tokenizers.bpe import FIRST_MERGE, Vocabulary
from ..text.tokenizers.bpe_training import learn_merges
from ..text.tokenizers.pretokenizer import cut_pieces

DEFAULT_SIZE = 30_000


class TrainTokenizer(StageTransform):
    """Takes partitions of chunks. Gives one part with `tokenizer.json` and a table of `tokens`."""

    name = "tokenizer"

    def __init__(self, settings: Tokenizer, store: Store, text: Normalization | None = None):
        """`text` is how the corpus was normalised, which `tokenizer.json` then does too."""
        super().__init__(store)
        self.size = settings.size or DEFAULT_SIZE
        self.sample_bytes = settings.sample
        self.normalize = (text or Normalization()).normalize

    def expand(self, input_or_inputs: BeamCollection) -> BeamCollection:
        return (
            input_or_inputs
            | "Count pieces" >> self.each(count_pieces)
            | "Sum" >> SumCounts(self)
            | "Learn merges"
            >> self.each(learn_vocabulary, self.size, self.sample_bytes, self.normalize)
        )


def count_pieces(partition: Part, out: PartWriter) -> Iterator[Part]:
    dictionary = partition.table("dictionary")
    pieces, offsets = cut_pieces(Ragged.of(column(dictionary, "chunk")))
    counts = np.repeat(numbers(dictionary, "count"), np.diff(offsets))
    yield partition.with_files(write_counts(pieces.as_strings(), counts, out))


def sample_pieces(ranges: list[Part], max_bytes: int) -> tuple[pa.Array, np.ndarray, int]:
    """Priority sampling (Duffield et al. 2007), which leaves each pair its expected count.

    A piece's priority is its count over a random fraction. Those above a threshold are kept, and
    count as at least the threshold, which is returned too. It is 0 if all the pieces fit.
    """
    pieces = pa.array([], pa.large_string())
    counts = np.zeros(0, np.int64)
    priorities = np.zeros(0)
    threshold = 0.0
    for part in ranges:
        table = part.table("counts")
        # The pieces of one range share the high bits of their hashes, so the low bits are used.
        fractions = (hash_strings(Ragged.of(column(table, "key"))) % 2**16 + 1) / 2**16
        pieces = pa.concat_arrays([pieces, column(table, "key")])
        counts = np.concatenate([counts, numbers(table, "count")])
        priorities = np.concatenate([priorities, numbers(table, "count") / fractions])
        sizes = Ragged.of(pieces).lengths
        if sizes.sum() > max_bytes:
            order = np.argsort(-priorities)
            first_left_out = np.searchsorted(np.cumsum(sizes[order]), max_bytes, "right")
            threshold = max(threshold, float(priorities[order[first_left_out]]))
        is_kept = priorities > threshold
        pieces = pieces.filter(is_kept)
        counts = counts[is_kept]
        priorities = priorities[is_kept]
    return pieces, np.maximum(counts, round(threshold)), round(threshold)


def learn_vocabulary(
    ranges: list[Part], size: int, sample_bytes: int, normalize: str, out: PartWriter
) -> Iterator[Part]:
    pieces, counts, threshold = sample_pieces(ranges, sample_bytes)
    merges = learn_merges(Ragged.of(pieces), counts, size - FIRST_MERGE)
    vocabulary = Vocabulary.from_merges(merges)
    files = out.text("tokenizer.json", vocabulary.to_json(normalize))
    files |= out.table("tokens", tables.TOKENS, vocabulary.tokens, *vocabulary.halves.T)
    distinct_pieces = sum(len(part.table("counts")) for part in ranges)
    part = Part().with_files(files, vocabulary=len(vocabulary), distinct_pieces=distinct_pieces)
    notes = []
    if len(vocabulary) < size:
        notes.append(
            f"The text has pairs for only {len(vocabulary):,} of {size:,} tokens (tokenizer.size)."
        )
    if threshold > 0:
        notes.append(
            f"BPE learned from a sample of {len(pieces):,} distinct pieces (tokenizer.sample)."
        )
    yield replace(part, notes=notes)
