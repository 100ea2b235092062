"""The network that a training starts from."""

from dataclasses import replace

from ...schemas.workspace.artifacts import Manifest
from ...transforms.text.tokenizers.tokenizer import Tokens
from ..job import Job
from ..neural.transformer.model_config import Shape
from .checkpoint import Checkpoint
from .resize_embeddings import grown


def start_of(job: Job, tokens: Tokens, given: Manifest | None) -> Checkpoint:
    """A new one, with no weights yet, unless one is given."""
    if not given:
        return Checkpoint.new(Shape.new(job.settings, len(tokens)), tokens)
    files = given.local_files()
    start = grown(Checkpoint.read(files, job.settings.init or job.name), Tokens.open(files), tokens)
    dropout = getattr(job.settings, "dropout", 0.0)
    return replace(start, shape=replace(start.shape, dropout=dropout))
