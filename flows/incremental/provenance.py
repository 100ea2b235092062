"""Which documents a version, or a generation's ids, have learned from: hashes of ids and texts."""

import shutil
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...schemas.arrow.tables import Split
from ...schemas.storage.paths import Location
from ...schemas.workspace.artifacts import MANIFEST, File, Manifest, Part
from ...schemas.workspace.ledger import Ledger
from ...schemas.workspace.ownership import listed_files, remove_files
from ...transforms.text.kernels.arrays import column, numbers
from ...transforms.text.knowledge.base import keys_of

PROVENANCE_FILE = "trained-on.arrow"
# A file without this has no texts' hashes, and knows a document without an id by its FILE:LINE.
_HAS_TEXTS = {b"texts": b"hashed"}


def write_provenance(out: Path, documents: Manifest | None, forebears: Iterable[Manifest]) -> None:
    """What the models that it rests on have learned from counts too."""
    keys = [np.zeros(0, np.uint64), *(_read(forebear)[0] for forebear in forebears)]
    for part in documents.parts if documents else ():
        is_training = numbers(part.table("selection"), "split") == Split.TRAIN
        rows = part.columns("documents", "id", "hash").filter(is_training)
        keys += [keys_of(column(rows, "id").drop_null()), _text_keys(column(rows, "hash"))]
    batch = pa.record_batch({"key": np.unique(np.concatenate(keys))}, metadata=_HAS_TEXTS)
    with (
        pa.OSFile(str(out / PROVENANCE_FILE), "wb") as sink,
        pa.ipc.new_file(sink, batch.schema) as file,
    ):
        file.write_batch(batch)


def extend_provenance(
    folder: Location, documents: Manifest | None, forebears: Iterable[Manifest] = ()
) -> None:
    """Of a folder that holds nothing else."""
    before, old_files = Manifest.read(folder / MANIFEST), listed_files(folder)[:-1]
    with tempfile.TemporaryDirectory(prefix="textmill-") as scratch:
        write_provenance(Path(scratch), documents, filter(None, [before, *forebears]))
        written = File.at(Path(scratch, PROVENANCE_FILE))
        place = folder / f"{written.checksum}.arrow"
        file = File.write(place, partial(shutil.copyfile, written.path), sync=True)
    Manifest("provenance", "", {}, {}, [Part(files={PROVENANCE_FILE: file})]).write(
        folder / MANIFEST
    )
    remove_files((old for old in old_files if old != place), folder)


def excluded_in(learner: Manifest, ledger: Ledger) -> list[str]:
    """The excluded ids whose documents, or copies of them, it has learned from."""
    if not ledger.excluded:
        return []
    keys, has_texts = _read(learner)
    names = ledger.excluded if has_texts else [*ledger.excluded, *ledger.excluded_copies]
    is_named = np.isin(keys_of(pa.array(names, pa.string())), keys)
    found = {name for name, is_found in zip(names, is_named, strict=True) if is_found}
    texts = [(name, digest) for name, known in ledger.excluded_texts.items() for digest in known]
    hashes = pa.array([bytes.fromhex(digest) for _, digest in texts], pa.binary(16))
    found.update(texts[row][0] for row in np.flatnonzero(np.isin(_text_keys(hashes), keys)))
    return sorted(found)


def has_trained_on(version: Manifest, names: pa.Array, hashes: pa.Array) -> np.ndarray:
    """For each of these documents."""
    keys, has_texts = _read(version)
    return np.isin(_text_keys(hashes) if has_texts else keys_of(names), keys)


def _text_keys(hashes: pa.Array) -> np.ndarray:
    halves = np.frombuffer(hashes.buffers()[1] or b"", "<u8", 2 * (hashes.offset + len(hashes)))
    return halves[2 * hashes.offset :: 2]


def _read(learner: Manifest) -> tuple[np.ndarray, bool]:
    if PROVENANCE_FILE not in (part := learner.parts[0]).files:
        return np.zeros(0, np.uint64), True
    table = part.table(PROVENANCE_FILE)
    return numbers(table, "key"), table.schema.metadata == _HAS_TEXTS
