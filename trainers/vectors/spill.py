"""Arrays that are written once and read in slices, in memory or in a file."""

import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np


class Spill:
    """With a folder, arrays go to a file there that has no name, so that none is ever left behind.

    The file is read and not mapped, since mapped pages count as a process's memory.
    """

    def __init__(self, folder: Path | None):
        self._file = None
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        self._file_size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def store(self, array: np.ndarray) -> "np.ndarray | SpilledArray":
        if not self._file:
            return array
        with self._lock:
            byte_start = self._file_size
            self._file.seek(byte_start)
            self._file_size += self._file.write(array.view(np.uint8).data)
        return SpilledArray(self, byte_start, len(array), array.dtype)

    def read(self, byte_start: int, into: np.ndarray) -> np.ndarray:
        assert self._file
        with self._lock:
            self._file.seek(byte_start)
            self._file.readinto(into.view(np.uint8).data)
        return into


@dataclass(frozen=True)
class SpilledArray:
    """Slicing it reads that part from the file."""

    spill: Spill
    byte_start: int
    length: int
    dtype: np.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, end, _ = rows.indices(self.length)
        byte_start = self.byte_start + start * self.dtype.itemsize
        return self.spill.read(byte_start, np.empty(end - start, self.dtype))
