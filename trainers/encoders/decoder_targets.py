"""What T5's decoder is to write."""

from collections.abc import Sequence

from ...schemas.arrow.tables import Edit
from ..neural.batches import Batch


def decoder_targets(batch: Batch, sentinels: Sequence[int], end: int) -> list[list[int]]:
    """Each hidden span after its sentinel, one more sentinel if text follows, and the end token.

    A suffix has no sentinel, and a row with nothing hidden has no target.
    """
    layout, hidden, _ = batch
    rows: list[list[int]] = [[] for _ in layout.lengths]
    spans, text_follows = [0] * len(rows), [False] * len(rows)
    more = hidden.span_end < layout.lengths[hidden.row] - 1
    opens = (hidden.offset == 0) & (hidden.kind == Edit.SENTINEL)
    fields = (field.tolist() for field in (hidden.row, hidden.token, opens, more))
    for row, token, is_first, follows in zip(*fields, strict=True):
        rows[row] += [sentinels[spans[row]], token] if is_first else [token]
        spans[row], text_follows[row] = spans[row] + is_first, follows
    return [
        row + [sentinels[count]] * follows + [end] if row else []
        for row, count, follows in zip(rows, spans, text_follows, strict=True)
    ]
