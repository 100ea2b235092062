"""A method from outside textmill: RoBERTa's loss, plus ELECTRA's detection of replaced tokens.

ELECTRA (Clark et al. 2020) samples its replacements from a second network. This takes the random
tokens that masking already puts in place of one in ten of the chosen tokens.
"""

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field

from textmill.schemas import RobertaSettings
from textmill.trainers import Batch, Job, MaskedLM, Method, pretrain


class DetectionSettings(RobertaSettings):
    """An encoder that also tells which tokens were replaced."""

    detection_weight: float = Field(default=1.0, ge=0, description="Of the detection loss.")


class ReplacedTokenDetection(MaskedLM):
    def __init__(self, config, mask_id: int, weight: float):
        super().__init__(config)
        self.mask_id = mask_id
        self.detector = torch.nn.Linear(config.width, 2)
        self.terms["detection"] = weight

    def visible_targets(self, batch: Batch):
        """The chosen tokens that are not shown as [MASK], so they are either kept or replaced."""
        targets = batch.targets
        return targets.where(batch.layout.ids[targets.row, targets.slot] != self.mask_id)

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        """The loop counts these, and divides each loss by its count over all workers."""
        visible = self.visible_targets(batch)
        is_replaced = batch.layout.ids[visible.row, visible.slot] != visible.token
        return super().answers(batch) | {"detection": is_replaced.astype(np.int64)}

    def forward(self, batch: Batch) -> dict[str, torch.Tensor]:
        losses, states = self.losses(batch)
        visible = self.visible_targets(batch)
        logits = self.detector(states.at(visible.row, visible.slot))  # [target, 2]
        truth = torch.as_tensor(self.answers(batch)["detection"], device=logits.device)
        return losses | {"detection": F.cross_entropy(logits, truth, reduction="sum")}


def train(job: Job[DetectionSettings]) -> None:
    def make_objective(config, tokenizer):
        return ReplacedTokenDetection(config, tokenizer.id("mask"), job.settings.detection_weight)

    pretrain(job, make_objective)


detection = Method(settings=DetectionSettings, train=train)
