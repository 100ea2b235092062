"""Gathers the report's section on the corpus. It shows none of the text that was dropped."""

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
from .formatting import DROP_REASONS
from .redaction import Redactor

MAX_SOURCES = 16
EXAMPLES_PER_REASON = 3
MAX_TEMPLATES = 20


def describe_corpus(
    workspace: Workspace, stages: dict[str, StageRecord], redactor: Redactor
) -> dict[str, Any] | None:
    if "documents" not in stages:
        return None
    documents = workspace.manifest(stages["documents"].path)
    sources, lengths = _measure(documents)
    counters = documents.counters
    words = stages.get("words")
    templates: Counter[str] = Counter()
    for part in documents.parts_with("templates"):
        names, counts = part.table("templates").to_pydict().values()
        templates.update(dict(zip(names, counts, strict=True)))
    return {
        "sources": _group_by_folder(sources, redactor),
        "total": sum(sources.values(), Counter()),
        "lengths": draw_lengths(lengths.tolist()),
        "zipf": _draw_word_counts(workspace.manifest(words.path)) if words else None,
        "tokens_per_word": {
            name: record.counters["training_tokens"] / record.counters["training_words"]
            for name, record in stages.items()
            if record.counters.get("training_words")
        },
        "drops": [
            (reason, meaning, counters[reason], _dropped_examples(documents, reason, redactor))
            for reason, meaning in DROP_REASONS.items()
            if counters.get(reason)
        ],
        "templates": templates.most_common(MAX_TEMPLATES),
    }


def _dropped_examples(
    documents: Manifest, reason: str, redactor: Redactor
) -> list[tuple[str, str]]:
    """Returns where a few dropped documents are, and where the documents that they match are."""
    if reason == "excluded":  # a file and line may be the very id that was excluded
        return []
    examples = []
    for row in islice(dropped_rows(documents, reason), EXAMPLES_PER_REASON):
        location = row.get("source") or row["id"]
        match_location = row.get("twin_source") or row.get("twin", "")
        examples.append((redactor.text(location), redactor.text(match_location)))
    return examples


def _measure(documents: Manifest) -> tuple[dict[str, Counter[str]], np.ndarray]:
    """Returns each file's counts, and a histogram of kept documents by log2 of their bytes."""
    sources: dict[str, Counter[str]] = defaultdict(Counter)
    lengths = np.zeros(64, np.int64)
    for part in documents.parts:
        table = part.columns("documents", "source", "size")
        if not len(table):
            continue
        splits = part.table("selection")["split"].to_numpy()
        sizes = table["size"].to_numpy()
        kept = splits <= Split.TEST
        training = splits == Split.TRAIN
        lengths += np.bincount(np.log2(sizes[kept]).astype(int), minlength=len(lengths))
        files = table["source"].chunk(0)
        names = files.dictionary.to_pylist()
        columns = {
            "train": training,
            "held_out": kept & ~training,
            "dropped": ~kept,
            "bytes": np.where(kept, sizes, 0),
        }
        for key, values in columns.items():
            sums = np.bincount(files.indices.to_numpy(), values, len(names)).astype(int).tolist()
            for name, value in zip(names, sums, strict=True):
                sources[name][key] += value
                sources[name]["files"] = 1
    return sources, lengths


def _group_by_folder(
    files: dict[str, Counter[str]], redactor: Redactor
) -> list[tuple[str, Counter[str]]]:
    """Merges files into their folders until few rows are left. The largest comes first."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for path, counts in files.items():
        groups[redactor.text(path).replace("\\", "/")].update(counts)
    while len(groups) > MAX_SOURCES and any("/" in name for name in groups):
        folders: dict[str, Counter[str]] = defaultdict(Counter)
        depth = max(name.count("/") for name in groups)
        for name, counts in groups.items():
            is_deepest = name.count("/") == depth
            folders[name.rpartition("/")[0] if is_deepest else name].update(counts)
        groups = folders
    prefix_length = posixpath.commonprefix(list(groups)).rfind("/") + 1
    rows = [(name[prefix_length:], counts) for name, counts in groups.items()]
    return sorted(rows, key=lambda row: -row[1]["bytes"])


def _draw_word_counts(words: Manifest) -> str:
    counts = words.parts[0].columns("words", "count")["count"].to_numpy()
    counts = -np.sort(-counts[counts > 0]) if counts.any() else np.ones(1, int)
    ranks = np.unique(np.geomspace(1, len(counts), 200).round().astype(int))
    return draw_zipf(ranks.tolist(), counts[ranks - 1].tolist())
