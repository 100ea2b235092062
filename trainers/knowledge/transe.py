"""TransE (Bordes et al. 2013): head + relation is near the tail, by Euclidean distance."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...schemas.errors import TextmillError
from ...schemas.knowledge_models import TransE
from ...schemas.memory import memory_here, reusing_memory
from ...schemas.places import to_fill
from ...schemas.tables import Split
from ...transforms.text.knowledge.base import KnowledgeBase
from ..checkpoints import Checkpoints
from ..job import Job
from ..journal import History, Journal
from ..neural.devices import choose_device, seed_on
from ..tensors import write_tensors
from .entity_vectors import write_entities
from .ranking import rank_triples
from .text_vectors import vectors_of_texts

EPOCHS, FEWEST_STEPS = 30, 500
MOST_RANKED = 10**9  # scores of one held-out split. A larger one is sampled


class Rows:
    """A table that AdaGrad changes a few rows of at a time, with one sum of squares for each."""

    def __init__(self, values: Tensor):
        self.values, self.squares = values, values.new_zeros(len(values))

    def take(self, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """A copy of the distinct rows, for gradients, and the place of each number among them."""
        self._taken, places = numbers.unique(return_inverse=True)
        return self.values.index_select(0, self._taken).requires_grad_(), places

    def descend(self, gradient: Tensor, rate: float) -> None:
        self.squares.index_add_(0, self._taken, gradient.square().mean(dim=1))
        steps = -rate * (self.squares[self._taken] + 1e-12).rsqrt()
        self.values.index_add_(0, self._taken, gradient * steps[:, None])

    def normalise(self, numbers: Tensor) -> None:
        self.values[numbers] = F.normalize(self.values[numbers])


def distances(queries: Tensor, others: Tensor) -> Tensor:
    """[query, other], by one matrix product."""
    lengths = queries.square().sum(dim=1, keepdim=True) + others.square().sum(dim=1)
    return torch.addmm(lengths, queries, others.T, alpha=-2).clamp_min(1e-9).sqrt()


class Translations:
    def __init__(self, entities: int, relations: int, settings: TransE, device: torch.device):
        bound = 6 / math.sqrt(settings.dim)
        starts = (
            torch.empty(n, settings.dim).uniform_(-bound, bound) for n in (entities, relations)
        )
        self.entities, self.relations = (Rows(F.normalize(s, out=s).to(device)) for s in starts)
        self.settings = settings

    def step(self, triples: Tensor) -> Tensor:
        """Gives the mean loss."""
        how, size, device = self.settings, len(self.entities.values), triples.device
        count = len(triples) if how.loss == "margin" else how.negatives
        every = how.loss == "softmax" and size <= count
        others = torch.arange(size) if every else torch.randint(size, (count,))
        numbers = torch.cat([triples[:, 0], triples[:, 2], others.to(device)])
        if how.loss == "margin":
            self.entities.normalise(numbers)
        entities, places = self.entities.take(numbers)
        relations, own = self.relations.take(triples[:, 1])
        vectors = F.dropout(entities.index_select(0, places), how.dropout * (how.loss == "softmax"))
        heads, tails, wrong = vectors.split([len(triples), len(triples), len(others)])
        steps = relations.index_select(0, own)
        true = (heads + steps - tails).norm(dim=1)
        if how.loss == "margin":
            is_head = torch.rand(len(triples), 1, device=device) < 0.5
            false = torch.where(is_head, wrong + steps - tails, heads + steps - wrong).norm(dim=1)
            loss = (how.margin + true - false).relu().mean()
        else:
            false = distances(torch.cat([tails - steps, heads + steps]), wrong)
            is_true = places[: 2 * len(triples), None] == places[2 * len(triples) :]
            logits = torch.cat([-true.repeat(2)[:, None], (-false).masked_fill(is_true, -1e9)], 1)
            loss = -logits.log_softmax(dim=1)[:, 0].mean()
        gradients = torch.autograd.grad(loss, [entities, relations])
        for table, gradient in zip((self.entities, self.relations), gradients, strict=True):
            table.descend(gradient, how.rate)
        return loss.detach()

    def score(self, entities: np.ndarray, relations: np.ndarray, forwards: bool) -> np.ndarray:
        table, steps = self.entities.values, self.relations.values[relations]
        return -distances(table[entities] + (steps if forwards else -steps), table).cpu().numpy()

    def arrays(self) -> dict[str, Tensor]:
        tables = {"entities": self.entities, "relations": self.relations}
        return {f"{n}/{k}": getattr(t, k) for n, t in tables.items() for k in ("values", "squares")}


def train(job: Job) -> None:
    base = KnowledgeBase(job.inputs["entities"].parts[0])
    triples, size = base.triples(), 4 * job.settings.dim * len(base)
    if not len(base):
        raise TextmillError(
            f"{job.name}: there are no entities. Set knowledge.entities or triples."
        )
    if job.memory and size > memory_here(job.memory):
        raise TextmillError(
            f"{job.name}: {len(base):,} entities of {job.settings.dim:,} numbers take "
            f"{size / 1e6:,.0f} MB to train. Raise compute.memory, or lower dim."
        )
    history, relations = [], None
    if len(triples):
        torch.set_num_threads(job.threads)
        model, history = _fit(job, base, triples)
        vectors, relations = (t.values.cpu().numpy() for t in (model.entities, model.relations))
        metrics: dict[str, Any] = {"loss": history[-1]["train/loss"]} | _ranks(job, model, base)
    else:
        vectors = vectors_of_texts(base, job.settings.dim, job.seed)
        note = "There are no triples, so the vectors come from names, types and descriptions."
        metrics = {"notes": [note]}
    counts = np.bincount(triples[:, ::2].ravel(), minlength=len(base))
    with to_fill(job.out) as out:
        write_entities(out, base, np.arange(len(base)), counts, vectors)
        if relations is not None:
            names = {str(number): name for number, name in enumerate(base.relations)}
            write_tensors(out / "relations.safetensors", {"vectors": relations}, names)
    job.finish(metrics, history)


def _fit(job: Job, base: KnowledgeBase, triples: np.ndarray) -> tuple[Translations, History]:
    settings: TransE = job.settings
    device, steps = choose_device(job.compute, 1), math.ceil(len(triples) / settings.batch)
    epochs = settings.epochs or max(EPOCHS, math.ceil(FEWEST_STEPS / steps))
    seed_on(device, job.seed)
    model = Translations(len(base), len(base.relations), settings, device)
    checkpoints, done, history = Checkpoints(job, epochs, epochs), 0, []
    if saved := checkpoints.latest():
        done, history = saved.step, saved.notes["history"]
        for name, tensor in model.arrays().items():
            tensor.copy_(torch.from_numpy(saved.arrays.pop(name)))

    def arrays() -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in model.arrays().items()}

    with reusing_memory(), Journal(job, epochs, "epochs", history) as journal:
        for epoch in range(done + 1, epochs + 1):
            seed_on(device, job.seed, epoch)
            batches = torch.randperm(len(triples)).tensor_split(steps)
            rows = (torch.from_numpy(triples[batch.numpy()]).long().to(device) for batch in batches)
            loss = float(sum(map(model.step, rows))) / steps
            job.require_finite(loss, f"in epoch {epoch}")
            journal.record(epoch, {"train/loss": loss})
            journal.advance(epoch, loss)
            checkpoints.save_if_due(epoch, arrays, {"history": history})
    return model, history


def _ranks(job: Job, model: Translations, base: KnowledgeBase) -> dict[str, Any]:
    splits = {split.label: base.triples(split) for split in map(Split, range(3))}
    known, random, found = np.concatenate([*splits.values()]), np.random.default_rng(job.seed), {}
    for name in ("validation", "test"):
        if len(asked := random.permutation(splits[name])[: max(100, MOST_RANKED // len(base))]):
            found[name] = rank_triples(model.score, asked, known, len(base))
    return {"ranking": found} if found else {}
