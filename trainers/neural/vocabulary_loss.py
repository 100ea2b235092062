"""The cross-entropy over a whole vocabulary, computed in the memory of its logits.

`F.cross_entropy` and its gradient allocate three more tensors of the logits' size. glibc maps each
block of over 32 MB afresh, so the kernel would have to zero all of them in every step.
"""

from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .devices import to_device
from .objective import summed_loss

BLOCK_LOGITS = 1 << 20  # The gradient is worked out for about this many at a time.


def vocabulary_loss(logits: Tensor, answers: np.ndarray) -> Tensor:
    """Equals `summed_loss` bit for bit, as does its gradient, but may overwrite `logits`."""
    is_large = logits.numel() > BLOCK_LOGITS
    is_eager_on_cpu = logits.is_cpu and not torch.compiler.is_compiling()
    if not (is_eager_on_cpu and is_large and logits.dtype == torch.float32):
        return summed_loss(logits, answers)
    return cast(Tensor, _InPlaceCrossEntropy.apply(logits, to_device(answers, logits.device)))


class _InPlaceCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, answers: Tensor) -> Tensor:
        # The layer that made the logits needs only its inputs, so autograd need not know of this.
        log_probs = logits.data.contiguous()
        torch.log_softmax(log_probs, 1, out=log_probs)
        ctx.save_for_backward(log_probs, answers)
        return F.nll_loss(log_probs, answers, reduction="sum")

    @staticmethod
    def backward(ctx: Any, *loss_gradients: Tensor) -> tuple[Tensor, None]:
        log_probs, answers = ctx.saved_tensors
        rows = max(torch.get_num_threads(), BLOCK_LOGITS // log_probs.shape[1])
        # Autograd's own kernel, since the formula written out would round differently.
        log_softmax_backward: Any = torch.ops.aten._log_softmax_backward_data
        for block, block_answers in zip(log_probs.split(rows), answers.split(rows), strict=True):
            nll_gradient = torch.zeros_like(block)
            nll_gradient[torch.arange(len(block)), block_answers] = -loss_gradients[0]
            block.copy_(log_softmax_backward(nll_gradient, block, 1, block.dtype))
        return log_probs, None
