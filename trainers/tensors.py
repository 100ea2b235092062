"""Reads and writes safetensors files a slice at a time. The library would copy every array."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from safetensors import safe_open

SLICE_VALUES = 4 << 20
HEADER_START = 8  # A file opens with the length of its JSON header, as a 64-bit integer.


@dataclass(frozen=True)
class Reordered:
    """A view of `array[rows]` that can be read and written in slices, without the copy."""

    array: np.ndarray
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.array.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, index: slice) -> np.ndarray:
        return self.array[self.rows[index]]

    def __setitem__(self, index: slice, values: np.ndarray) -> None:
        self.array[self.rows[index]] = values


class ArraySpec(NamedTuple):
    """The shape and dtype of an array whose values will be written later."""

    shape: tuple[int, ...]
    dtype: np.dtype


Sliceable = np.ndarray | Reordered


def slices(shape: tuple[int, ...]) -> Iterator[slice]:
    """Cuts an array's first axis into slices of about `SLICE_VALUES` values."""
    rows = max(1, SLICE_VALUES // max(1, math.prod(shape[1:])))
    return (slice(start, min(start + rows, shape[0])) for start in range(0, shape[0], rows))


def write_header(
    file: BinaryIO, arrays: Mapping[str, Sliceable | ArraySpec], metadata: dict[str, str]
) -> dict[str, int]:
    """Returns the offset in the file at which each array must start, in rising order."""
    # With the widest dtypes first, every array is aligned.
    names = sorted(arrays, key=lambda name: -arrays[name].dtype.itemsize)
    header: dict[str, object] = {"__metadata__": metadata}
    starts = {}
    end = 0
    for name in names:
        array = arrays[name]
        starts[name] = end
        end += math.prod(array.shape) * array.dtype.itemsize
        header[name] = {
            "dtype": _dtype_code(array.dtype),
            "shape": array.shape,
            "data_offsets": [starts[name], end],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    data_start = file.write(len(text).to_bytes(HEADER_START, "little") + text)
    return {name: data_start + start for name, start in starts.items()}


def write_tensors(path: Path, arrays: Mapping[str, Sliceable], metadata: dict[str, str]) -> None:
    with path.open("wb") as file:
        for name in write_header(file, arrays, metadata):
            array = arrays[name]
            if array.shape:
                for rows in slices(array.shape):
                    file.write(array[rows].tobytes())
            else:
                file.write(np.asarray(array).tobytes())


def map_tensors(path: Path) -> dict[str, np.ndarray]:
    """Memory-maps a file's arrays, which must be numeric and not boolean."""
    content = np.asarray(np.memmap(path, np.uint8, "r"))
    data_start = HEADER_START + int(content[:HEADER_START].view("<u8")[0])
    header = json.loads(content[HEADER_START:data_start].tobytes())
    header.pop("__metadata__", None)
    data = content[data_start:]
    arrays = {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        arrays[name] = data[start:end].view(_numeric_dtype(entry["dtype"])).reshape(entry["shape"])
    return arrays


def stored_row_count(path: Path, name: str) -> int:
    with safe_open(path, "np") as file:
        return file.get_slice(name).get_shape()[0]


def read_into(path: Path, arrays: Mapping[str, Sliceable]) -> None:
    for name, array in arrays.items():
        for rows in slices(array.shape):
            with safe_open(path, "np") as file:  # Closing it releases the pages that were read.
                array[rows] = file.get_slice(name)[rows]


def _dtype_code(dtype: np.dtype) -> str:
    return "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"


def _numeric_dtype(code: str) -> np.dtype:
    """From a code such as `F32`, which gives the size in bits."""
    return np.dtype(f"<{code[0].lower()}{int(code[1:]) // 8}")
