"""The losses by which an embedder learns a teacher's ranking, and their training on the loop.

The targets are soft, so a passage that the teacher finds relevant is never taken as a negative.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...schemas.errors import TextmillError
from ...schemas.methods.retrieval import EmbedderSettings
from ..hub.embedder import Role
from ..job import Job
from ..metrics_log import History
from ..neural.batches import BatchSource
from ..neural.devices import full_precision, to_device
from ..neural.loop import fit
from ..neural.objective import Objective, ObjectiveType
from .lessons import Lesson, Lessons, LessonShare
from .passages import TrainingPassages
from .teacher import Teacher

TEMPERATURE = 0.05
GROUP_SIZE = 4  # the passages of a step that are hard negatives for each other


class Distillation(Objective):
    """Each query ranks all training passages in a `bank`, or without one those of its step.

    The bank holds the starting model's vectors. It gives a query thousands of negatives for no
    further forward pass, and keeps the new vectors in the space of the old (Zhan et al. 2021).
    A good embedder loses by training on only a step's passages, even with the bank beside them.
    """

    def __init__(self, settings: EmbedderSettings, bank: np.ndarray | None):
        super().__init__()
        self.terms = {"ranking": 1.0}
        self._dimensions = settings.dimensions
        self._bank = None if bank is None else torch.from_numpy(bank)
        self._embedded: tuple[Lesson, Tensor, Tensor] | None = None

    def vectors(self, texts: Sequence[str], role: Role) -> Tensor:
        """[text, width], at about length 1. It must run each layer equally often for any texts."""
        raise NotImplementedError

    def counts(self, batch: Any) -> dict[str, int]:
        return {"ranking": len(batch.lesson.queries[batch.queries])}

    def forward(self, batch: Any) -> dict[str, Tensor]:
        queries = self._share_vectors(batch.lesson.queries, batch.queries, "query")
        if self._bank is None:
            return {"ranking": self._in_batch_loss(batch, queries)}
        if self._bank.device != queries.device:
            self._bank = to_device(self._bank, queries.device)
        losses = self._losses(queries, self._bank, batch.lesson.scores[batch.queries])
        return {"ranking": losses.sum()}

    def _in_batch_loss(self, share: LessonShare, queries: Tensor) -> Tensor:
        """Its value is that of the share's queries. Its gradient is that of all the queries."""
        lesson = share.lesson
        passages = self._share_vectors(lesson.passages, share.passages, "document")
        if len(passages) < len(lesson.passages):
            all_queries, all_passages = self._without_gradients(lesson)
            queries = _replaced(all_queries, share.queries, queries)
            passages = _replaced(all_passages, share.passages, passages)
        losses = self._losses(queries, passages, lesson.scores[:, lesson.numbers])
        return losses[share.queries].sum().detach() + (losses - losses.detach()).sum()

    def _losses(self, queries: Tensor, passages: Tensor, scores: np.ndarray) -> Tensor:
        """[query]: the mean over the whole vectors and each of their shorter lengths."""
        targets = to_device(scores, queries.device)
        queries, passages = queries.float(), passages.float()
        with full_precision(queries.device):  # Half precision blurs cosines.
            losses = [_divergence(queries @ passages.T, targets)]
            for width in self._dimensions:
                similarities = F.normalize(queries[:, :width]) @ F.normalize(passages[:, :width]).T
                losses.append(_divergence(similarities, targets))
        return torch.stack(losses).mean(dim=0)

    def _share_vectors(self, texts: list[str], share: slice, role: Role) -> Tensor:
        # A blank share embeds a text too, as all workers must run their layers equally often.
        return self.vectors(texts[share] or texts[:1], role)[: share.stop - share.start]

    @torch.no_grad()
    def _without_gradients(self, lesson: Lesson) -> tuple[Tensor, Tensor]:
        """The vectors of all its queries and passages, which the step's micro-batches share."""
        if not self._embedded or self._embedded[0] is not lesson:
            queries = self.vectors(lesson.queries, "query")
            self._embedded = lesson, queries, self.vectors(lesson.passages, "document")
        return self._embedded[1:]


def _replaced(vectors: Tensor, rows: slice, new: Tensor) -> Tensor:
    return torch.cat([vectors[: rows.start], new, vectors[rows.stop :]])


def _divergence(similarities: Tensor, targets: Tensor) -> Tensor:
    """[query]: the KL divergence of its softmax from the teacher's."""
    ours, theirs = (F.log_softmax(each / TEMPERATURE, 1) for each in (similarities, targets))
    return F.kl_div(ours, theirs, reduction="none", log_target=True).sum(dim=1)


def distil(
    job: Job[EmbedderSettings],
    build: Callable[[], ObjectiveType],
    passages: TrainingPassages,
    teacher: Teacher,
    bank: np.ndarray | None,
) -> tuple[ObjectiveType, dict[str, Any], History]:
    """Returns the trained objective, the start of its metrics, and its history."""
    settings = _fitted_to_passages(job.settings, len(passages.texts))
    group_size = GROUP_SIZE if bank is None else 1
    lessons = cast(BatchSource, Lessons(passages, teacher, settings.batch, group_size, job.seed))
    no_validation = cast(BatchSource, [])
    job = replace(job, settings=settings)
    # Drawing a lesson runs the teacher, which would only compete with the step for the device.
    trained, history = fit(job, build, lessons, no_validation, loads_ahead=False)
    notes = [f"It trained on {len(passages.texts):,} passages."]
    if passages.judged:
        notes.append(f"It also learned from {len(passages.judged):,} judged queries of its tasks.")
    return cast(ObjectiveType, trained), {"steps": settings.steps, "notes": notes}, history


def require_shorter(job: Job[EmbedderSettings], width: int) -> None:
    if max(job.settings.dimensions, default=0) >= width:
        raise TextmillError(f"models.{job.name}.dimensions must be below the model's {width}.")


def _fitted_to_passages(settings: EmbedderSettings, count: int) -> EmbedderSettings:
    batch = min(settings.batch, count)
    if settings.epochs:
        settings = settings.ending_after(max(1, int(settings.epochs * count / batch)))
    return settings.model_copy(update={"batch": batch})
