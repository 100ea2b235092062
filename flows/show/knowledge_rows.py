"""Entities and mentions as rows that a person can read."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from ...schemas.workspace.artifacts import Manifest
from ...transforms.text.knowledge.base import KnowledgeBase
from ...transforms.text.linking.linker import describe
from ...transforms.text.words.lines import vocabulary_of
from .document_rows import name_of

Row = dict[str, Any]
Inputs = Callable[[str], Manifest]
AT_ONCE = 512


def entity_rows(manifest: Manifest, _: Inputs) -> Iterator[Row]:
    for block in KnowledgeBase(manifest.parts[0]).blocks:
        for batch in block.drop_columns("page").to_batches(AT_ONCE):
            yield from batch.to_pylist()


def mention_rows(manifest: Manifest, inputs: Inputs) -> Iterator[Row]:
    """With no knowledge base, an entity is the title that a wiki's link leads to."""
    base = KnowledgeBase(manifest.parts[0])
    parts = manifest.having("linked") or manifest.parts
    for part, pages in zip(parts, inputs("documents").parts, strict=True):
        documents = pages.table("documents")
        name = cache(partial(name_of, documents))
        text_of = lru_cache(1)(lambda row, texts=documents["text"]: texts[row].as_py())
        table = part.table("linked" if "linked" in part.files else "mentions")
        for at in range(0, len(table), AT_ONCE):
            some = table.slice(at, AT_ONCE)
            rows = some.to_pylist()
            if "linked" in part.files:
                rows = [link._asdict() for link in describe(some, base, text_of)]
            for document, row in zip(some["document"].to_pylist(), rows, strict=True):
                yield {"document": None} | row | {"document": name(document)}


def anchor_rows(manifest: Manifest, inputs: Inputs) -> Iterator[Row]:
    words = vocabulary_of(inputs("lines").parts[0])[0].to_pylist()
    base = KnowledgeBase(inputs("mentions").parts[0])
    for batch in (b for part in manifest.parts for b in part.table("anchors").to_batches(AT_ONCE)):
        ids = base.take(np.asarray(batch["entity"]), "id")["id"].to_pylist()
        for id, row in zip(ids, batch.to_pylist(), strict=True):
            yield {"entity": id} | {
                s: [words[word] for word in row[s]] for s in ("before", "after")
            }
