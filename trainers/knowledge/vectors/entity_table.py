"""`entities.arrow`: a model's entity vectors, by the knowledge base's numbers."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from ....schemas.workspace.artifacts import Manifest
from ....transforms.text.kernels.arrays import column, look_up, numbers

FILE, RELATIONS = "entities.arrow", "relations.safetensors"
MEASURED_ROWS = 100_000


def write_table(path: Path, columns: Mapping[str, object], vectors: np.ndarray) -> None:
    values = pa.array(np.ascontiguousarray(vectors, np.float32).ravel())
    lists = pa.FixedSizeListArray.from_arrays(values, vectors.shape[1])
    batch = pa.record_batch({**columns, "vector": lists})
    with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_file(sink, batch.schema) as file:
        file.write_batch(batch)


class EntityTable:
    """Mapped into memory, so a network holds only the vectors of the batch that it reads."""

    def __init__(self, path: Path):
        with pa.memory_map(str(path)) as source:
            self.table = pa.ipc.open_file(source).read_all()
        lists = column(self.table, "vector")
        self.entities, self.width = numbers(self.table, "entity"), lists.type.list_size
        self.vectors = lists.values.to_numpy().reshape(-1, self.width)
        self.order: np.ndarray | None = None  # of the vectors, where they are shuffled

    @classmethod
    def of(cls, model: Manifest) -> "EntityTable":
        return cls(model.parts[0].files[FILE].local())

    def has(self, entities: np.ndarray) -> np.ndarray:
        return look_up(self.entities, entities.ravel())[1].reshape(entities.shape)

    def raw(self, entities: np.ndarray) -> np.ndarray:
        """Zeros for one that has no vector."""
        rows, found = look_up(self.entities, entities.ravel())
        rows = rows * found if self.order is None else self.order[rows * found]
        return (self.vectors[rows] * found[:, None]).reshape(*entities.shape, self.width)

    def __getitem__(self, entities: np.ndarray) -> np.ndarray:
        """Centred, and with a mean square of 1, whichever method made them."""
        mean, spread = self._moments
        return (self.raw(entities) - mean) / spread * self.has(entities)[..., None]

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        some = self.vectors[:: 1 + len(self.vectors) // MEASURED_ROWS]
        return (mean := some.mean(axis=0)), np.maximum((some - mean).std(), np.float32(1e-12))
