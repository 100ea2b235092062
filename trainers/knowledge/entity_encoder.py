"""What the encoders that are shown entity vectors have in common."""

import copy
from collections.abc import Callable

import numpy as np
from torch import Tensor

from ...schemas.errors import TextmillError
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..encoders.masked_lm import MaskedLM
from ..encoders.pretraining import pretrain
from ..hub.text_only import reserve_for_textmill
from ..job import Job
from ..neural.batches import Batch, Layout, Mentions
from ..neural.objective import Objective
from ..neural.transformer.model import Around
from ..neural.transformer.model_config import ModelConfig
from .vectors.entity_table import EntityTable


class Reader(MaskedLM):
    """Its own modules are under `knowledge`, so that `encoder` stays a plain transformer."""

    def __init__(self, shape: ModelConfig, table: EntityTable, next_sentence: bool):
        super().__init__(shape, next_sentence)
        self.table, self.is_probed = table, False

    def around(self, layout: Layout) -> Around:
        """How it reads text whose mentions are all as they should be."""
        raise NotImplementedError

    def all_losses(self, batch: Batch) -> dict[str, Tensor]:
        raise NotImplementedError

    def read(self, layout: Layout, wanted: np.ndarray | None = None) -> Tensor:
        x = self.encoder.place(self.encoder.look_up(layout.ids), layout)
        return self.encoder.read(x, layout, wanted, around=self.around(layout))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if not self.is_probed:
            return self.all_losses(batch)
        mentions = mentions_of(batch.layout)
        layout = batch.layout._replace(mentions=mentions.where(~touched(mentions, batch)))
        return self.losses(batch, around=self.around(layout))[0]

    def for_probe(self) -> Objective:
        """It is shown no entity whose mention has a hidden token."""
        same = copy.copy(self)
        same.terms, same.is_probed = {"mlm": 1.0}, True
        return same


def mentions_of(layout: Layout) -> Mentions:
    return layout.mentions or Mentions.none()


def touched(mentions: Mentions, batch: Batch) -> np.ndarray:
    """Whether each has a token that is to be predicted."""
    before = np.zeros(np.add(batch.layout.ids.shape, (0, 1)), np.int64)
    before[batch.targets.row, batch.targets.slot + 1] = 1
    before = before.cumsum(axis=1)
    return before[mentions.row, mentions.end] > before[mentions.row, mentions.start]


def train_reader(job: Job, make: Callable[..., Reader]) -> None:
    if not job.inputs["mentions"].counters.get("documents_with_entities"):
        raise TextmillError(
            f"{job.name}: the text mentions no entity, so there would be no vectors to read. Check "
            "the aliases and knowledge.case."
        )
    table = EntityTable.of(job.inputs["vectors"])

    def build(shape: ModelConfig, tokens: TextTokenizer) -> Reader:
        try:
            return make(shape, tokens, table, job.settings)
        except TextmillError as error:
            raise TextmillError(f"models.{job.name}: {error}") from None

    pretrain(job, build, lambda _, out: reserve_for_textmill(out))
