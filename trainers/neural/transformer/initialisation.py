"""Starting weights.

From BERT's usual start, a small encoder under span masks predicts token frequency and little more
for thousands of steps, because no head looks at the words nearby. So each head starts out looking
at one neighbour. The architecture is unchanged, and training is free to change all of it.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .blocks import CrossAttention
from .model import Stack, Transformer
from .model_config import INIT_STD
from .positions import relative_buckets, sinusoid_frequencies, sinusoid_table

POSITION_WIDTH = 32
# A head's starting logit at its neighbour. Elsewhere the logits are near 0. From a softer start,
# a high rate washes the pattern out before it has been of use.
SHARPNESS = 14.0
# The same for a relative bias, which every layer shares, and which Adam moves only slowly.
BIAS_SHARPNESS = 7.0
# Where no norm follows the embeddings, they start so much larger, or the first layer drowns them.
BARE_TOKENS, HANDED_ON = 6, 0.4


@torch.no_grad()
def initialise_plainly(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            module.weight.normal_(std=INIT_STD)
        if isinstance(module, nn.Linear) and module.bias is not None:
            module.bias.zero_()


@torch.no_grad()
def initialise(network: nn.Module) -> None:
    initialise_plainly(network)
    for module in network.modules():
        if isinstance(module, Transformer) and module.segments is not None:
            module.segments.weight[0] = 0
            module.segments.weight[:, :POSITION_WIDTH] = 0
        if isinstance(module, Transformer) and module.positions is not None:
            _by_absolute_positions(module)
        elif isinstance(module, Stack) and module.relative is not None:
            _by_relative_bias(module, module.relative.weight)
        elif isinstance(module, Stack) and module.model_config.biases:
            _by_rotation(module)
        elif isinstance(module, CrossAttention):
            _look_for_the_same_token(module)
        if isinstance(module, Transformer) and not module.model_config.embedding_norm:
            module.tokens.weight *= BARE_TOKENS
            block: Any
            for block in module.blocks:
                _hand_on(block.qkv.weight.chunk(3)[2], block.out.weight)


def _neighbour(head: int) -> int:
    return (head // 2 + 1) * (1 if head % 2 else -1)  # -1, 1, -2, 2, ...


def _heads(stack: Stack, kind: str) -> Iterator[tuple[Tensor, Tensor, int]]:
    """Each head's query and key weights or biases, and its neighbour."""
    block: Any
    for block in stack.blocks:
        queries, keys, _ = getattr(block.qkv, kind).unflatten(0, (3, stack.model_config.heads, -1))
        yield from zip(queries, keys, map(_neighbour, range(len(keys))), strict=True)


def _by_absolute_positions(transformer: Transformer) -> None:
    """The first dimensions hold sinusoids of the position, and nothing else.

    A head's keys copy them. Its queries rotate them to the position of its neighbour.
    """
    shape = transformer.model_config
    reserved = min(POSITION_WIDTH, transformer.model_config.width // transformer.model_config.heads)
    transformer.tokens.weight[:, :reserved] = 0
    frequencies = sinusoid_frequencies(shape.width)[: reserved // 2]
    if isinstance(transformer.positions, nn.Embedding):
        # Uneven steps, so that the waves agree at no distance but 0.
        frequencies = math.pi * ((torch.arange(reserved // 2) + 0.5) / (reserved // 2)) ** 1.3
        table = transformer.positions.weight.zero_()
        # As large as a token's dimensions, so that each has a mean square of 1 after the norm.
        table[:, :reserved] = math.sqrt(2) * INIT_STD * sinusoid_table(len(table), frequencies)
    for queries, keys, offset in _heads(transformer, "weight"):
        scale = math.sqrt(SHARPNESS * math.sqrt(len(keys)) / reserved)
        cos, sin = (offset * frequencies).cos(), (offset * frequencies).sin()
        turns = torch.stack([cos, sin, -sin, cos], dim=1).view(-1, 2, 2)
        queries[:reserved, :reserved] = scale * torch.block_diag(*turns)
        keys[:reserved, :reserved] = scale * torch.eye(reserved)


def _by_rotation(stack: Stack) -> None:
    """The biases of a head's fastest pairs meet at its neighbour."""
    for queries, keys, offset in _heads(stack, "bias"):
        pairs = len(keys) // 4
        scale = math.sqrt(SHARPNESS * math.sqrt(len(keys)) / pairs)
        angles = offset * sinusoid_frequencies(len(keys))[:pairs]
        queries[: 2 * pairs] = scale * torch.stack([angles.cos(), angles.sin()], dim=1).flatten()
        keys[: 2 * pairs : 2] = scale


def _by_relative_bias(stack: Stack, bias: Tensor) -> None:
    """It falls with the distance from a head's neighbour."""
    reach = np.arange(
        -stack.model_config.buckets[1], 1 if stack.decodes else stack.model_config.buckets[1]
    )
    buckets, first = np.unique(
        relative_buckets(reach, stack.model_config, stack.decodes), return_index=True
    )
    for head in range(stack.model_config.heads):
        distances = np.abs(reach[first] - (-head - 1 if stack.decodes else _neighbour(head)))
        bias[buckets, head] = torch.tensor(BIAS_SHARPNESS / (1 + distances), dtype=bias.dtype)


def _look_for_the_same_token(cross: CrossAttention) -> None:
    """So a decoder that has just written a sentinel reads the encoder's state at that sentinel."""
    width = len(cross.query.weight)
    # Only a part of each state is its token.
    same = 1.5 * math.sqrt(SHARPNESS * cross.heads / width) * torch.eye(*cross.query.weight.shape)
    cross.query.weight += same
    cross.key_value.weight[:width] += same
    _hand_on(cross.key_value.weight[width:], cross.out.weight)


def _hand_on(values: Tensor, out: Tensor) -> None:
    """What a head looks at reaches the next layer, and does not fade in two products of noise."""
    nn.init.orthogonal_(values, HANDED_ON)
    nn.init.orthogonal_(out, HANDED_ON)
