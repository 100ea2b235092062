"""safetensors files, a slice at a time. The library would hold a second copy of everything."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from safetensors import safe_open

SLICE_VALUES = 4 << 20


@dataclass(frozen=True)
class Reordered:
    """`array[rows]`, without the copy."""

    array: np.ndarray
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.array.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, wanted: slice) -> np.ndarray:
        return self.array[self.rows[wanted]]

    def __setitem__(self, wanted: slice, values: np.ndarray) -> None:
        self.array[self.rows[wanted]] = values


def slices(shape: tuple[int, ...]) -> Iterator[slice]:
    rows = max(1, SLICE_VALUES // max(1, math.prod(shape[1:])))
    return (slice(start, min(start + rows, shape[0])) for start in range(0, shape[0], rows))


class Outline(NamedTuple):
    """Of an array that is still to come."""

    shape: tuple[int, ...]
    dtype: np.dtype


def write_header(
    file: BinaryIO, arrays: Mapping[str, Any], metadata: dict[str, str]
) -> dict[str, int]:
    """Gives where in the file each array is to start, in order."""
    header: dict[str, Any] = {"__metadata__": metadata}
    names, size = sorted(arrays, key=lambda name: -arrays[name].dtype.itemsize), 0  # for alignment
    for name in names:
        shape, kind = arrays[name].shape, arrays[name].dtype
        code = "BOOL" if kind.kind == "b" else f"{kind.kind.upper()}{8 * kind.itemsize}"
        offsets = [size, size := size + math.prod(shape) * kind.itemsize]
        header[name] = {"dtype": code, "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    start = file.write(len(text).to_bytes(8, "little") + text)
    return {name: start + header[name]["data_offsets"][0] for name in names}


def write_tensors(path: Path, arrays: Mapping[str, Any], metadata: dict[str, str]) -> None:
    with path.open("wb") as file:
        for array in map(arrays.__getitem__, write_header(file, arrays, metadata)):
            for part in slices(array.shape) if array.shape else [...]:
                file.write(array[part].tobytes())


def map_tensors(path: Path) -> dict[str, np.ndarray]:
    """Arrays of numbers, which are read from the disk as they are used."""
    data, arrays = np.asarray(np.memmap(path, np.uint8, "r")), {}
    start = 8 + int(data[:8].view("<u8")[0])
    for name, about in json.loads(data[8:start].tobytes()).items():
        if name != "__metadata__":
            (first, last), code = about["data_offsets"], about["dtype"]
            kind = f"<{code[0].lower()}{int(code[1:]) // 8}"
            arrays[name] = data[start + first : start + last].view(kind).reshape(about["shape"])
    return arrays


def rows_in(path: Path, name: str) -> int:
    with safe_open(path, "np") as file:
        return file.get_slice(name).get_shape()[0]


def read_into(path: Path, arrays: Mapping[str, Any]) -> None:
    for name, array in arrays.items():
        for part in slices(array.shape):
            with safe_open(path, "np") as file:  # closing it lets go of the pages that were read
                array[part] = file.get_slice(name)[part]
