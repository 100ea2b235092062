"""Turns the kept and the dropped documents into readable rows."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from ...schemas.arrow.tables import DROPPED, Split, document_name
from ...schemas.errors import TextmillError, suggest
from ...schemas.workspace.artifacts import Manifest, Part
from .tables import Row

BATCH_DOCUMENTS = 16


def name_of(documents: pa.Table, row: int) -> str:
    return document_name(*(documents[key][row].as_py() for key in ("id", "source", "line")))


def dropped_rows(manifest: Manifest, reason: str | None) -> Iterator[Row]:
    if reason and reason not in DROPPED:
        raise TextmillError(f"There is no reason {reason!r}. {suggest(reason, DROPPED)}")
    labels = [reason] if reason else DROPPED
    return document_rows(manifest, [Split[label.upper()] for label in labels])


def document_rows(manifest: Manifest, splits: Sequence[Split]) -> Iterator[Row]:
    """Yields the documents of these splits. A duplicate's `twin` is the copy that was kept."""
    part_starts = np.cumsum([0, *(part.counters["documents"] for part in manifest.parts)])

    def describe_twin(number: int) -> Row:
        index = int(np.searchsorted(part_starts, number, "right")) - 1
        table = manifest.parts[index].table("documents").drop_columns("text")
        [stored] = table.slice(int(number - part_starts[index]), 1).to_pylist()
        name, source = _name_and_source(stored)
        return {"twin": name, "twin_source": source}

    for part in manifest.parts:
        if not any(part.counters.get(split.label) for split in splits):
            continue
        twins = _twins(part)
        for number, split, stored in _stored_documents(part, splits):
            name, source = _name_and_source(stored)
            row = {"id": name, "title": stored["title"]}
            if split <= Split.TEST:
                row["split"] = split.label
            else:
                row |= {"source": source, "reason": split.label, "detail": stored["detail"]}
                if number in twins:
                    row |= describe_twin(twins[number])
            yield {key: value for key, value in row.items() if value} | {"text": stored["text"]}


def _stored_documents(part: Part, splits: Sequence[Split]) -> Iterator[tuple[int, Split, Row]]:
    documents = part.table("documents")
    split_of = part.table("selection")["split"].to_numpy()
    selected = np.flatnonzero(np.isin(split_of, splits))
    for start in range(0, len(selected), BATCH_DOCUMENTS):
        rows = selected[start : start + BATCH_DOCUMENTS]
        for number, stored in zip(rows.tolist(), documents.take(rows).to_pylist(), strict=True):
            yield number, Split(split_of[number]), stored


def _twins(part: Part) -> dict[int, int]:
    """Maps a duplicate's row in the partition to its twin's number in the whole corpus."""
    if "twins" not in part.files:
        return {}
    columns = part.table("twins").to_pydict()
    return dict(zip(columns["row"], columns["twin"], strict=True))


def _name_and_source(stored: Row) -> tuple[str, str | None]:
    """A document without an id is named by its file and line, which are then not repeated."""
    location = document_name(None, stored["source"], stored["line"])
    return (stored["id"], location) if stored["id"] else (location, None)
