"""What the encoders that take entity vectors as input have in common."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from torch import Tensor

from ...schemas.errors import TextmillError
from ...schemas.methods.knowledge import EntityEncoderSettings
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..encoders.masked_lm import MaskedLM
from ..encoders.pretraining import pretrain
from ..hub.text_only import reserve_for_textmill
from ..job import Job
from ..neural.batches import Batch, Layout, Mentions
from ..neural.objective import Objective, with_only_mlm
from ..neural.transformer.model import LayerHook
from ..neural.transformer.model_config import ModelConfig
from .vectors.entity_table import EntityTable

SettingsType = TypeVar("SettingsType", bound=EntityEncoderSettings)


class EntityEncoder(MaskedLM):
    """A subclass keeps its modules under `knowledge`, so `encoder` stays a plain transformer."""

    def __init__(self, config: ModelConfig, table: EntityTable, next_sentence: bool):
        super().__init__(config, next_sentence)
        self.table = table
        self.is_probe = False

    def layer_hook(self, layout: Layout) -> LayerHook:
        """Returns the hook that feeds the layout's mentions, uncorrupted, into the layers."""
        raise NotImplementedError

    def pretraining_losses(self, batch: Batch) -> dict[str, Tensor]:
        raise NotImplementedError

    def read(self, layout: Layout, wanted: np.ndarray | None = None) -> Tensor:
        x = self.encoder.place(self.encoder.look_up(layout.ids), layout)
        return self.encoder.read(x, layout, wanted, around=self.layer_hook(layout))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if not self.is_probe:
            return self.pretraining_losses(batch)
        mentions = mentions_of(batch.layout)
        layout = batch.layout._replace(mentions=mentions.where(~has_target(mentions, batch)))
        losses, _ = self.losses(batch, around=self.layer_hook(layout))
        return losses

    def for_probe(self) -> Objective:
        """The probe is shown no entity whose mention has a masked token."""
        probe = with_only_mlm(self)
        probe.is_probe = True
        return probe


def mentions_of(layout: Layout) -> Mentions:
    return layout.mentions or Mentions.none()


def has_target(mentions: Mentions, batch: Batch) -> np.ndarray:
    """Flags the mentions that have a token which is to be predicted."""
    rows, slots = batch.layout.ids.shape
    follows_target = np.zeros((rows, slots + 1), np.int64)
    follows_target[batch.targets.row, batch.targets.slot + 1] = 1
    targets_before = follows_target.cumsum(axis=1)
    return targets_before[mentions.row, mentions.end] > targets_before[mentions.row, mentions.start]


def train_entity_encoder(
    job: Job[SettingsType],
    make_network: Callable[[ModelConfig, TextTokenizer, EntityTable, SettingsType], EntityEncoder],
) -> None:
    if not job.inputs["mentions"].counters.get("documents_with_entities"):
        raise TextmillError(
            f"{job.name}: the text mentions no entity, so there would be no vectors to read. Check "
            "the aliases and knowledge.case."
        )
    table = EntityTable.of(job.inputs["vectors"])

    def build(config: ModelConfig, tokenizer: TextTokenizer) -> EntityEncoder:
        try:
            return make_network(config, tokenizer, table, job.settings)
        except TextmillError as error:
            raise TextmillError(f"models.{job.name}: {error}") from None

    pretrain(job, build, add_files=lambda _, out: reserve_for_textmill(out))
