"""Where steps write, and how finished work is found again."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...schemas.errors import explaining_a_full_disk
from ...schemas.storage.atomic import flush
from ...schemas.storage.paths import Location, locate
from ...schemas.workspace.artifacts import STAGE_VERSIONS, File, Manifest, Part, fingerprint
from ..text.kernels.arrays import column

# A step takes an element, its further arguments and a Writer, and yields parts.
Step = Callable[..., Iterable[Part]]


class Unkeyed:
    """An argument that is no part of a call's key. It says itself whether earlier work stands."""

    def accepts(self, parts: list[Part]) -> bool:
        return True


class PartWriter:
    """Writes the files of one call of a step."""

    def __init__(self, folder: Location, key: str):
        self.folder, self.key = folder, key
        self.written: list[Location] = []

    def table(self, name: str, schema: pa.Schema, *columns: Any) -> dict[str, File]:
        """An uncompressed Arrow file of one batch, so that readers can map it and copy nothing."""
        arrays = [
            column if isinstance(column, pa.Array) else pa.array(column, field.type)
            for column, field in zip(columns, schema, strict=True)
        ]

        def fill(path: Path) -> None:
            with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_file(sink, schema) as file:
                file.write_batch(pa.record_batch(arrays, schema=schema))

        return {name: self._write(f"{name}-{self.key}-{len(self.written)}.arrow", fill)}

    def whole(self, name: str, table: pa.Table) -> dict[str, File]:
        return self.table(name, table.schema, *(column(table, n) for n in table.column_names))

    def text(self, name: str, text: str) -> dict[str, File]:
        return {name: self._write(name, lambda path: path.write_bytes(text.encode()))}

    def packed(self, name: str, data: bytes) -> dict[str, File]:
        def fill(path: Path) -> None:
            with pa.output_stream(str(path), "lz4") as sink:
                sink.write(data)

        return {name: self._write(f"{name}-{self.key}-{len(self.written)}.lz4", fill)}

    def _write(self, name: str, fill: Callable[[Path], object]) -> File:
        self.written.append(self.folder / name)
        return File.write(self.folder / name, fill)


class Store:
    """A folder or a URL that all workers can reach.

    Each call of a step leaves a receipt under a hash of its inputs, and is not made again while
    its files are intact. So a new source costs only its own share, and a killed stage goes on.
    """

    def __init__(self, root: str | Location, artifact: str | None = None):
        """New files go to `root/STAGE/artifact`, or else to one folder for each call."""
        self.root, self.artifact = locate(root), artifact
        self.used: set[str] = set()  # receipts, as whoever ran the stage has heard of them

    def call(
        self,
        stage: str,
        step: Step,
        *arguments: Any,
        turn: AbstractContextManager[Any] | None = None,
    ) -> list[Part]:
        """`turn` is held while the step works, and not while the disk catches up."""
        receipt = self.root / name_of_receipt(stage, step, *arguments)
        if (done := _done(receipt, arguments)) is not None:
            return done
        key = receipt.name.removesuffix(".json")
        writer = PartWriter(self.root / stage / (self.artifact or key), key)
        with explaining_a_full_disk(self.root):
            with turn or nullcontext():
                parts = list(step(*arguments, writer))
            for path in writer.written:
                if isinstance(path, Path):
                    flush(path)
            # A receipt that a power cut loses only costs its work again.
            Manifest(stage, key, {}, {}, parts).write(receipt, sync=False)
        return parts

    def has_done(self, stage: str, step: Step, *arguments: Any) -> bool:
        return _done(self.root / name_of_receipt(stage, step, *arguments), arguments) is not None

    def marks(self, stage: str) -> Location:
        """Where a runner's workers say which receipts they have used."""
        return self.root / stage / f"{self.artifact}" / "used"


def name_of_receipt(stage: str, step: Step, *arguments: Any) -> str:
    keyed = [argument for argument in arguments if not isinstance(argument, Unkeyed)]
    key = fingerprint(stage, STAGE_VERSIONS[stage], step.__name__, keyed)
    return f"{stage}/receipts/{key}.json"


def _done(receipt: Location, arguments: tuple[Any, ...]) -> list[Part] | None:
    if not (done := Manifest.read(receipt)):
        return None
    judges = (argument for argument in arguments if isinstance(argument, Unkeyed))
    return done.parts if all(judge.accepts(done.parts) for judge in judges) else None
