"""Which documents a version has learned from, as the hashes of their ids."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..schemas.artifacts import Manifest
from ..schemas.tables import Split, document_names
from ..transforms.text.arrays import numbers
from ..transforms.text.knowledge.base import keys_of

FILE = "trained-on.arrow"


def write_provenance(out: Path, documents: Manifest | None, forebears: Iterable[Manifest]) -> None:
    """What the models that it rests on have learned from counts too."""
    keys = [np.zeros(0, np.uint64), *map(_keys_in, forebears)]
    for part in documents.parts if documents else ():
        names = document_names(part.columns("documents", "id", "source", "line"))
        keys.append(keys_of(names)[numbers(part.table("selection"), "split") == Split.TRAIN])
    batch = pa.record_batch({"key": np.unique(np.concatenate(keys))})
    with pa.OSFile(str(out / FILE), "wb") as sink, pa.ipc.new_file(sink, batch.schema) as file:
        file.write_batch(batch)


def learned_from(version: Manifest, ids: list[str]) -> list[str]:
    """Those of the ids that it has."""
    found = np.isin(keys_of(pa.array(ids, pa.large_string())), _keys_in(version))
    return [ids[at] for at in np.flatnonzero(found)]


def _keys_in(version: Manifest) -> np.ndarray:
    part = version.parts[0]
    return numbers(part.table(FILE), "key") if FILE in part.files else np.zeros(0, np.uint64)
