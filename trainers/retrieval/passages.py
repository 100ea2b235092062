"""The passages that an embedder is trained on, with their made-up and their judged queries."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import regex

from ...schemas.arrow.tables import Split
from ...schemas.errors import TextmillError
from ...schemas.methods.retrieval import EmbedderSettings
from ...schemas.workspace.artifacts import Part
from ...transforms.text.kernels.arrays import numbers
from ...transforms.text.labelled.splits import DOCUMENTS, load_records
from ...transforms.text.retrieval.passages import passages_of
from ..job import Job

MIN_PASSAGES = 8
HELD_OUT_PASSAGES = 512
MIN_QUOTED_WORDS = 3  # A passage has a shorter query's words by chance.
OLD_SHARE = 0.5  # of a refresh, unless `refresh.replay` is set


class TrainingQuery(NamedTuple):
    text: str
    relevant: list[int]  # passages


@dataclass
class TrainingPassages:
    texts: list[str] = field(default_factory=list)
    made_up: list[list[str]] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)  # how often each starts a group
    judged: list[TrainingQuery] = field(default_factory=list)

    def add(self, text: str, made_up: list[str], weight: float) -> int:
        self.texts.append(text)
        self.made_up.append(made_up)
        self.weights.append(weight)
        return len(self.texts) - 1


def training_passages(job: Job[EmbedderSettings]) -> TrainingPassages:
    parts = job.inputs["search_pairs"].parts
    tasks = task_labels(job)
    held_out = {
        _spelled(example["text"])
        for labels in tasks
        for split in labels.files.keys() & {"dev", "test"}
        for example in load_records(labels, split)
    }
    rng = np.random.default_rng(job.seed)
    passages = TrainingPassages()
    for some_parts, share in _shares(job, parts):
        size = max(MIN_PASSAGES, round(share * job.settings.passages))
        rows = _sample(some_parts, Split.TRAIN, size, rng)
        for row in rows:
            if made_up := _without_quotations(row["passage"], row["queries"], held_out):
                passages.add(row["passage"], made_up, weight=share / len(rows))
    if len(passages.texts) < MIN_PASSAGES or not sum(passages.weights):
        raise TextmillError(
            f"{job.name}: the training text has {len(passages.texts)} passages, and "
            f"{job.method} needs {MIN_PASSAGES} to tell apart. Give it more documents."
        )
    _add_judged_queries(passages, tasks, held_out)
    return passages


def held_out_passages(job: Job[EmbedderSettings]) -> list[str]:
    parts, rng = job.inputs["search_pairs"].parts, np.random.default_rng(0)
    return [row["passage"] for row in _sample(parts, Split.VALIDATION, HELD_OUT_PASSAGES, rng)]


def task_labels(job: Job[EmbedderSettings]) -> list[Part]:
    """Those of the retrieval tasks that score this model."""
    return [manifest.parts[0] for manifest in job.inputs.values() if manifest.stage == "labels"]


def _shares(job: Job[EmbedderSettings], parts: list[Part]) -> list[tuple[list[Part], float]]:
    """Divides the training among the sources by their weights, and between new and old text."""
    parts = [part for part in parts if part.counters["passages"]]
    sources = defaultdict(list)
    for part in parts:
        sources[part.origin].append(part)
    total = sum(job.weights.get(origin, 1) for origin in sources)
    shares = [(each, job.weights.get(origin, 1) / total) for origin, each in sources.items()]
    new = [part for part in parts if job.replay and part.batch > job.replay.since]
    if not (job.replay and new) or len(new) == len(parts):
        return shares
    old_share = OLD_SHARE if job.replay.share is None else job.replay.share
    old = [([p for p in each if p not in new], share * old_share) for each, share in shares]
    return [(new, 1 - old_share), *old]


def _sample(parts: list[Part], split: Split, size: int, rng: np.random.Generator) -> list[dict]:
    candidates = [np.flatnonzero(numbers(part.table("pairs"), "split") == split) for part in parts]
    counts = np.array([len(rows) for rows in candidates], np.int64)
    taken = rng.multivariate_hypergeometric(counts, min(size, counts.sum()))
    sample = []
    for part, rows, count in zip(parts, candidates, taken, strict=True):
        sample += part.table("pairs").take(rng.choice(rows, count, replace=False)).to_pylist()
    return sample


def _without_quotations(passage: str, made_up: list[str], held_out: set[str]) -> list[str]:
    """If its title or a sentence is a held-out query, no query is made from that."""
    matches = filter(held_out.__contains__, map(_spelled, made_up))
    quoted = [query for query in matches if len(query.split()) >= MIN_QUOTED_WORDS]
    if not quoted:
        return made_up
    rest = f" {_spelled(passage)} "
    for query in quoted:
        rest = rest.replace(f" {query} ", " ")
    words = set(rest.split())
    return [
        query
        for query, spelled in zip(made_up, map(_spelled, made_up), strict=True)
        if words.issuperset(spelled.split()) and not any(spelled in each for each in quoted)
    ]


def _add_judged_queries(passages: TrainingPassages, tasks: list[Part], held_out: set[str]) -> None:
    """A document stands for its first passage."""
    numbers_by_text = {_spelled(text): number for number, text in enumerate(passages.texts)}

    def number_of(document: str) -> int:
        text = next(passages_of(document)).text
        if _spelled(text) not in numbers_by_text:
            numbers_by_text[_spelled(text)] = passages.add(text, made_up=[], weight=0)
        return numbers_by_text[_spelled(text)]

    for labels in tasks:
        examples = load_records(labels, "train")
        examples = [each for each in examples if _spelled(each["text"]) not in held_out]
        records = load_records(labels, DOCUMENTS) if examples else []
        documents = {record["id"]: record["text"] for record in records}
        for example in examples:
            texts = filter(None, map(documents.get, example["relevant"]))
            if relevant := list(dict.fromkeys(map(number_of, texts))):
                passages.judged.append(TrainingQuery(example["text"], relevant))


def _spelled(text: str) -> str:
    """Its words alone, without case."""
    return " ".join(regex.findall(r"\w+", text.casefold()))
