"""The checkpoint that a training starts from."""

from dataclasses import replace

from ...schemas.workspace.artifacts import Manifest
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..job import Job
from ..neural.transformer.model_config import ModelConfig
from .checkpoint import PretrainedCheckpoint
from .resize_embeddings import resize_embeddings


def starting_checkpoint(
    job: Job, tokenizer: TextTokenizer, init: Manifest | None, wraps: bool = False
) -> PretrainedCheckpoint:
    """The `init` model, fitted to this job's tokenizer and dropout, or else one with no weights."""
    if not init:
        return PretrainedCheckpoint.new(ModelConfig.new(job.settings, len(tokenizer)), tokenizer)
    files = init.local_files()
    checkpoint = PretrainedCheckpoint.read(files, job.settings.init or job.name, wraps)
    checkpoint = resize_embeddings(checkpoint, old=TextTokenizer.open(files), new=tokenizer)
    dropout = getattr(job.settings, "dropout", 0.0)
    return replace(checkpoint, model_config=replace(checkpoint.model_config, dropout=dropout))
