"""Starting weights.

From BERT's usual start, a small encoder under span masks predicts token frequency and little more
for thousands of steps, because no head looks at the words nearby. So each head starts out looking
at one neighbour. The network is still a plain BERT, and training is free to change all of it.
"""

import math

import torch
from torch import nn

from .transformer import INIT_STD, Block, Transformer

POSITION_WIDTH = 32
# A head's starting logit at its neighbour. Elsewhere the logits are near 0. From a softer start,
# a high rate washes the pattern out before it has been of use.
SHARPNESS = 14.0


@torch.no_grad()
def initialise(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            module.weight.normal_(std=INIT_STD)
        if isinstance(module, nn.Linear):
            module.bias.zero_()
    for module in network.modules():
        if isinstance(module, Transformer):
            _look_at_neighbours(module)


def _look_at_neighbours(transformer: Transformer) -> None:
    """The first dimensions hold sinusoids of the position, and nothing else.

    A head's keys copy them. Its queries rotate them to the position of its neighbour.
    """
    shape, reserved = transformer.shape, POSITION_WIDTH
    # Uneven steps, so that the waves agree at no distance but 0.
    frequencies = math.pi * ((torch.arange(reserved // 2) + 0.5) / (reserved // 2)) ** 1.3
    angles = torch.arange(shape.length)[:, None] * frequencies
    transformer.tokens.weight[:, :reserved] = 0
    transformer.segments.weight.zero_()
    transformer.positions.weight.zero_()
    # As large as a token's dimensions, so that each has a mean square of 1 after the norm.
    waves = torch.cat([angles.sin(), angles.cos()], dim=1)
    transformer.positions.weight[:, :reserved] = math.sqrt(2) * INIT_STD * waves

    size = shape.width // shape.heads
    scale = math.sqrt(SHARPNESS * math.sqrt(size) / reserved)
    for block in transformer.blocks:
        assert isinstance(block, Block)
        queries, keys, _ = block.qkv.weight.view(3, shape.heads, size, shape.width)
        for head in range(shape.heads):
            offset = (head // 2 + 1) * (1 if head % 2 else -1)  # -1, 1, -2, 2, ...
            cos, sin = (offset * frequencies).cos().diag(), (offset * frequencies).sin().diag()
            rotation = torch.cat([torch.cat([cos, sin], dim=1), torch.cat([-sin, cos], dim=1)])
            queries[head, :reserved, :reserved] = scale * rotation
            keys[head, :reserved, :reserved] = scale * torch.eye(reserved)
