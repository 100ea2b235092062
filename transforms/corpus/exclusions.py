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
from ...schemas.config.corpus import UNMATCHED, Corpus
from ...schemas.workspace.artifacts import Part
from ..engine.store import PartWriter, Unkeyed
from ..text.cleaning.normalization import normalised

pc: Any = pyarrow.compute
IDS_SHOWN = 3
# A counter of the partitions that went through `corpus.steps`: how many texts those changed.
STEPPED = "changed_by_steps"

# By excluded name, the hexadecimal hashes of the texts that it has been found to stand for.
ExcludedTexts = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Exclusions(Unkeyed):
    """A change of the list has only the partitions that it concerns parsed again."""

    ids: frozenset[str] = frozenset()
    places: frozenset[str] = frozenset()  # each FILE:LINE whose text is not known yet
    hashes: frozenset[bytes] = frozenset()

    @classmethod
    def of(cls, names: Sequence[str], texts: ExcludedTexts) -> "Exclusions":
        hashes = (bytes.fromhex(digest) for digests in texts.values() for digest in digests)
        return cls(frozenset(names), frozenset(names).difference(texts), frozenset(hashes))

    def names(self, id: str | None, source: str, line: int) -> bool:
        return document_name(id, source, line) in (self.places if id is None else self.ids)

    def hash_of_copy(self, text: bytes) -> bytes | None:
        """If this text is excluded. The hashes may be from another `corpus.normalize`."""
        if not self.hashes:
            return None
        forms = {text, normalised(text, "NFC"), normalised(text, "NFKC")}
        return min(self.hashes.intersection(map(xxhash.xxh3_128_digest, forms)), default=None)

    def rows_in(self, documents: pa.Table) -> np.ndarray:
        """Whether each stored row is excluded."""
        names, has_id = document_names(documents), documents["id"].is_valid()
        by_id = pc.is_in(names, pa.array(self.ids, pa.string()))
        by_place = pc.is_in(names, pa.array(self.places, pa.string()))
        hashes = pa.array(self.hashes, pa.binary(16))
        by_text = reduce(pc.or_, (pc.is_in(column, hashes) for column in _hashes_in(documents)))
        return np.asarray(pc.or_(pc.if_else(has_id, by_id, by_place), by_text), bool)

    def accepts(self, parts: list[Part]) -> bool:
        concerned = (part for part in parts if self.ids or Split.EXCLUDED.label in part.counters)
        return all(
            np.array_equal(self.rows_in(table), _is_excluded(table))
            for table in map(_identities, concerned)
        )


def excluded_ids(corpus: Corpus) -> list[str]:
    from ..text.readers.decoding import read_lines

    listed = (line.strip() for path in corpus.exclude_files for _, line in read_lines(path))
    return sorted({*corpus.exclude, *listed})


def find_texts(
    partitions: Sequence[Part], names: Sequence[str], known: ExcludedTexts
) -> dict[str, list[str]]:
    """What is `known` of these names, and the texts that they have in the partitions."""
    found = {name: set(known[name]) for name in names if name in known}
    by_name = replace(Exclusions.of(names, known), hashes=frozenset())
    for table in map(_identities, partitions if names else ()):
        rows = table.filter(by_name.rows_in(table) & (table["size"].to_numpy() > 0))
        for hashes in _hashes_in(rows):
            for name, digest in zip(document_names(rows), hashes, strict=True):
                found.setdefault(name.as_py(), set()).add(digest.as_py().hex())
    return {name: sorted(digests) for name, digests in sorted(found.items())}


def excluded_rows(partitions: Sequence[Part]) -> Iterator[pa.Table]:
    for part in partitions:
        if Split.EXCLUDED.label in part.counters:
            table = _identities(part)
            yield table.filter(_is_excluded(table))


def account_for(
    partitions: list[Part], names: list[str], texts: ExcludedTexts, _: PartWriter
) -> Iterator[Part]:
    """A misspelled id would else pass for an exclusion."""
    found = set()
    for rows in excluded_rows(partitions):
        found.update(document_names(rows).to_pylist())
        found.update(digest.hex() for digest in rows["hash"].to_pylist())
    if lacking := [name for name in names if found.isdisjoint([name, *texts.get(name, ())])]:
        first, examples = partitions[0], ", ".join(map(repr, lacking[:IDS_SHOWN]))
        note = f"{UNMATCHED} {len(lacking):,} of the excluded ids, such as {examples}."
        partitions = [replace(first, notes=[note, *first.notes]), *partitions[1:]]
    yield from partitions


def excluded_hashes(partitions: list[Part]) -> list[str]:
    """Of the excluded rows that had any text."""
    rows = (table.filter(table["size"].to_numpy() > 0) for table in excluded_rows(partitions))
    return sorted({digest.hex() for table in rows for digest in table["hash"].to_pylist()})


def _identities(part: Part) -> pa.Table:
    names = ["id", "source", "line", "listed", "hash", "size"]
    if STEPPED in part.counters:
        names.append("source_hash")
    return part.columns("documents", *names)


def _hashes_in(documents: pa.Table) -> list[pa.ChunkedArray]:
    """Of the texts as they are stored, and as they were before any `corpus.steps`."""
    return [documents[name] for name in ("hash", "source_hash") if name in documents.column_names]


def _is_excluded(documents: pa.Table) -> np.ndarray:
    return documents["listed"].to_numpy() == Split.EXCLUDED
