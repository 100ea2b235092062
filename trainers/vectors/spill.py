"""Arrays that are written once and read in slices, in memory or in a file."""

import tempfile
import threading
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np


class Spill:
    """With a folder, arrays go to a file there that has no name, so that none is ever left behind.

    The file is read and not mapped, since mapped pages count as a process's memory.
    """

    def __init__(self, folder: Path | None):
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        self._file = folder and tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._lock, self._size = threading.Lock(), 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def keep(self, array: np.ndarray) -> Any:
        """What comes back gives an array when it is sliced."""
        if not self._file:
            return array
        with self._lock:
            self._file.seek(start := self._size)
            self._size += self._file.write(array.view(np.uint8).data)
        return _Spilled(self, start, len(array), array.dtype)

    def read(self, start: int, into: np.ndarray) -> np.ndarray:
        assert self._file
        with self._lock:
            self._file.seek(start)
            self._file.readinto(into.view(np.uint8).data)  # pyright: ignore
        return into


class _Spilled(NamedTuple):
    spill: Spill
    start: int
    size: int
    kind: np.dtype

    def __getitem__(self, wanted: slice) -> np.ndarray:  # pyright: ignore
        first, end, _ = wanted.indices(self.size)
        return self.spill.read(
            self.start + first * self.kind.itemsize, np.empty(end - first, self.kind)
        )
