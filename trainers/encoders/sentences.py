"""Sentence embeddings, computed as sentence-transformers computes them for its checkpoints."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...schemas.errors import TextmillError
from ...schemas.memory import retaining_freed_memory
from ...transforms.text.tokenizers.pretrained import read_tokenizer
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..hub.checkpoint import PretrainedCheckpoint, stored_tensors
from ..hub.embedder import EmbedderConfig, Role
from ..hub.families import CONFIG
from ..hub.plain_weights import (
    ADAPTER_CONFIG,
    require_no_adapter,
    require_plain_config,
    require_plain_tensors,
)
from ..neural.batches import Layout, batches_by_size
from ..neural.devices import to_device
from ..neural.transformer.attention import MASKED_LOGIT
from ..neural.transformer.model import Transformer
from .masked_lm import MaskedLM

BATCH_TOKENS = 2048


def pool(
    embedder: EmbedderConfig,
    tokenizer: TextTokenizer,
    states: Tensor,
    layout: Layout,
    prompt: str | None = None,
) -> Tensor:
    """From [row, slot, width] to [row, width], with several poolings side by side if it has any."""
    first_slot = 0
    if not embedder.pools_prompt:
        prompt_text = embedder.prompted("", prompt)
        if prompt_text:
            first_slot = 1 + len(tokenizer.ids(prompt_text))
    slots = np.arange(states.shape[1])
    is_pooled = to_device(layout.real & (slots >= first_slot), states.device)
    return pool_where(embedder, states, is_pooled)


def pool_where(embedder: EmbedderConfig, states: Tensor, mask: Tensor) -> Tensor:
    """`mask` is [row, slot]."""
    is_pooled = mask[..., None]
    counts = torch.ones_like(is_pooled, dtype=torch.int64).cumsum(dim=1) * is_pooled

    def mean(weights: Tensor, power: float = 1) -> Tensor:
        return (states * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1) ** power

    poolings = {
        "cls": lambda: states[:, 0],
        "max": lambda: states.masked_fill(~is_pooled, MASKED_LOGIT).amax(dim=1),
        "mean": lambda: mean(is_pooled),
        "mean_sqrt_len_tokens": lambda: mean(is_pooled, power=0.5),
        "weightedmean": lambda: mean(counts),
        "lasttoken": lambda: mean(counts == counts.amax(dim=1, keepdim=True)),
    }
    vectors = torch.cat([poolings[mode]() for mode in embedder.pooling], dim=1)
    return F.normalize(vectors) if embedder.normalize else vectors


class SentenceEmbedder:
    def __init__(self, encoder: Transformer, tokenizer: TextTokenizer, config: EmbedderConfig):
        self.encoder = encoder
        self.tokenizer = tokenizer
        self.config = config

    @classmethod
    def open(cls, folder: Path, about: Mapping[str, Any] | None = None) -> "SentenceEmbedder":
        """Opens a folder in the layout of sentence-transformers."""

        def read_file(file: str) -> bytes | None:
            return (folder / file).read_bytes() if (folder / file).is_file() else None

        name = str(folder)
        checkpoint = _read_encoder({path.name: path for path in folder.iterdir()}, name)
        config = checkpoint.model_config
        embedder = EmbedderConfig.read(name, read_file, config.width, config.length)
        embedder.require_known_modules(name)
        network = MaskedLM(config)
        checkpoint.load_into(network)
        return cls(network.encoder, read_tokenizer(name, read_file), embedder)

    @torch.no_grad()
    def embed(self, texts: str | Sequence[str], prompt: str | None = None) -> np.ndarray:
        """`prompt` is the name of one of the model's prompts, such as `query`."""
        if isinstance(texts, str):
            return self.embed([texts], prompt)[0]
        self.encoder.eval()
        rows = [self.input_ids(text, prompt) for text in texts]
        vectors = np.empty((len(rows), self.config.vector_width), np.float32)
        with retaining_freed_memory():
            for indices in batches_by_size(list(map(len, rows)), BATCH_TOKENS):
                batch = [rows[index] for index in indices]
                vectors[indices] = self.vectors(batch, prompt).cpu().numpy()
        return vectors

    def search_vectors(self, texts: Sequence[str], role: Role) -> np.ndarray:
        """The dot product of a query's and a document's vector is their similarity."""
        vectors = torch.from_numpy(self.embed(texts, self.config.prompt_for(role)))
        return (F.normalize(vectors) if self.config.compares_directions else vectors).numpy()

    def fullness(self, text: str) -> float:
        """A document's length, as a share of what the model reads."""
        prompted = self.config.prompted(text, self.config.prompt_for("document"))
        return len(self.tokenizer.ids(prompted)) / (self.config.length - 2)

    def input_ids(self, text: str, prompt: str | None, length: int | None = None) -> list[int]:
        """They are cut to `length`, or to the model's own if that is shorter."""
        cls, sep, _ = self.tokenizer.frame
        ids = self.tokenizer.ids(self.config.prompted(text, prompt))
        length = min(length or self.config.length, self.config.length)
        return [cls, *ids[: length - 2], sep]

    def vectors(self, rows: list[list[int]], prompt: str | None) -> Tensor:
        """Embeds one batch of `input_ids`, with gradients."""
        layout = Layout.of(rows, self.tokenizer.frame.pad)
        return pool(self.config, self.tokenizer, self.encoder(layout), layout, prompt)


def _read_encoder(files: Mapping[str, Path], name: str) -> PretrainedCheckpoint:
    require_no_adapter(name, has_adapter=ADAPTER_CONFIG in files)
    if CONFIG not in files:
        raise TextmillError(f"{name} has no {CONFIG}. Is it a checkpoint of transformers?")
    has_safetensors = any(file.endswith(".safetensors") for file in files)
    weights_suffix = ".safetensors" if has_safetensors else ".bin"
    files = {file: path for file, path in files.items() if file.endswith((CONFIG, weights_suffix))}
    require_plain_tensors(name, stored_tensors(files, name))
    checkpoint = PretrainedCheckpoint.read(files, name)
    require_plain_config(name, checkpoint.config)
    if checkpoint.model_config.causal or checkpoint.model_config.decoder_layers:
        raise TextmillError(f"{name} is no encoder, and textmill embeds only with those.")
    return checkpoint
