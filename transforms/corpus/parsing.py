"""The steps that turn files into partitions of documents.

They drop nothing, so a partition never depends on another. They import no Beam, so a process that
is started to run them is soon ready.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NoReturn

import xxhash
from pydantic import BaseModel, InstanceOf, model_serializer

from ...schemas.arrow.tables import Split
from ...schemas.config.corpus import Corpus, CorpusStep
from ...schemas.errors import TextmillError, TransientError
from ...schemas.plugins import CodeSnapshot, PluginError
from ...schemas.sources.file_segments import may_grow, segments_unchanged
from ...schemas.storage.paths import locate
from ...schemas.workspace.artifacts import Part
from ...schemas.workspace.ledger import SourceFile
from ..engine.store import PartWriter, Unkeyed
from ..text.cleaning.normalization import normalised, normalised_between
from ..text.cleaning.steps import TextSteps
from ..text.readers import Reader, format_of
from ..text.readers.formats import Document, Format, WikiLink
from ..text.readers.prose.plain import last_break
from ..text.readers.stream import Block
from .blocks import load_block, store_block
from .document_steps import with_steps
from .exclusions import Exclusions
from .pending import PendingPartition

PARTITION_BYTES = 16 << 20
MAX_DOCUMENT_BYTES = 16 << 20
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
    yield from builder.add_block(file, layout, block, layout.unit)


def _parse_small_files(files: list[SourceFile], builder: "_PartitionBuilder") -> Iterator[Part]:
    """Carries on after a faulty file, so that one error can name them all."""
    errors: list[str] = []
    for file in files:
        reader = _reader_of(file)
        records_before = builder.record_count
        try:
            unit = reader.unit
            builder.pending.begin_file(file)
            for block in reader.blocks():
                if isinstance(block, Document):
                    yield from builder.add(file, [block], unit)
                elif reader.format:
                    yield from builder.add_block(file, reader.format, block, unit)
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


class _PartitionBuilder:
    """Takes documents, and writes a partition whenever there are enough."""

    def __init__(
        self, position: Part, settings: CorpusParsing, exclusions: Exclusions, out: PartWriter
    ):
        """`position` has the batch, source, index and origin of the first partition."""
        self._position = position
        self._exclusions = exclusions
        self._has_exclusions = bool(exclusions.ids or exclusions.hashes)
        self._out = out
        self._form = settings.normalize.upper()
        self._stops_on_error = settings.on_error == "stop"
        self._steps = TextSteps(settings.steps)
        self.pending = PendingPartition()
        self.record_count = 0

    def add_block(
        self, file: SourceFile, layout: Format, block: Block, unit: str
    ) -> Iterator[Part]:
        """Equals `add` of the block's documents. Texts that need only storing go in bulk."""
        needs_records = self._steps or self._has_exclusions
        bare = None if needs_records else layout.bare_texts(block)
        if bare and self._form != "NONE":
            bare.texts[:] = [normalised(text, self._form) for text in bare.texts]
        if not bare or max(map(len, bare.texts), default=0) > MAX_DOCUMENT_BYTES:
            yield from self.add(file, layout.parse(block), unit)
            return
        self.record_count += len(bare.texts)
        self.pending.begin_file(file)
        while (bare := self.pending.fill(bare, PARTITION_BYTES)).texts:
            yield self.flush()
            self.pending.begin_file(file)

    def add(self, file: SourceFile, records: Iterable[Document], unit: str) -> Iterator[Part]:
        """Yields the partitions that fill up. `unit` is what an error calls a record's position."""
        has_steps = bool(self._steps)
        # A broken line that was appended to a file never keeps the lines after it out.
        first_appended_line = next((piece.line for piece in file.pieces if piece.start), math.inf)
        self.pending.begin_file(file)
        is_excluded = False
        excluded_hash = None
        for record in records:
            if self._has_exclusions:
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
        row = len(self.pending.texts)
        self.pending.excluded[row] = (record_hash or digest, len(document.text))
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
        files, counters = self.pending.write(bool(self._steps), self._out)
        part = self._position.with_files(files, **counters)
        part = replace(part, notes=_summarize_notes(self.pending.notes))
        self._position = replace(self._position, index=self._position.index + 1)
        self.pending = PendingPartition()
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
