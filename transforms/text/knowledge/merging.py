"""Merges the rows that share an id into one entity, and indexes the entities."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ....schemas.arrow import knowledge_tables as tables
from ..kernels.arrays import column, look_up, offsets_of, pc
from .base import block_starts, hash_keys, is_replaced, local_names


def number_rows(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Numbers distinct keys in order of appearance.

    Returns the number of each row's key, and the first row of each number.
    """
    order = np.argsort(keys, kind="stable")
    sorted_keys = keys[order]
    starts_run = np.diff(sorted_keys, prepend=~sorted_keys[:1]) != 0
    del sorted_keys  # This lowers the peak of memory.
    first_rows = order[starts_run]
    numbers = np.empty(len(keys), np.int32)
    numbers[np.sort(first_rows)] = np.arange(len(first_rows), dtype=np.int32)
    numbers[order] = numbers[first_rows][np.cumsum(starts_run, dtype=np.int32) - 1]
    return numbers, np.sort(first_rows)


def build_name_index(
    blocks: Sequence[pa.Table], alternative_ids: pa.Table
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted hashes of all unambiguous names, and the entity of each.

    Ids take precedence over alternative ids. Then come pages, names and the local names of IRIs.
    """
    keys = np.zeros(0, np.uint64)
    entities = np.zeros(0, np.int32)
    for field in ("id", "alternative_id", "page", "name", "local_name"):
        new_keys, new_entities = _sorted_keys(blocks, alternative_ids, field)
        # Key i is unique if it differs from both neighbours, which are edges i and i + 1.
        is_edge = np.ones(len(new_keys) + 1, np.bool_)
        is_edge[1:-1] = new_keys[1:] != new_keys[:-1]
        positions, is_taken = look_up(keys, new_keys)
        is_kept = is_edge[1:] & is_edge[:-1] & ~is_taken
        keys = np.insert(keys, positions[is_kept], new_keys[is_kept])
        entities = np.insert(entities, positions[is_kept], new_entities[is_kept])
    return keys, entities


def _sorted_keys(
    blocks: Sequence[pa.Table], alternative_ids: pa.Table, field: str
) -> tuple[np.ndarray, np.ndarray]:
    """The hashes of one field with their entities, except where it is empty or repeats the id."""
    if field == "alternative_id":
        keys = hash_keys(column(alternative_ids, "id"))
        order = np.argsort(keys)
        return keys[order], np.asarray(column(alternative_ids, "entity"))[order]
    keys = []
    entities = []
    for start, block in zip(block_starts(blocks), blocks, strict=False):
        ids = column(block, "id")
        names = local_names(ids) if field == "local_name" else column(block, field)
        is_useful = pc.not_equal(names, "")
        if field == "id":
            is_useful = pc.and_(is_useful, pa.array(~is_replaced(block, alternative_ids)))
        else:
            is_useful = pc.and_(is_useful, pc.not_equal(names, ids))
        keys.append(hash_keys(names.filter(is_useful)))
        entities.append((start + np.flatnonzero(np.asarray(is_useful, bool))).astype(np.int32))
    keys = np.concatenate(keys)
    order = np.argsort(keys)
    return keys[order], np.concatenate(entities)[order]


def merge_rows(rows: pa.Table, entities: np.ndarray) -> list[pa.Array]:
    """Returns the columns of the merged entities. `entities` numbers each row's, from 0.

    An entity keeps its first name, and its other names become aliases.
    """
    entity_count = int(entities.max(initial=-1)) + 1
    if not entity_count:
        return [pa.array([], field.type) for field in tables.ENTITIES]

    def first_non_empty(name: str) -> pa.Array:
        values = column(rows, name)
        # The rows are reversed, because the last assignment to an index wins.
        filled_rows = np.flatnonzero(np.asarray(pc.binary_length(values)))[::-1]
        chosen_rows = np.full(entity_count, -1)
        chosen_rows[entities[filled_rows]] = filled_rows
        return values.take(pa.array(chosen_rows, mask=chosen_rows < 0)).fill_null("")

    def union(lists: pa.Array, exclude: pa.Array | None = None) -> pa.Array:
        """Each entity's distinct, non-empty values, without its own entry of `exclude`."""
        values = lists.flatten()
        owners = entities[np.asarray(pc.list_parent_indices(lists))]
        pair_keys = hash_keys(values) + owners.astype(np.uint64)
        kept = np.sort(np.unique(pair_keys, return_index=True)[1])
        kept = kept[np.asarray(pc.binary_length(values))[kept] > 0]
        if exclude is not None:
            differs = pc.not_equal(values.take(kept), exclude.take(owners[kept]))
            kept = kept[np.asarray(differs, bool)]
        kept = kept[np.argsort(owners[kept], kind="stable")]
        offsets = offsets_of(np.bincount(owners[kept], minlength=entity_count))
        return pa.LargeListArray.from_arrays(offsets, values.take(kept))

    ids = first_non_empty("id")
    names = first_non_empty("name")
    names = pc.if_else(pc.equal(names, ""), _names_from_ids(ids), names)
    aliases = union(_names_and_aliases(rows), exclude=names)
    type_lists = union(pc.split_pattern(column(rows, "type"), "|"))
    types = pc.binary_join(type_lists, pa.scalar("|", pa.large_string()))
    merged = [ids, names, aliases, types, first_non_empty("description"), first_non_empty("page")]
    return [array.cast(field.type) for array, field in zip(merged, tables.ENTITIES, strict=True)]


def _names_and_aliases(rows: pa.Table) -> pa.Array:
    """For each row, a list of its name and then its aliases."""
    aliases = column(rows, "aliases")
    owners = np.concatenate([np.arange(len(rows)), np.asarray(pc.list_parent_indices(aliases))])
    values = pa.concat_arrays([column(rows, "name"), aliases.flatten()])
    order = np.argsort(owners, kind="stable")
    return pa.LargeListArray.from_arrays(offsets_of(np.bincount(owners)), values.take(order))


def _names_from_ids(ids: pa.Array) -> pa.Array:
    return pc.replace_substring(local_names(ids), "_", " ")
