"""Trains, scores and publishes TransE's entity vectors."""

import math
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from ....schemas.arrow.tables import Split
from ....schemas.errors import TextmillError
from ....schemas.memory import memory_budget, retaining_freed_memory
from ....schemas.methods.knowledge import TransESettings
from ....schemas.storage.paths import writable_folder
from ....transforms.text.knowledge.base import KnowledgeBase
from ...checkpoints import Checkpoints
from ...job import Job
from ...metrics_log import History, MetricsLog
from ...neural.devices import choose_device, seed_torch
from ...tensors import write_tensors
from ...vectors.publishing import STATE_FILE, save_state
from .entity_table import ENTITIES_FILE, RELATIONS_FILE, EntityTable
from .link_prediction import rank_triples
from .model import write_entities
from .text_vectors import vectors_from_descriptions
from .transe_model import TransE

DEFAULT_EPOCHS = 10
MIN_DEFAULT_STEPS = 500  # a small graph gets more epochs, to reach this many
MAX_RANKING_SCORES = 10**9  # a held-out split that would need more is sampled


def train(job: Job[TransESettings]) -> None:
    base = KnowledgeBase(job.inputs["entities"].parts[0])
    _check_size(job, entity_count=len(base))
    triples = base.triples()
    metrics: dict[str, Any]
    if len(triples):
        torch.set_num_threads(job.threads)
        model, history = _fit(job, base, triples)
        state = model.state().items()
        save_state(job, {name: x.cpu().numpy() for name, x in state if name.endswith("/squares")})
        entity_vectors = model.entities.values.cpu().numpy()
        relation_vectors = model.relations.values.cpu().numpy()
        metrics = {"loss": history[-1]["train/loss"]} | _ranking_metrics(job, model, base)
    else:
        history = []
        entity_vectors = vectors_from_descriptions(base, job.settings.dim, job.seed)
        relation_vectors = None
        note = "There are no triples, so the vectors come from names, types and descriptions."
        metrics = {"notes": [note]}

    degrees = np.bincount(triples[:, ::2].ravel(), minlength=len(base))
    with writable_folder(job.out) as out:
        write_entities(out, base, np.arange(len(base)), degrees, entity_vectors)
        if relation_vectors is not None:
            names = {str(number): name for number, name in enumerate(base.relations)}
            write_tensors(out / RELATIONS_FILE, {"vectors": relation_vectors}, names)
    job.finish(metrics, history)


def _check_size(job: Job[TransESettings], entity_count: int) -> None:
    if not entity_count:
        raise TextmillError(
            f"{job.name}: there are no entities. Set knowledge.entities or triples."
        )
    table_bytes = 4 * job.settings.dim * entity_count
    if job.memory and table_bytes > memory_budget(job.memory):
        raise TextmillError(
            f"{job.name}: {entity_count:,} entities of {job.settings.dim:,} numbers take "
            f"{table_bytes / 1e6:,.0f} MB to train. Raise compute.memory, or lower dim."
        )


def _fit(
    job: Job[TransESettings], base: KnowledgeBase, triples: np.ndarray
) -> tuple[TransE, History]:
    settings = job.settings
    device = choose_device(job.compute, 1)
    steps_per_epoch = math.ceil(len(triples) / settings.batch)
    epochs = settings.epochs or _default_epochs(steps_per_epoch, is_warm_start=bool(job.last))
    seed_torch(device, job.seed)
    model = TransE(len(base), len(base.relations), settings, device)
    _warm_start(job, model, base)

    checkpoints = Checkpoints(job, epochs, epochs)
    epochs_done = 0
    history: History = []
    if saved := checkpoints.latest():
        epochs_done = saved.step
        history = saved.notes["history"]
        for name, tensor in model.state().items():
            tensor.copy_(torch.from_numpy(saved.arrays.pop(name)))

    def state_arrays() -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in model.state().items()}

    with retaining_freed_memory(), MetricsLog(job, epochs, "epochs", history) as log:
        for epoch in range(epochs_done + 1, epochs + 1):
            seed_torch(device, job.seed, epoch)
            # The learning rate is constant for half of the epochs, and then decays linearly.
            learning_rate = settings.rate * min(1, 2 * (epochs + 0.5 - epoch) / epochs)
            total_loss = 0
            for indices in torch.randperm(len(triples)).tensor_split(steps_per_epoch):
                batch = torch.from_numpy(triples[indices.numpy()]).long()
                total_loss += model.step(batch, learning_rate)
            loss = float(total_loss) / steps_per_epoch
            job.require_finite(loss, f"in epoch {epoch}")
            log.record(epoch, {"train/loss": loss})
            log.advance(epoch, loss)
            checkpoints.save_if_due(epoch, state_arrays, {"history": history})
    return model, history


def _default_epochs(steps_per_epoch: int, is_warm_start: bool) -> int:
    epochs = max(DEFAULT_EPOCHS, math.ceil(MIN_DEFAULT_STEPS / steps_per_epoch))
    return epochs // 3 if is_warm_start else epochs


def _warm_start(job: Job[TransESettings], model: TransE, base: KnowledgeBase) -> None:
    """Copies in any last version. Entities are matched by number, and relations by name."""
    if entities_file := job.last_file(ENTITIES_FILE):
        vectors = torch.tensor(EntityTable(entities_file).vectors)
        model.entities.values[: len(vectors)] = vectors
    state_file = job.last_file(STATE_FILE)
    relations_file = job.last_file(RELATIONS_FILE)
    if not (state_file and relations_file):
        return

    state = load_file(state_file)
    model.entities.squares[: len(state["entities/squares"])] = state["entities/squares"]
    relation_vectors = load_file(relations_file)["vectors"]
    with safe_open(relations_file, "np") as file:
        old_numbers = {name: int(number) for number, name in file.metadata().items()}
    for number, name in enumerate(base.relations):
        if name in old_numbers:
            model.relations.values[number] = relation_vectors[old_numbers[name]]
            model.relations.squares[number] = state["relations/squares"][old_numbers[name]]


def _ranking_metrics(
    job: Job[TransESettings], model: TransE, base: KnowledgeBase
) -> dict[str, Any]:
    splits = (Split.TRAIN, Split.VALIDATION, Split.TEST)
    triples = {split: base.triples(split) for split in splits}
    known = np.concatenate(list(triples.values()))
    random = np.random.default_rng(job.seed)
    max_triples = max(100, MAX_RANKING_SCORES // len(base))
    rankings = {}
    for split in (Split.VALIDATION, Split.TEST):
        sample = random.permutation(triples[split])[:max_triples]
        if len(sample):
            rankings[split.label] = rank_triples(model.score, sample, known, len(base))
    return {"ranking": rankings} if rankings else {}
