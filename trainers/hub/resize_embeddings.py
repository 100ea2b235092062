"""Adds embeddings for the tokens that were added to a checkpoint's tokenizer."""

import re
from dataclasses import replace

import torch

from ...transforms.text.tokenizers.tokenizer import WORDS, TextTokenizer
from ..neural.transformer.model_config import ModelConfig
from .checkpoint import PretrainedCheckpoint

RARE_WORDS = 100
_HAS_ROW_PER_TOKEN = re.compile(r"encoder\.tokens\.weight|output\.weight|(.*\.)?head\.bias")


def resize_embeddings(
    checkpoint: PretrainedCheckpoint, old: TextTokenizer, new: TextTokenizer
) -> PretrainedCheckpoint:
    """A new token starts as the mean of the subwords that it used to be split into.

    In a vocabulary of whole words, it starts as the mean of the rarest words.
    """
    config = checkpoint.model_config
    new_ids = _new_ids(config, old, new)
    if not new_ids:
        return checkpoint
    sources = old_pieces(config, old, new)[new_ids.start :]
    weights = dict(checkpoint.weights)
    for key, rows in checkpoint.weights.items():
        if _HAS_ROW_PER_TOKEN.fullmatch(key):
            means = torch.stack([rows[ids].mean(dim=0) for ids in sources])
            weights[key] = torch.cat([rows[: new_ids.start], means, rows[new_ids.stop :]])
    config = replace(config, vocabulary=max(config.vocabulary, len(new)))
    return replace(checkpoint, model_config=config, weights=weights)


def old_pieces(config: ModelConfig, old: TextTokenizer, new: TextTokenizer) -> list[list[int]]:
    """For each token of `new`, the tokens that stand for it in the checkpoint."""
    new_ids = _new_ids(config, old, new)
    unchanged = [[token_id] for token_id in range(new_ids.start)]
    return unchanged + [_source_ids(token_id, old, new, new_ids.start) for token_id in new_ids]


def _new_ids(config: ModelConfig, old: TextTokenizer, new: TextTokenizer) -> range:
    return range(min(len(old), config.vocabulary), len(new))


def _source_ids(token_id: int, old: TextTokenizer, new: TextTokenizer, old_size: int) -> list[int]:
    if WORDS in new.config:
        return list(range(old_size)[-RARE_WORDS:])
    subwords = old.tokenizer.model.tokenize(new.tokenizer.id_to_token(token_id))
    return [subword.id for subword in subwords if subword.id < old_size] or [0]
