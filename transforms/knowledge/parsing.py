"""The steps that turn a knowledge base's files into blocks of rows. They import no Beam."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa

from ...schemas.arrow import knowledge_tables as tables
from ...schemas.arrow.tables import Split
from ...schemas.errors import TextmillError
from ...schemas.sources.knowledge_files import TableFile
from ...schemas.workspace.artifacts import File, Part
from ..engine.store import PartWriter
from ..text.kernels.arrays import pc
from ..text.knowledge.base import KnowledgeBase, hash_keys
from ..text.knowledge.items import OBSOLETE, AlternativeId, Entity, Statement
from ..text.knowledge.reading import read_claims, read_items
from ..text.knowledge.records import KnowledgeFile

BLOCK_ROWS = 100_000


def parse_table(
    task: tuple[int, TableFile], language: str, ends_are_entities: bool, out: PartWriter
) -> Iterator[Part]:
    """Yields blocks of rows, statements and alternative ids, then the counters and notes.

    With `ends_are_entities` there is no table of entities, so the triples' ends stand in for one.
    """
    file_number, file = task
    describes_entities = file.key == "entities" or ends_are_entities
    skipped: Counter[str] = Counter()
    row_count = 0
    position = Part(batch=file_number, source=file.table.path)
    with KnowledgeFile(file.key, file.table) as opened:
        items = read_items(opened, language)
        while block := list(islice(items, BLOCK_ROWS)):
            entities = [item for item in block if isinstance(item, Entity)]
            statements = [item for item in block if isinstance(item, Statement)]
            alternatives = [item for item in block if isinstance(item, AlternativeId)]
            skipped.update(item for item in block if isinstance(item, str))
            if not describes_entities:
                skipped["labels_among_triples"] += len(entities)
                entities = []
            if ends_are_entities:
                ends = (end for statement in statements for end in (statement.head, statement.tail))
                entities += map(Entity, dict.fromkeys(ends))
            row_count += len(entities) + len(statements)
            files = _write_rows("rows", tables.ENTITIES, entities, out)
            files |= _write_rows("statements", tables.RAW_TRIPLES, statements, out)
            files |= _write_rows("alternatives", tables.RAW_ALTERNATIVE_IDS, alternatives, out)
            yield position.with_files(
                files,
                split=Split[file.table.split.upper()],
                synonyms=file.table.synonyms,
                # The statements in a file of entities use that file's own ids.
                has_prefix=file.table.id_prefix is not None or file.key == "entities",
            )
            position = replace(position, index=position.index + 1)

    counters = {reason: count for reason, count in skipped.items() if count}
    if not row_count:
        hint = f" None has a label in {language!r} (knowledge.language)." if counters else ""
        if OBSOLETE in counters:
            hint = " Its terms are obsolete."
        raise TextmillError(f"{file.table.path} has no {file.key}.{hint}")
    yield replace(position.with_files({}, **counters), notes=opened.notes)


def parse_claims(
    task: tuple[int, TableFile], base_part: Part, prefixes: list[str], out: PartWriter
) -> Iterator[Part]:
    """Yields blocks of `claims`, which are the mentions that the user's own linker wrote."""
    file_number, file = task
    path = file.table.path
    base = KnowledgeBase(base_part)
    index = 0
    with KnowledgeFile(file.key, file.table) as opened:
        claims = read_claims(opened)
        while block := list(islice(claims, BLOCK_ROWS)):
            documents, starts, ends, ids, texts, lines = zip(*block, strict=True)
            keys = hash_keys(pa.array(documents))
            entities = base.find(pa.array(ids))
            if file.table.has_open_spans:
                entities[:] = tables.OPEN_ENTITY
            elif file.table.id_prefix is None:
                refuse_bare_ids(pa.array(ids), base, prefixes, path)
            table = pa.table(
                [keys, starts, ends, entities, texts, lines], schema=tables.USER_MENTIONS
            )
            files = out.whole("claims", table.take(np.argsort(keys, kind="stable")))
            unknown = [row for row in np.flatnonzero(entities < 0).tolist() if ids[row]]
            counters = {"claims": len(block), "mentions_of_unknown_entities": len(unknown)}
            notes = [f"{path}, line {lines[unknown[0]]}: {ids[unknown[0]]!r}"] if unknown else []
            yield Part(file_number, path, index, files, counters, notes)
            index += 1
    if not index:
        raise TextmillError(f"{path} has no mentions.")


def refuse_bare_ids(ids: pa.Array, base: KnowledgeBase, prefixes: list[str], path: str) -> None:
    """A file that does not say whose ids it has would lose its rows, or give them to others."""
    for prefix in prefixes:
        prefixed = pc.binary_replace_slice(ids, 0, 0, prefix)
        ambiguous = np.flatnonzero(base.find(prefixed) >= 0)
        if len(ambiguous):
            id = ids[ambiguous[0]].as_py()
            raise TextmillError(
                f"{path} has the id {id!r}, which may mean {prefix + id!r}. Say whose ids it has, "
                f"as in {{path: ..., id_prefix: {prefix!r}}}, or with '' that they are whole. "
                "Triples may have id_prefix: {head: ..., tail: ...}."
            )


def _write_rows(
    name: str,
    schema: pa.Schema,
    rows: Sequence[Entity | Statement | AlternativeId],
    out: PartWriter,
) -> dict[str, File]:
    return out.table(name, schema, *zip(*rows, strict=True)) if rows else {}
