"""The sequences that T5's decoder is trained to write."""

from collections.abc import Sequence

from ...schemas.arrow.tables import EditKind
from ..neural.batches import Batch


def decoder_targets(batch: Batch, sentinels: Sequence[int], end: int) -> list[list[int]]:
    """Each masked span after its sentinel, one more sentinel if text follows, and the end token.

    A prefix LM's suffix has no sentinel, and a row with nothing masked has no target.
    """
    layout, targets, _ = batch
    sequences: list[list[int]] = [[] for _ in layout.lengths]
    span_counts = [0] * len(sequences)
    ends_with_text = [False] * len(sequences)

    starts_span = (targets.offset == 0) & (targets.kind == EditKind.SENTINEL)
    text_follows = targets.span_end < layout.lengths[targets.row] - 1
    columns = (array.tolist() for array in (targets.row, targets.token, starts_span, text_follows))
    for row, token, needs_sentinel, has_text_after in zip(*columns, strict=True):
        if needs_sentinel:
            sequences[row].append(sentinels[span_counts[row]])
            span_counts[row] += 1
        sequences[row].append(token)
        ends_with_text[row] = has_text_after

    for row, sequence in enumerate(sequences):
        if ends_with_text[row]:
            sequence.append(sentinels[span_counts[row]])
        if sequence:
            sequence.append(end)
    return sequences
