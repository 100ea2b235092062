"""Baidu's ERNIE and salient span masking, which differ from BERT or T5 only in their masks."""

from ...schemas.methods.knowledge import ErnieBaiduSettings, SalientSpansSettings
from ..encoders.masked_lm import MaskedLM
from ..encoders.pretraining import pretrain
from ..encoders.t5 import T5
from ..job import Job


def train(job: Job[ErnieBaiduSettings | SalientSpansSettings]) -> None:
    if job.settings.decodes:
        pretrain(job, T5)
    else:
        pretrain(job, lambda config, _: MaskedLM(config))
