"""Records which documents a model's version, or a generation's ids, have learned from.

The record is a set of 64-bit keys: one for each document's id, and one for its text.
"""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import xxhash

from ...schemas.arrow.tables import Split
from ...schemas.storage.paths import Location
from ...schemas.workspace.artifacts import MANIFEST, File, Manifest, Part
from ...schemas.workspace.ledger import Ledger
from ...schemas.workspace.ownership import manifest_files, remove_files
from ...transforms.text.kernels.arrays import column, numbers
from ...transforms.text.knowledge.base import hash_keys
from ...transforms.text.labelled.collections import corpus_forms
from ...transforms.text.labelled.files import Example
from .sorted_keys import contains, sort_on_disk

PROVENANCE_FILE = "trained-on.arrow"
# A file without this metadata has no keys of texts. It names a document that has no id FILE:LINE.
_HAS_TEXTS = {b"texts": b"hashed"}


class _Provenance(NamedTuple):
    keys: np.ndarray
    has_text_keys: bool


def write_provenance(
    out: Path,
    documents: Manifest | None,
    ancestors: Iterable[Manifest],
    others: Sequence[Example] = (),
) -> None:
    """Records the training documents, `others` from a task, and what `ancestors` have learned."""
    texts = {normalize("NFC", form) for each in others for form in corpus_forms(each["text"])}
    hashes = pa.array([xxhash.xxh3_128_digest(text.encode()) for text in texts], pa.binary(16))
    keys = [hash_keys(pa.array([each["id"] for each in others], pa.string())), _text_keys(hashes)]
    keys += [_read_provenance(ancestor).keys for ancestor in ancestors]
    partitions = documents.parts if documents else []
    count = sum(map(len, keys)) + 2 * sum(part.counters.get("train", 0) for part in partitions)
    with tempfile.TemporaryDirectory(prefix="textmill-") as scratch:
        distinct = sort_on_disk(chain(keys, _training_keys(partitions)), count, Path(scratch))
        batch = pa.record_batch({"key": distinct}, metadata=_HAS_TEXTS)
        with (
            pa.OSFile(str(out / PROVENANCE_FILE), "wb") as sink,
            pa.ipc.new_file(sink, batch.schema) as file,
        ):
            file.write_batch(batch)


def _training_keys(partitions: list[Part]) -> Iterator[np.ndarray]:
    for part in partitions:
        is_training = numbers(part.table("selection"), "split") == Split.TRAIN
        rows = part.columns("documents", "id", "hash").filter(is_training)
        yield hash_keys(column(rows, "id").drop_null())
        yield _text_keys(column(rows, "hash"))


def extend_provenance(
    folder: Location, documents: Manifest | None, ancestors: Iterable[Manifest] = ()
) -> None:
    """Adds to the record in `folder`, which must hold nothing else."""
    previous = Manifest.read(folder / MANIFEST)
    old_files = manifest_files(folder)[:-1]  # the last is the manifest
    with tempfile.TemporaryDirectory(prefix="textmill-") as scratch:
        write_provenance(Path(scratch), documents, filter(None, [previous, *ancestors]))
        written = File.at(Path(scratch, PROVENANCE_FILE))
        path = folder / f"{written.checksum}.arrow"
        file = File.write(path, partial(shutil.copyfile, written.path), sync=True)
    manifest = Manifest("provenance", "", {}, {}, [Part(files={PROVENANCE_FILE: file})])
    manifest.write(folder / MANIFEST)
    remove_files((old for old in old_files if old != path), folder)


def excluded_in(artifact: Manifest, ledger: Ledger) -> list[str]:
    """The excluded ids whose documents, or copies of them, the artifact has learned from."""
    if not ledger.excluded:
        return []
    provenance = _read_provenance(artifact)
    ids = list(ledger.excluded)
    if not provenance.has_text_keys:
        ids += ledger.excluded_copies
    has_id = contains(provenance.keys, hash_keys(pa.array(ids, pa.string())))
    learned = {ids[row] for row in np.flatnonzero(has_id)}

    texts = [(id, digest) for id, digests in ledger.excluded_texts.items() for digest in digests]
    hashes = pa.array([bytes.fromhex(digest) for _, digest in texts], pa.binary(16))
    has_text = contains(provenance.keys, _text_keys(hashes))
    learned.update(texts[row][0] for row in np.flatnonzero(has_text))
    return sorted(learned)


def has_trained_on(version: Manifest, ids: pa.Array, hashes: pa.Array) -> np.ndarray:
    """A mask over the documents that have these ids and these hashes of their texts."""
    provenance = _read_provenance(version)
    keys = _text_keys(hashes) if provenance.has_text_keys else hash_keys(ids)
    return contains(provenance.keys, keys)


def _text_keys(hashes: pa.Array) -> np.ndarray:
    """The first 64 bits of each 128-bit hash."""
    halves = np.frombuffer(hashes.buffers()[1] or b"", "<u8", 2 * (hashes.offset + len(hashes)))
    return halves[2 * hashes.offset :: 2]


def _read_provenance(artifact: Manifest) -> _Provenance:
    part = artifact.parts[0]
    if PROVENANCE_FILE not in part.files:
        return _Provenance(np.zeros(0, np.uint64), has_text_keys=True)
    table = part.table(PROVENANCE_FILE)
    return _Provenance(numbers(table, "key"), has_text_keys=table.schema.metadata == _HAS_TEXTS)
