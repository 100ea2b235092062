"""The steps that turn files into partitions of documents.

They drop nothing, so a partition never depends on another. They import no Beam, so a process that
is started to run them is soon ready.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import starmap
from typing import NoReturn

import numpy as np
import pyarrow as pa
import xxhash
from pydantic import BaseModel, InstanceOf, model_serializer

from ...schemas.arrow import tables
from ...schemas.arrow.tables import Split
from ...schemas.config.corpus import Corpus, CorpusStep
from ...schemas.errors import TextmillError, TransientError
from ...schemas.plugins import CodeSnapshot, PluginError
from ...schemas.sources.file_segments import may_grow, segments_unchanged
from ...schemas.storage.paths import locate
from ...schemas.workspace.artifacts import File, Part
from ...schemas.workspace.ledger import SourceFile
from ..engine.store import PartWriter, Unkeyed
from ..text.cleaning.normalization import normalised, normalised_between
from ..text.cleaning.steps import TextSteps
from ..text.kernels.arrays import Ragged, offsets_of
from ..text.readers import Reader, format_of
from ..text.readers.formats import Document, WikiLink
from ..text.readers.prose.plain import last_break
from .blocks import load_block, store_block
from .document_steps import with_steps
from .exclusions import CHANGED_BY_STEPS, Exclusions
from .wiki_tables import write_wiki_tables

PARTITION_BYTES = 16 << 20
MAX_DOCUMENT_BYTES = 16 << 20
ROW_BYTES = 64  # what a document or a link takes beside its text
INDICES_PER_BLOCK = 1 << 16  # the part indices that are reserved for each block's partitions
MAX_SIMILAR_NOTES = 3
MAX_FILES_IN_ERROR = 20


class CorpusParsing(BaseModel):
    """The settings that decide which documents a file gives, apart from its source's own."""

    normalize: str
    on_error: str
    steps: list[CorpusStep]
    digests: list[str]  # of the user's steps and readers
    code: InstanceOf[CodeSnapshot]  # which reaches other processes with these settings

    @classmethod
    def of(cls, corpus: Corpus) -> "CorpusParsing":
        return cls(
            normalize=corpus.normalize,
            on_error=corpus.on_error,
            steps=corpus.steps,
            digests=corpus.code_digests(),
            code=CodeSnapshot.installed(),
        )

    @model_serializer
    def _as_key(self) -> list[object]:
        steps = [step.model_dump(mode="json") for step in self.steps]
        return [self.normalize, self.on_error, *steps, *self.digests]


# Some small files and None, or one large file and the part that holds one of its blocks.
ParseTask = tuple[list[SourceFile], Part | None]


@dataclass
class NewlyParsed(Unkeyed):
    """All the partitions that this run of the stage has parsed."""

    parts: list[Part]


def cut_file(file: SourceFile, settings: CorpusParsing, out: PartWriter) -> Iterator[Part]:
    """Cuts a large file into blocks where records end, which is far less work than parsing."""
    reader = _reader_of(file)
    layout = None
    for number, block in enumerate(reader.blocks()):
        position = Part(file.batch, file.path, number * INDICES_PER_BLOCK, origin=file.origin)
        if isinstance(block, Document):  # a stretch that cannot be read
            builder = _PartitionBuilder(position, settings, Exclusions(), out)
            yield from builder.add(file, [block], unit="line")
            yield builder.flush()
            continue
        if layout is None:
            (layout,) = out.text(f"layout-{out.key}.json", reader.layout()).values()
        part = store_block(block, position, out)
        yield replace(part, files=part.files | {"layout": layout}, notes=list(reader.notes))
    _require_unchanged(file)


def parse_files(
    task: ParseTask, settings: CorpusParsing, exclusions: Exclusions, out: PartWriter
) -> Iterator[Part]:
    files, block_part = task
    first = files[0]
    if block_part:
        builder = _PartitionBuilder(block_part.with_files({}), settings, exclusions, out)
        yield from _parse_block(first, block_part, builder)
    else:
        position = Part(first.batch, first.path, origin=first.origin)
        builder = _PartitionBuilder(position, settings, exclusions, out)
        yield from _parse_small_files(files, builder)
    yield builder.flush()


def _parse_block(file: SourceFile, part: Part, builder: "_PartitionBuilder") -> Iterator[Part]:
    layout = format_of(part.files["layout"].local().read_bytes())
    block = load_block(part)
    if block is None:
        _raise_changed(file)
    builder.pending.notes += part.notes
    if part.index == 0 and _is_read_from_start(file):
        builder.pending.file_count = 1
    yield from builder.add(file, layout.parse(block), layout.unit)


def _parse_small_files(files: list[SourceFile], builder: "_PartitionBuilder") -> Iterator[Part]:
    """Carries on after a faulty file, so that one error can name them all."""
    errors: list[str] = []
    for file in files:
        reader = _reader_of(file)
        records_before = builder.record_count
        try:
            yield from builder.add(file, reader, reader.unit)
            _require_unchanged(file)
        except (TransientError, PluginError):
            raise
        except TextmillError as error:
            errors.append(str(error))
        if len(errors) == MAX_FILES_IN_ERROR:
            break
        if _is_read_from_start(file):
            builder.pending.file_count += 1
        if builder.record_count > records_before:
            builder.pending.notes += reader.notes
        elif _is_read_from_start(file):
            builder.pending.notes.append(f"{file.path} has no text.")
    if errors:
        # Each starts with a line that names its file, and one piece of advice is enough.
        first_lines = [error.partition("\n")[0] for error in errors]
        advice = max(error.partition("\n")[2] for error in errors)
        raise TextmillError("\n".join([*first_lines, advice]).strip())


def keep_parsed(
    file: SourceFile,
    _settings: CorpusParsing,
    _exclusions: Exclusions,
    parsed: NewlyParsed,
    _out: PartWriter,
) -> Iterator[Part]:
    """Its cache entry leads from a large file straight to its partitions, so the blocks may go."""
    return (part for part in parsed.parts if (part.batch, part.source) == (file.batch, file.path))


def _is_read_from_start(file: SourceFile) -> bool:
    """False where only the lines that were appended to a file are read."""
    return not file.pieces[0].start


def _reader_of(file: SourceFile) -> Reader:
    """A file that may be growing is read as far as the ledger has seen it."""
    first, last = file.pieces[0], file.pieces[-1]
    with suppress(OSError):
        if first.start or may_grow(locate(file.path)):
            return Reader(file.path, file.reading, range(first.start, last.end), first.line)
    return Reader(file.path, file.reading)


def _require_unchanged(file: SourceFile) -> None:
    with suppress(FileNotFoundError):
        if segments_unchanged(locate(file.path), file.pieces):
            return
    _raise_changed(file)


def _raise_changed(file: SourceFile) -> NoReturn:
    raise TextmillError(f"{file.path} changed while it was read. Run again once it is whole.")


@dataclass
class _PendingPartition:
    """The documents of a partition that has not been written yet."""

    by_file: list[tuple[SourceFile, list[Document]]] = field(default_factory=list)
    # For each excluded row, the hash and size of the text that it had.
    excluded: dict[int, tuple[bytes, int]] = field(default_factory=dict)
    # For each row, the hash of its text before `corpus.steps`. It is empty if there are none.
    source_hashes: list[bytes] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    row_count: int = 0
    byte_count: int = 0
    file_count: int = 0

    def begin_file(self, file: SourceFile) -> None:
        self.by_file.append((file, []))

    def append(self, document: Document) -> None:
        self.by_file[-1][1].append(document)
        self.row_count += 1
        link_count = len(document.page.links) if document.page else 0
        self.byte_count += len(document.text) + ROW_BYTES * (1 + link_count)


class _PartitionBuilder:
    """Takes documents, and writes a partition whenever there are enough."""

    def __init__(
        self, position: Part, settings: CorpusParsing, exclusions: Exclusions, out: PartWriter
    ):
        """`position` has the batch, source, index and origin of the first partition."""
        self._position = position
        self._exclusions = exclusions
        self._out = out
        self._form = settings.normalize.upper()
        self._stops_on_error = settings.on_error == "stop"
        self._steps = TextSteps(settings.steps)
        self.pending = _PendingPartition()
        self.record_count = 0

    def add(self, file: SourceFile, records: Iterable[Document], unit: str) -> Iterator[Part]:
        """Yields the partitions that fill up. `unit` is what an error calls a record's position."""
        has_steps = bool(self._steps)
        # A broken line that was appended to a file never keeps the lines after it out.
        first_appended_line = next((piece.line for piece in file.pieces if piece.start), math.inf)
        self.pending.begin_file(file)
        is_excluded = False
        excluded_hash = None
        for record in records:
            if self._exclusions.ids or self._exclusions.hashes:
                is_named = self._exclusions.is_named(record.id, file.path, record.line)
                excluded_hash = self._exclusions.matching_hash(record.text)
                is_excluded = is_named or excluded_hash is not None
            is_fatal = record.dropped is Split.BROKEN and self._stops_on_error
            if is_fatal and record.line < first_appended_line and not is_excluded:
                _raise_broken(file, record, unit)

            if self._form != "NONE" and not record.text.isascii():
                _normalize(record, self._form)
            source_hash = xxhash.xxh3_128_digest(record.text) if has_steps else b""
            # Evaluation files are only compared with, and a step must not hide one from that.
            if has_steps and file.split != "evaluation" and not is_excluded:
                record = with_steps(record, self._steps, self._form, _describe(file, record, unit))

            is_too_long = len(record.text) > MAX_DOCUMENT_BYTES
            for document in self._split_long(record) if is_too_long else [record]:
                if self.pending.byte_count >= PARTITION_BYTES:
                    yield self.flush()
                    self.pending.begin_file(file)
                if self._exclusions.ids:
                    document = self._blank_if_excluded(document, is_excluded, excluded_hash)
                self.pending.append(document)
                if has_steps:
                    self.pending.source_hashes.append(source_hash)
            self.record_count += 1

    def _blank_if_excluded(
        self, document: Document, is_record_excluded: bool, record_hash: bytes | None
    ) -> Document:
        """`record_hash` is the excluded hash that the whole record matched, if there is one."""
        digest = xxhash.xxh3_128_digest(document.text)
        if not is_record_excluded and digest not in self._exclusions.hashes:
            return document
        self.pending.excluded[self.pending.row_count] = (record_hash or digest, len(document.text))
        return Document(document.line, document.id, b"", Split.EXCLUDED)

    def _split_long(self, record: Document) -> Iterator[Document]:
        """Cuts a record up, so that every later step can count on the size of a partition."""
        note = f"A document of over {MAX_DOCUMENT_BYTES >> 20} MB became several."
        self.pending.notes.append(note)
        page = replace(record.page, links=[]) if record.page else None
        start = 0
        while start < len(record.text):
            piece = record.text[start : start + MAX_DOCUMENT_BYTES]
            is_last = start + len(piece) == len(record.text)
            size = len(piece) if is_last else last_break(piece)
            yield replace(record, text=piece[:size], page=page)
            start += size

    def flush(self) -> Part:
        """Writes the pending documents as a partition, even if there are none."""
        files, counters = _write_partition(self.pending, bool(self._steps), self._out)
        part = self._position.with_files(files, **counters)
        part = replace(part, notes=_summarize_notes(self.pending.notes))
        self._position = replace(self._position, index=self._position.index + 1)
        self.pending = _PendingPartition()
        return part


def _describe(file: SourceFile, record: Document, unit: str) -> str:
    location = f"{file.path}, {unit} {record.line}"
    return f"{location} (id {record.id})" if record.id else location


def _raise_broken(file: SourceFile, record: Document, unit: str) -> NoReturn:
    _require_unchanged(file)
    reason = " ".join(str(record.detail).splitlines())
    raise TextmillError(
        f"{file.path}, {unit} {record.line}: {reason}\n"
        "With corpus.on_error: skip, what cannot be read is set aside and counted."
    )


def _normalize(document: Document, form: str) -> None:
    """Normalises the text in place, and moves a wiki page's links along with it."""
    text = normalised(document.text, form)
    if text == document.text:
        return
    if not document.page:
        document.text = text
        return
    links = document.page.links
    offsets = [offset for link in links for offset in (link.char_start, link.char_end)]
    page_text, offsets = normalised_between(document.text.decode(), offsets, form)
    links[:] = map(WikiLink, offsets[::2], offsets[1::2], [link.target for link in links])
    document.text = page_text.encode()


def _write_partition(
    pending: _PendingPartition, has_steps: bool, out: PartWriter
) -> tuple[dict[str, File], dict[str, int]]:
    """Returns the partition's files and counters."""
    sources = [file for file, _ in pending.by_file]
    documents = [document for _, rows in pending.by_file for document in rows]
    row_counts = [len(rows) for _, rows in pending.by_file]
    source_of_row = np.arange(len(sources), dtype=np.int32).repeat(row_counts)
    paths = pa.array([file.path for file in sources], pa.string())
    listed = np.array([Split[file.split.upper()] for file in sources], np.uint8)[source_of_row]
    drop_reasons = np.array([document.dropped or 0 for document in documents], np.uint8)

    texts = [document.text for document in documents]
    hashes = list(map(xxhash.xxh3_128_digest, texts))
    sizes = np.fromiter(map(len, texts), np.int64, len(texts))
    joined = Ragged(offsets_of(sizes), np.frombuffer(b"".join(texts), np.uint8))
    for row, (digest, size) in pending.excluded.items():
        hashes[row] = digest
        sizes[row] = size

    columns = [
        [document.id for document in documents],
        [document.page and document.page.title for document in documents],
        pa.DictionaryArray.from_arrays(source_of_row, paths),
        [document.line for document in documents],
        np.concatenate([np.zeros(0, np.int32), *starmap(_batches_of, pending.by_file)]),
        np.where(drop_reasons > 0, drop_reasons, listed),
        [document.detail for document in documents],
        hashes,
        sizes,
        joined.as_strings(),
    ]
    counters = {
        "files": pending.file_count,
        "documents": len(documents),
        "bytes": len(joined.values),
    }
    if excluded_count := int((drop_reasons == Split.EXCLUDED).sum()):
        counters[Split.EXCLUDED.label] = excluded_count
    if has_steps:
        columns.append(pending.source_hashes)
        rows = zip(pending.source_hashes, hashes, drop_reasons, strict=True)
        counters[CHANGED_BY_STEPS] = sum(
            before != after and not dropped for before, after, dropped in rows
        )
    schema = tables.STEPPED_DOCUMENTS if has_steps else tables.DOCUMENTS
    files = out.table("documents", schema, *columns)

    if pages := {row: document.page for row, document in enumerate(documents) if document.page}:
        wiki_files, wiki_counters = write_wiki_tables(pages, out)
        files |= wiki_files
        counters |= wiki_counters
    return files, counters


def _batches_of(file: SourceFile, documents: list[Document]) -> np.ndarray:
    """The ledger's batch in which each document arrived. Held-out files are in batch 0."""
    is_training = file.split == "train"
    batches = np.array([piece.batch if is_training else 0 for piece in file.pieces], np.int32)
    if len(batches) == 1:
        return batches.repeat(len(documents))
    first_lines = [piece.line for piece in file.pieces[1:]]
    lines = [document.line for document in documents]
    return batches[np.searchsorted(first_lines, lines, "right")]


def _summarize_notes(notes: list[str]) -> list[str]:
    """Notes that end alike, as those on each of a folder's files do, are summed up in one."""
    by_ending: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        ending = " ".join(note.split()[-3:])
        by_ending.setdefault(ending, []).append(note)
    summary = []
    for similar in by_ending.values():
        if len(similar) > MAX_SIMILAR_NOTES:
            summary.append(f"{similar[0]} The same goes for {len(similar) - 1:,} more.")
        else:
            summary += similar
    return summary
