"""The `entities` stage: a knowledge base's files to numbered entities and triples."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton, PCollection

from ...schemas.arrow import knowledge_tables as tables
from ...schemas.config.corpus import Corpus, Source
from ...schemas.config.knowledge import KnowledgeBaseSettings
from ...schemas.config.refresh import KeptIds
from ...schemas.errors import TextmillError
from ...schemas.sources.knowledge_files import TableFile, list_tables
from ...schemas.workspace.artifacts import File, Part
from ..corpus.documents import ReadDocuments
from ..engine.steps import BeamCollection, Gather, StageTransform
from ..engine.store import PartWriter, Store
from ..text.kernels.arrays import column, numbers, pc
from ..text.knowledge.alternatives import resolve_alternatives
from ..text.knowledge.base import (
    ALTERNATIVE_IDS,
    KnowledgeBase,
    blocks_of,
    hash_keys,
    number_blocks,
    take_rows,
)
from ..text.knowledge.clashes import EntityBlock, check_ids
from ..text.knowledge.merging import build_name_index, merge_rows, number_rows
from ..text.knowledge.reading import is_wiki
from ..text.knowledge.wiki_pages import entities_of_pages
from .parsing import BLOCK_ROWS, parse_table, refuse_bare_ids
from .wiki_links import FollowRedirects

PAGE_FILES = ("documents", "selection", "links", "redirects")
# It is added to the batch of a block of wiki pages, so that those sort after the tables.
_PAGES_BATCH_OFFSET = 1 << 30


class ReadEntities(StageTransform):
    """Starts a pipeline, or takes partitions of documents whose wiki pages become entities.

    Gives one part with the knowledge base, then the pages of any dump among its files.
    """

    name = "entities"

    def __init__(
        self,
        settings: KnowledgeBaseSettings,
        store: Store,
        files: Sequence[TableFile] | None = None,
        kept: KeptIds | None = None,
    ):
        """Without `files`, those of the settings are listed now."""
        super().__init__(store)
        if files is None:
            files = list_tables(settings, "entities", "triples")
        dumps = [file for file in files if file.key == "entities" and is_wiki(file.table)]
        if prefixed := [file.table.path for file in dumps if file.table.id_prefix]:
            raise TextmillError(
                f"{prefixed[0]} is a wiki, whose links name its pages by title. Give the "
                "id_prefix to the other tables."
            )
        self._dumps = [Source(path=file.table.path, encoding=file.table.encoding) for file in dumps]
        self._tables = list(enumerate(file for file in files if file not in dumps))
        self._frozen_ids = kept.ids if kept else None
        self._prefixes = settings.id_prefixes
        self._language = settings.language
        self._ends_are_entities = not (settings.entities or settings.wiki)

    def expand(self, input_or_inputs: Any) -> BeamCollection:
        pipeline = getattr(input_or_inputs, "pipeline", input_or_inputs)
        corpus_pages = [input_or_inputs] if isinstance(input_or_inputs, PCollection) else []
        dump_pages = [self._read_dumps(pipeline)] if self._dumps else []
        # One empty partition keeps the steps that follow from having no input at all.
        no_pages = pipeline | "Nothing" >> beam.Create([Part()], reshuffle=False)
        pages = [no_pages, *corpus_pages, *dump_pages] | "Pages" >> beam.Flatten()
        redirects = AsSingleton(pages | FollowRedirects(self))
        page_blocks = (
            pages
            | "Take pages" >> beam.Map(Part.only, *PAGE_FILES)
            | "List pages" >> self.each(list_pages, redirects)
        )
        parse = self.each(parse_table, self._language, self._ends_are_entities, holds_gil=True)
        table_blocks = (
            pipeline
            | "List tables" >> beam.Create(self._tables, reshuffle=False)
            | "Parse" >> parse
        )
        parsed = (table_blocks, page_blocks) | "All blocks" >> beam.Flatten() | "Gather" >> Gather()
        numbering = parsed | "Number" >> self.each(number_entities, self._frozen_ids)
        entities = (
            numbering
            | "Plan blocks" >> beam.FlatMap(_block_starts)
            | "Merge" >> self.each(merge_block, AsSingleton(numbering))
            | "Gather entities" >> Gather()
            | "Index" >> self.each(index_entities, AsSingleton(parsed), AsSingleton(numbering))
        )
        triples = (
            table_blocks
            | "Take triples" >> beam.Filter(lambda part: "statements" in part.files)
            | "Resolve" >> self.each(resolve_triples, AsSingleton(entities), self._prefixes)
        )
        base = (
            (entities, triples)
            | "All files" >> beam.Flatten()
            | "Gather files" >> Gather()
            | "Assemble" >> beam.Map(_assemble)
        )
        return [base, *dump_pages] | "Output" >> beam.Flatten()

    def _read_dumps(self, pipeline: beam.Pipeline) -> BeamCollection:
        corpus = Corpus(sources=self._dumps, validation=0, dedup="none")
        return (
            pipeline
            | "Read dumps" >> ReadDocuments(corpus, Store(self.store.root))
            | "Keep pages" >> beam.Map(_only_pages)
        )


def _only_pages(part: Part) -> Part:
    return replace(part.only(*PAGE_FILES), counters={"pages": part.counters["documents"]})


def list_pages(partition: Part, redirects: Part, out: PartWriter) -> Iterator[Part]:
    rows = entities_of_pages(partition, redirects.table("redirects"))
    position = replace(partition, batch=partition.batch + _PAGES_BATCH_OFFSET)
    yield position.with_files(out.whole("rows", rows))


def number_entities(parsed: list[Part], frozen_ids: Part | None, out: PartWriter) -> Iterator[Part]:
    """Gives each row the number of its entity, in order of first appearance.

    Each of the `frozen_ids` gets a placeholder row before all others, and so keeps its number.
    """
    placeholders = [
        Part(files=_write_placeholders(ids, out)) for ids in _blocks_of_ids(frozen_ids or Part())
    ]
    blocks = [part for part in [*placeholders, *parsed] if "rows" in part.files]
    keys = [hash_keys(column(part.table("rows"), "id")) for part in blocks]
    block_sizes = list(map(len, keys))
    entity_of_row, first_rows = number_rows(np.concatenate(keys))
    files = out.table("numbers", tables.ROWS, entity_of_row) | number_blocks("rows", blocks)
    placeholder_rows = sum(block_sizes[: len(placeholders)])
    part = Part().with_files(files, entities=len(first_rows), known=placeholder_rows)

    # Placeholders have no source and no names, and a table of synonyms is meant to add names.
    is_checked = [bool(block.source) and not block.counters.get("synonyms") for block in blocks]
    checked = [_rows_of(block) for block in compress(blocks, is_checked)]
    notes = check_ids(checked, entity_of_row[np.repeat(is_checked, block_sizes)])
    yield replace(part, notes=notes)


def _rows_of(block: Part) -> EntityBlock:
    has_pages = block.batch >= _PAGES_BATCH_OFFSET
    return EntityBlock(
        "the wiki's pages" if has_pages else block.source, block.table("rows"), has_pages
    )


def _blocks_of_ids(base: Part) -> Iterator[pa.Array]:
    return (column(base.columns(name, "id"), "id") for name in blocks_of(base, "ids"))


def _write_placeholders(ids: pa.Array, out: PartWriter) -> dict[str, File]:
    blank = pa.repeat(pa.scalar("", ids.type), len(ids))
    no_aliases = [[]] * len(ids)
    return out.table("rows", tables.ENTITIES, ids, blank, no_aliases, blank, blank, blank)


def _block_starts(numbering: Part) -> Iterable[int]:
    return range(0, max(1, numbering.counters["entities"]), BLOCK_ROWS)


def merge_block(first: int, numbering: Part, out: PartWriter) -> Iterator[Part]:
    """Merges the rows of each entity in the block that starts at the entity `first`."""
    entity_of_row = numbers(numbering.table("numbers"), "entity")
    rows = np.flatnonzero((first <= entity_of_row) & (entity_of_row < first + BLOCK_ROWS))
    row_blocks = [numbering.table(name) for name in blocks_of(numbering, "rows")]
    ids, names, aliases, *other_columns = merge_rows(
        take_rows(row_blocks, rows), entity_of_row[rows] - first
    )
    counters = {"entities": len(ids), "aliases": len(aliases.values)}

    # An entity that no file has any more keeps its number. It loses its name, and is not linked.
    listed_rows = rows[rows >= numbering.counters["known"]]
    is_listed = np.zeros(len(ids), np.bool_)
    is_listed[entity_of_row[listed_rows] - first] = True
    if not is_listed.all():
        names = pc.if_else(is_listed, names, "")
        counters["retired_entities"] = int((~is_listed).sum())
    files = out.table("entities", tables.ENTITIES, ids, names, aliases, *other_columns)
    files |= out.table("ids", tables.IDS, ids)
    yield Part(index=first).with_files(files, **counters)


def index_entities(
    blocks: list[Part], parsed: list[Part], numbering: Part, out: PartWriter
) -> Iterator[Part]:
    statements = (part.table("statements") for part in parsed if "statements" in part.files)
    relations = dict.fromkeys(
        relation for table in statements for relation in pc.unique(table["relation"]).to_pylist()
    )
    files = number_blocks("entities", blocks) | number_blocks("ids", blocks)
    entities = [part.table("entities") for part in blocks]
    alternatives = [part.table("alternatives") for part in parsed if "alternatives" in part.files]
    alternative_ids = tables.ALTERNATIVE_IDS.empty_table()
    if alternatives:
        alternative_ids = resolve_alternatives(pa.concat_tables(alternatives), entities)
    files |= out.table("index", tables.INDEX, *build_name_index(entities, alternative_ids))
    files |= out.table("relations", tables.RELATIONS, list(relations))
    file_summaries = [part for part in parsed if not part.files]
    counters = _sum_counters([*blocks, *file_summaries])
    if len(alternative_ids):
        files |= out.whole(ALTERNATIVE_IDS, alternative_ids)
        counters["alternative_ids"] = len(alternative_ids)
    notes = [note for part in [*parsed, numbering] for note in part.notes]
    # Its batch sorts it before the blocks of triples.
    yield replace(Part(batch=-1).with_files(files, **counters), notes=notes)


def resolve_triples(
    block: Part, base_part: Part, prefixes: list[str], out: PartWriter
) -> Iterator[Part]:
    table = block.table("statements")
    base = KnowledgeBase(base_part)
    ends = (column(table, "head"), column(table, "tail"))
    if not block.counters["has_prefix"]:
        refuse_bare_ids(pa.concat_arrays(ends), base, prefixes, block.source)
    heads, tails = map(base.find, ends)
    relations = pc.index_in(table["relation"], column(base_part.table("relations"), "relation"))
    splits = np.full(len(table), block.counters["split"], np.uint8)
    is_known = (heads >= 0) & (tails >= 0)
    triples = pa.table([heads, relations, tails, splits], schema=tables.TRIPLES).filter(is_known)
    part = block.with_files(out.whole("triples", triples), triples=len(triples))
    if is_known.all():
        yield part
        return
    row = int(is_known.argmin())
    statement = table.slice(row, 1).to_pylist()[0]
    unknown_end = statement["head" if heads[row] < 0 else "tail"]
    line = f", line {statement['line']}" if statement["line"] else ""
    example = f"{block.source}{line}: {unknown_end!r}"
    counters = part.counters | {"triples_with_unknown_ends": int((~is_known).sum())}
    yield replace(part, counters=counters, notes=[example])


def _sum_counters(parts: Sequence[Part]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part.counters)
    return dict(total)


def _assemble(parts: list[Part]) -> Part:
    base, *triples = parts
    counters = _sum_counters(parts)
    notes = list(base.notes)
    if unknown := counters.get("triples_with_unknown_ends"):
        first = next(note for part in triples for note in part.notes)
        notes.append(
            f"Left out: {unknown:,} of {unknown + counters['triples']:,} triples, with an end that "
            f"is no entity's id, nor the name of just one. The first is in {first}."
        )
    return Part(
        files=base.files | number_blocks("triples", triples), counters=counters, notes=notes
    )
