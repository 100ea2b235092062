"""Where steps write their files, and the cache of their finished calls."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...schemas.errors import explaining_a_full_disk
from ...schemas.storage.atomic import fsync_file
from ...schemas.storage.paths import Location, locate
from ...schemas.workspace.artifacts import STAGE_VERSIONS, File, Manifest, Part, fingerprint
from ..text.kernels.arrays import column

# A step takes an element, its further arguments and a `PartWriter`, and yields parts.
Step = Callable[..., Iterable[Part]]

CACHE_FOLDER = "receipts"  # in each stage's folder, with one entry for each call of a step


class Unkeyed:
    """An argument that is left out of a call's cache key."""

    @property
    def uses_gpu(self) -> bool:
        """Whether a call with this argument should get a GPU, where the cluster has one."""
        return False

    def accepts(self, parts: list[Part]) -> bool:
        """Whether the cached result of the call is valid for this argument."""
        return True


class SharedArguments:
    """What all calls of a step are given after their element.

    They may list every part of the corpus, so they are hashed once, and sent to a node once.
    """

    def __init__(self, *values: Any):
        self.values = values
        self.unkeyed = [value for value in values if isinstance(value, Unkeyed)]
        self.digest = fingerprint([value for value in values if not isinstance(value, Unkeyed)])


class PartWriter:
    """Writes the files of one call of a step."""

    def __init__(self, folder: Location, key: str):
        self.folder = folder
        self.key = key
        self.written: list[Location] = []

    def table(self, name: str, schema: pa.Schema, *columns: Any) -> dict[str, File]:
        """An uncompressed Arrow file of one batch, so that readers can map it and copy nothing."""
        arrays = [
            values if isinstance(values, pa.Array) else pa.array(values, field.type)
            for values, field in zip(columns, schema, strict=True)
        ]

        def fill(path: Path) -> None:
            with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_file(sink, schema) as file:
                file.write_batch(pa.record_batch(arrays, schema=schema))

        return {name: self._write(f"{name}-{self.key}-{len(self.written)}.arrow", fill)}

    def whole(self, name: str, table: pa.Table) -> dict[str, File]:
        """Writes an existing table under its own schema."""
        columns = (column(table, column_name) for column_name in table.column_names)
        return self.table(name, table.schema, *columns)

    def text(self, name: str, text: str) -> dict[str, File]:
        return {name: self._write(name, lambda path: path.write_bytes(text.encode()))}

    def compressed(self, name: str, data: bytes) -> dict[str, File]:
        def fill(path: Path) -> None:
            with pa.output_stream(str(path), "lz4") as sink:
                sink.write(data)

        return {name: self._write(f"{name}-{self.key}-{len(self.written)}.lz4", fill)}

    def _write(self, name: str, fill: Callable[[Path], object]) -> File:
        self.written.append(self.folder / name)
        return File.write(self.folder / name, fill)


class Store:
    """A folder or a URL that all workers can reach.

    Each call of a step leaves a cache entry under a hash of its inputs, and is not made again while
    its files are intact. So a new source costs only its own share, and a killed stage resumes.
    """

    def __init__(self, root: str | Location, artifact: str | None = None):
        """New files go to `root/STAGE/artifact`, or else to one folder for each call."""
        self.root = locate(root)
        self.artifact = artifact
        # The names of the cache entries that a stage read or wrote, set by whatever ran the stage.
        self.used: set[str] = set()

    def call(
        self,
        stage: str,
        step: Step,
        element: Any,
        shared: SharedArguments,
        cpu_slot: AbstractContextManager[object] | None = None,
    ) -> list[Part]:
        """Calls a step unless it is cached. `cpu_slot` is released before the files are synced."""
        entry = self.root / cache_entry_name(stage, step, element, shared)
        cached = _read_cache_entry(entry, shared)
        if cached is not None:
            return cached
        key = entry.name.removesuffix(".json")
        writer = PartWriter(self.root / stage / (self.artifact or key), key)
        with explaining_a_full_disk(self.root):
            with cpu_slot or nullcontext():
                parts = list(step(element, *shared.values, writer))
            for path in writer.written:
                if isinstance(path, Path):
                    fsync_file(path)
            # An entry that a power cut loses only costs its work again.
            Manifest(stage, key, settings={}, inputs={}, parts=parts).write(entry, sync=False)
        return parts

    def is_cached(self, stage: str, step: Step, element: Any, shared: SharedArguments) -> bool:
        entry = self.root / cache_entry_name(stage, step, element, shared)
        return _read_cache_entry(entry, shared) is not None

    def usage_markers(self, stage: str) -> Location:
        """The folder in which a remote runner's workers name the cache entries that they used."""
        return self.root / stage / f"{self.artifact}" / "used"


def cache_entry_name(stage: str, step: Step, element: Any, shared: SharedArguments) -> str:
    """The path of a call's cache entry, relative to the store's root."""
    key = fingerprint(stage, STAGE_VERSIONS[stage], step.__name__, element, shared.digest)
    return f"{stage}/{CACHE_FOLDER}/{key}.json"


def _read_cache_entry(entry: Location, shared: SharedArguments) -> list[Part] | None:
    manifest = Manifest.read(entry)
    if not manifest:
        return None
    is_valid = all(argument.accepts(manifest.parts) for argument in shared.unkeyed)
    return manifest.parts if is_valid else None
