"""TransE (Bordes et al. 2013): head + relation is near the tail, by Euclidean distance."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from ....schemas.arrow.tables import Split
from ....schemas.errors import TextmillError
from ....schemas.memory import memory_here, reusing_memory
from ....schemas.methods.knowledge import TransESettings
from ....schemas.storage.paths import to_fill
from ....transforms.text.knowledge.base import KnowledgeBase
from ...checkpoints import Checkpoints
from ...job import Job
from ...metrics_log import History, MetricsLog
from ...neural.devices import choose_device, seed_on
from ...tensors import write_tensors
from ...vectors.publishing import STATE, keep_state
from .entity_table import FILE, RELATIONS, EntityTable
from .link_prediction import rank_triples
from .model import write_entities
from .text_vectors import vectors_of_texts

EPOCHS, FEWEST_STEPS = 10, 500
LEAST = 1e-2  # distance, since a gradient is divided by it
MOST_RANKED = 10**9  # scores of one held-out split. A larger one is sampled


class Rows:
    """A table that AdaGrad changes a few rows of at a time, with one sum of squares for each."""

    def __init__(self, values: Tensor):
        self.values, self.squares = values, values.new_zeros(len(values))

    def descend(self, numbers: Tensor, gradients: Tensor, rate: float) -> None:
        """A row may be named more than once."""
        rows, places = numbers.unique(return_inverse=True)
        sums = gradients.new_zeros(len(rows), gradients.shape[1]).index_add_(0, places, gradients)
        self.squares.index_add_(0, rows, sums.square().mean(dim=1))
        steps = -rate * (self.squares[rows] + 1e-12).rsqrt()
        self.values.index_add_(0, rows, sums.mul_(steps[:, None]))

    def normalise(self, numbers: Tensor) -> None:
        self.values[numbers] = F.normalize(self.values[numbers])


def distances(queries: Tensor, others: Tensor) -> Tensor:
    """[query, other], by one matrix product."""
    lengths = queries.square().sum(dim=1, keepdim=True) + others.square().sum(dim=1)
    return lengths.addmm_(queries, others.T, alpha=-2).clamp_min_(LEAST**2).sqrt_()


def softmax_loss(
    queries: Tensor, answers: Tensor, others: Tensor, same: tuple[Tensor, Tensor]
) -> tuple[Tensor, ...]:
    """Each query's loss, and the gradients of their sum for the three. Autograd is slower.

    `same` lists the queries whose answer is among the others, and its place there.
    """
    gaps, apart = queries - answers, distances(queries, others)
    true = gaps.norm(dim=1, keepdim=True).clamp_min_(LEAST)
    nearest = torch.minimum(true, apart.amin(dim=1, keepdim=True))
    odds = (nearest - apart).exp_().index_put_(same, apart.new_zeros(()))
    rest = odds.sum(dim=1, keepdim=True)
    total = rest + (nearest - true).exp()
    pulls, pushes = gaps * (rest / total / true), odds.div_(apart).div_(total)
    of_queries = torch.addmm(pulls - pushes.sum(dim=1, keepdim=True) * queries, pushes, others)
    of_others = torch.addmm(-pushes.sum(dim=0)[:, None] * others, pushes.T, queries)
    return true - nearest + total.log(), of_queries, -pulls, of_others


def margin_loss(
    queries: Tensor, answers: Tensor, others: Tensor, margin: float
) -> tuple[Tensor, ...]:
    """The same, where each query has one other."""
    true, false = queries - answers, queries - others
    losses = (margin + true.norm(dim=1, keepdim=True) - false.norm(dim=1, keepdim=True)).relu()
    pulls, pushes = (F.normalize(gaps) * (losses > 0) for gaps in (true, false))
    return losses, pulls - pushes, -pulls, pushes


class Translations:
    def __init__(
        self, entities: int, relations: int, settings: TransESettings, device: torch.device
    ):
        bound = 6 / math.sqrt(settings.dim)
        starts = (
            torch.empty(n, settings.dim).uniform_(-bound, bound) for n in (entities, relations)
        )
        self.entities, self.relations = (Rows(F.normalize(s, out=s).to(device)) for s in starts)
        self.settings = settings

    def step(self, triples: Tensor, rate: float) -> Tensor:
        """Asks for each tail and each head, or under the margin for one of them. Gives the loss."""
        how, table, (heads, relations, tails) = self.settings, self.entities.values, triples.T
        given = torch.cat([heads, tails])
        wanted = torch.cat([tails, heads])
        relations = relations.repeat(2)
        signs = table.new_tensor([[1], [-1]]).repeat_interleave(len(triples), dim=0)
        if how.loss == "margin":
            own = torch.arange(len(triples)) + len(triples) * torch.randint(2, (len(triples),))
            given, wanted, relations, signs = given[own], wanted[own], relations[own], signs[own]
            others = torch.randint(len(table), (len(triples),)).to(table.device)
            self.entities.normalise(torch.cat([given, wanted, others]))
        elif len(table) < 16 * how.negatives:
            others = torch.randperm(len(table))[: how.negatives].sort()[0].to(table.device)
        else:
            others = torch.randint(len(table), (how.negatives,)).unique().to(table.device)
        queries = table[given].addcmul_(signs, self.relations.values[relations])
        if how.loss == "margin":
            losses, *gradients = margin_loss(queries, table[wanted], table[others], how.margin)
        else:
            places = torch.searchsorted(others, wanted).clamp_max(len(others) - 1)
            same = (rows := (others[places] == wanted).nonzero()[:, 0]), places[rows]
            losses, *gradients = softmax_loss(queries, table[wanted], table[others], same)
        self.relations.descend(relations, signs * gradients[0], rate)
        self.entities.descend(torch.cat([given, wanted, others]), torch.cat(gradients), rate)
        return losses.mean()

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
        keep_state(job, {n: t.cpu().numpy() for n, t in model.arrays().items() if "squares" in n})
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
            write_tensors(out / RELATIONS, {"vectors": relations}, names)
    job.finish(metrics, history)


def _fit(job: Job, base: KnowledgeBase, triples: np.ndarray) -> tuple[Translations, History]:
    settings: TransESettings = job.settings
    device, steps = choose_device(job.compute, 1), math.ceil(len(triples) / settings.batch)
    epochs = settings.epochs or max(EPOCHS, math.ceil(FEWEST_STEPS / steps)) // (
        3 if job.last else 1
    )
    seed_on(device, job.seed)
    model = Translations(len(base), len(base.relations), settings, device)
    _go_on(job, model, base)
    checkpoints, done, history = Checkpoints(job, epochs, epochs), 0, []
    if saved := checkpoints.latest():
        done, history = saved.step, saved.notes["history"]
        for name, tensor in model.arrays().items():
            tensor.copy_(torch.from_numpy(saved.arrays.pop(name)))

    def arrays() -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in model.arrays().items()}

    with reusing_memory(), MetricsLog(job, epochs, "epochs", history) as journal:
        for epoch in range(done + 1, epochs + 1):
            seed_on(device, job.seed, epoch)
            batches = torch.randperm(len(triples)).tensor_split(steps)
            rows = (torch.from_numpy(triples[batch.numpy()]).long().to(device) for batch in batches)
            rate = settings.rate * min(1, 2 * (epochs + 0.5 - epoch) / epochs)
            loss = float(sum(model.step(batch, rate) for batch in rows)) / steps
            job.require_finite(loss, f"in epoch {epoch}")
            journal.record(epoch, {"train/loss": loss})
            journal.advance(epoch, loss)
            checkpoints.save_if_due(epoch, arrays, {"history": history})
    return model, history


def _go_on(job: Job, model: Translations, base: KnowledgeBase) -> None:
    """Entities have kept their numbers, and relations are known by their names."""
    if last := job.last_file(FILE):
        vectors = torch.tensor(EntityTable(last).vectors)
        model.entities.values[: len(vectors)] = vectors
    if not ((state := job.last_file(STATE)) and (stored := job.last_file(RELATIONS))):
        return
    squares, steps = load_file(state), load_file(stored)["vectors"]
    model.entities.squares[: len(squares["entities/squares"])] = squares["entities/squares"]
    with safe_open(stored, "np") as file:
        before = {name: int(number) for number, name in file.metadata().items()}
    for number, name in enumerate(base.relations):
        if name in before:
            model.relations.values[number] = steps[before[name]]
            model.relations.squares[number] = squares["relations/squares"][before[name]]


def _ranks(job: Job, model: Translations, base: KnowledgeBase) -> dict[str, Any]:
    splits = {split.label: base.triples(split) for split in map(Split, range(3))}
    known, random, found = np.concatenate([*splits.values()]), np.random.default_rng(job.seed), {}
    for name in ("validation", "test"):
        if len(asked := random.permutation(splits[name])[: max(100, MOST_RANKED // len(base))]):
            found[name] = rank_triples(model.score, asked, known, len(base))
    return {"ranking": found} if found else {}
