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
from ...schemas.config.refresh import Kept
from ...schemas.errors import TextmillError
from ...schemas.sources.knowledge_files import TableFile, list_tables
from ...schemas.workspace.artifacts import File, Part
from ..corpus.documents import ReadDocuments
from ..engine.steps import Gather, StageTransform
from ..engine.store import PartWriter, Store
from ..text.kernels.arrays import column, numbers, pc
from ..text.knowledge.base import KnowledgeBase, blocks_of, keys_of, numbered, take_rows
from ..text.knowledge.clashes import Rows, check_ids
from ..text.knowledge.merging import index_of, merge_rows, number_rows
from ..text.knowledge.reading import is_wiki
from ..text.knowledge.wiki_pages import entities_of_pages
from .parsing import BLOCK_ROWS, parse_table, refuse_bare_ids
from .wiki_links import FollowRedirects

PAGE_FILES = ("documents", "selection", "links", "redirects")
_AFTER_THE_TABLES = 1 << 30


class ReadEntities(StageTransform):
    """Starts a pipeline, or takes partitions of documents whose wiki pages become entities.

    Out, one part with the knowledge base, then the pages of any dump among its files.
    """

    name = "entities"

    def __init__(
        self,
        settings: KnowledgeBaseSettings,
        store: Store,
        files: Sequence[TableFile] | None = None,
        kept: Kept | None = None,
    ):
        """Without `files`, those of the settings are listed now."""
        super().__init__(store)
        self._known = kept and kept.ids
        files = list_tables(settings, "entities", "triples") if files is None else files
        dumps = [file for file in files if file.key == "entities" and is_wiki(file.table)]
        if prefixed := [file.table.path for file in dumps if file.table.id_prefix]:
            raise TextmillError(
                f"{prefixed[0]} is a wiki, whose links name its pages by title. Give the "
                "id_prefix to the other tables."
            )
        self._prefixes = settings.id_prefixes
        self._dumps = [Source(path=file.table.path, encoding=file.table.encoding) for file in dumps]
        self._tables = [*enumerate(file for file in files if file not in dumps)]
        self._how = settings.language, not (settings.entities or settings.wiki)

    def expand(self, input_or_inputs: Any) -> Any:
        pipeline = getattr(input_or_inputs, "pipeline", input_or_inputs)
        pages = [input_or_inputs] if isinstance(input_or_inputs, PCollection) else []
        nothing, own = pipeline | "Nothing" >> beam.Create([Part()], reshuffle=False), []
        if self._dumps:
            wiki = Corpus(sources=self._dumps, validation=0, dedup="none")
            read = pipeline | "Read dumps" >> ReadDocuments(wiki, Store(self.store.root))
            own = [read | "Keep pages" >> beam.Map(_pages_alone)]
        pages = [nothing, *pages, *own] | "Pages" >> beam.Flatten()
        of_pages = (
            pages
            | "Take pages" >> beam.Map(Part.only, *PAGE_FILES)
            | "List pages" >> self.each(list_pages, AsSingleton(pages | FollowRedirects(self)))
        )
        of_tables = (
            pipeline
            | "List tables" >> beam.Create(self._tables, reshuffle=False)
            | "Parse" >> self.each(parse_table, *self._how, holds_gil=True)
        )
        parsed = (of_tables, of_pages) | "All blocks" >> beam.Flatten() | "Gather" >> Gather()
        numbers = parsed | "Number" >> self.each(number_entities, self._known)
        merged = (
            numbers
            | "Plan blocks" >> beam.FlatMap(_block_starts)
            | "Merge" >> self.each(merge_block, AsSingleton(numbers))
            | "Gather entities" >> Gather()
            | "Index" >> self.each(index_entities, AsSingleton(parsed), AsSingleton(numbers))
        )
        triples = (
            of_tables
            | "Take triples" >> beam.Filter(lambda part: "statements" in part.files)
            | "Resolve" >> self.each(resolve_triples, AsSingleton(merged), self._prefixes)
        )
        base = (
            (merged, triples)
            | "All files" >> beam.Flatten()
            | "Gather files" >> Gather()
            | "Assemble" >> beam.Map(_assemble)
        )
        return [base, *own] | "Output" >> beam.Flatten()


def _pages_alone(part: Part) -> Part:
    return replace(part.only(*PAGE_FILES), counters={"pages": part.counters["documents"]})


def list_pages(partition: Part, redirects: Part, out: PartWriter) -> Iterator[Part]:
    rows = entities_of_pages(partition, redirects.table("redirects"))
    place = replace(partition, batch=partition.batch + _AFTER_THE_TABLES)
    yield place.holding(out.whole("rows", rows))


def number_entities(parsed: list[Part], known: Part | None, out: PartWriter) -> Iterator[Part]:
    """In order of appearance, after those that are `known`. Each of those gets a bare row."""
    bare = [Part(files=_write_bare(ids, out)) for ids in _known_ids(known or Part())]
    blocks = [part for part in [*bare, *parsed] if "rows" in part.files]
    keys = [keys_of(column(part.table("rows"), "id")) for part in blocks]
    entities, firsts = number_rows(np.concatenate(keys))
    files = out.table("numbers", tables.ROWS, entities) | numbered("rows", blocks)
    part = Part().holding(files, entities=len(firsts), known=sum(map(len, keys[: len(bare)])))
    is_checked = [bool(block.source) and not block.counters.get("synonyms") for block in blocks]
    checked = [_rows_of(block) for block in compress(blocks, is_checked)]
    notes = check_ids(checked, entities[np.repeat(is_checked, [*map(len, keys)])])
    yield replace(part, notes=notes)


def _rows_of(block: Part) -> Rows:
    has_pages = block.batch >= _AFTER_THE_TABLES
    return Rows("the wiki's pages" if has_pages else block.source, block.table("rows"), has_pages)


def _known_ids(known: Part) -> Iterator[pa.Array]:
    return (column(known.columns(name, "id"), "id") for name in blocks_of(known, "ids"))


def _write_bare(ids: pa.Array, out: PartWriter) -> dict[str, File]:
    blank = pa.repeat(pa.scalar("", ids.type), len(ids))
    return out.table("rows", tables.ENTITIES, ids, blank, [[]] * len(ids), blank, blank, blank)


def _block_starts(numbers: Part) -> Iterable[int]:
    return range(0, max(1, numbers.counters["entities"]), BLOCK_ROWS)


def merge_block(first: int, rows: Part, out: PartWriter) -> Iterator[Part]:
    entities = numbers(rows.table("numbers"), "entity")
    own = np.flatnonzero((first <= entities) & (entities < first + BLOCK_ROWS))
    blocks = [*map(rows.table, blocks_of(rows, "rows"))]
    columns = merge_rows(take_rows(blocks, own), entities[own] - first)
    counts = {"entities": len(columns[0]), "aliases": len(columns[2].values)}
    # One that no file has any more keeps its number. With no name, it is not linked.
    is_listed = np.zeros(len(columns[0]), np.bool_)
    is_listed[entities[own[own >= rows.counters["known"]]] - first] = True
    if not is_listed.all():
        columns[1] = pc.if_else(is_listed, columns[1], "")
        counts["retired_entities"] = int((~is_listed).sum())
    files = out.table("entities", tables.ENTITIES, *columns)
    yield Part(index=first).holding(files | out.table("ids", tables.IDS, columns[0]), **counts)


def index_entities(
    blocks: list[Part], parsed: list[Part], rows: Part, out: PartWriter
) -> Iterator[Part]:
    files = out.table("index", tables.INDEX, *index_of([part.table("entities") for part in blocks]))
    listed = (part.table("statements") for part in parsed if "statements" in part.files)
    relations = {r: None for table in listed for r in pc.unique(table["relation"]).to_pylist()}
    files |= out.table("relations", tables.RELATIONS, list(relations))
    counters = _summed([*blocks, *(part for part in parsed if not part.files)])
    files = numbered("entities", blocks) | numbered("ids", blocks) | files
    part = Part(batch=-1).holding(files, **counters)
    yield replace(part, notes=[note for each in [*parsed, rows] for note in each.notes])


def resolve_triples(
    block: Part, base: Part, prefixes: list[str], out: PartWriter
) -> Iterator[Part]:
    table, entities = block.table("statements"), KnowledgeBase(base)
    ends = column(table, "head"), column(table, "tail")
    if not block.counters["has_prefix"]:
        refuse_bare_ids(pa.concat_arrays(ends), entities, prefixes, block.source)
    heads, tails = map(entities.find, ends)
    relations = pc.index_in(table["relation"], column(base.table("relations"), "relation"))
    splits = np.full(len(table), block.counters["split"], np.uint8)
    known = (heads >= 0) & (tails >= 0)
    triples = pa.table([heads, relations, tails, splits], schema=tables.TRIPLES).filter(known)
    part = block.holding(out.whole("triples", triples), triples=len(triples))
    if known.all():
        yield part
        return
    first = table.slice(at := int(known.argmin()), 1).to_pylist()[0]
    where = f"{block.source}, line {first['line']}: {first['head' if heads[at] < 0 else 'tail']!r}"
    unknown = {"triples_with_unknown_ends": int((~known).sum())}
    yield replace(part, counters=part.counters | unknown, notes=[where])


def _summed(parts: Sequence[Part]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part.counters)
    return dict(total)


def _assemble(parts: list[Part]) -> Part:
    base, *triples = parts
    counters, notes = _summed(parts), list(base.notes)
    if unknown := counters.get("triples_with_unknown_ends"):
        first = next(note for part in triples for note in part.notes)
        notes.append(
            f"Left out: {unknown:,} of {unknown + counters['triples']:,} triples, with an end that "
            f"is no entity's id, nor the name of just one. The first is in {first}."
        )
    return Part(files=base.files | numbered("triples", triples), counters=counters, notes=notes)
