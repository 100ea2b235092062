"""One text from another: by T5 or a new transformer like it, by GPT, or by recurrent networks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from torch import Tensor

from ....schemas.methods.language import DecodingSettings
from ....schemas.methods.neural import SIZES
from ....transforms.text.labelled.files import Example
from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...hub.checkpoint import PretrainedCheckpoint
from ...language.decoding import write
from ...language.networks.softmax import Softmax
from ...neural.batches import Layout
from ...neural.devices import send
from ...neural.transformer.blocks import LayerCache, Memory
from ...neural.transformer.model_config import T5_LAYOUT, ModelConfig
from ..backbones import Backbone, BackboneSource, pick
from ..head import Item, Setup, TaskHead
from ..transformer_backbone import TransformerBase
from .translator import Translator

SHOWN_TOKENS = 24  # on each side of an attention map
# Times the rate, for a new transformer's embeddings. They start large, and few steps move each row.
TOKENS_RATE = 20


def learn_tokenizer(texts: Sequence[str], size: int) -> Tokenizer:
    """A byte-level BPE of both sides."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    options: Any = {"special_tokens": ["<pad>", "</s>"], "show_progress": False, "min_frequency": 2}
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, **options)
    )
    tokenizer.post_processor = processors.TemplateProcessing(
        "$A </s>", "$A </s> $B </s>", [("</s>", 1)]
    )
    return tokenizer


class Writer(TaskHead):
    """A subclass can `begin` on some texts, and `read` on from there."""

    measure, epochs = "texts", (3, 10)
    tokens: TextTokenizer
    length: int

    @classmethod
    def gather(
        cls, examples: Sequence[Example], how: Any, source: BackboneSource
    ) -> dict[str, Any]:
        own: dict[str, Any] = {"words": []}
        if source.kind == "nothing":
            texts = [text for e in examples for text in (how.prefix + e["text"], e["target"])]
            own["tokenizer"] = learn_tokenizer(texts, how.vocabulary).to_str()
        return own

    @property
    def softmax(self) -> Softmax:
        raise NotImplementedError

    def begin(self, sources: Sequence[list[int]]) -> LayerCache:
        raise NotImplementedError

    def read(self, layout: Layout, past: LayerCache) -> Tensor:
        raise NotImplementedError

    def prompt(self, source: list[int]) -> list[int]:
        return [self.tokens.id("pad")]

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        sources = self._ids([self.settings.prefix + example["text"] for example in examples])
        targets = self._ids([e["target"] for e in examples]) if training else [[]] * len(sources)
        return [Item(len(a) + len(b), a, b) for a, b in zip(sources, targets, strict=True)]

    def count(self, item: Item) -> int:
        return len(item.wanted)

    def states(self, items: Sequence[Item]) -> Tensor:
        """Those from which each wanted token is predicted, in reading order."""
        layout = Layout.of([self.prompt(item.given) + item.wanted[:-1] for item in items])
        firsts = layout.lengths - [*map(self.count, items)]
        places = np.flatnonzero(layout.real & (np.arange(layout.ids.shape[1]) >= firsts[:, None]))
        return pick(self.read(layout, self.begin([i.given for i in items])).flatten(0, 1), places)

    def loss(self, items: Sequence[Item]) -> Tensor:
        return self.softmax.loss(self.states(items), np.concatenate([i.wanted for i in items]))

    def answer(self, items: Sequence[Item]) -> list[Example]:
        return [{"target": self.tokens.spell(self._write(item.given)).strip()} for item in items]

    def trivial(self, train: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
        """A copy of the text."""
        return [{"target": example["text"]} for example in examples]

    @contextmanager
    def watching(self) -> Iterator[list[Tensor]]:
        """Meanwhile, the list gets the weights of its attention, if it has one to show."""
        yield []

    @torch.no_grad()
    def attention_map(self, examples: Sequence[Example]) -> dict[str, Any] | None:
        """For the longest of these that is short enough, as it writes it."""
        sources = [item.given for item in self.eval().items(examples, False)]
        source = max(sources, key=lambda ids: len(ids) if len(ids) <= SHOWN_TOKENS else -len(ids))
        written = [*self._write(source), source[-1]]
        with self.watching() as seen:
            self.states([Item(0, source, written)])
        sides = (
            [self.tokens.spell([id]).strip() for id in ids[:SHOWN_TOKENS]]
            for ids in (source, written)
        )
        own = dict(zip(("source", "written"), sides, strict=True))
        return (
            own | {"weights": seen[0][0, :SHOWN_TOKENS, :SHOWN_TOKENS].tolist()} if seen else None
        )

    def _ids(self, texts: list[str]) -> list[list[int]]:
        (offsets, ids), end = self.tokens.encode(texts)[0], self.tokens.id("sep")
        rows = [own.tolist() for own in np.split(ids, offsets[1:-1])]
        if cut := sum(len(row) >= self.length for row in rows):
            self.flaws[f"Texts and targets cut to {self.length} tokens (length)"] += cut
        return [[*row[: self.length - 1], end] for row in rows]

    def _write(self, source: list[int]) -> list[int]:
        past = self.begin([source])

        def read(rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
            past.update({name: own[send(rows, own.device)] for name, own in past.items()})
            return self.softmax.log_chances(self.read(Layout.full(ids), past)[:, -1]).cpu().numpy()

        how = DecodingSettings(
            max_tokens=min(self.length, 3 * len(source) + 50), beams=self.settings.beams
        )
        return [*write(read, self.prompt(source), how, source[-1])]


class Recurrent(Writer):
    def new_base(self, layers: int, more: int) -> Any:
        self.tokens, self.length = _own_tokens(self.setup), self.settings.length
        dropout = 0.2 if self.settings.dropout is None else self.settings.dropout
        base = Backbone()
        base.network = Translator(
            len(self.tokens), self.settings.hidden, self.settings.attention, dropout
        )
        return base

    @property
    def softmax(self) -> Softmax:
        return self.base.network.softmax

    def begin(self, sources: Sequence[list[int]]) -> LayerCache:
        return self.base.network.begin(Layout.of([*sources]))

    def read(self, layout: Layout, past: LayerCache) -> Tensor:
        return self.base.network.read(layout, past)

    @contextmanager
    def watching(self) -> Iterator[list[Tensor]]:
        seen, layer = [], self.base.network.attention or torch.nn.Identity()
        with layer.register_forward_hook(lambda _, __, weights: seen.append(weights)):
            yield seen


class EncoderDecoder(Writer):
    def new_base(self, layers: int, more: int) -> Any:
        source = self.setup.source
        if is_new := source.kind == "nothing":
            source, (depth, width, heads, *_) = replace(source), SIZES[self.settings.size]
            source.tokens = tokens = _own_tokens(self.setup)
            size = depth, width, heads, len(tokens), self.settings.length
            shape = ModelConfig(
                *size, **T5_LAYOUT, activation="relu", decoder_layers=depth, tied=False
            )
            source.checkpoint = PretrainedCheckpoint.new(shape, tokens)
        base = TransformerBase(source, self.settings, self.setup.loads and not is_new)
        self.tokens, self.length = base.tokens, base.length
        return base

    def rate_scale(self, name: str) -> float:
        if self.is_tuned:
            return 1
        return TOKENS_RATE if ".tokens." in name else self.base.network.rate_scale(name)

    @property
    def softmax(self) -> Softmax:
        return Softmax((self.base.network.output or self.base.network.encoder.tokens).weight)

    def begin(self, sources: Sequence[list[int]]) -> LayerCache:
        states, mask = self.base.network.encode(Layout.of([*sources]))
        return {"source": states} | ({} if mask is None else {"mask": mask})

    def read(self, layout: Layout, past: LayerCache) -> Tensor:
        memory, shape = Memory(past["source"], past.get("mask")), self.base.model_config
        own = {name: value for name, value in past.items() if name not in ("source", "mask")}
        states = self.base.network.decode(memory, Layout.full(layout.ids), own)
        past |= own
        return states * shape.width**-0.5 if shape.scaled_output else states

    @contextmanager
    def watching(self) -> Iterator[list[Tensor]]:
        """The mean over the last layer's heads."""
        seen, layer = [], self.base.network.decoder.blocks[-1].cross.attention

        def look(_: Any, given: Any) -> None:
            seen.append((given[0] @ given[1].mT).softmax(dim=3).mean(dim=1))

        with layer.register_forward_pre_hook(look):
            yield seen


class Continuer(Writer):
    """GPT goes on from the text and an end token. Each side has half of its length."""

    def __init__(self, setup: Setup):
        super().__init__(setup)
        self.tokens, self.length = self.base.tokens, self.base.length // 2

    @property
    def softmax(self) -> Softmax:
        return self.base.network.softmax

    def prompt(self, source: list[int]) -> list[int]:
        """The end token parts the two sides, so it does not also open the row."""
        if self.tokens.start == self.tokens.id("sep"):
            return source
        return self.tokens.template(causal=True).first + source

    def begin(self, sources: Sequence[list[int]]) -> LayerCache:
        return {}

    def read(self, layout: Layout, past: LayerCache) -> Tensor:
        return self.base.network.read(Layout.full(layout.ids), past)


def _own_tokens(setup: Setup) -> TextTokenizer:
    return TextTokenizer(Tokenizer.from_str(setup.lexicon["tokenizer"]), {"decodes": True})
