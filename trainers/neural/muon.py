"""Muon (Jordan et al. 2024): a matrix moves along its orthogonalised momentum.

`torch.optim.Muon` is the same algorithm, but it needs torch 2.9, has every worker do all the work,
and always computes in bfloat16, which is many times slower on a CPU without such instructions.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..distributed import ProcessGroup
from .parallelize import copy_full_into, full_tensor

MOMENTUM = 0.95


def orthogonalised(matrix: Tensor) -> Tensor:
    """Brings all singular values near 1, by five Newton-Schulz steps."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if is_tall else matrix) / (matrix.norm() + 1e-12)
    if x.is_cuda:
        x = x.bfloat16()
    for _ in range(5):
        gram = x @ x.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.addmm(x, polynomial, x, beta=3.4445)
    return (x.T if is_tall else x).to(matrix.dtype)


@torch.no_grad()
def muon_step(
    momenta: dict[Tensor, Tensor], learning_rate: float, weight_decay: float, group: ProcessGroup
) -> None:
    """Updates the weights that are its keys, and overwrites their gradients. All may be sharded."""
    gradients = []
    for weight, momentum in momenta.items():
        assert weight.grad is not None
        momentum.lerp_(weight.grad, 1 - MOMENTUM)
        gradients.append(weight.grad.lerp_(momentum, MOMENTUM))  # Nesterov's look ahead
    by_size = sorted(gradients, key=torch.numel)  # so that the workers finish together
    for start in range(0, len(by_size), group.size):
        _orthogonalise_one_each(by_size[start : start + group.size], group)
    for weight, direction in zip(momenta, gradients, strict=True):
        weight.mul_(1 - learning_rate * weight_decay)
        # This factor makes the updates as large as AdamW's (Liu et al. 2025).
        weight.sub_(direction, alpha=0.2 * math.sqrt(max(weight.shape)) * learning_rate)


def _orthogonalise_one_each(matrices: Sequence[Tensor], group: ProcessGroup) -> None:
    """Each worker takes the matrix at its rank, and sends the result to the others."""
    results = [full_tensor(matrix).contiguous() for matrix in matrices]
    if group.rank < len(results):
        results[group.rank] = orthogonalised(results[group.rank]).contiguous()
    for owner, (matrix, result) in enumerate(zip(matrices, results, strict=True)):
        if group.size > 1:
            torch.distributed.broadcast(result, owner)
        copy_full_into(matrix, result)
