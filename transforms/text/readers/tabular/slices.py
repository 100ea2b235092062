"""Slices of Arrow batches. One of views or of a dictionary holds its whole batch's strings."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from ...kernels.arrays import pc

_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def with_plain_dictionaries(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Their entries are cast once for the batch, and not again for each slice."""

    def plain(kind: Any) -> pa.DataType:
        if pa.types.is_dictionary(kind) and kind.value_type in _WITHOUT_VIEWS:
            return pa.dictionary(kind.index_type, _WITHOUT_VIEWS[kind.value_type], kind.ordered)
        return kind

    return _cast(batch, plain)


def self_contained(batch: pa.RecordBatch) -> pa.RecordBatch:
    """With only the strings of its own rows."""

    def plain(kind: Any) -> pa.DataType:
        return kind.value_type if pa.types.is_dictionary(kind) else _WITHOUT_VIEWS.get(kind, kind)

    return _cast(batch, plain)


def size_of(column: Any) -> int:
    """In bytes, as its rows hold it. Many may share one string, and most use few of the batch's."""
    kind = column.type
    if pa.types.is_struct(kind):
        return sum(map(size_of, column.flatten()))
    if pa.types.is_map(kind):
        column = column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    if isinstance(column.type, _LISTS):
        return size_of(column.flatten())
    if pa.types.is_dictionary(kind):
        if kind.value_type not in (pa.string(), pa.binary(), *_WITHOUT_VIEWS.values()):
            return column.indices.nbytes
        return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
    if _is_a_view(kind) and len(column):
        views = np.frombuffer(column.buffers()[1], np.int32, 4 * len(column), 16 * column.offset)
        return int(views[::4].sum())  # each starts with its length
    return column.nbytes


def _is_a_view(kind: pa.DataType) -> bool:
    return pa.types.is_string_view(kind) or pa.types.is_binary_view(kind)


def _cast(batch: pa.RecordBatch, leaf: Callable[[Any], pa.DataType]) -> pa.RecordBatch:
    def changed(field: Any) -> Any:
        kind = field.type
        if pa.types.is_struct(kind):
            return field.with_type(pa.struct([*map(changed, kind)]))
        if pa.types.is_map(kind):
            return field.with_type(pa.map_(changed(kind.key_field), changed(kind.item_field)))
        if isinstance(kind, _LISTS):
            item = changed(kind.value_field)
            return field if item == kind.value_field else field.with_type(pa.large_list(item))
        return field if isinstance(kind, pa.BaseExtensionType) else field.with_type(leaf(kind))

    schema = pa.schema(map(changed, batch.schema), batch.schema.metadata)
    return batch if schema == batch.schema else batch.cast(schema)
