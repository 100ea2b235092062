"""The method `linker`, which needs no labels. It learns from the table, and from sure links."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ....schemas.arrow.knowledge_tables import MentionKind
from ....schemas.arrow.tables import Split
from ....schemas.config.tasks import LinkSettings
from ....schemas.methods.knowledge import TrainedLinkerSettings
from ....schemas.storage.atomic import read_json
from ....schemas.storage.paths import writable_folder
from ....schemas.workspace.artifacts import Part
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


class _Document(NamedTuple):
    hash: bytes
    size: int
    partition: int
    row: int


def sure_links(job: Job[TrainedLinkerSettings]) -> list[Example]:
    """Training documents with their mentions. They are chosen by their hashes, and so at random."""
    documents = job.inputs["documents"].parts
    mentions = job.inputs["mentions"].parts_with("linked")
    limit = job.settings.detector_characters
    sample: list[_Document] = []
    for partition, parts in enumerate(zip(documents, mentions, strict=True)):
        sample = sorted([*sample, *_linked_documents(partition, *parts)])
        starts = np.cumsum([0, *(document.size for document in sample)])[:-1]
        del sample[np.searchsorted(starts, limit) :]

    examples = {}
    for partition in {document.partition for document in sample}:
        texts = documents[partition].table("documents")["text"]
        spans = MentionSpans.of(mentions[partition].table("linked"))
        spans = spans.where(spans.kind <= MentionKind.UNSURE)
        for document in (each for each in sample if each.partition == partition):
            text = texts[document.row].as_py()[:limit]
            rows = np.arange(*np.searchsorted(spans.text, [document.row, document.row + 1]))
            links = [
                [start, end, []] for _, start, end in spans.where(rows).tuples() if end <= len(text)
            ]
            examples[document] = {"text": text, "links": links}
    return [examples[document] for document in sample]


def _linked_documents(partition: int, documents: Part, mentions: Part) -> Iterator[_Document]:
    linked = mentions.columns("linked", "document", "entity")
    rows = np.unique(numbers(linked, "document")[numbers(linked, "entity") >= 0])
    rows = rows[numbers(documents.table("selection"), "split")[rows] == Split.TRAIN]
    table = documents.table("documents")
    sizes = np.asarray(pc.binary_length(table["text"]))[rows].tolist()
    for hash, size, row in zip(
        table["hash"].take(rows).to_pylist(), sizes, rows.tolist(), strict=True
    ):
        yield _Document(hash, size, partition, row)


def _train_detector(job: Job[TrainedLinkerSettings], examples: list[Example], out: Path) -> History:
    """It is trained as a `link` task's tagger would be, for one pass."""
    bundle_knowledge(job.inputs, out)
    settings = LinkSettings.model_construct(
        init=job.settings.init, checkpoint_seconds=job.settings.checkpoint_seconds, epochs=1
    )
    task_job: Any = replace(job, settings=settings, turn="mentions")
    files = {path.name: path for path in out.iterdir()}
    source = backbone_source(task_job)
    lexicon = build_lexicon(examples, settings, source, LinkHead) | {"has_labels": False}
    setup = HeadSetup(source, settings, lexicon, files=files)
    head, record = fit_head(task_job, LinkHead, setup, examples)
    FineTunedModel(head).write(out)
    return record["history"]
