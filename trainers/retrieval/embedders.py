"""Opens any model that can search: a sentence embedder, a plain encoder, or a static embedder."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch

from ...schemas.errors import TextmillError
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..encoders.masked_lm import MaskedLM
from ..encoders.sentences import SentenceEmbedder
from ..hub.checkpoint import PretrainedCheckpoint
from ..hub.embedder import EmbedderConfig
from ..hub.families import CONFIG
from .static_model import StaticEmbedder

Embedder = SentenceEmbedder | StaticEmbedder


def open_embedder(
    files: Mapping[str, Path], name: str, device: torch.device | None = None
) -> Embedder:
    if CONFIG not in files:
        return StaticEmbedder.from_files(files)
    return open_transformer(files, name, device)


def open_transformer(
    files: Mapping[str, Path], name: str, device: torch.device | None = None
) -> SentenceEmbedder:
    """A plain encoder embeds a text as the mean of its states."""
    checkpoint = PretrainedCheckpoint.read(files, name)
    config = replace(checkpoint.model_config, dropout=0.0)
    if any(weight.startswith("knowledge.") for weight in checkpoint.weights):
        raise TextmillError(f"{name} reads entity vectors, and so cannot embed plain text.")
    embedder = EmbedderConfig.stored(files) or EmbedderConfig.plain(config.width, config.longest)
    embedder.require_known_modules(name)
    network = MaskedLM(config)
    checkpoint.load_into(network)
    return SentenceEmbedder(network.encoder.to(device), TextTokenizer.open(files), embedder)
