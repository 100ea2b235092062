"""BERT and RoBERTa. They differ in their masks, and in whether their examples are pairs."""

from ...schemas.methods.encoders import EncoderSettings
from ..job import Job
from .masked_lm import MaskedLM
from .pretraining import pretrain


def train(job: Job[EncoderSettings]) -> None:
    has_pairs = job.settings.masks()["layout"] == "pairs"
    pretrain(job, lambda config, _: MaskedLM(config, next_sentence=has_pairs))
