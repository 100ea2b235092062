"""Documents as rows that a person can read: those that were kept, and those that were not."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...schemas.arrow.tables import DROPPED, Split, document_name
from ...schemas.errors import TextmillError, suggest
from ...schemas.workspace.artifacts import Manifest

Row = dict[str, Any]


def name_of(documents: pa.Table, row: int) -> str:
    return document_name(*(documents[key][row].as_py() for key in ("id", "source", "line")))


def _names(stored: Row) -> tuple[str, str | None]:
    """A document's name, and its file and line unless the name says those."""
    place = document_name(None, stored["source"], stored["line"])
    return (stored["id"], place) if stored["id"] else (place, None)


def dropped_rows(manifest: Manifest, reason: str | None) -> Iterator[Row]:
    if reason and reason not in DROPPED:
        raise TextmillError(f"There is no reason {reason!r}. {suggest(reason, DROPPED)}")
    return document_rows(
        manifest, [Split[label.upper()] for label in ([reason] if reason else DROPPED)]
    )


def document_rows(manifest: Manifest, wanted: Sequence[Split]) -> Iterator[Row]:
    firsts = np.cumsum([0, *(part.counters["documents"] for part in manifest.parts)])

    def twin(number: int) -> Row:
        home = int(np.searchsorted(firsts, number, "right")) - 1
        table = manifest.parts[home].table("documents").drop_columns("text")
        name, source = _names(table.slice(int(number - firsts[home]), 1).to_pylist()[0])
        return {"twin": name, "twin_source": source}

    for part in manifest.parts:
        if not any(part.counters.get(split.label) for split in wanted):
            continue
        documents, splits = part.table("documents"), part.table("selection")["split"].to_numpy()
        lost = part.table("twins").to_pydict() if "twins" in part.files else {"row": [], "twin": []}
        twins = dict(zip(lost["row"], lost["twin"], strict=True))
        found = np.flatnonzero(np.isin(splits, wanted))
        for rows in np.split(found, range(16, len(found), 16)):
            for number, stored in zip(rows.tolist(), documents.take(rows).to_pylist(), strict=True):
                split, (name, source) = Split(splits[number]), _names(stored)
                row = {"id": name, "title": stored["title"]}
                if split <= Split.TEST:
                    row["split"] = split.label
                else:
                    row |= {"source": source, "reason": split.label, "detail": stored["detail"]}
                    row |= twin(twins[number]) if number in twins else {}
                yield {key: value for key, value in row.items() if value} | {"text": stored["text"]}
