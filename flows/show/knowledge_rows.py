"""Turns entities, mentions and anchors into readable rows."""

from collections.abc import Iterator
from functools import cache, lru_cache, partial

import numpy as np
import pyarrow as pa

from ...schemas.workspace.artifacts import Manifest, Part
from ...transforms.text.knowledge.base import KnowledgeBase
from ...transforms.text.linking.linker import describe_mentions
from ...transforms.text.words.lines import vocabulary_of
from .document_rows import name_of
from .tables import OpenInput, Row, iter_rows

BATCH_ROWS = 512


def entity_rows(manifest: Manifest, _: OpenInput) -> Iterator[Row]:
    """The rows have `parents` and `alternative_ids` only if some entity does."""
    base = KnowledgeBase(manifest.parts[0])
    # `searchsorted` would copy an array of another type or layout on every call.
    children, parents = np.ascontiguousarray(base.parent_pairs().T, np.int64)
    id_owners = np.asarray(base.alternative_ids["entity"], np.int64)
    rows = (row for block in base.blocks for row in iter_rows(block.drop_columns("page")))
    for entity, row in enumerate(rows):
        if len(children):
            start, end = children.searchsorted([entity, entity + 1])
            row["parents"] = base.take(parents[start:end], "id")["id"].to_pylist()
        if len(id_owners):
            start, end = id_owners.searchsorted([entity, entity + 1])
            row["alternative_ids"] = base.alternative_ids["id"][start:end].to_pylist()
        yield row


def mention_rows(manifest: Manifest, open_input: OpenInput) -> Iterator[Row]:
    """Without a knowledge base, a mention's entity is the title that its wiki link leads to."""
    base = KnowledgeBase(manifest.parts[0])
    parts = manifest.parts_with("linked") or manifest.parts
    for part, source in zip(parts, open_input("documents").parts, strict=True):
        yield from _partition_mentions(part, source.table("documents"), base)


def _partition_mentions(part: Part, documents: pa.Table, base: KnowledgeBase) -> Iterator[Row]:
    document_name = cache(partial(name_of, documents))
    document_text = lru_cache(1)(lambda row: documents["text"][row].as_py())
    is_linked = "linked" in part.files
    table = part.table("linked" if is_linked else "mentions")
    for start in range(0, len(table), BATCH_ROWS):
        batch = table.slice(start, BATCH_ROWS)
        if is_linked:
            rows = [link._asdict() for link in describe_mentions(batch, base, document_text)]
        else:
            rows = batch.drop_columns("document").to_pylist()
        for document, row in zip(batch["document"].to_pylist(), rows, strict=True):
            yield {"document": document_name(document)} | row


def anchor_rows(manifest: Manifest, open_input: OpenInput) -> Iterator[Row]:
    words = vocabulary_of(open_input("lines").parts[0])[0].to_pylist()
    base = KnowledgeBase(open_input("mentions").parts[0])
    for part in manifest.parts:
        for batch in part.table("anchors").to_batches(BATCH_ROWS):
            entities = base.take(np.asarray(batch["entity"]), "id")["id"].to_pylist()
            for entity, row in zip(entities, batch.to_pylist(), strict=True):
                yield {
                    "entity": entity,
                    "before": [words[word] for word in row["before"]],
                    "after": [words[word] for word in row["after"]],
                }
