"""`entities.arrow`: a model's entity vectors, by the knowledge base's numbers."""

import copy
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from ....schemas.workspace.artifacts import Manifest
from ....transforms.text.kernels.arrays import column, look_up, numbers

ENTITIES_FILE = "entities.arrow"
RELATIONS_FILE = "relations.safetensors"
MAX_SAMPLED_ROWS = 100_000  # from which the mean and the standard deviation are estimated


def write_entity_table(path: Path, columns: Mapping[str, object], vectors: np.ndarray) -> None:
    values = pa.array(np.ascontiguousarray(vectors, np.float32).ravel())
    lists = pa.FixedSizeListArray.from_arrays(values, vectors.shape[1])
    batch = pa.record_batch({**columns, "vector": lists})
    with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_file(sink, batch.schema) as file:
        file.write_batch(batch)


class EntityTable:
    """The table is memory-mapped, so a network holds only the vectors of its current batch."""

    def __init__(self, path: Path):
        with pa.memory_map(str(path)) as source:
            self.table = pa.ipc.open_file(source).read_all()
        lists = column(self.table, "vector")
        self.entities = numbers(self.table, "entity")  # sorted
        self.width = lists.type.list_size
        self.vectors = lists.values.to_numpy().reshape(-1, self.width)
        self._permutation: np.ndarray | None = None

    @classmethod
    def of(cls, model: Manifest) -> "EntityTable":
        return cls(model.parts[0].files[ENTITIES_FILE].local())

    def shuffled(self, seed: int) -> "EntityTable":
        """Returns a view in which the vectors are assigned to the entities at random."""
        view = copy.copy(self)
        view._permutation = np.random.default_rng(seed).permutation(len(self.entities))
        return view

    def has(self, entities: np.ndarray) -> np.ndarray:
        _, has_vector = look_up(self.entities, entities.ravel())
        return has_vector.reshape(entities.shape)

    def raw(self, entities: np.ndarray) -> np.ndarray:
        """Returns the vectors as they are stored, and zeros for an entity that has none."""
        rows, has_vector = look_up(self.entities, entities.ravel())
        rows[~has_vector] = 0
        if self._permutation is not None:
            rows = self._permutation[rows]
        vectors = self.vectors[rows]
        vectors[~has_vector] = 0
        return vectors.reshape(*entities.shape, self.width)

    def __getitem__(self, entities: np.ndarray) -> np.ndarray:
        """Returns the vectors centred and with a mean square of 1, whichever method made them."""
        mean, deviation = self._moments
        vectors = (self.raw(entities) - mean) / deviation
        vectors[~self.has(entities)] = 0
        return vectors

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        sample = self.vectors[:: 1 + len(self.vectors) // MAX_SAMPLED_ROWS]
        mean = sample.mean(axis=0)
        return mean, np.maximum((sample - mean).std(), np.float32(1e-12))
