"""`contrastive`: an embedder learns to rank the corpus as it does together with BM25."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...schemas.methods.retrieval import ContrastiveSettings
from ...schemas.storage.paths import writable_folder
from ..encoders.sentences import SentenceEmbedder
from ..hub import embedder as embedder_files
from ..hub.checkpoint import CheckpointHead, PretrainedCheckpoint
from ..hub.embedder import Role
from ..job import Job
from ..neural.devices import choose_device, memory_advice
from .comparison import StartComparison
from .distillation import Distillation, distil, require_shorter
from .embedders import open_transformer
from .passages import training_passages
from .teacher import Teacher

EMBEDDING_RATE_SCALE = 10.0  # A token's row gets a gradient in only a few of the steps.
# An embedder's trained weights are averaged with its old ones (Wortsman et al. 2022). The result
# searches better than either, and forgets less.
START_SHARE = 0.5


class TransformerStudent(Distillation):
    def __init__(self, start: SentenceEmbedder, settings: ContrastiveSettings, teacher: Teacher):
        super().__init__(settings, bank=teacher.passage_vectors)
        self.encoder = copy.deepcopy(start.encoder).cpu()
        self.embedder = SentenceEmbedder(self.encoder, start.tokenizer, start.config)
        self._length = settings.length
        self._scale = teacher.scale

    def rate_scale(self, name: str) -> float:
        return EMBEDDING_RATE_SCALE if name == "encoder.tokens.weight" else 1.0

    def vectors(self, texts: Sequence[str], role: Role) -> Tensor:
        embedder = self.embedder
        prompt = embedder.config.prompt_for(role)
        rows = [embedder.input_ids(text, prompt, self._length) for text in texts]
        vectors = embedder.vectors(rows, prompt)
        return (
            F.normalize(vectors) if embedder.config.compares_directions else self._scale * vectors
        )


def train(job: Job[ContrastiveSettings]) -> None:
    settings = job.settings
    torch.set_num_threads(job.threads)
    device = choose_device(job.compute, job.process_group.size)
    init_files = job.inputs["init"].local_files()
    files = job.last.local_files() if job.last else init_files
    name = str(settings.init)
    with memory_advice(job.name):
        init = open_transformer(init_files, name, device)
        require_shorter(job, init.config.vector_width)
        start = open_transformer(files, name, device) if job.last else init
        passages = training_passages(job)
        teacher = Teacher(job, init, passages.texts)
        build = partial(TransformerStudent, start, settings, teacher)
        trained, metrics, history = distil(job, build, passages, teacher, teacher.passage_vectors)
    if not job.process_group.is_rank_zero:
        return
    trained.to(device)
    if embedder_files.FILE in init_files:
        _move_towards(trained.embedder, start, START_SHARE)
    _hold_to_start(trained.embedder, start, StartComparison(job, start), metrics)

    checkpoint = PretrainedCheckpoint.read(files, name)
    checkpoint = replace(checkpoint, weights=checkpoint.weights | trained.cpu().state_dict())
    with writable_folder(job.out) as folder:
        checkpoint.write(folder, start.tokenizer, CheckpointHead({}, {}))
        (folder / embedder_files.FILE).write_bytes(start.config.dump())
        start.config.write_modules(folder)
    job.finish(metrics, history)


def _hold_to_start(
    trained: SentenceEmbedder,
    start: SentenceEmbedder,
    comparison: StartComparison,
    metrics: dict[str, Any],
) -> None:
    """If it searches worse than its start, it gets that model's weights."""
    gain = comparison.gain_of(trained)
    if gain and not gain.loss <= gain.reference_loss:
        _move_towards(trained, start, share=1.0)
        metrics["notes"].append("Training made it worse, so its weights are those of its start.")
        gain = comparison.gain_of(trained)
    if gain:
        metrics["held_out_gain"] = gain._asdict()
    else:
        metrics["notes"].append("Too little is held out to compare it with its start.")


@torch.no_grad()
def _move_towards(trained: SentenceEmbedder, start: SentenceEmbedder, share: float) -> None:
    for ours, theirs in zip(trained.encoder.parameters(), start.encoder.parameters(), strict=True):
        ours.lerp_(theirs, share)
