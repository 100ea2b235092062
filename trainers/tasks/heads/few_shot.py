"""Classifies with a language model that is only shown some examples (Brown et al. 2020).

The label is the one whose name is likeliest after the prompt. Each seed shows other examples.
"""

import re
from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np
import torch
from torch import Tensor

from ....schemas.config.tasks import ClassifySettings, TaskSettings
from ....schemas.errors import TextmillError
from ....transforms.text.labelled.files import Example
from ...language.neural import build_predictor
from ...neural.batches import Layout
from ...neural.transformer.blocks import LayerCache
from ..backbones import Backbone, BackboneSource
from ..head import HeadSetup, Item, Lexicon
from .classify import Classifier

POOL_SIZE = 512  # the stored examples that the shots are drawn from
_UNLIMITED_LENGTH = 1 << 30


class FrozenLmBackbone(Backbone):
    def __init__(self, setup: HeadSetup):
        super().__init__()
        checkpoint = setup.source.required_checkpoint
        self.frozen = build_predictor(checkpoint.model_config, setup.source.tokenizer.id("sep"))
        self.frozen.requires_grad_(False)
        self.frozen.initialise()
        if not setup.settings.random:
            checkpoint.load_into(self.frozen)


class FewShotClassifier(Classifier):
    settings: ClassifySettings

    def __init__(self, setup: HeadSetup):
        super().__init__(setup)
        self._tokenizer = setup.source.tokenizer
        self._label_tokens = [self._tokenizer.ids_mid_text(label) for label in self.labels]
        are_distinct = len(set(map(tuple, self._label_tokens))) == len(self.labels)
        if not (are_distinct and all(self._label_tokens)):
            raise TextmillError(
                "few-shot needs labels that the model can tell apart. Give each a word that it "
                "knows, as in relabel: {0: bad, 1: good}."
            )
        self.register_buffer("order", torch.randperm(len(setup.lexicon["pool"])))

    @classmethod
    def build_lexicon(
        cls, examples: Sequence[Example], settings: TaskSettings, source: BackboneSource
    ) -> Lexicon:
        lexicon = super().build_lexicon(examples, settings, source)
        if "moments" in lexicon:
            raise TextmillError("few-shot chooses among labels, and these are scores.")
        drawn = np.random.default_rng(0).permutation(len(examples))[:POOL_SIZE]
        return lexicon | {"pool": [examples[index] for index in drawn]}

    def build_backbone(self, lstm_layers: int, extra_width: int) -> Backbone:
        return FrozenLmBackbone(self.setup)

    def plan_steps(self, steps: int, steps_per_epoch: int) -> int:
        return 0

    def encode(self, examples: Sequence[Example]) -> list[Item]:
        network = self.base.frozen
        shots = "".join(f"{self._prompt(shot)} {shot['label']}\n\n" for shot in self.shots())
        self._shot_ids = self._tokenizer.prompt(shots)
        max_length = network.model_config.longest or _UNLIMITED_LENGTH
        max_query = max_length - len(self._shot_ids) - max(map(len, self._label_tokens))
        if max_query < max(1, max_length // 8):
            raise TextmillError(
                f"{self.settings.shots} examples take {len(self._shot_ids):,} tokens, and this "
                f"model reads {max_length:,}. Lower shots."
            )
        queries = [
            self._tokenizer.ids(self._prompt(example)) or [network.end] for example in examples
        ]
        if truncated := sum(len(ids) > max_query for ids in queries):
            self.flaws["Examples that lost their start, to fit after the shots"] += truncated
        return [Item(size=len(ids), inputs=ids[-max_query:]) for ids in queries]

    def logits(self, inputs: Sequence[list[int]]) -> Tensor:
        """Returns each label's log probability. The shots are read once, into a KV cache."""
        network = self.base.frozen
        shots_cache = LayerCache()
        network.read(Layout.of([self._shot_ids]), shots_cache)
        rows = []
        for ids in inputs:
            cache = dict(shots_cache)
            last_state = network.read(Layout.of([ids]), cache)[:, -1]
            first_token = network.softmax.log_probs(last_state)[0]
            by_label = [
                first_token[tokens[0]] + self._later_tokens_log_probability(tokens, cache)
                for tokens in self._label_tokens
            ]
            rows.append(torch.stack(by_label))
        return torch.stack(rows)

    def shots(self) -> list[Example]:
        """Draws examples from the pool, with the labels as balanced as they can be."""
        pool = self.setup.lexicon["pool"]
        order = self.get_buffer("order").tolist()
        by_label = [
            [index for index in order if pool[index]["label"] == label] for label in self.labels
        ]
        round_robin = [index for index in chain(*zip_longest(*by_label)) if index is not None]
        return [pool[index] for index in sorted(round_robin[: self.settings.shots])]

    def _later_tokens_log_probability(self, tokens: list[int], cache: LayerCache) -> Tensor | float:
        if len(tokens) == 1:
            return 0.0
        states = self.base.frozen.read(Layout.of([tokens[:-1]]), dict(cache))[0]
        return self.base.frozen.softmax.scores(states, np.array(tokens[1:])).sum()

    def _prompt(self, example: Example) -> str:
        template = self.settings.template
        if "pair" in self.text_keys and "{pair}" not in template:
            template = template.replace("{text}", "{text}\n{pair}")
        return re.sub(r"\{(text|pair)\}", lambda match: example.get(match[1], ""), template)
