"""Trains a linker's ranking, and stores and opens it."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ....schemas.arrow.knowledge_tables import LABELLED_NAMES
from ....schemas.storage.atomic import atomic_write, read_json, write_json
from ....schemas.storage.paths import local_copy
from ....transforms.text.kernels.arrays import column, numbers
from ....transforms.text.linking.choice.nearest import NameList
from ....transforms.text.linking.choice.ranking import FEATURES, Ranker
from ....transforms.text.linking.linker import Linker
from ...checkpoints import remove_checkpoints
from ...job import Job
from .name_encoder import NameEncoder, train_name_encoder, tune_name_encoder
from .ranker_fitting import LabelledSpans, fit_weights, synonym_accuracy

RANKER = "ranker.json"
NAME_ENCODER = "names.weights"
LABELLED = "labelled-names.arrow"

MIN_SYNONYMS = 100  # With fewer, an encoder has too little to learn from.
HELD_OUT_SHARE = 0.05  # of the entities with synonyms, each of which gives one
MAX_HELD_OUT = 1_000

# An encoder, unless none is of use, and what to record of its training.
_Trained = tuple[NameEncoder | None, dict[str, Any]]


def train_ranker(
    job: Job[Any], linker: Linker, examples: Sequence[dict[str, Any]], folder: Path
) -> None:
    """Writes the files that `read_ranker` opens. There may be no labelled `examples`."""
    table = NameList.of_table(linker.base, linker.terms)
    labelled = LabelledSpans.of(examples, linker)
    record: dict[str, Any] = {"notes": [], "history": []}
    encoder = folder / NAME_ENCODER
    if job.settings.name_epochs:
        record |= _once(job, "names", partial(_train_encoder, job, table), encoder)
    ranker = _untrained_ranker(linker, encoder, torch.device("cpu"))
    if labelled.queries:
        # The weights come first, or they would trust the encoder on mentions that it has seen.
        fit_weights(ranker, labelled)
        names = labelled.names()
        with pa.ipc.new_file(str(folder / LABELLED), LABELLED_NAMES) as file:
            file.write(pa.table(list(names), LABELLED_NAMES.names).cast(LABELLED_NAMES))
        if encoder.exists():
            _once(
                job, "tuned", lambda: (tune_name_encoder(job, encoder, table, names), {}), encoder
            )
    record["weights"] = dict(zip(FEATURES, ranker.weights.tolist(), strict=True))
    write_json(folder / RANKER, record | {"nil_logit": ranker.nil_logit})


def _once(job: Job[Any], name: str, train: Callable[[], _Trained], out: Path) -> dict[str, Any]:
    """The job's folder keeps a training's result, since its checkpoints are then the next one's."""
    record_path = job.folder / f"{name}.json"
    weights_path = job.folder / f"{name}.weights"
    if not record_path.exists():
        encoder, record = train()
        if encoder:
            with atomic_write(weights_path) as path:
                encoder.write(path)
        remove_checkpoints(job.folder)
        write_json(record_path, record)
    if weights_path.exists():
        with local_copy(weights_path) as weights:
            shutil.copyfile(weights, out)
    return read_json(record_path)


def _train_encoder(job: Job[Any], table: NameList) -> _Trained:
    """The encoder is kept only if it helps to find the entities of held-out synonyms."""
    synonyms = np.flatnonzero(table.entity[1:] == table.entity[:-1]) + 1
    if len(synonyms) < MIN_SYNONYMS:
        note = f"No name encoder was trained, since the table has under {MIN_SYNONYMS} synonyms."
        return None, {"notes": [note]}
    shuffled = np.random.default_rng(job.seed).permutation(synonyms)
    one_each = shuffled[np.sort(np.unique(table.entity[shuffled], return_index=True)[1])]
    is_held_out = np.zeros(len(table.entity), np.bool_)
    is_held_out[one_each[: min(MAX_HELD_OUT, int(HELD_OUT_SHARE * len(one_each)))]] = True
    training, held_out = table.where(~is_held_out), table.where(is_held_out)

    encoder, history = train_name_encoder(job, training)
    scores = {
        "count": len(held_out.entity),
        "characters": synonym_accuracy(training, held_out, None),
        "encoder": synonym_accuracy(training, held_out, encoder.vectors),
    }
    record = {"synonyms": scores, "history": history}
    if scores["encoder"] >= scores["characters"]:
        return encoder, record
    note = "The name encoder is left out, since characters alone find more synonyms."
    return None, record | {"notes": [note]}


def _untrained_ranker(linker: Linker, encoder: Path | None, device: torch.device) -> Ranker:
    vectors = NameEncoder.read(encoder).to(device).vectors if encoder and encoder.exists() else None
    return Ranker(linker.base, linker.terms, linker.parents, vectors)


def read_ranker(linker: Linker, files: Mapping[str, Path], device: torch.device) -> Ranker:
    ranker = _untrained_ranker(linker, files.get(NAME_ENCODER), device)
    record = read_json(files[RANKER])
    ranker.weights = np.array([record["weights"].get(name, 0.0) for name in FEATURES])
    ranker.nil_logit = record["nil_logit"]
    if LABELLED in files:
        table = pa.ipc.open_file(pa.py_buffer(files[LABELLED].read_bytes())).read_all()
        ranker.remember(
            NameList(column(table, "name"), numbers(table, "entity"), numbers(table, "documents"))
        )
    return ranker
