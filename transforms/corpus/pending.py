"""The documents of a partition that has not been written yet, and their table."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa
import xxhash

from ...schemas.arrow import tables
from ...schemas.arrow.tables import Split
from ...schemas.workspace.artifacts import File
from ...schemas.workspace.ledger import SourceFile
from ..engine.store import PartWriter
from ..text.kernels.arrays import Ragged, offsets_of
from ..text.readers.formats import BareTexts, Document, Page
from .exclusions import CHANGED_BY_STEPS
from .wiki_tables import write_wiki_tables

ROW_BYTES = 64  # what a document or a link takes beside its text


@dataclass
class PendingPartition:
    sources: list[SourceFile] = field(default_factory=list)
    first_rows: list[int] = field(default_factory=list)  # of each source
    # These have an entry for each row.
    texts: list[bytes] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    ids: list[str | None] = field(default_factory=list)
    source_hashes: list[bytes] = field(default_factory=list)  # before `corpus.steps`, if any
    # These have an entry for some rows.
    drop_reasons: dict[int, Split] = field(default_factory=dict)
    details: dict[int, str] = field(default_factory=dict)
    pages: dict[int, Page] = field(default_factory=dict)
    excluded: dict[int, tuple[bytes, int]] = field(default_factory=dict)  # the text's hash and size

    notes: list[str] = field(default_factory=list)
    byte_count: int = 0
    file_count: int = 0

    def begin_file(self, file: SourceFile) -> None:
        if not self.sources or self.sources[-1] is not file:
            self.sources.append(file)
            self.first_rows.append(len(self.texts))

    def append(self, document: Document) -> None:
        row = len(self.texts)
        self.texts.append(document.text)
        self.lines.append(document.line)
        self.ids.append(document.id)
        self.byte_count += len(document.text) + ROW_BYTES
        if document.dropped:
            self.drop_reasons[row] = document.dropped
        if document.detail is not None:
            self.details[row] = document.detail
        if document.page:
            self.pages[row] = document.page
            self.byte_count += ROW_BYTES * len(document.page.links)

    def fill(self, bare: BareTexts, max_bytes: int) -> BareTexts:
        """Appends texts until the partition has reached `max_bytes`, and returns the others."""
        sizes = np.fromiter(map(len, bare.texts), np.int64, len(bare.texts))
        bytes_before = self.byte_count + offsets_of(sizes + ROW_BYTES)
        count = int(np.searchsorted(bytes_before[:-1], max_bytes))
        self.texts += bare.texts[:count]
        self.lines += bare.lines[:count]
        self.ids += [None] * count
        self.byte_count = int(bytes_before[count])
        return BareTexts(bare.lines[count:], bare.texts[count:])

    def write(self, has_steps: bool, out: PartWriter) -> tuple[dict[str, File], dict[str, int]]:
        """Returns the partition's files and counters."""
        row_count = len(self.texts)
        edges = [*self.first_rows, row_count]
        source_of_row = np.arange(len(self.sources), dtype=np.int32).repeat(np.diff(edges))
        paths = pa.array([file.path for file in self.sources], pa.string())
        listed = np.array([Split[file.split.upper()] for file in self.sources], np.uint8)
        splits = listed[source_of_row]
        splits[list(self.drop_reasons)] = list(self.drop_reasons.values())
        batches = np.zeros(row_count, np.int32)
        for file, (start, stop) in zip(self.sources, pairwise(edges), strict=True):
            batches[start:stop] = _batches_of(file, self.lines[start:stop])

        hashes = list(map(xxhash.xxh3_128_digest, self.texts))
        sizes = np.fromiter(map(len, self.texts), np.int64, row_count)
        joined = Ragged(offsets_of(sizes), np.frombuffer(b"".join(self.texts), np.uint8))
        for row, (digest, size) in self.excluded.items():
            hashes[row] = digest
            sizes[row] = size

        columns = [
            self.ids,
            _with_nulls({row: page.title for row, page in self.pages.items()}, row_count),
            pa.DictionaryArray.from_arrays(source_of_row, paths),
            self.lines,
            batches,
            splits,
            _with_nulls(self.details, row_count),
            hashes,
            sizes,
            joined.as_strings(),
        ]
        counters = {"files": self.file_count, "documents": row_count, "bytes": len(joined.values)}
        if excluded_count := int((splits == Split.EXCLUDED).sum()):
            counters[Split.EXCLUDED.label] = excluded_count
        if has_steps:
            columns.append(self.source_hashes)
            counters[CHANGED_BY_STEPS] = sum(
                self.source_hashes[row] != hashes[row] and row not in self.drop_reasons
                for row in range(row_count)
            )
        schema = tables.STEPPED_DOCUMENTS if has_steps else tables.DOCUMENTS
        files = out.table("documents", schema, *columns)

        if self.pages:
            wiki_files, wiki_counters = write_wiki_tables(self.pages, out)
            files |= wiki_files
            counters |= wiki_counters
        return files, counters


def _with_nulls(by_row: dict[int, str], row_count: int) -> list[str | None]:
    values: list[str | None] = [None] * row_count
    for row, value in by_row.items():
        values[row] = value
    return values


def _batches_of(file: SourceFile, lines: list[int]) -> np.ndarray:
    """The ledger's batch in which each line arrived. Held-out files are in batch 0."""
    is_training = file.split == "train"
    batches = np.array([piece.batch if is_training else 0 for piece in file.pieces], np.int32)
    if len(batches) == 1:
        return batches.repeat(len(lines))
    first_lines = [piece.line for piece in file.pieces[1:]]
    return batches[np.searchsorted(first_lines, lines, "right")]
