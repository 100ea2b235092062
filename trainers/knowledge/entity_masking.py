"""Baidu's ERNIE and salient span masking. All that is theirs lies in their masks."""

from ..encoders.masked_lm import MaskedLM
from ..encoders.pretraining import pretrain
from ..encoders.t5 import T5
from ..job import Job


def train(job: Job) -> None:
    pretrain(job, T5 if job.settings.decodes else lambda shape, _: MaskedLM(shape))
