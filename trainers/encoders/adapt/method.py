"""Puts `adapt` together from what the recipe has: word vectors, a knowledge base and tasks."""

from functools import cache, partial

import numpy as np
from torch import Tensor

from ....schemas.methods.adaptation import AdaptSettings
from ....schemas.storage.atomic import read_json
from ....transforms.text.knowledge.base import KnowledgeBase
from ....transforms.text.masking.passages import FRAME_TOKENS
from ....transforms.text.tokenizers.added_words import MIN_COUNT
from ....transforms.text.tokenizers.shards import token_frequencies
from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...hub.checkpoint import PretrainedCheckpoint
from ...hub.resize_embeddings import old_pieces
from ...job import Job
from ...neural.batches import BatchSource
from ...neural.transformer.model_config import ModelConfig
from ...vectors.model import WordVectors
from ..masked_lm import MaskedLM
from ..pretraining import pretrain
from .added_words import embeddings_from_names, mapped_embeddings
from .anchor import Anchor
from .mixing import MixedExamples
from .objective import Adaptation
from .table_names import TableNames
from .task_text import task_texts

MAX_TASK_SHARE = 0.25


def train(job: Job[AdaptSettings]) -> None:
    settings = job.settings
    tokenizer = TextTokenizer.of(job.inputs["tokenizer"].parts[0], decodes=False)
    counts = token_frequencies(job.inputs["shards"].parts)

    labels = [manifest for manifest in job.inputs.values() if manifest.stage == "labels"]
    texts = task_texts(labels, tokenizer, settings.length - FRAME_TOKENS)
    weighted_tokens = settings.task_weight * sum(map(len, texts))
    task_share = min(MAX_TASK_SHARE, weighted_tokens / (weighted_tokens + counts.sum()))

    names = None
    if job.inputs["shards"].counters.get("mentions"):
        names = TableNames(KnowledgeBase(job.inputs["entities"].parts[0]), tokenizer)

    # The objective is built several times, from the same checkpoint.
    start_embeddings = cache(partial(_start_embeddings, job, tokenizer=tokenizer, counts=counts))
    anchor = _anchor(job, tokenizer)

    def make_objective(config: ModelConfig, _: TextTokenizer) -> Adaptation:
        return Adaptation(
            config,
            counts,
            job.seed,
            start_embeddings,
            entity_types=names.types if names else None,
            anchor=anchor,
        )

    def mix(passages: BatchSource) -> BatchSource:
        return MixedExamples(passages, settings, tokenizer, job.seed, texts, task_share, names)

    pretrain(job, make_objective, notes=_notes(job, texts, task_share), mix=mix)


def _anchor(job: Job[AdaptSettings], tokenizer: TextTokenizer) -> Anchor | None:
    """Only a checkpoint without a masked-LM head gets one. A refresh is held near `init` too."""
    files = job.inputs["init"].local_files()
    checkpoint = PretrainedCheckpoint.read(files, str(job.settings.init))
    if "head.dense.weight" in checkpoint.weights:
        return None
    network = MaskedLM(checkpoint.model_config)
    checkpoint.load_into(network)
    pieces = old_pieces(checkpoint.model_config, TextTokenizer.open(files), tokenizer)
    return Anchor(network.encoder, pieces)


def _start_embeddings(
    job: Job[AdaptSettings], embeddings: Tensor, tokenizer: TextTokenizer, counts: np.ndarray
) -> Tensor:
    """A refresh adds no words."""
    if job.last or "vectors" not in job.inputs:
        return embeddings
    files = job.inputs["vectors"].local_files()
    vectors = WordVectors.from_files(files, read_json(files["model.json"]))
    first_new_id = len(TextTokenizer.open(job.inputs["init"].local_files()))
    embeddings = mapped_embeddings(embeddings, first_new_id, tokenizer, vectors)
    if not job.settings.adds_names:
        return embeddings
    is_unknown = (counts < MIN_COUNT) & (np.arange(len(counts)) >= first_new_id)
    base = KnowledgeBase(job.inputs["entities"].parts[0])
    return embeddings_from_names(embeddings, is_unknown, tokenizer, base)


def _notes(job: Job[AdaptSettings], texts: list[np.ndarray], task_share: float) -> list[str]:
    notes = []
    if task_share:
        notes.append(
            f"{task_share:.1%} of the examples came from {len(texts):,} training texts of its "
            "tasks, in place of the corpus's passages."
        )
    if job.settings.links and not job.inputs["shards"].counters.get("mentions"):
        notes.append("The text mentions no entity, so nothing was learned from the table.")
    return notes
