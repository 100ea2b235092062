"""BERT's two losses (Devlin et al. 2019), which the other objectives add to. RoBERTa has one."""

import numpy as np
import torch
from torch import Tensor, nn

from ..neural.batches import Batch, Layout
from ..neural.devices import to_device
from ..neural.objective import Objective, summed_loss
from ..neural.transformer.layers import ACTIVATIONS, make_norm
from ..neural.transformer.model import LayerHook, Stack
from ..neural.transformer.model_config import ModelConfig
from ..neural.transformer.onednn_linear import Linear, linear
from ..neural.transformer.wrapped import make_transformer
from ..neural.vocabulary_loss import vocabulary_loss

Places = tuple[np.ndarray, np.ndarray]  # parallel arrays of rows and slots


class TokenHead(nn.Module):
    """Dense, GELU and norm, then the input embeddings as the output layer."""

    def __init__(self, config: ModelConfig, input_width: int | None = None):
        super().__init__()
        self.dense = Linear(input_width or config.width, config.token_width, bias=config.biases)
        self.activation = ACTIVATIONS[config.head_activation]
        self.norm = make_norm(config, config.token_width)
        self.bias = nn.Parameter(torch.zeros(config.vocabulary))

    def forward(self, states: Tensor, embeddings: Tensor) -> Tensor:
        return linear(self.transform(states), embeddings, self.bias)

    def transform(self, states: Tensor) -> Tensor:
        return self.norm(self.activation(self.dense(states)))


class NextSentenceHead(nn.Module):
    def __init__(self, config: ModelConfig):
        super().__init__()
        self.pooler = Linear(config.width, config.width)
        self.classes = Linear(config.width, 2)

    def forward(self, states: Tensor) -> Tensor:
        return self.classes(self.pooler(states).tanh())


class States:
    """The encoder's last hidden states, at the places that the losses read.

    The last layer computes no others, which saves most of its cost.
    """

    def __init__(
        self,
        stack: Stack,
        x: Tensor,
        layout: Layout,
        *places: Places,
        around: LayerHook | None = None,
    ):
        self._is_computed = np.zeros(layout.ids.shape, np.bool_)
        for rows, slots in places:
            self._is_computed[rows, slots] = True
        self._indices = self._is_computed.cumsum().reshape(layout.ids.shape) - 1
        self._states = stack.read(x, layout, self._is_computed, around=around)

    def at(self, rows: np.ndarray, slots: np.ndarray) -> Tensor:
        """The states at `(rows[i], slots[i])`, as [len(rows), width], on the network's device.

        Places may repeat and come in any order. Each must be a masked token's, or one of those
        that were given to `MaskedLM.losses`. Any other raises a `ValueError`.
        """
        if not self._is_computed[rows, slots].all():
            raise ValueError(
                "Some of these states were not computed. Pass their (rows, slots) to `losses`."
            )
        return self._states.index_select(
            0, to_device(self._indices[rows, slots], self._states.device)
        )


class MaskedLM(Objective):
    """A transformer encoder with the masked-LM loss, and optionally next-sentence prediction.

    To add a loss, subclass it and:

    1. In `__init__`, create the loss's modules, and add its name and weight to `self.terms`.
    2. In `answers`, add its true classes to `super().answers(batch)`.
    3. In `forward`, call `self.losses`, read the states that it needs with `States.at`, and add
       the loss, summed over its targets.

    `pretrain` initialises the new modules, and saves them in `heads.safetensors`, so the published
    model still opens in `transformers`. docs/examples/objectives.py is a complete example.

    Attributes:
        terms: Each loss's name and weight. It starts as `{"mlm": 1.0}`, with `"nsp": 1.0` as well
            under `next_sentence`.
        encoder: The transformer. Its `model_config` is the `config` that was given, and its
            `tokens.weight` is the [vocabulary, width] matrix of embeddings.
        head: The masked-LM head, whose output layer is those embeddings.
    """

    has_muon = False  # `pretrain` sets it for the preset `modern`

    def __init__(self, config: ModelConfig, next_sentence: bool = False):
        """`config` is what `pretrain` hands to `make_objective`. `next_sentence` needs batches of
        sentence pairs, as `BertSettings` asks for.
        """
        super().__init__()
        self.encoder = make_transformer(config)
        self.head = TokenHead(config)
        self.terms = {"mlm": 1.0}
        self.next = None
        if next_sentence:
            self.next = NextSentenceHead(config)
            self.terms["nsp"] = 1.0

    @torch.no_grad()
    def initialise(self) -> None:
        """For pairs, [CLS] starts with no position, so it attends to all tokens and not to one."""
        if self.next and isinstance(self.encoder.positions, nn.Embedding):
            self.encoder.positions.weight[0] = 0

    def uses_muon(self, name: str) -> bool:
        is_matrix = name.endswith(".weight") and "norm" not in name
        return self.has_muon and is_matrix and name.startswith("encoder.blocks.")

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        """The true classes: each masked token's id for `mlm`, and each row's label for `nsp`."""
        answers = {"mlm": batch.targets.token}
        if self.next:
            answers["nsp"] = batch.labels
        return answers

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Each term's loss, summed over its targets."""
        losses, _ = self.losses(batch)
        return losses

    def losses(
        self, batch: Batch, *places: Places, around: LayerHook | None = None
    ) -> tuple[dict[str, Tensor], States]:
        """Runs the encoder once, and returns the summed `mlm` and `nsp` losses with its states.

        Args:
            batch: The micro-batch.
            places: Pairs of arrays, `(rows, slots)`, at which the caller will read states. The
                states of masked tokens, and of [CLS] in pairs, are always there. For every token,
                give `batch.layout.real.nonzero()`.
            around: A hook that is called in place of each layer, as `around(layer, x, run)`. It
                must call `run(x)`, and may change that call's input or output.
        """
        layout, targets, labels = batch
        at_masks = targets.row, targets.slot
        at_cls = np.arange(len(labels)), np.zeros_like(labels)
        x = self.encoder.place(self.encoder.look_up(layout.ids), layout)
        states = States(self.encoder, x, layout, at_masks, at_cls, *places, around=around)
        losses = {"mlm": self.token_loss(states.at(*at_masks), targets.token)}
        if self.next:
            losses["nsp"] = summed_loss(self.next(states.at(*at_cls)), labels)
        return losses, states

    def token_loss(self, states: Tensor, answers: np.ndarray) -> Tensor:
        """The summed masked-LM loss, from the states at the masked tokens."""
        return vocabulary_loss(self.logits(states), answers)

    def read(self, layout: Layout, wanted: np.ndarray | None = None) -> Tensor:
        """The last hidden states, as [row, slot, width].

        With `wanted`, booleans of [row, slot], it returns only those, as [count, width].
        """
        return self.encoder(layout, wanted)

    def logits(self, states: Tensor) -> Tensor:
        """Applies the masked-LM head, from [..., width] to [..., vocabulary]."""
        return self.head(states, self.encoder.tokens.weight)
