"""WKLM (Xiong et al. 2020): was this mention replaced? Judged from the two states beside it."""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...schemas.arrow.tables import Edit
from ...transforms.text.kernels.arrays import pc
from ...transforms.text.knowledge.base import KnowledgeBase
from ..encoders.masked_lm import MaskedLM
from ..encoders.pretraining import pretrain
from ..job import Job
from ..neural.batches import Batch, Targets
from ..neural.devices import send
from ..neural.objective import Objective
from ..neural.transformer.model_config import ModelConfig

USUAL_SHARE = 0.4  # of the mentions are replaced. At this threshold, both kinds count about alike


class Wklm(MaskedLM):
    def __init__(self, shape: ModelConfig):
        super().__init__(shape)
        self.judge = nn.Linear(2 * shape.width, 1)
        self.terms |= {"swaps": 1.0, "replaced": 0.0, "swaps_found": 0.0, "true_found": 0.0}

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        return super().answers(_words(batch))

    def counts(self, batch: Batch) -> dict[str, int]:
        swapped = _mentions(batch).kind == Edit.SWAP
        found = {"swaps_found": int(swapped.sum()), "true_found": int((~swapped).sum())}
        return super().counts(batch) | dict.fromkeys(("swaps", "replaced"), len(swapped)) | found

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        asked = _mentions(batch)
        sides = (asked.row, asked.span_start - 1), (asked.row, asked.span_end)
        losses, states = self.losses(_words(batch), *sides)
        guess = self.judge(torch.cat([states.at(*side) for side in sides], dim=1))[:, 0].float()
        truth = send(asked.kind == Edit.SWAP, guess.device).float()
        says = (guess.sigmoid() > USUAL_SHARE).float()
        return losses | {
            "swaps": F.binary_cross_entropy_with_logits(guess, truth, reduction="sum"),
            "replaced": truth.sum(),
            "swaps_found": (says * truth).sum(),
            "true_found": ((1 - says) * (1 - truth)).sum(),
        }

    def for_probe(self) -> Objective:
        same = copy.copy(self)
        same.terms = {"mlm": 1.0}
        return same


def _words(batch: Batch) -> Batch:
    return batch._replace(targets=batch.targets.where(batch.targets.kind < Edit.MENTION))


def _mentions(batch: Batch) -> Targets:
    return batch.targets.where((batch.targets.kind >= Edit.MENTION) & (batch.targets.offset == 0))


def train(job: Job) -> None:
    blocks = KnowledgeBase(job.inputs["mentions"].parts[0]).blocks
    has_types = any(pc.any(pc.not_equal(block["type"], "")).as_py() for block in blocks)
    note = "The entities have no types, so any may replace any other."
    pretrain(job, lambda shape, _: Wklm(shape), notes=[] if has_types else [note])
