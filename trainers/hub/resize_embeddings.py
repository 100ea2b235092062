"""Rows for the tokens that were added to a checkpoint's tokenizer."""

import re
from dataclasses import replace

import torch

from ...transforms.text.tokenizers.tokenizer import WORDS, TextTokenizer
from .checkpoint import PretrainedCheckpoint

RARE_WORDS = 100
_BY_TOKEN = re.compile(r"encoder\.tokens\.weight|output\.weight|(.*\.)?head\.bias")


def resize_embeddings(
    checkpoint: PretrainedCheckpoint, old: TextTokenizer, new: TextTokenizer
) -> PretrainedCheckpoint:
    """A new token starts as the mean of the pieces that it used to be, or of the rarest words."""
    size = max(checkpoint.model_config.vocabulary, len(new))
    added = range(min(len(old), checkpoint.model_config.vocabulary), len(new))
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
    return replace(
        checkpoint, model_config=replace(checkpoint.model_config, vocabulary=size), weights=weights
    )
