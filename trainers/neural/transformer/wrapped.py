"""A network of `transformers` behind the interface of ours, for architectures that ours lacks."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..batches import Layout
from ..devices import to_device
from .blocks import LayerCache, Memory
from .model import LayerHook, Transformer
from .model_config import ModelConfig
from .packing import Packing, TextGrids, Texts


def make_transformer(config: ModelConfig) -> Transformer:
    return WrappedTransformer(config) if config.wrapped else Transformer(config)


def library_model(config: ModelConfig) -> Any:
    """The class for masked or causal language modelling, with new weights."""
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM

    hub_config = AutoConfig.for_model(**json.loads(config.wrapped))
    hub_config.vocab_size = config.vocabulary
    for key, value in hub_config.to_dict().items():
        if key.endswith(("dropout", "dropout_prob", "pdrop")) and isinstance(value, int | float):
            setattr(hub_config, key, config.dropout)
    auto_class = AutoModelForCausalLM if config.causal else AutoModelForMaskedLM
    return auto_class.from_config(hub_config, dtype=torch.float32, trust_remote_code=False)


class WrappedTransformer(Transformer):
    """Each text gets a row of its own, and texts of similar length are read together."""

    def __init__(self, config: ModelConfig, body: Any = None):
        """It takes the embeddings out of `body`, so that they have their usual name."""
        nn.Module.__init__(self)
        self.model_config = config
        self.blocks = nn.ModuleList()
        self.positions = self.segments = self.relative = None
        self.body = library_model(config).base_model if body is None else body
        self.tokens = self.body.get_input_embeddings()
        self.body.set_input_embeddings(nn.Identity())

    def place(self, x: Tensor, layout: Layout, past_length: int = 0) -> Tensor:
        return x

    def read(
        self,
        x: Tensor,
        layout: Layout,
        selected: np.ndarray | None = None,
        memory: Memory | None = None,
        around: LayerHook | None = None,
        past: LayerCache | None = None,
    ) -> Tensor:
        if around or layout.is_private is not None:
            raise NotImplementedError("The layers of a network of transformers cannot be changed.")
        if past is not None:
            states = self._continue(x, past)
            return states if selected is None else Packing.of(selected, x.device).pack(states)

        device, real = x.device, layout.real
        packing, texts = Packing.of(real, device), Texts.of(layout, device)
        grids = TextGrids.of(texts, texts.text_of_token, texts.slot_of_token, texts.lengths, device)
        inputs: dict[str, list[np.ndarray]] = {}
        if not self.model_config.causal:  # Padding comes last, so no causal query sees it.
            inputs["attention_mask"] = grids.arrays(np.ones(real.sum(), np.int64))
        if layout.segments is not None and self.model_config.segments > 1:
            inputs["token_type_ids"] = grids.arrays(layout.segments[real])
        options = {"use_cache": False} if self.model_config.causal else {}
        by_group = []
        for group, embeddings in enumerate(grids.pad(packing.pack(x))):
            others = {name: to_device(arrays[group], device) for name, arrays in inputs.items()}
            by_group.append(self.body(inputs_embeds=embeddings, **others, **options)[0])
        states = grids.pack(by_group)
        if selected is None:
            return packing.pad(states)
        return Packing.of(selected[real], device).pack(states)

    def _continue(self, x: Tensor, past: LayerCache) -> Tensor:
        from transformers import DynamicCache

        cache: Any = DynamicCache()
        for layer in range(self.model_config.layers if past else 0):
            cache.update(past[f"keys {layer}"], past[f"values {layer}"], layer)
        states = self.body(inputs_embeds=x, past_key_values=cache, use_cache=True)[0]
        for layer, entry in enumerate(cache.layers):
            past[f"keys {layer}"], past[f"values {layer}"] = entry.keys, entry.values
        return states
