"""BERT and RoBERTa. They differ in their masks, and in whether those come with sentence pairs."""

from ..job import Job
from .masked_lm import MaskedLM
from .pretraining import pretrain


def train(job: Job) -> None:
    pretrain(job, lambda shape, _: MaskedLM(shape, job.settings.masks()["layout"] == "pairs"))
