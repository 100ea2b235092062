"""The steps that turn files into partitions of documents.

They drop nothing, so a partition never depends on another. They import no Beam, so a process that
is started to run them is soon ready.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import starmap

import numpy as np
import pyarrow as pa
import xxhash
from pydantic import BaseModel, InstanceOf, model_serializer

from ...schemas.arrow import tables
from ...schemas.arrow.tables import Split
from ...schemas.config.corpus import Corpus, CorpusStep
from ...schemas.errors import TextmillError, TransientError
from ...schemas.plugins import CodeSnapshot, PluginError, code_digest
from ...schemas.sources.file_segments import may_grow, still_has
from ...schemas.storage.paths import locate
from ...schemas.workspace.artifacts import Part
from ...schemas.workspace.ledger import SourceFile
from ..engine.store import PartWriter, Unkeyed
from ..text.cleaning.normalization import normalised, normalised_between
from ..text.cleaning.steps import TextSteps
from ..text.readers import Reader, format_of
from ..text.readers.formats import Document, Link, Page
from ..text.readers.plain import last_break
from ..text.readers.stream import Block
from .document_steps import with_steps
from .exclusions import STEPPED, Exclusions

PARTITION_BYTES = 16 << 20
LONGEST_DOCUMENT = 16 << 20
ROW_BYTES = 64  # what a document or a link takes beside its text
PARTS_OF_A_BLOCK = 1 << 16
SIMILAR_NOTES = 3
MOST_FAULTS = 20  # files that one error names


class Parsing(BaseModel):
    """The settings that decide which documents a file gives, beside its own way of being read."""

    normalize: str
    on_error: str
    steps: list[CorpusStep]
    digests: list[str]  # of the user's steps and readers
    code: InstanceOf[CodeSnapshot]  # which reaches other processes with these settings

    @classmethod
    def of(cls, corpus: Corpus) -> "Parsing":
        return cls(
            normalize=corpus.normalize,
            on_error=corpus.on_error,
            steps=corpus.steps,
            digests=[code_digest(reference) for reference in corpus.references],
            code=CodeSnapshot.installed(),
        )

    @model_serializer
    def _as_key(self) -> list[object]:
        steps = [step.model_dump(mode="json") for step in self.steps]
        return [self.normalize, self.on_error, *steps, *self.digests]


# Some small files, or one block of a large file.
Task = tuple[list[SourceFile], Part | None]


def cut_file(file: SourceFile, how: Parsing, out: PartWriter) -> Iterator[Part]:
    """Only finds where records end, which is far less work than parsing them."""
    reader, layout = _reader_of(file), {}
    for number, block in enumerate(reader.blocks()):
        place = Part(file.batch, file.path, number * PARTS_OF_A_BLOCK, origin=file.origin)
        if isinstance(block, Document):
            yield from _Partitions(place, how, Exclusions(), out).of(file, [block], "line")
        else:
            layout = layout or out.text(f"layout-{out.key}.json", reader.layout())
            files = {"layout": next(iter(layout.values()))} | out.compressed("block", block.data)
            part = place.holding(files, line=block.line, last=block.last)
            yield replace(part, notes=reader.notes[:])
    _require_unchanged(file)


def parse_files(task: Task, how: Parsing, excluded: Exclusions, out: PartWriter) -> Iterator[Part]:
    files, piece = task
    if piece:
        partitions = _Partitions(piece.holding({}), how, excluded, out)
        layout = format_of(piece.files["layout"].local().read_bytes())
        with pa.input_stream(str(piece.files["block"].local()), "lz4") as packed:
            block = Block(piece.counters["line"], packed.read(), bool(piece.counters["last"]))
        partitions.notes += piece.notes
        partitions.files = int(piece.index == 0 and not files[0].pieces[0].start)
        yield from partitions.of(files[0], layout.parse(block), layout.unit)
        return
    place, faults = Part(files[0].batch, files[0].path, origin=files[0].origin), list[str]()
    partitions = _Partitions(place, how, excluded, out)
    for file in files:
        reader, before = _reader_of(file), partitions.count
        try:
            yield from partitions.add(file, reader, reader.unit)
            _require_unchanged(file)
        except (TransientError, PluginError):
            raise
        except TextmillError as fault:
            faults.append(str(fault))
        if len(faults) == MOST_FAULTS:
            break
        is_start = not file.pieces[0].start
        partitions.files += is_start
        empty = [f"{file.path} has no text."] * is_start
        partitions.notes += reader.notes if partitions.count > before else empty
    if faults:  # each starts with its file's name, and one piece of advice is enough
        firsts, advice = zip(*(fault.partition("\n")[::2] for fault in faults), strict=True)
        raise TextmillError("\n".join([*firsts, max(advice)]).strip())
    yield partitions.write()


def keep_parsed(
    file: SourceFile, _: Parsing, __: Exclusions, parsed: "Parsed", ___: PartWriter
) -> Iterator[Part]:
    """Its receipt leads from a large file straight to its partitions, so the blocks may go."""
    return (part for part in parsed.parts if (part.batch, part.source) == (file.batch, file.path))


@dataclass
class Parsed(Unkeyed):
    parts: list[Part]


def _reader_of(file: SourceFile) -> Reader:
    """A file that may be growing is read as far as the ledger has seen it."""
    first, last = file.pieces[0], file.pieces[-1]
    with suppress(OSError):
        if first.start or may_grow(locate(file.path)):
            return Reader(file.path, file.reading, range(first.start, last.end), first.line)
    return Reader(file.path, file.reading)


def _require_unchanged(file: SourceFile) -> None:
    with suppress(FileNotFoundError):
        if still_has(locate(file.path), file.pieces):
            return
    raise TextmillError(f"{file.path} changed while it was read. Run again once it is whole.")


class _Partitions:
    """Takes documents, and writes them whenever there are enough."""

    def __init__(self, place: Part, how: Parsing, excluded: Exclusions, out: PartWriter):
        self._place, self._how, self._excluded, self._out = place, how, excluded, out
        self._held: list[tuple[SourceFile, list[Document]]] = []
        self._dropped: dict[int, tuple[bytes, int]] = {}  # by row, an excluded text's hash and size
        self._steps = TextSteps(how.steps)
        self._source_hashes: list[bytes] = []  # by row, if there are steps
        self._rows = 0
        self._size = self.count = self.files = 0
        self.notes: list[str] = []

    def of(self, file: SourceFile, documents: Iterable[Document], unit: str) -> list[Part]:
        return [*self.add(file, documents, unit), self.write()]

    def add(self, file: SourceFile, documents: Iterable[Document], unit: str) -> Iterator[Part]:
        """A broken line that was added to a file never keeps the lines after it out."""
        form, held = self._how.normalize.upper(), []
        added = next((piece.line for piece in file.pieces if piece.start), math.inf)
        self._held.append((file, held))
        for whole in documents:
            is_named = bool(self._excluded.ids) and self._excluded.names(
                whole.id, file.path, whole.line
            )
            copied = self._excluded.hash_of_copy(whole.text)
            stops = whole.dropped is Split.BROKEN and self._how.on_error == "stop"
            if stops and whole.line < added and not (is_named or copied):
                _require_unchanged(file)
                why = " ".join(str(whole.detail).splitlines())
                raise TextmillError(
                    f"{file.path}, {unit} {whole.line}: {why}\n"
                    "With corpus.on_error: skip, what cannot be read is set aside and counted."
                )
            if form != "NONE" and (text := normalised(whole.text, form)) != whole.text:
                whole.text = _with_links_moved(whole, form) if whole.page else text
            source_hash = xxhash.xxh3_128_digest(whole.text) if self._steps else b""
            # Evaluation files are only compared with, and a step must not hide one from that.
            if self._steps and file.split != "evaluation" and not (is_named or copied):
                name = f"{file.path}, {unit} {whole.line}"
                name += f" (id {whole.id})" if whole.id else ""
                whole = with_steps(whole, self._steps, form, name)
            for document in self._divided(whole) if len(whole.text) > LONGEST_DOCUMENT else [whole]:
                if self._size >= PARTITION_BYTES:
                    yield self.write()
                    self._held.append((file, held := []))
                if self._excluded.ids:
                    document = self._screened(document, is_named, copied)
                held.append(document)
                if self._steps:
                    self._source_hashes.append(source_hash)
                self._rows += 1
                links = len(document.page.links) if document.page else 0
                self._size += len(document.text) + ROW_BYTES * (1 + links)
            self.count += 1

    def _screened(self, document: Document, is_named: bool, copied: bytes | None) -> Document:
        """Without its text, if it is excluded. `copied` is what the whole record was found as."""
        digest = xxhash.xxh3_128_digest(document.text)
        if not (is_named or copied or digest in self._excluded.hashes):
            return document
        self._dropped[self._rows] = copied or digest, len(document.text)
        return Document(document.line, document.id, b"", Split.EXCLUDED)

    def _divided(self, document: Document) -> Iterator[Document]:
        """Every later step can then count on the size of a partition."""
        self.notes.append(f"A document of over {LONGEST_DOCUMENT >> 20} MB became several.")
        start, page = 0, document.page and replace(document.page, links=[])
        while len(piece := document.text[start : start + LONGEST_DOCUMENT]):
            size = last_break(piece) if start + len(piece) < len(document.text) else len(piece)
            yield replace(document, text=piece[:size], page=page)
            start += size

    def write(self) -> Part:
        held, out = self._held, self._out
        documents = [document for _, rows in held for document in rows]
        texts = [document.text for document in documents]
        file_of = np.arange(len(held), dtype=np.int32).repeat([len(rows) for _, rows in held])
        listed = np.array([Split[file.split.upper()] for file, _ in held], np.uint8)[file_of]
        dropped = np.array([document.dropped or 0 for document in documents], np.uint8)
        hashes, sizes = list(map(xxhash.xxh3_128_digest, texts)), list(map(len, texts))
        for row, (digest, size) in self._dropped.items():
            hashes[row], sizes[row] = digest, size
        files = out.table(
            "documents",
            tables.STEPPED_DOCUMENTS if self._steps else tables.DOCUMENTS,
            [document.id for document in documents],
            [document.page and document.page.title for document in documents],
            pa.DictionaryArray.from_arrays(
                file_of, pa.array([f.path for f, _ in held], pa.string())
            ),
            [document.line for document in documents],
            np.concatenate([np.zeros(0, np.int32), *starmap(_batches_of, held)]),
            np.where(dropped > 0, dropped, listed),
            [document.detail for document in documents],
            hashes,
            sizes,
            pa.array(texts, pa.large_binary()).view(pa.large_string()),
            *([self._source_hashes] if self._steps else []),
        )
        counters = {"files": self.files, "documents": len(documents), "bytes": sum(map(len, texts))}
        if excluded := int((dropped == Split.EXCLUDED).sum()):
            counters[Split.EXCLUDED.label] = excluded
        if self._steps:
            pairs = zip(hashes, self._source_hashes, dropped, strict=True)
            counters[STEPPED] = sum(now != before and not why for now, before, why in pairs)
        if pages := [(row, d.page) for row, d in enumerate(documents) if d.page]:
            wiki = _write_pages(pages, out)
            files, counters = files | wiki.files, counters | wiki.counters
        part = replace(self._place.holding(files, **counters), notes=_briefly(self.notes))
        self._place = replace(self._place, index=self._place.index + 1)
        self._held, self._size, self.files, self.notes = [], 0, 0, []
        self._dropped, self._rows, self._source_hashes = {}, 0, []
        return part


def _batches_of(file: SourceFile, documents: list[Document]) -> np.ndarray:
    batches = np.array([piece.batch * (file.split == "train") for piece in file.pieces], np.int32)
    if len(batches) == 1:
        return batches.repeat(len(documents))
    firsts, lines = [piece.line for piece in file.pieces[1:]], [each.line for each in documents]
    return batches[np.searchsorted(firsts, lines, "right")]


def _with_links_moved(document: Document, form: str) -> bytes:
    links = document.page.links if document.page else []
    edges = [edge for link in links for edge in link[:2]]
    text, edges = normalised_between(document.text.decode(), edges, form)
    links[:] = map(Link, edges[::2], edges[1::2], [link.target for link in links])
    return text.encode()


def _write_pages(pages: list[tuple[int, Page]], out: PartWriter) -> Part:
    def key(page: Page, title: str) -> int:
        return xxhash.xxh3_64_intdigest(f"{page.wiki}:{title}".encode())

    def table(name: str, schema: pa.Schema, rows: Sequence[tuple[object, ...]]) -> Part:
        return Part(
            files=out.table(name, schema, *([*zip(*rows, strict=True)] or [[]] * len(schema)))
        )

    links = [
        (row, link.char_start, link.char_end, key(page, link.target), link.target)
        for row, page in pages
        for link in page.links
    ]
    redirects = [
        (key(page, page.title), key(page, page.redirect), page.redirect, page.title)
        for _, page in pages
        if page.redirect
    ]
    unknown: Counter[str] = Counter()
    for _, page in pages:
        unknown.update(page.unknown_templates)
    files = (
        table("links", tables.LINKS, links).files
        | table("redirects", tables.REDIRECTS, redirects).files
        | table("templates", tables.TEMPLATES, unknown.most_common()).files
    )
    return Part().holding(files, links=len(links), unknown_templates=unknown.total())


def _briefly(notes: list[str]) -> list[str]:
    """Notes that end alike, as those on each of a folder's files do, are summed up."""
    alike: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        alike.setdefault(" ".join(note.split()[-3:]), []).append(note)
    brief = []
    for group in alike.values():
        more = len(group) - SIMILAR_NOTES
        brief += (
            [f"{group[0]} The same goes for {more + SIMILAR_NOTES - 1:,} more."]
            if more > 0
            else group
        )
    return brief
