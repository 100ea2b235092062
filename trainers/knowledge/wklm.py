"""WKLM (Xiong et al. 2020): judges from the two states beside a mention whether it was replaced."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...schemas.arrow.tables import EditKind
from ...schemas.methods.knowledge import WklmSettings
from ...transforms.text.kernels.arrays import pc
from ...transforms.text.knowledge.base import KnowledgeBase
from ..encoders.masked_lm import MaskedLM
from ..encoders.pretraining import pretrain
from ..job import Job
from ..neural.batches import Batch, Targets
from ..neural.devices import to_device
from ..neural.objective import Objective, with_only_mlm
from ..neural.transformer.model_config import ModelConfig

# About this share of the mentions is replaced, so at this threshold both classes count alike.
DECISION_THRESHOLD = 0.4


class Wklm(MaskedLM):
    def __init__(self, config: ModelConfig):
        super().__init__(config)
        self.judge = nn.Linear(2 * config.width, 1)
        self.terms |= {"swaps": 1.0, "replaced": 0.0, "swaps_found": 0.0, "true_found": 0.0}

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        return super().answers(_with_only_mlm_targets(batch))

    def counts(self, batch: Batch) -> dict[str, int]:
        is_swapped = _mention_targets(batch).kind == EditKind.SWAP
        return super().counts(batch) | {
            "swaps": len(is_swapped),
            "replaced": len(is_swapped),
            "swaps_found": int(is_swapped.sum()),
            "true_found": int((~is_swapped).sum()),
        }

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        mentions = _mention_targets(batch)
        before = mentions.row, mentions.span_start - 1
        after = mentions.row, mentions.span_end
        losses, states = self.losses(_with_only_mlm_targets(batch), before, after)
        boundaries = torch.cat([states.at(*before), states.at(*after)], dim=1)
        logits = self.judge(boundaries)[:, 0].float()
        is_swapped = to_device(mentions.kind == EditKind.SWAP, logits.device)
        is_flagged = logits.sigmoid() > DECISION_THRESHOLD
        labels = is_swapped.float()
        return losses | {
            "swaps": F.binary_cross_entropy_with_logits(logits, labels, reduction="sum"),
            "replaced": labels.sum(),
            "swaps_found": (is_flagged & is_swapped).sum().float(),
            "true_found": (~is_flagged & ~is_swapped).sum().float(),
        }

    def for_probe(self) -> Objective:
        return with_only_mlm(self)


def _with_only_mlm_targets(batch: Batch) -> Batch:
    return batch._replace(targets=batch.targets.where(batch.targets.kind < EditKind.MENTION))


def _mention_targets(batch: Batch) -> Targets:
    """Returns the first token of each mention, whether it was replaced or not."""
    return batch.targets.where(
        (batch.targets.kind >= EditKind.MENTION) & (batch.targets.offset == 0)
    )


def train(job: Job[WklmSettings]) -> None:
    blocks = KnowledgeBase(job.inputs["mentions"].parts[0]).blocks
    has_types = any(pc.any(pc.not_equal(block["type"], "")).as_py() for block in blocks)
    notes = [] if has_types else ["The entities have no types, so any may replace any other."]
    pretrain(job, lambda config, _: Wklm(config), notes=notes)
