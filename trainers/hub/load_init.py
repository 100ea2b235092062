"""The network that a training starts from."""

from dataclasses import replace

from ...schemas.workspace.artifacts import Manifest
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..job import Job
from ..neural.transformer.model_config import ModelConfig
from .checkpoint import PretrainedCheckpoint
from .resize_embeddings import resize_embeddings


def start_of(job: Job, tokens: TextTokenizer, given: Manifest | None) -> PretrainedCheckpoint:
    """A new one, with no weights yet, unless one is given."""
    if not given:
        return PretrainedCheckpoint.new(ModelConfig.new(job.settings, len(tokens)), tokens)
    files = given.local_files()
    start = resize_embeddings(
        PretrainedCheckpoint.read(files, job.settings.init or job.name),
        TextTokenizer.open(files),
        tokens,
    )
    dropout = getattr(job.settings, "dropout", 0.0)
    return replace(start, model_config=replace(start.model_config, dropout=dropout))
