"""Classifies with a language model that is only shown some examples (Brown et al. 2020).

The label is the one whose name is likeliest after the prompt. Each seed shows other examples.
"""

import re
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....schemas.errors import TextmillError
from ....transforms.text.labelled.files import Example
from ...language.neural import plain_network
from ...neural.batches import Layout
from ...neural.transformer.blocks import LayerCache
from ..backbones import Backbone, BackboneSource
from ..head import Setup
from .classify import Classifier

POOL = 512  # examples that the shots are drawn from


class Prompted(Backbone):
    def __init__(self, setup: Setup):
        super().__init__()
        start = setup.source.start
        self.frozen = plain_network(start.model_config, setup.source.tokens.id("sep"))
        self.frozen.requires_grad_(False).initialise()
        if not setup.settings.random:
            start.load_into(self.frozen)


class FewShot(Classifier):
    def __init__(self, setup: Setup):
        super().__init__(setup)
        self._tokens = tokens = setup.source.tokens
        self._names = [tokens.ids_amid(label) for label in self.labels]
        if len({*map(tuple, self._names)}) < len(self.labels) or not all(self._names):
            raise TextmillError(
                "few-shot needs labels that the model can tell apart. Give each a word that it "
                "knows, as in relabel: {0: bad, 1: good}."
            )
        self.register_buffer("order", torch.randperm(len(setup.lexicon["pool"])))

    @classmethod
    def gather(
        cls, examples: Sequence[Example], how: Any, source: BackboneSource
    ) -> dict[str, Any]:
        own = super().gather(examples, how, source)
        if "moments" in own:
            raise TextmillError("few-shot chooses among labels, and these are scores.")
        drawn = np.random.default_rng(0).permutation(len(examples))[:POOL]
        return own | {"pool": [examples[number] for number in drawn]}

    def new_base(self, layers: int, more: int) -> Any:
        return Prompted(self.setup)

    def schedule(self, steps: int, steps_a_pass: int) -> int:
        return 0

    def read(self, examples: Sequence[Example]) -> list[tuple[int, Any]]:
        self._shown = self._tokens.prompt(
            "".join(f"{self._prompt(e)} {e['label']}\n\n" for e in self._shots())
        )
        most = self.base.frozen.model_config.longest or 1 << 30
        if (room := most - len(self._shown) - max(map(len, self._names))) < most // 8 or room < 1:
            raise TextmillError(
                f"{self.settings.shots} examples take {len(self._shown):,} tokens, and this model reads "
                f"{most:,}. Lower shots."
            )
        asked = [
            self._tokens.ids(self._prompt(example)) or [self.base.frozen.end]
            for example in examples
        ]
        if cut := sum(len(ids) > room for ids in asked):
            self.flaws["Examples that lost their start, for want of room after the shots"] += cut
        return [(len(ids), ids[-room:]) for ids in asked]

    def logits(self, given: Sequence[Any]) -> Tensor:
        network, shown, rows = self.base.frozen, LayerCache(), []
        network.read(Layout.of([self._shown]), shown)
        for ids in given:
            first = network.softmax.log_chances(
                network.read(Layout.of([ids]), past := dict(shown))[:, -1]
            )[0]
            rows.append(
                torch.stack([first[name[0]] + self._rest(name, past) for name in self._names])
            )
        return torch.stack(rows)

    def _rest(self, name: list[int], past: LayerCache) -> Tensor | float:
        if len(name) == 1:
            return 0.0
        states = self.base.frozen.read(Layout.of([name[:-1]]), dict(past))[0]
        return self.base.frozen.softmax.scores(states, np.array(name[1:])).sum()

    def _prompt(self, example: Example) -> str:
        return re.sub(r"\{(text|pair)\}", lambda m: example.get(m[1], ""), self._template)

    @property
    def _template(self) -> str:
        given = self.settings.template
        is_lacking = "pair" in self.sides and "{pair}" not in given
        return given.replace("{text}", "{text}\n{pair}") if is_lacking else given

    def _shots(self) -> list[Example]:
        """As many of each label as there can be, in a random order."""
        pool, order = self.setup.lexicon["pool"], self.get_buffer("order").tolist()
        by_label = ([n for n in order if pool[n]["label"] == label] for label in self.labels)
        even = [n for n in chain(*zip_longest(*by_label)) if n is not None][: self.settings.shots]
        return [pool[number] for number in sorted(even)]
