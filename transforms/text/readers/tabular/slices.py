"""Measures and compacts slices of Arrow batches.

A slice of string views, or of a dictionary array, still refers to all of its batch's strings.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from ...kernels.arrays import pc

_PLAIN_TYPE_OF_VIEW = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def with_plain_dictionaries(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Casts dictionaries of views once for the batch, which saves doing so for every slice."""

    def convert(data_type: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(data_type) and data_type.value_type in _PLAIN_TYPE_OF_VIEW:
            value_type = _PLAIN_TYPE_OF_VIEW[data_type.value_type]
            return pa.dictionary(data_type.index_type, value_type, data_type.ordered)
        return data_type

    return _cast_leaves(batch, convert)


def self_contained(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Decodes dictionaries and views, so that the batch holds only the strings of its own rows."""

    def convert(data_type: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(data_type):
            return data_type.value_type
        return _PLAIN_TYPE_OF_VIEW.get(data_type, data_type)

    return _cast_leaves(batch, convert)


def size_of(column: pa.Array) -> int:
    """The bytes of a column once decoded. Rows may share a string, or use few of the batch's."""
    data_type = column.type
    if pa.types.is_struct(data_type):
        return sum(map(size_of, column.flatten()))
    if pa.types.is_map(data_type):
        column = column.cast(pa.list_(pa.struct([data_type.key_field, data_type.item_field])))
    if isinstance(column.type, _LIST_TYPES):
        return size_of(column.flatten())
    if pa.types.is_dictionary(data_type):
        if data_type.value_type not in (pa.string(), pa.binary(), *_PLAIN_TYPE_OF_VIEW.values()):
            return column.indices.nbytes
        return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
    if _is_view(data_type) and len(column):
        # Each view is four int32 values, of which the first is the string's length.
        views = np.frombuffer(
            column.buffers()[1], np.int32, count=4 * len(column), offset=16 * column.offset
        )
        return int(views[::4].sum())
    return column.nbytes


def _is_view(data_type: pa.DataType) -> bool:
    return pa.types.is_string_view(data_type) or pa.types.is_binary_view(data_type)


def _cast_leaves(
    batch: pa.RecordBatch, convert: Callable[[pa.DataType], pa.DataType]
) -> pa.RecordBatch:
    def convert_field(field: pa.Field) -> pa.Field:
        data_type = field.type
        if pa.types.is_struct(data_type):
            return field.with_type(pa.struct(list(map(convert_field, data_type))))
        if pa.types.is_map(data_type):
            key, item = convert_field(data_type.key_field), convert_field(data_type.item_field)
            return field.with_type(pa.map_(key, item))
        if isinstance(data_type, _LIST_TYPES):
            item = convert_field(data_type.value_field)
            return field if item == data_type.value_field else field.with_type(pa.large_list(item))
        if isinstance(data_type, pa.BaseExtensionType):
            return field
        return field.with_type(convert(data_type))

    schema = pa.schema(map(convert_field, batch.schema), batch.schema.metadata)
    return batch if schema == batch.schema else batch.cast(schema)
