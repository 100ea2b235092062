"""The untouched checkpoint, near whose states those of the adapted encoder are held.

The masked-LM loss keeps a checkpoint's layers general if it was pretrained with that loss. One that
was distilled, or tuned to embed sentences, is reshaped by it and by the tags, and loses more than
it gains.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ....transforms.text.kernels.arrays import Ragged, offsets_of
from ....transforms.text.kernels.id_rows import expand
from ...neural.batches import Layout
from ...neural.devices import to_device
from ...neural.transformer.model import Transformer


class Anchor:
    """It is no module, so that its weights are neither trained, sharded nor stored."""

    def __init__(self, encoder: Transformer, pieces: Sequence[Sequence[int]]):
        """`pieces` has, for each token of the grown vocabulary, the checkpoint's tokens for it."""
        self._encoder = encoder.eval()
        self._pieces = Ragged(offsets_of(np.array(list(map(len, pieces)))), np.concatenate(pieces))

    def drift(self, states: Tensor, layout: Layout, is_held: np.ndarray) -> Tensor:
        """The summed cosine distances. `states` are those where `is_held`, in reading order."""
        held = to_device(np.flatnonzero(is_held[layout.real]), states.device)
        wanted = self._states(layout, states.device).index_select(0, held)
        return (1 - F.cosine_similarity(states, wanted)).sum()

    @torch.no_grad()
    def _states(self, layout: Layout, device: torch.device) -> Tensor:
        """[token, width], in reading order. An added word has the sum of its pieces' states."""
        ids = layout.ids[layout.real]
        token_of_piece = np.arange(len(ids)).repeat(self._pieces.lengths[ids])
        in_pieces = self._in_pieces(layout, token_of_piece)
        states = self._encoder.to(device)(in_pieces, in_pieces.real)
        sums = states.new_zeros(len(ids), states.shape[1])
        return sums.index_add_(0, to_device(token_of_piece, device), states)

    def _in_pieces(self, layout: Layout, token_of_piece: np.ndarray) -> Layout:
        """The same texts as the checkpoint's own tokenizer splits them."""
        rows = expand(Ragged(offsets_of(layout.lengths), layout.ids[layout.real]), self._pieces)
        slots = np.arange(rows.lengths.max())
        is_real = slots < rows.lengths[:, None]
        ids = np.zeros(is_real.shape, np.int64)
        ids[is_real] = rows.values

        # Several texts may share a row. Each starts at position 0, and attends only to itself.
        starts_text = np.zeros_like(is_real)
        if layout.positions is not None:
            starts_text[is_real] = layout.positions[layout.real][token_of_piece] == 0
        text_starts = np.maximum.accumulate(np.where(starts_text, slots, 0), axis=1)
        longest = self._encoder.model_config.longest or len(slots)
        positions = np.minimum(slots - text_starts, longest - 1)
        return Layout(ids, rows.lengths, positions)
