"""The types and the table iteration that all the readers of rows share."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from ...schemas.workspace.artifacts import Manifest

Row = dict[str, Any]
# Opens, by its stage's name, an artifact that the one being shown was made from.
OpenInput = Callable[[str], Manifest]


def iter_rows(table: pa.Table) -> Iterator[Row]:
    """Converts a few rows at a time, since most callers stop after the first few."""
    for batch in table.to_batches(64):
        yield from batch.to_pylist()
