"""ONNX Runtime in the place of a model's transformer. Its tokenizer and its head stay."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...schemas.extras import require_extra
from ..neural.batches import Layout
from ..neural.transformer.model import Transformer
from . import GRAPH, STATES


class Graph:
    def __init__(self, path: Path):
        require_extra("onnx", "onnxruntime", "An ONNX model")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 3  # errors
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def run(self, layout: Layout, output: str) -> Tensor:
        inputs = graph_inputs(layout)
        wanted = {each.name: inputs[each.name] for each in self._session.get_inputs()}
        return torch.from_numpy(self._session.run([output], wanted)[0])


def graph_inputs(layout: Layout) -> dict[str, np.ndarray]:
    """They have the names that `transformers` gives them."""
    segments = np.zeros_like(layout.ids) if layout.segments is None else layout.segments
    inputs = {"input_ids": layout.ids, "attention_mask": layout.real, "token_type_ids": segments}
    return {name: values.astype(np.int64) for name, values in inputs.items()}


class GraphTransformer(nn.Module):
    def __init__(self, graph: Graph, original: Transformer):
        super().__init__()
        self.graph = graph
        self.model_config = original.model_config
        self.tokens = original.tokens  # A masked-LM head shares them.

    def forward(self, layout: Layout, selected: np.ndarray | None = None) -> Tensor:
        states = self.graph.run(layout, STATES)
        states[~layout.real] = 0
        return (states if selected is None else states[selected]).to(self.tokens.weight.device)


def encoder_owner(model: Any) -> Any:
    """The part of an opened model that has its transformer as `encoder`, if there is one."""
    backbone = getattr(getattr(model, "head", None), "base", model)
    owner = getattr(backbone, "network", backbone)
    return owner if hasattr(owner, "encoder") else None


def use_graph(model: Any, folder: Path) -> None:
    owner = encoder_owner(model)
    owner.encoder = GraphTransformer(Graph(folder / GRAPH), owner.encoder)
