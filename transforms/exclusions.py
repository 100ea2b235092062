"""The documents that must stay out. Their text is dropped as it is read, and never stored."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute

from ..schemas.artifacts import Part
from ..schemas.corpus import UNMATCHED, Corpus
from ..schemas.tables import Split, document_names
from .store import Unkeyed, Writer

pc: Any = pyarrow.compute
IDS_SHOWN = 3


@dataclass(frozen=True)
class Exclusions(Unkeyed):
    """A change of the list has only the partitions that it concerns parsed again."""

    ids: frozenset[str] = frozenset()

    def accepts(self, parts: list[Part]) -> bool:
        concerned = (part for part in parts if self.ids or Split.EXCLUDED.label in part.counters)
        wanted = pa.array(self.ids, pa.string())
        return all(
            pc.is_in(document_names(table), wanted).equals(_is_excluded(table))
            for table in map(_named, concerned)
        )


def excluded_ids(corpus: Corpus) -> list[str]:
    from .text.readers.decoding import read_lines

    listed = (line.strip() for path in corpus.exclude_files for _, line in read_lines(path))
    return sorted({*corpus.exclude, *listed})


def account_for(partitions: list[Part], ids: list[str], _: Writer) -> Iterator[Part]:
    """A misspelled id would else pass for an exclusion."""
    tables = (_named(part) for part in partitions if Split.EXCLUDED.label in part.counters)
    found = {id for t in tables for id in document_names(t).filter(_is_excluded(t)).to_pylist()}
    if lacking := [id for id in ids if id not in found]:
        first, examples = partitions[0], ", ".join(map(repr, lacking[:IDS_SHOWN]))
        note = f"{UNMATCHED} {len(lacking):,} of the excluded ids, such as {examples}."
        partitions = [replace(first, notes=[note, *first.notes]), *partitions[1:]]
    yield from partitions


def _named(part: Part) -> pa.Table:
    return part.columns("documents", "id", "source", "line", "listed")


def _is_excluded(documents: pa.Table) -> pa.Array:
    return pc.equal(documents["listed"].combine_chunks(), int(Split.EXCLUDED))
