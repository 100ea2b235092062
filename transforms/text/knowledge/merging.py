"""Makes one entity of the rows that share an id."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ....schemas.arrow import knowledge_tables as tables
from ..kernels.arrays import column, look_up, offsets_of, pc
from .base import iri_ends, keys_of


def number_rows(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's number, in order of appearance, and the place where each number first stands."""
    order = np.argsort(keys, kind="stable")
    is_first = np.diff(ranked := keys[order], prepend=~ranked[:1]) != 0
    del ranked
    firsts = order[is_first]
    numbers = np.empty(len(keys), np.int32)
    numbers[np.sort(firsts)] = np.arange(len(firsts), dtype=np.int32)
    numbers[order] = numbers[firsts][np.cumsum(is_first, dtype=np.int32) - 1]
    return numbers, np.sort(firsts)


def index_of(blocks: Sequence[pa.Table]) -> tuple[np.ndarray, np.ndarray]:
    """The sorted keys of what names one entity alone, and their entities."""
    keys, entities = np.zeros(0, np.uint64), np.zeros(0, np.int32)
    firsts = offsets_of(np.array([len(block) for block in blocks]))
    for field in ("id", "page", "name", "end"):
        new, owners = [], []
        for first, block in zip(firsts, blocks, strict=False):
            ids = column(block, "id")
            names = iri_ends(ids) if field == "end" else column(block, field)
            own = pc.and_(pc.not_equal(names, ""), field == "id" or pc.not_equal(names, ids))
            new.append(keys_of(names.filter(own)))
            owners.append((first + np.flatnonzero(np.asarray(own, bool))).astype(np.int32))
        order = np.argsort(new := np.concatenate(new))
        new, owners = new[order], np.concatenate(owners)[order]
        differs = np.concatenate([[True], new[1:] != new[:-1], [True]])[: len(new) + 1]
        places, taken = look_up(keys, new)
        kept = differs[1:] & differs[:-1] & ~taken
        keys = np.insert(keys, places[kept], new[kept])
        entities = np.insert(entities, places[kept], owners[kept])
    return keys, entities


def merge_rows(rows: pa.Table, entities: np.ndarray) -> list[pa.Array]:
    """`entities` count from 0. The first name stays, and all others become aliases."""
    if not (size := int(entities.max(initial=-1)) + 1):
        return [pa.array([], field.type) for field in tables.ENTITIES]

    def first(name: str) -> pa.Array:
        values = column(rows, name)
        filled = np.flatnonzero(np.asarray(pc.binary_length(values)))[::-1]
        chosen = np.full(size, -1)
        chosen[entities[filled]] = filled
        return values.take(pa.array(chosen, mask=chosen < 0)).fill_null("")

    def distinct(lists: pa.Array, but: pa.Array | None = None) -> pa.Array:
        values, owners = lists.flatten(), entities[np.asarray(pc.list_parent_indices(lists))]
        keys = keys_of(values) + owners.astype(np.uint64)
        kept = np.sort(np.unique(keys, return_index=True)[1])
        kept = kept[np.asarray(pc.binary_length(values))[kept] > 0]
        if but is not None:
            kept = kept[np.asarray(pc.not_equal(values.take(kept), but.take(owners[kept])), bool)]
        kept = kept[np.argsort(owners[kept], kind="stable")]
        offsets = offsets_of(np.bincount(owners[kept], minlength=size))
        return pa.LargeListArray.from_arrays(offsets, values.take(kept))

    ids, names = first("id"), first("name")
    names = pc.if_else(pc.equal(names, ""), _name_in(ids), names)
    bar: Any = pa.scalar("|", pa.large_string())
    types = pc.binary_join(distinct(pc.split_pattern(column(rows, "type"), "|")), bar)
    aliases = distinct(_with_names(rows), names)
    merged = [ids, names, aliases, types, first("description"), first("page")]
    return [array.cast(field.type) for array, field in zip(merged, tables.ENTITIES, strict=True)]


def _with_names(rows: pa.Table) -> pa.Array:
    aliases = column(rows, "aliases")
    owners = np.concatenate([np.arange(len(rows)), np.asarray(pc.list_parent_indices(aliases))])
    values = pa.concat_arrays([column(rows, "name"), aliases.flatten()])
    order = np.argsort(owners, kind="stable")
    return pa.LargeListArray.from_arrays(offsets_of(np.bincount(owners)), values.take(order))


def _name_in(ids: pa.Array) -> pa.Array:
    return pc.replace_substring(iri_ends(ids), "_", " ")
