"""The method `linker`, which needs no labels. It learns from the table, and from sure links."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ....schemas.arrow.knowledge_tables import MentionKind
from ....schemas.arrow.tables import Split
from ....schemas.config.tasks import LinkSettings
from ....schemas.methods.knowledge import TrainedLinkerSettings
from ....schemas.storage.atomic import read_json
from ....schemas.storage.paths import writable_folder
from ....transforms.text.kernels.arrays import numbers, pc
from ....transforms.text.labelled.files import Example
from ....transforms.text.linking.linker import Linker
from ....transforms.text.linking.spans import MentionSpans
from ...job import Job
from ...metrics_log import History
from ...tasks.finetune import backbone_source, build_lexicon, fit_head
from ...tasks.head import HeadSetup
from ...tasks.heads.link import LinkHead
from ...tasks.model import FineTunedModel
from ..bundling import bundle_knowledge
from .ranker_files import RANKER, train_ranker

MIN_SURE_LINKS = 200  # for a detector to learn from


def train(job: Job[TrainedLinkerSettings]) -> None:
    torch.set_num_threads(job.threads)
    with writable_folder(job.out) as folder:
        train_ranker(job, Linker(job.inputs["mentions"].parts[0]), [], folder)
        record = read_json(folder / RANKER)
        metrics = {key: record[key] for key in ("synonyms", "notes") if key in record}
        history = record["history"]
        if job.settings.detector:
            examples = sure_links(job)
            count = sum(len(example["links"]) for example in examples)
            if count >= MIN_SURE_LINKS:
                history = _train_detector(job, examples, folder)
                metrics["sure_links"] = count
            else:
                metrics["notes"].append(
                    f"No detector was trained, since the text has under {MIN_SURE_LINKS} links."
                )
    job.finish(metrics, history)


def sure_links(job: Job[TrainedLinkerSettings]) -> list[Example]:
    """Training documents with their mentions. They are chosen by their hashes, and so at random."""
    parts = list(
        zip(job.inputs["documents"].parts, job.inputs["mentions"].parts_with("linked"), strict=True)
    )
    sample: list[tuple[Any, int, int, int]] = []  # the hash, the size, the part and the row
    for index, (documents, mentions) in enumerate(parts):
        linked = mentions.columns("linked", "document", "entity")
        rows = np.unique(numbers(linked, "document")[numbers(linked, "entity") >= 0])
        rows = rows[numbers(documents.table("selection"), "split")[rows] == Split.TRAIN]
        table = documents.table("documents")
        sizes = np.asarray(pc.binary_length(table["text"]))[rows].tolist()
        hashes = table["hash"].take(rows).to_pylist()
        sample += [
            (*pair, index, row) for *pair, row in zip(hashes, sizes, rows.tolist(), strict=True)
        ]
        sample.sort()
        starts = np.cumsum([0, *(size for _, size, *_ in sample)])[:-1]
        del sample[np.searchsorted(starts, job.settings.detector_characters) :]

    examples = {}
    for index, (documents, mentions) in enumerate(parts):
        rows = {row: hash for hash, _, part, row in sample if part == index}
        if not rows:
            continue
        texts = documents.table("documents")["text"]
        spans = MentionSpans.of(mentions.table("linked"))
        spans = spans.where(spans.kind <= MentionKind.UNSURE)
        for row, hash in rows.items():
            start, end = np.searchsorted(spans.text, [row, row + 1])
            links = [[*span[1:], []] for span in spans.where(np.arange(start, end)).tuples()]
            text = texts[row].as_py()[: job.settings.detector_characters]
            examples[hash] = {
                "text": text,
                "links": [link for link in links if link[1] <= len(text)],
            }
    return [examples[hash] for hash in sorted(examples)]


def _train_detector(job: Job[TrainedLinkerSettings], examples: list[Example], out: Path) -> History:
    bundle_knowledge(job.inputs, out)
    settings = detector_settings(job.settings.model_dump())
    task_job: Any = replace(job, settings=settings, turn="mentions")
    files = {path.name: path for path in out.iterdir()}
    source = backbone_source(task_job)
    lexicon = build_lexicon(examples, settings, source, LinkHead) | {"has_labels": False}
    setup = HeadSetup(source, settings, lexicon, files=files)
    head, record = fit_head(task_job, LinkHead, setup, examples)
    FineTunedModel(head).write(out)
    return record["history"]


def detector_settings(fields: dict[str, Any]) -> LinkSettings:
    """The detector is trained as a `link` task would be, for one pass."""
    return LinkSettings.model_construct(
        init=fields["init"], checkpoint_seconds=fields["checkpoint_seconds"], epochs=1
    )
