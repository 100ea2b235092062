"""Rows for the tokens that were added to a checkpoint's tokenizer."""

import re
from dataclasses import replace

import torch

from ...transforms.text.tokenizers.tokenizer import WORDS, Tokens
from .checkpoint import Checkpoint

RARE_WORDS = 100
_BY_TOKEN = re.compile(r"encoder\.tokens\.weight|output\.weight|(.*\.)?head\.bias")


def grown(checkpoint: Checkpoint, old: Tokens, new: Tokens) -> Checkpoint:
    """A new token starts as the mean of the pieces that it used to be, or of the rarest words."""
    size = max(checkpoint.shape.vocabulary, len(new))
    added = range(min(len(old), checkpoint.shape.vocabulary), len(new))
    if not added:
        return checkpoint
    split = (old.tokenizer.model.tokenize(new.tokenizer.id_to_token(id)) for id in added)
    pieces = [[piece.id for piece in each if piece.id < added.start] or [0] for each in split]
    if WORDS in new.config:
        pieces = [[*range(added.start)][-RARE_WORDS:]] * len(added)
    weights = dict(checkpoint.weights)
    for key, rows in checkpoint.weights.items():
        if _BY_TOKEN.fullmatch(key):
            means = torch.stack([rows[ids].mean(dim=0) for ids in pieces])
            weights[key] = torch.cat([rows[: added.start], means, rows[added.stop :]])
    return replace(checkpoint, shape=replace(checkpoint.shape, vocabulary=size), weights=weights)
