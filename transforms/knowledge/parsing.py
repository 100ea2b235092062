"""The steps that turn a knowledge base's files into blocks of rows. They import no Beam."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from ...schemas.arrow import knowledge_tables as tables
from ...schemas.arrow.tables import Split
from ...schemas.errors import TextmillError
from ...schemas.sources.knowledge_files import TableFile
from ...schemas.workspace.artifacts import Part
from ..engine.store import PartWriter
from ..text.kernels.arrays import pc
from ..text.knowledge.base import KnowledgeBase, keys_of
from ..text.knowledge.items import Entity, Statement
from ..text.knowledge.reading import read_claims, read_items
from ..text.knowledge.records import Opened

BLOCK_ROWS = 100_000


def parse_table(
    task: tuple[int, TableFile], language: str, ends_are_entities: bool, out: PartWriter
) -> Iterator[Part]:
    """Blocks of `rows` and `statements`. The last part has the file's counters and notes."""
    (number, file), passed_over, found = task, Counter[str](), 0
    describes = file.key == "entities" or ends_are_entities
    place = Part(number, file.table.path)
    with Opened(file.key, file.table) as opened:
        items = read_items(opened, language)
        while block := list(islice(items, BLOCK_ROWS)):
            rows = [item for item in block if isinstance(item, Entity)]
            statements = [item for item in block if isinstance(item, Statement)]
            passed_over.update(item for item in block if isinstance(item, str))
            if not describes:
                passed_over["labels_among_triples"] += len(rows)
                rows = []
            if ends_are_entities:
                ends = dict.fromkeys(end for each in statements for end in (each.head, each.tail))
                rows += map(Entity, ends)
            found += len(rows) + len(statements)
            files = _write("rows", tables.ENTITIES, rows, out)
            files |= _write("statements", tables.STATEMENTS, statements, out)
            yield place.holding(
                files,
                split=Split[file.table.split.upper()],
                synonyms=file.table.synonyms,
                has_prefix=file.table.id_prefix is not None,
            )
            place = replace(place, index=place.index + 1)
    if not found:
        lack = f" None has a label in {language!r} (knowledge.language)." * bool(+passed_over)
        raise TextmillError(f"{file.table.path} has no {file.key}.{lack}")
    yield replace(place.holding({}, **+passed_over), notes=opened.notes)


def parse_claims(
    task: tuple[int, TableFile], base: Part, prefixes: list[str], out: PartWriter
) -> Iterator[Part]:
    """Blocks of the mentions that the user's linker wrote."""
    (number, file), index = task, 0
    with Opened(file.key, file.table) as opened:
        claims = read_claims(opened)
        while block := list(islice(claims, BLOCK_ROWS)):
            names, starts, ends, ids, texts, lines = zip(*block, strict=True)
            keys = keys_of(pa.array(names))
            entities = KnowledgeBase(base).find(pa.array(ids))
            if file.table.id_prefix is None:
                refuse_bare_ids(pa.array(ids), KnowledgeBase(base), prefixes, file.table.path)
            table = pa.table([keys, starts, ends, entities, texts, lines], schema=tables.CLAIMS)
            files = out.whole("claims", table.take(np.argsort(keys, kind="stable")))
            unknown = [at for at in np.flatnonzero(entities < 0).tolist() if ids[at]]
            counts = {"claims": len(block), "mentions_of_unknown_entities": len(unknown)}
            notes = [f"{file.table.path}, line {lines[at]}: {ids[at]!r}" for at in unknown[:1]]
            yield Part(number, file.table.path, index, files, counts, notes)
            index += 1
    if not index:
        raise TextmillError(f"{file.table.path} has no mentions.")


def refuse_bare_ids(ids: pa.Array, base: KnowledgeBase, prefixes: list[str], path: str) -> None:
    """A file that does not say whose ids it has would lose its rows, or give them to others."""
    for prefix in prefixes:
        prefixed = pc.binary_replace_slice(ids, 0, 0, prefix)
        if len(rows := np.flatnonzero(base.find(prefixed) >= 0)):
            id = ids[rows[0]].as_py()
            raise TextmillError(
                f"{path} has the id {id!r}, which may mean {prefix + id!r}. Say whose ids it has, "
                f"as in {{path: ..., id_prefix: {prefix!r}}}, or with '' that they are whole. "
                "Triples may have id_prefix: {head: ..., tail: ...}."
            )


def _write(name: str, schema: pa.Schema, rows: Sequence[Any], out: PartWriter) -> dict[str, Any]:
    return out.table(name, schema, *zip(*rows, strict=True)) if rows else {}
