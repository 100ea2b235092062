"""TransE (Bordes et al. 2013): head + relation is near the tail, by Euclidean distance.

The gradients are written out by hand, since autograd is slower.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ....schemas.methods.knowledge import TransESettings
from ...neural.devices import to_device

MIN_DISTANCE = 1e-2  # since gradients are divided by distances


class AdaGradTable:
    """Embeddings that get sparse AdaGrad updates, with one sum of squares for each row."""

    def __init__(self, values: Tensor):
        self.values = values
        self.squares = values.new_zeros(len(values))

    def update(self, indices: Tensor, gradients: Tensor, learning_rate: float) -> None:
        """An index may occur more than once. They are on the CPU, so no GPU is waited for."""
        rows, inverse = map(self.moved, indices.unique(return_inverse=True))
        sums = gradients.new_zeros(len(rows), gradients.shape[1]).index_add_(0, inverse, gradients)
        self.squares.index_add_(0, rows, sums.square().mean(dim=1))
        step_sizes = -learning_rate * (self.squares[rows] + 1e-12).rsqrt()
        self.values.index_add_(0, rows, sums.mul_(step_sizes[:, None]))

    def normalise(self, indices: Tensor) -> None:
        self.values[self.moved(indices)] = F.normalize(self[indices])

    def __getitem__(self, indices: Tensor) -> Tensor:
        return self.values[self.moved(indices)]

    def moved(self, values: Tensor) -> Tensor:
        return to_device(values, self.values.device)


class LossAndGradients(NamedTuple):
    """Each query's loss, and the gradients of their sum with respect to the three inputs."""

    losses: Tensor  # [query, 1]
    queries: Tensor
    answers: Tensor
    negatives: Tensor


def pairwise_distances(queries: Tensor, entities: Tensor) -> Tensor:
    """Returns [query, entity], by one matrix product."""
    squares = queries.square().sum(dim=1, keepdim=True) + entities.square().sum(dim=1)
    return squares.addmm_(queries, entities.T, alpha=-2).clamp_min_(MIN_DISTANCE**2).sqrt_()


def softmax_loss(
    queries: Tensor, answers: Tensor, negatives: Tensor, false_negatives: tuple[Tensor, Tensor]
) -> LossAndGradients:
    """Cross-entropy over minus the distances, with negatives that all queries share.

    `false_negatives` lists the queries whose answer is among the negatives, and its index there.
    """
    differences = queries - answers
    negative_distances = pairwise_distances(queries, negatives)
    answer_distances = differences.norm(dim=1, keepdim=True).clamp_min_(MIN_DISTANCE)
    # Subtracting the least distance keeps the exponentials in range.
    nearest = torch.minimum(answer_distances, negative_distances.amin(dim=1, keepdim=True))
    negative_weights = (nearest - negative_distances).exp_()
    negative_weights.index_put_(false_negatives, negative_distances.new_zeros(()))
    negative_mass = negative_weights.sum(dim=1, keepdim=True)
    total_mass = negative_mass + (nearest - answer_distances).exp()

    # A query is pulled to its answer, and pushed from each negative by probability over distance.
    pulls = differences * (negative_mass / total_mass / answer_distances)
    pushes = negative_weights.div_(negative_distances).div_(total_mass)  # [query, negative]
    return LossAndGradients(
        losses=answer_distances - nearest + total_mass.log(),
        queries=torch.addmm(pulls - pushes.sum(dim=1, keepdim=True) * queries, pushes, negatives),
        answers=-pulls,
        negatives=torch.addmm(-pushes.sum(dim=0)[:, None] * negatives, pushes.T, queries),
    )


def margin_loss(
    queries: Tensor, answers: Tensor, negatives: Tensor, margin: float
) -> LossAndGradients:
    """The paper's ranking loss, in which each query has one negative of its own."""
    from_answers = queries - answers
    from_negatives = queries - negatives
    answer_distances = from_answers.norm(dim=1, keepdim=True)
    negative_distances = from_negatives.norm(dim=1, keepdim=True)
    losses = (margin + answer_distances - negative_distances).relu()
    is_violated = losses > 0
    pulls = F.normalize(from_answers) * is_violated
    pushes = F.normalize(from_negatives) * is_violated
    return LossAndGradients(losses, queries=pulls - pushes, answers=-pulls, negatives=pushes)


class TransE:
    def __init__(
        self, entity_count: int, relation_count: int, settings: TransESettings, device: torch.device
    ):
        self.entities = _random_table(entity_count, settings.dim, device)
        self.relations = _random_table(relation_count, settings.dim, device)
        self.settings = settings

    def step(self, triples: Tensor, learning_rate: float) -> Tensor:
        """Predicts each tail and each head, or under the margin loss one of the two.

        The triples are on the CPU. Returns the mean loss, on the device.
        """
        entities = self.entities
        count = len(triples)
        heads, relations, tails = triples.T
        # A tail is head + relation, and a head is tail - relation.
        sources = torch.cat([heads, tails])
        answers = torch.cat([tails, heads])
        relations = relations.repeat(2)
        signs = torch.tensor([[1.0], [-1.0]]).repeat_interleave(count, dim=0)

        has_margin = self.settings.loss == "margin"
        if has_margin:
            chosen = torch.arange(count) + count * torch.randint(2, (count,))
            sources, answers, relations, signs = (
                x[chosen] for x in (sources, answers, relations, signs)
            )
            negatives = torch.randint(len(entities.values), (count,))
            self.entities.normalise(torch.cat([sources, answers, negatives]))
        else:
            negatives = self._shared_negatives()

        signs = entities.moved(signs)
        queries = entities[sources].addcmul_(signs, self.relations[relations])
        inputs = queries, entities[answers], entities[negatives]
        if has_margin:
            result = margin_loss(*inputs, self.settings.margin)
        else:
            rows, columns = map(entities.moved, _false_negatives(answers, negatives))
            result = softmax_loss(*inputs, (rows, columns))
        self.relations.update(relations, signs * result.queries, learning_rate)
        gradients = torch.cat([result.queries, result.answers, result.negatives])
        self.entities.update(torch.cat([sources, answers, negatives]), gradients, learning_rate)
        return result.losses.mean()

    def score(self, entities: np.ndarray, relations: np.ndarray, predicts_tail: bool) -> np.ndarray:
        """This method is a `TripleScorer`."""
        vectors = self.entities.values
        translations = self.relations.values[relations]
        queries = vectors[entities] + (translations if predicts_tail else -translations)
        return -pairwise_distances(queries, vectors).cpu().numpy()

    def state(self) -> dict[str, Tensor]:
        return {
            "entities/values": self.entities.values,
            "entities/squares": self.entities.squares,
            "relations/values": self.relations.values,
            "relations/squares": self.relations.squares,
        }

    def _shared_negatives(self) -> Tensor:
        """Returns distinct entities, sorted. From many, a draw has few repeats and costs less."""
        entity_count = len(self.entities.values)
        if entity_count < 16 * self.settings.negatives:
            return torch.randperm(entity_count)[: self.settings.negatives].sort().values
        return torch.randint(entity_count, (self.settings.negatives,)).unique()


def _random_table(rows: int, dim: int, device: torch.device) -> AdaGradTable:
    bound = 6 / math.sqrt(dim)
    values = torch.empty(rows, dim).uniform_(-bound, bound)
    return AdaGradTable(F.normalize(values, out=values).to(device))


def _false_negatives(answers: Tensor, sorted_negatives: Tensor) -> tuple[Tensor, Tensor]:
    indices = torch.searchsorted(sorted_negatives, answers).clamp_max(len(sorted_negatives) - 1)
    queries = (sorted_negatives[indices] == answers).nonzero()[:, 0]
    return queries, indices[queries]
