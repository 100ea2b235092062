"""One text from another: by T5 or a new transformer like it, by GPT, or by recurrent networks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from torch import Tensor, nn

from ....schemas.config.tasks import Seq2SeqSettings, TaskSettings
from ....schemas.methods.language import DecodingSettings
from ....schemas.methods.neural import SIZES
from ....transforms.text.labelled.files import Example
from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...hub.checkpoint import PretrainedCheckpoint
from ...language.decoding import generate_tokens
from ...language.networks.softmax import Softmax
from ...neural.batches import Layout
from ...neural.devices import to_device
from ...neural.transformer.blocks import LayerCache, Memory
from ...neural.transformer.model_config import T5_LAYOUT, ModelConfig
from ..backbones import Backbone, BackboneSource, gather_rows
from ..head import HeadSetup, Item, Lexicon, TaskHead
from ..transformer_backbone import TransformerBackbone
from .translator import Translator

MAX_ATTENTION_MAP_TOKENS = 24  # on each side
# A new transformer's embeddings start large, and few steps move each row.
EMBEDDING_LEARNING_RATE_SCALE = 20


def train_tokenizer(texts: Sequence[str], vocabulary_size: int) -> Tokenizer:
    """Trains the byte-level BPE that sources and targets share."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    options: dict[str, Any] = {
        "vocab_size": vocabulary_size,
        "initial_alphabet": pre_tokenizers.ByteLevel.alphabet(),
        "special_tokens": ["<pad>", "</s>"],
        "min_frequency": 2,
        "show_progress": False,
    }
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(**options))
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A </s>", pair="$A </s> $B </s>", special_tokens=[("</s>", 1)]
    )
    return tokenizer


class Seq2SeqHead(TaskHead):
    """A subclass implements `encode`, `decode` and `softmax`.

    An item's inputs and target are lists of token ids, each with an end token.
    """

    settings: Seq2SeqSettings
    measure = "texts"
    tokenizer: TextTokenizer
    max_length: int  # of a source, and of a target

    @classmethod
    def build_lexicon(
        cls, examples: Sequence[Example], settings: TaskSettings, source: BackboneSource
    ) -> Lexicon:
        assert isinstance(settings, Seq2SeqSettings)
        lexicon: Lexicon = {"words": []}  # it reads subwords, and needs no list of words
        if source.kind == "nothing":
            texts = []
            for example in examples:
                texts += [settings.prefix + example["text"], example["target"]]
            lexicon["tokenizer"] = train_tokenizer(texts, settings.vocabulary).to_str()
        return lexicon

    @property
    def softmax(self) -> Softmax:
        raise NotImplementedError

    def encode(self, sources: Sequence[list[int]]) -> LayerCache:
        """Returns the cache that `decode` starts from. Each tensor has a row for each source."""
        raise NotImplementedError

    def decode(self, layout: Layout, cache: LayerCache) -> Tensor:
        """Returns the states of the next tokens as [row, token, width], and updates `cache`."""
        raise NotImplementedError

    def decoder_prompt(self, source: list[int]) -> list[int]:
        return [self.tokenizer.id("pad")]

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        sources = self._tokenize([self.settings.prefix + example["text"] for example in examples])
        if not training:
            return [Item(len(source), source) for source in sources]
        targets = self._tokenize([example["target"] for example in examples])
        return [
            Item(len(source) + len(target), source, target)
            for source, target in zip(sources, targets, strict=True)
        ]

    def count(self, item: Item) -> int:
        return len(item.target)

    def target_states(self, items: Sequence[Item]) -> Tensor:
        """Returns the state that predicts each target token under teacher forcing, in order."""
        layout = Layout.of([self.decoder_prompt(item.inputs) + item.target[:-1] for item in items])
        starts = layout.lengths - [len(item.target) for item in items]
        predicts_target = layout.real & (np.arange(layout.ids.shape[1]) >= starts[:, None])
        states = self.decode(layout, self.encode([item.inputs for item in items]))
        return gather_rows(states.flatten(0, 1), np.flatnonzero(predicts_target))

    def loss(self, items: Sequence[Item]) -> Tensor:
        targets = np.concatenate([item.target for item in items])
        return self.softmax.loss(self.target_states(items), targets)

    def answer(self, items: Sequence[Item]) -> list[Example]:
        outputs = [self._generate(item.inputs) for item in items]
        return [{"target": self.tokenizer.spell(ids).strip()} for ids in outputs]

    def trivial(self, train: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
        """Copies the source."""
        return [{"target": example["text"]} for example in examples]

    @contextmanager
    def recording_attention(self) -> Iterator[list[Tensor]]:
        """Within the block, the list receives any cross-attention as [row, target, source]."""
        yield []

    @torch.no_grad()
    def attention_map(self, examples: Sequence[Example]) -> dict[str, Any] | None:
        """It shows the longest source that fits, or else the shortest, with the model's output."""
        limit = MAX_ATTENTION_MAP_TOKENS
        sources = [item.inputs for item in self.eval().items(examples, training=False)]
        fitting = [source for source in sources if len(source) <= limit]
        source = max(fitting, key=len) if fitting else min(sources, key=len)
        end_id = source[-1]
        output = [*self._generate(source), end_id]
        with self.recording_attention() as recorded:
            self.target_states([Item(size=0, inputs=source, target=output)])
        if not recorded:
            return None
        return {
            "source": [self.tokenizer.spell([id]).strip() for id in source[:limit]],
            "written": [self.tokenizer.spell([id]).strip() for id in output[:limit]],
            "weights": recorded[0][0, :limit, :limit].tolist(),
        }

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        (offsets, ids), _ = self.tokenizer.encode(texts)
        rows = [row.tolist() for row in np.split(ids, offsets[1:-1])]
        if truncated := sum(len(row) >= self.max_length for row in rows):
            self.flaws[f"Texts and targets cut to {self.max_length} tokens (length)"] += truncated
        end_id = self.tokenizer.id("sep")
        return [[*row[: self.max_length - 1], end_id] for row in rows]

    def _generate(self, source: list[int]) -> list[int]:
        cache = self.encode([source])

        def next_log_probabilities(parents: np.ndarray, ids: np.ndarray) -> np.ndarray:
            """`parents` has the earlier beam that each row of `ids` continues."""
            for name, tensor in cache.items():
                cache[name] = tensor[to_device(parents, tensor.device)]
            states = self.decode(Layout.full(ids), cache)[:, -1]
            return self.softmax.log_probs(states).cpu().numpy()

        max_tokens = min(self.max_length, 3 * len(source) + 50)
        decoding = DecodingSettings(max_tokens=max_tokens, beams=self.settings.beams)
        end_id = source[-1]
        return list(
            generate_tokens(next_log_probabilities, self.decoder_prompt(source), decoding, end_id)
        )


class RecurrentSeq2Seq(Seq2SeqHead):
    def build_backbone(self, lstm_layers: int, extra_width: int) -> Backbone:
        settings = self.settings
        self.tokenizer = _stored_tokenizer(self.setup)
        self.max_length = settings.length
        dropout = 0.2 if settings.dropout is None else settings.dropout
        backbone = Backbone()
        backbone.network = Translator(
            len(self.tokenizer), settings.hidden, settings.attention, dropout
        )
        return backbone

    @property
    def softmax(self) -> Softmax:
        return self.base.network.softmax

    def encode(self, sources: Sequence[list[int]]) -> LayerCache:
        return self.base.network.encode(Layout.of(list(sources)))

    def decode(self, layout: Layout, cache: LayerCache) -> Tensor:
        return self.base.network.decode(layout, cache)

    @contextmanager
    def recording_attention(self) -> Iterator[list[Tensor]]:
        recorded = []
        attention = self.base.network.attention or nn.Identity()
        with attention.register_forward_hook(lambda _, __, weights: recorded.append(weights)):
            yield recorded


class TransformerSeq2Seq(Seq2SeqHead):
    def build_backbone(self, lstm_layers: int, extra_width: int) -> Backbone:
        if self.setup.source.kind == "nothing":
            backbone = TransformerBackbone(self._new_t5(), self.settings, loads_weights=False)
        else:
            backbone = TransformerBackbone(
                self.setup.source, self.settings, self.setup.loads_weights
            )
        self.tokenizer = backbone.tokenizer
        self.max_length = backbone.max_length
        return backbone

    def _new_t5(self) -> BackboneSource:
        """Returns a source with a tokenizer and a config, and no weights."""
        tokenizer = _stored_tokenizer(self.setup)
        preset = SIZES[self.settings.size]
        config = ModelConfig(
            layers=preset.layers,
            decoder_layers=preset.layers,
            width=preset.width,
            heads=preset.heads,
            vocabulary=len(tokenizer),
            length=self.settings.length,
            activation="relu",
            tied=False,
            **T5_LAYOUT,
        )
        source = replace(self.setup.source)
        source.tokenizer = tokenizer
        source.checkpoint = PretrainedCheckpoint.new(config, tokenizer)
        return source

    def rate_scale(self, name: str) -> float:
        if self.is_pretrained:
            return 1
        if ".tokens." in name:
            return EMBEDDING_LEARNING_RATE_SCALE
        return self.base.network.rate_scale(name)

    @property
    def softmax(self) -> Softmax:
        network = self.base.network
        return Softmax((network.output or network.encoder.tokens).weight)

    def encode(self, sources: Sequence[list[int]]) -> LayerCache:
        states, mask, _ = self.base.network.encode(Layout.of(list(sources)))
        return {"source": states} if mask is None else {"source": states, "mask": mask}

    def decode(self, layout: Layout, cache: LayerCache) -> Tensor:
        memory = Memory(cache["source"], cache.get("mask"))
        kv_cache = {name: value for name, value in cache.items() if name not in ("source", "mask")}
        states = self.base.network.decode(memory, Layout.full(layout.ids), kv_cache)
        cache.update(kv_cache)
        config = self.base.model_config
        return states * config.width**-0.5 if config.scaled_output else states

    @contextmanager
    def recording_attention(self) -> Iterator[list[Tensor]]:
        """It records the mean over the heads of the last layer."""
        recorded = []

        def record(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            queries, keys = arguments[:2]
            recorded.append((queries @ keys.mT).softmax(dim=3).mean(dim=1))

        attention = self.base.network.decoder.blocks[-1].cross.attention
        with attention.register_forward_pre_hook(record):
            yield recorded


class GptSeq2Seq(Seq2SeqHead):
    """GPT continues the source and its end token. Each side gets half of its context."""

    def __init__(self, setup: HeadSetup):
        super().__init__(setup)
        self.tokenizer = self.base.tokenizer
        self.max_length = self.base.max_length // 2

    @property
    def softmax(self) -> Softmax:
        return self.base.network.softmax

    def decoder_prompt(self, source: list[int]) -> list[int]:
        """The end token separates the two sides, so it does not also open the row."""
        if self.tokenizer.start == self.tokenizer.id("sep"):
            return source
        return self.tokenizer.template(causal=True).first + source

    def encode(self, sources: Sequence[list[int]]) -> LayerCache:
        return {}

    def decode(self, layout: Layout, cache: LayerCache) -> Tensor:
        return self.base.network.read(Layout.full(layout.ids), cache)


def _stored_tokenizer(setup: HeadSetup) -> TextTokenizer:
    return TextTokenizer(Tokenizer.from_str(setup.lexicon["tokenizer"]), {"decodes": True})
