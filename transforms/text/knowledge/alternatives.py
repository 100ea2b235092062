"""Follows old and alternative ids to the entities that have them now."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from ....schemas.arrow import knowledge_tables as tables
from ..kernels.arrays import pc


def resolve_alternatives(rows: pa.Table, blocks: Sequence[pa.Table]) -> pa.Table:
    """Turns RAW_ALTERNATIVE_IDS into ALTERNATIVE_IDS. An id that leads to no entity is dropped."""
    entities = pa.concat_tables(block.select(["id", "name"]) for block in blocks)
    # A retired entity has no name. It keeps its number, but its id is no longer a current one.
    current_ids = pc.if_else(pc.equal(entities["name"], ""), None, entities["id"])
    rows = rows.filter(pc.not_equal(rows["id"], rows["current"]))
    rows = rows.append_column("entity", pc.index_in(rows["current"], current_ids))
    direct = rows.select(["id", "entity"]).drop_null().cast(tables.ALTERNATIVE_IDS)
    pairs = pa.concat_tables([direct, _follow_chains(rows)])
    distinct = pairs.group_by(["id", "entity"]).aggregate([])
    return distinct.sort_by([("entity", "ascending"), ("id", "ascending")])


def _follow_chains(rows: pa.Table) -> pa.Table:
    """Resolves the rows that have no `entity`, because their replacement was replaced in turn."""
    unresolved = rows.filter(pc.is_null(rows["entity"]))
    successors: dict[str, list[tuple[str, int | None]]] = defaultdict(list)
    for row in rows.filter(pc.is_in(rows["id"], unresolved["current"])).to_pylist():
        successors[row["id"]].append((row["current"], row["entity"]))

    pairs = []
    for row in unresolved.to_pylist():
        chain = [row["current"]]
        for id in chain:  # The chain grows as it is walked.
            for successor, entity in successors[id]:
                if entity is not None:
                    pairs.append({"id": row["id"], "entity": entity})
                elif successor not in chain:
                    chain.append(successor)
    return pa.Table.from_pylist(pairs, tables.ALTERNATIVE_IDS)
