"""The documents that must stay out. Their text is dropped as it is read, and never stored.

An excluded row keeps the hash of its text. By that hash its exact copies are known, and so is a
document without an id once its line or its file has moved.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import xxhash

from ...schemas.arrow.tables import Split, document_name, document_names
from ...schemas.config.corpus import UNMATCHED_IDS_NOTE, Corpus
from ...schemas.workspace.artifacts import Part
from ..engine.store import PartWriter, Unkeyed
from ..text.cleaning.normalization import normalised

pc: Any = pyarrow.compute  # its functions are generated, so type checkers cannot see them
IDS_SHOWN = 3
# A counter of the partitions that went through `corpus.steps`: how many texts those changed.
CHANGED_BY_STEPS = "documents_changed_by_steps"

# For each excluded name, the hexadecimal hashes of the texts that it has been found to stand for.
ExcludedTexts = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Exclusions(Unkeyed):
    """When the list changes, only the partitions that it concerns are parsed again."""

    ids: frozenset[str] = frozenset()
    unresolved: frozenset[str] = frozenset()  # each FILE:LINE whose text is not known yet
    hashes: frozenset[bytes] = frozenset()

    @classmethod
    def of(cls, names: Sequence[str], texts: ExcludedTexts) -> "Exclusions":
        hashes = (bytes.fromhex(digest) for digests in texts.values() for digest in digests)
        return cls(
            ids=frozenset(names),
            unresolved=frozenset(names).difference(texts),
            hashes=frozenset(hashes),
        )

    def is_named(self, id: str | None, source: str, line: int) -> bool:
        """Whether the list names this document, by its id or else by its file and line."""
        if not self.ids:
            return False
        return document_name(id, source, line) in (self.unresolved if id is None else self.ids)

    def matching_hash(self, text: bytes) -> bytes | None:
        """The hash by which a text is excluded, which may be from another `corpus.normalize`."""
        if not self.hashes:
            return None
        forms = {text, normalised(text, "NFC"), normalised(text, "NFKC")}
        return min(self.hashes.intersection(map(xxhash.xxh3_128_digest, forms)), default=None)

    def mask(self, documents: pa.Table) -> np.ndarray:
        """Whether each stored row is excluded."""
        names = document_names(documents)
        by_id = pc.is_in(names, pa.array(self.ids, pa.string()))
        by_line = pc.is_in(names, pa.array(self.unresolved, pa.string()))
        by_name = pc.if_else(documents["id"].is_valid(), by_id, by_line)
        hashes = pa.array(self.hashes, pa.binary(16))
        by_text = reduce(pc.or_, (pc.is_in(column, hashes) for column in _hash_columns(documents)))
        return np.asarray(pc.or_(by_name, by_text), bool)

    def accepts(self, parts: list[Part]) -> bool:
        concerned = (part for part in parts if self.ids or Split.EXCLUDED.label in part.counters)
        return all(
            np.array_equal(self.mask(table), _is_stored_as_excluded(table))
            for table in map(_identifying_columns, concerned)
        )


def excluded_ids(corpus: Corpus) -> list[str]:
    from ..text.readers.decoding import read_lines

    listed = (line.strip() for path in corpus.exclude_files for _, line in read_lines(path))
    return sorted({*corpus.exclude, *listed})


def find_excluded_texts(
    partitions: Sequence[Part], names: Sequence[str], known: ExcludedTexts
) -> dict[str, list[str]]:
    """For each name, the hashes that are already `known` and those of its texts in the parts."""
    if not names:
        return {}
    texts = {name: set(known[name]) for name in names if name in known}
    by_name = replace(Exclusions.of(names, known), hashes=frozenset())
    for table in map(_identifying_columns, partitions):
        rows = table.filter(by_name.mask(table) & (table["size"].to_numpy() > 0))
        for hashes in _hash_columns(rows):
            for name, digest in zip(document_names(rows), hashes, strict=True):
                texts.setdefault(name.as_py(), set()).add(digest.as_py().hex())
    return {name: sorted(digests) for name, digests in sorted(texts.items())}


def excluded_rows(partitions: Sequence[Part]) -> Iterator[pa.Table]:
    for part in partitions:
        if Split.EXCLUDED.label in part.counters:
            table = _identifying_columns(part)
            yield table.filter(_is_stored_as_excluded(table))


def account_for(
    partitions: list[Part], names: list[str], texts: ExcludedTexts, _: PartWriter
) -> Iterator[Part]:
    """Notes the excluded ids that match no document, so that a misspelled one is noticed."""
    matched = set()
    for rows in excluded_rows(partitions):
        matched.update(document_names(rows).to_pylist())
        matched.update(digest.hex() for digest in rows["hash"].to_pylist())
    unmatched = [name for name in names if matched.isdisjoint([name, *texts.get(name, ())])]
    if unmatched:
        first, *others = partitions
        examples = ", ".join(map(repr, unmatched[:IDS_SHOWN]))
        note = f"{UNMATCHED_IDS_NOTE} {len(unmatched):,} of the excluded ids, such as {examples}."
        partitions = [replace(first, notes=[note, *first.notes]), *others]
    yield from partitions


def excluded_hashes(partitions: list[Part]) -> list[str]:
    """The hexadecimal hashes of the excluded rows that had any text."""
    rows = (table.filter(table["size"].to_numpy() > 0) for table in excluded_rows(partitions))
    return sorted({digest.hex() for table in rows for digest in table["hash"].to_pylist()})


def _identifying_columns(part: Part) -> pa.Table:
    names = ["id", "source", "line", "listed", "hash", "size"]
    if CHANGED_BY_STEPS in part.counters:
        names.append("source_hash")
    return part.columns("documents", *names)


def _hash_columns(documents: pa.Table) -> list[pa.ChunkedArray]:
    """The hashes of the texts as they are stored, and as they were before any `corpus.steps`."""
    return [documents[name] for name in ("hash", "source_hash") if name in documents.column_names]


def _is_stored_as_excluded(documents: pa.Table) -> np.ndarray:
    return documents["listed"].to_numpy() == Split.EXCLUDED
