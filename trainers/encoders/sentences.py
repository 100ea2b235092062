"""One vector for a text, made as the sentence embedder that a network comes from makes it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...schemas.errors import TextmillError
from ...transforms.text.tokenizers.pretrained import read_tokenizer
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..hub.checkpoint import PretrainedCheckpoint, stored_tensors
from ..hub.embedder import Embedder
from ..hub.families import CONFIG
from ..hub.plain_weights import (
    ADAPTER_CONFIG,
    require_no_adapter,
    require_plain_config,
    require_plain_tensors,
)
from ..neural.batches import Layout
from ..neural.devices import send
from ..neural.transformer.attention import HIDDEN
from ..neural.transformer.model import Transformer
from .masked_lm import MaskedLM

AT_ONCE = 32  # texts


def pool(
    embedder: Embedder,
    tokens: TextTokenizer,
    states: Tensor,
    layout: Layout,
    prompt: str | None = None,
) -> Tensor:
    """From [row, slot, width] to [row, width for each kind of pooling]."""
    slots, skipped = np.arange(states.shape[1]), 0
    if not embedder.pools_prompt and (opening := embedder.prompted("", prompt)):
        skipped = 1 + len(tokens.ids(opening))
    counted = send(layout.real & (slots >= skipped), states.device)[..., None]

    def mean(weights: Tensor, power: float = 1) -> Tensor:
        return (states * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1) ** power

    lasts = send(layout.lengths - 1, states.device)
    kinds = {
        "cls": lambda: states[:, 0],
        "max": lambda: states.masked_fill(~counted, HIDDEN).amax(dim=1),
        "mean": lambda: mean(counted),
        "mean_sqrt_len_tokens": lambda: mean(counted, 0.5),
        "weightedmean": lambda: mean(counted * send(slots + 1, states.device)[:, None]),
        "lasttoken": lambda: states[torch.arange(len(states)), lasts],
    }
    vectors = torch.cat([kinds[kind]() for kind in embedder.pooling], dim=1)
    return F.normalize(vectors) if embedder.normalize else vectors


class SentenceEmbedder:
    def __init__(self, encoder: Transformer, tokens: TextTokenizer, embedder: Embedder):
        self._encoder, self._tokens, self._embedder = encoder.eval(), tokens, embedder

    @classmethod
    def open(cls, folder: Path) -> "SentenceEmbedder":
        """A folder of sentence-transformers."""

        def find(name: str) -> bytes | None:
            return (folder / name).read_bytes() if (folder / name).is_file() else None

        files, name = {path.name: path for path in folder.iterdir()}, str(folder)
        require_no_adapter(name, ADAPTER_CONFIG in files)
        if CONFIG not in files:
            raise TextmillError(f"{name} has no {CONFIG}. Is it a checkpoint of transformers?")
        weights = ".safetensors" if any(f.endswith(".safetensors") for f in files) else ".bin"
        read = {file: path for file, path in files.items() if file.endswith((CONFIG, weights))}
        require_plain_tensors(name, stored_tensors(read, name))
        shape = (checkpoint := PretrainedCheckpoint.read(read, name)).model_config
        require_plain_config(name, checkpoint.config)
        if shape.causal or shape.decoder_layers:
            raise TextmillError(f"{name} is no encoder, and textmill embeds only with those.")
        embedder = Embedder.read(name, find, shape.width, shape.length)
        embedder.require_known_modules(name)
        checkpoint.load_into(network := MaskedLM(shape))
        return cls(network.encoder, read_tokenizer(name, find), embedder)

    @torch.no_grad()
    def embed(self, texts: str | Sequence[str], prompt: str | None = None) -> np.ndarray:
        """`prompt` is the name of one of the model's, such as `query`."""
        if isinstance(texts, str):
            return self.embed([texts], prompt)[0]
        embedder, rows = self._embedder, [self._row(text, prompt) for text in texts]
        vectors = np.empty((len(rows), embedder.width * len(embedder.pooling)), np.float32)
        order = sorted(range(len(rows)), key=lambda number: len(rows[number]))
        for at in range(0, len(order), AT_ONCE):
            some = order[at : at + AT_ONCE]
            layout = Layout.of([rows[number] for number in some], self._tokens.frame.pad)
            states = self._encoder(layout)
            vectors[some] = pool(embedder, self._tokens, states, layout, prompt).cpu().numpy()
        return vectors

    def _row(self, text: str, prompt: str | None) -> list[int]:
        cls, sep, _ = self._tokens.frame
        ids = self._tokens.ids(self._embedder.prompted(text, prompt))
        return [cls, *ids[: self._embedder.length - 2], sep]
