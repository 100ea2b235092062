"""What one step teaches: some passages, their queries, and the scores that those should get.

A lesson depends only on the seed and the step, so workers and resumed runs agree on it.
"""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .index import best_first
from .passages import TrainingPassages, TrainingQuery
from .teacher import Teacher

QUERIES_PER_PASSAGE = 4
# These are added to the teacher's scores, which are cosines.
SOURCE_BONUS = 0.1
JUDGED_BONUS = 1.0
JUDGED_WEIGHT = 4  # how many times as often as a passage a judged query starts a group


class Lesson(NamedTuple):
    passages: list[str]
    queries: list[str]  # `QUERIES_PER_PASSAGE` for each passage, in their order
    numbers: np.ndarray  # [passage]: its place among all training passages
    scores: np.ndarray  # [query, training passage]


class LessonShare(NamedTuple):
    """A micro-batch. It has the whole lesson, since all of its passages are negatives."""

    lesson: Lesson
    passages: slice

    @property
    def queries(self) -> slice:
        start, stop = self.passages.start, self.passages.stop
        return slice(QUERIES_PER_PASSAGE * start, QUERIES_PER_PASSAGE * stop)

    def blank(self) -> "LessonShare":
        return self._replace(passages=slice(0, 0))


class Lessons:
    """A `BatchSource` whose rows are passages."""

    def __init__(
        self,
        passages: TrainingPassages,
        teacher: Teacher,
        batch_size: int,
        group_size: int,
        seed: int,
    ):
        """A group is drawn from twice as many passages, which the teacher finds for a query."""
        self._passages = passages
        self._teacher = teacher
        self._batch_size = batch_size
        self._group_size = group_size
        self._seed = seed
        self._chances_up_to = np.cumsum(passages.weights)
        self._judged_by_passage: dict[int, list[TrainingQuery]] = defaultdict(list)
        for query in passages.judged:
            for passage in query.relevant:
                self._judged_by_passage[passage].append(query)
        self._lesson = lru_cache(1)(self._draw_lesson)

    def __len__(self) -> int:
        return len(self._passages.texts)

    def batch(self, rows: range) -> LessonShare:
        step, start = divmod(rows.start, self._batch_size)
        return LessonShare(self._lesson(step), slice(start, start + len(rows)))

    def _draw_lesson(self, step: int) -> Lesson:
        rng = np.random.default_rng([self._seed, step])
        numbers = self._draw_passages(rng)
        drawn = [each for number in numbers for each in self._draw_queries(number, rng)]
        queries = [query.text for query, _ in drawn]
        scores = self._teacher.scores(queries)
        for row, (query, bonus) in zip(scores, drawn, strict=True):
            row[query.relevant] += bonus
        texts = [self._passages.texts[number] for number in numbers]
        return Lesson(texts, queries, np.array(numbers), scores)

    def _draw_passages(self, rng: np.random.Generator) -> list[int]:
        """Each group is a passage that answers a query, and others that the teacher ranks high."""
        starts = [self._draw_start(rng) for _ in range(0, self._batch_size, self._group_size)]
        if self._group_size == 1:
            return [int(rng.choice(query.relevant)) for query in starts]
        scores = self._teacher.scores([query.text for query in starts])
        numbers: dict[int, None] = {}
        for query, row in zip(starts, scores, strict=True):
            size = min(len(numbers) + self._group_size, self._batch_size)
            numbers[int(rng.choice(query.relevant))] = None
            row[list(numbers)] = -np.inf
            rivals = best_first(row, min(2 * self._group_size, len(row) - len(numbers)))
            numbers |= dict.fromkeys(rng.permutation(rivals)[: size - len(numbers)].tolist())
        return list(numbers)

    def _draw_start(self, rng: np.random.Generator) -> TrainingQuery:
        judged = self._passages.judged
        judged_weight = JUDGED_WEIGHT * len(judged)
        if rng.random() * (judged_weight + len(self)) < judged_weight:
            return judged[rng.integers(len(judged))]
        number = int(self._chances_up_to.searchsorted(rng.random() * self._chances_up_to[-1]))
        made_up = self._passages.made_up[number]
        return TrainingQuery(made_up[rng.integers(len(made_up))], [number])

    def _draw_queries(
        self, number: int, rng: np.random.Generator
    ) -> list[tuple[TrainingQuery, float]]:
        """Each with its bonus. One is a judged query, if the passage has any."""
        made_up = [TrainingQuery(text, [number]) for text in self._passages.made_up[number]]
        judged = self._judged_by_passage.get(number, [])
        judged_count = 1 if made_up else QUERIES_PER_PASSAGE
        drawn = [(query, JUDGED_BONUS) for query in _draw(judged, judged_count, rng)]
        rest = _draw(made_up, QUERIES_PER_PASSAGE - len(drawn), rng)
        return drawn + [(query, SOURCE_BONUS) for query in rest]


def _draw(
    queries: list[TrainingQuery], count: int, rng: np.random.Generator
) -> list[TrainingQuery]:
    """One is repeated only if there are too few."""
    order = np.resize(rng.permutation(len(queries)), count) if queries else []
    return [queries[index] for index in order]
