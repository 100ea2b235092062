"""The `documents` stage: source files to partitions of text, and what each document is for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import xxhash

from ..schemas import tables
from ..schemas.artifacts import Part
from ..schemas.errors import TextmillError
from ..schemas.ledger import Ledger, SourceFile, content_of
from ..schemas.places import at_once, locate
from ..schemas.settings import Corpus
from ..schemas.tables import Split
from .steps import Gather, Stage
from .store import Store, Writer
from .text.arrays import column, numbers
from .text.readers import Document, Reader
from .text.selection import choose_splits, find_duplicates

PARTITION_BYTES = 16 << 20
ROW_BYTES = 32  # what a document takes beside its text
# Small files share a partition. Compressed text grows about fourfold.
BUNDLE_BYTES = PARTITION_BYTES // 4
_ALL_BUT_TEXT = [name for name in tables.DOCUMENTS.names if name != "text"]


class ReadDocuments(Stage):
    """Starts a pipeline: one part for each partition, with `documents` and their `selection`."""

    name = "documents"

    def __init__(self, corpus: Corpus, store: Store, files: Sequence[SourceFile] | None = None):
        """`files` are those of a workspace's ledger. Without them the sources are listed now."""
        super().__init__(store)
        self.corpus = corpus
        self.files = Ledger(0, {}).scan(corpus, [store.root])[1] if files is None else files

    def expand(self, input_or_inputs: Any) -> Any:
        shares = self.corpus.share("validation"), self.corpus.share("test")
        return (
            input_or_inputs
            | "List" >> beam.Create(list(bundles(self.files)), reshuffle=False)
            | "Parse" >> self.each(parse_files)
            | "Gather" >> Gather()
            | "Select" >> self.each(select_documents, shares, self.corpus.dedup)
        )


def bundles(files: Sequence[SourceFile]) -> Iterator[list[SourceFile]]:
    bundle: list[SourceFile] = []
    size = 0
    for file in files:
        if bundle and (size + file.size > BUNDLE_BYTES or file.batch != bundle[0].batch):
            yield bundle
            bundle, size = [], 0
        bundle.append(file)
        size += file.size
    yield bundle


def parse_files(files: list[SourceFile], out: Writer) -> Iterator[Part]:
    """Drops nothing, so that a partition never depends on another."""
    place = Part(files[0].batch, files[0].path)
    held: list[tuple[SourceFile, list[Document]]] = []
    notes, size = [], 0
    for file in files:
        reader, documents = Reader(file.path, file.reading), []
        held.append((file, documents))
        for document in reader:
            if size >= PARTITION_BYTES:
                yield _write_partition(place, held, out)
                place, documents, size = replace(place, index=place.index + 1), [], 0
                held = [(file, documents)]
            documents.append(document)
            size += len(document[2]) + ROW_BYTES
        if content_of(locate(file.path)) != file.checksum:
            raise TextmillError(
                f"{file.path} changed while it was read. Run again once it is whole."
            )
        notes += reader.notes if documents else [f"{file.path} has no text."]
    last = _write_partition(place, held, out)
    yield replace(last, counters={"files": len(files)}, notes=list(dict.fromkeys(notes)))


def _write_partition(
    place: Part, held: list[tuple[SourceFile, list[Document]]], out: Writer
) -> Part:
    documents = [document for _, rows in held for document in rows]
    texts = [text for _, _, text in documents]
    file_of = np.arange(len(held), dtype=np.int32).repeat([len(rows) for _, rows in held])
    return place.holding(
        out.table(
            "documents",
            tables.DOCUMENTS,
            [id for _, id, _ in documents],
            pa.DictionaryArray.from_arrays(file_of, [file.path for file, _ in held]),
            [line for line, _, _ in documents],
            np.array([Split[file.split.upper()] for file, _ in held], np.uint8)[file_of],
            list(map(xxhash.xxh3_128_digest, texts)),
            list(map(len, texts)),
            pa.array(texts, pa.large_binary()).view(pa.large_string()),
        )
    )


def select_documents(
    partitions: list[Part], shares: tuple[float, float], dedup: str, out: Writer
) -> Iterator[Part]:
    """The one step that sees all partitions. It reads hashes and lengths, never the text."""
    read = at_once(lambda part: part.columns("documents", *_ALL_BUT_TEXT), partitions)
    hashes = np.concatenate([_hashes(table) for table in read])
    sizes = np.concatenate([numbers(table, "size") for table in read])
    listed = np.concatenate([numbers(table, "listed") for table in read])
    splits = choose_splits(hashes, sizes, listed, *shares)
    twins = find_duplicates(hashes, sizes, splits) if dedup == "exact" else np.full(len(sizes), -1)
    splits[twins >= 0] = Split.DUPLICATE
    _require_training_text(partitions, splits)

    starts = np.cumsum([0, *(len(table) for table in read)])
    for partition, start, end in zip(partitions, starts, starts[1:], strict=False):
        names: list[str | None] = [None] * (end - start)
        for row in np.flatnonzero(twins[start:end] >= 0):
            home = np.searchsorted(starts, twins[start + row], "right") - 1
            names[row] = _name(read[home], int(twins[start + row] - starts[home]))
        counters = partition.counters | {"documents": int(end - start)}
        counters["bytes"] = int(sizes[start:end].sum())
        for split, count in zip(Split, np.bincount(splits[start:end]), strict=False):
            if count:
                counters[split.name.lower()] = int(count)
        selection = out.table("selection", tables.SELECTION, splits[start:end], names)
        yield replace(partition, files=partition.files | selection, counters=counters)


def _hashes(documents: pa.Table) -> np.ndarray:
    data = column(documents, "hash").buffers()[1] or b""
    return np.frombuffer(data, "<u8", 2 * len(documents)).reshape(-1, 2)


def _name(documents: pa.Table, row: int) -> str:
    return tables.document_name(*(documents[key][row].as_py() for key in ("id", "source", "line")))


def _require_training_text(partitions: list[Part], splits: np.ndarray) -> None:
    if (splits == Split.TRAIN).any():
        return
    if (splits == Split.EMPTY).all():
        raise TextmillError(f"{partitions[0].source} has no text, and nor has any other source.")
    raise TextmillError(
        "No document is left to train on: each is held out or is a copy of one that is. "
        "Set corpus.validation and corpus.test to 0, or add text."
    )
