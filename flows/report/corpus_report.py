"""What the report says of the corpus. It shows none of the text that was dropped."""

import posixpath
from collections import Counter, defaultdict
from itertools import islice
from typing import Any

import numpy as np

from ...schemas.arrow.tables import Split
from ...schemas.workspace.artifacts import Manifest
from ...schemas.workspace.workspace import StageRecord, Workspace
from ..show.document_rows import dropped_rows
from .curves import draw_lengths, draw_zipf
from .formatting import REASONS
from .redaction import Redactor

MOST_SOURCES = 16
EXAMPLES = 3
MOST_TEMPLATES = 20


def describe_corpus(
    workspace: Workspace, stages: dict[str, StageRecord], redactor: Redactor
) -> dict[str, Any] | None:
    if "documents" not in stages:
        return None
    documents = workspace.manifest(stages["documents"].path)
    sources, lengths = _measure(documents)
    counters, words = documents.counters, stages.get("words")
    templates: Counter[str] = Counter()
    for part in documents.having("templates"):
        templates.update(dict(zip(*part.table("templates").to_pydict().values(), strict=True)))
    return {
        "sources": _grouped(sources, redactor),
        "total": sum(sources.values(), Counter()),
        "lengths": draw_lengths(lengths.tolist()),
        "zipf": words and _zipf(workspace.manifest(words.path)),
        "tokens_per_word": {
            name: record.counters["training_tokens"] / record.counters["training_words"]
            for name, record in stages.items()
            if record.counters.get("training_words")
        },
        "drops": [
            (reason, meaning, counters[reason], _places(documents, reason, redactor))
            for reason, meaning in REASONS.items()
            if counters.get(reason)
        ],
        "templates": templates.most_common(MOST_TEMPLATES),
    }


def _places(documents: Manifest, reason: str, redactor: Redactor) -> list[tuple[str, str]]:
    """Some files and lines, each with its twin's. Those of an excluded document may be its id."""
    rows = islice(dropped_rows(documents, reason), 0 if reason == "excluded" else EXAMPLES)
    places = ((r.get("source") or r["id"], r.get("twin_source") or r.get("twin", "")) for r in rows)
    return [(redactor.text(place), redactor.text(twin)) for place, twin in places]


def _measure(documents: Manifest) -> tuple[dict[str, Counter[str]], np.ndarray]:
    """Each file's counts, and the kept documents by the binary logarithm of their size."""
    sources: dict[str, Counter[str]] = defaultdict(Counter)
    lengths = np.zeros(64, np.int64)
    for part in documents.parts:
        if not len(table := part.columns("documents", "source", "size")):
            continue
        splits, sizes = part.table("selection")["split"].to_numpy(), table["size"].to_numpy()
        files, kept = table["source"].chunk(0), splits <= Split.TEST
        lengths += np.bincount(np.log2(sizes[kept]).astype(int), minlength=len(lengths))
        names, training = files.dictionary.to_pylist(), splits == Split.TRAIN
        columns = {
            "train": training,
            "held_out": kept & ~training,
            "dropped": ~kept,
            "bytes": sizes * kept,
        }
        for key, values in columns.items():
            sums = np.bincount(files.indices.to_numpy(), values, len(names)).astype(int).tolist()
            for name, value in zip(names, sums, strict=True):
                sources[name][key] += value
                sources[name]["files"] = 1
    return sources, lengths


def _grouped(files: dict[str, Counter[str]], redactor: Redactor) -> list[tuple[str, Counter[str]]]:
    """The largest first. Where files are many, their folders stand for them."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for path, counts in files.items():
        groups[redactor.text(path).replace("\\", "/")].update(counts)
    while len(groups) > MOST_SOURCES and any("/" in name for name in groups):
        folders: dict[str, Counter[str]] = defaultdict(Counter)
        depth = max(name.count("/") for name in groups)
        for name, counts in groups.items():
            folders[name.rpartition("/")[0] if name.count("/") == depth else name].update(counts)
        groups = folders
    shared = posixpath.commonprefix(list(groups)).rfind("/") + 1
    return sorted(
        ((name[shared:], c) for name, c in groups.items()), key=lambda row: -row[1]["bytes"]
    )


def _zipf(words: Manifest) -> str:
    counts = words.parts[0].columns("words", "count")["count"].to_numpy()
    counts = -np.sort(-counts[counts > 0]) if counts.any() else np.ones(1, int)
    ranks = np.unique(np.geomspace(1, len(counts), 200).round().astype(int))
    return draw_zipf(ranks.tolist(), counts[ranks - 1].tolist())
