"""The `mentions` stage with a knowledge base: makes a linker, and runs it over the text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from ...schemas.arrow import knowledge_tables as tables
from ...schemas.arrow.knowledge_tables import Mention
from ...schemas.arrow.tables import Split
from ...schemas.config.knowledge import Knowledge, Linking
from ...schemas.config.refresh import Kept
from ...schemas.config.settings import Normalization, Splitting
from ...schemas.errors import TextmillError
from ...schemas.lazy import resolve
from ...schemas.sources.knowledge_files import TableFile, list_tables
from ...schemas.workspace.artifacts import Part
from ..engine.steps import Gather, StageTransform
from ..engine.store import PartWriter, Store
from ..text.kernels.arrays import column, numbers
from ..text.linking.atoms import batches
from ..text.linking.linker import Linker, Terms
from ..text.linking.spans import Spans
from ..text.words.splitter import Splitter
from ..words.lines import beside
from . import linker_building as building
from .entities import PAGE_FILES
from .linker_warnings import account
from .parsing import parse_claims
from .wiki_links import FollowRedirects

# The networks that a step may run. Only a worker that is handed one imports torch.
TAGGER = "...trainers.knowledge.tagger:open_tagger"
RERANKER = "...trainers.knowledge.vectors.blink:open_reranker"
COUNTERS = {
    "by_links": Mention.LINK,
    "given": Mention.GIVEN,
    "by_aliases": Mention.ALIAS,
    "unsure": Mention.UNSURE,
    "other_names": Mention.NAME,
    "dates": Mention.DATE,
}


class LinkMentions(StageTransform):
    """`(documents, entities)` in, then a tagger's checkpoint and a reranker if the settings say so.

    Out, one part with the linker, then the mentions that are `linked` in each partition.
    """

    name = "mentions"

    def __init__(
        self,
        settings: Knowledge,
        store: Store,
        text: Normalization | None = None,
        words: Splitting | None = None,
        files: Sequence[TableFile] | None = None,
        kept: Kept | None = None,
    ):
        """Without `files`, those of `settings.mentions` are listed now."""
        super().__init__(store)
        self.settings, form = settings, (text or Normalization()).normalize
        self._files = list_tables(settings, "mentions") if files is None else files
        self._words = kept and kept.ids  # how often the corpus has each word
        splitter = Splitter.of(words or Splitting(language=settings.language))
        self._terms = Terms(settings.only(Linking), settings.language, form, splitter)

    def expand(self, input_or_inputs: Any) -> Any:
        documents, entities, *networks = input_or_inputs
        how, terms, pipeline = self.settings, self._terms, documents.pipeline
        wanted = bool(how.tagger), bool(how.reranker)
        if len(networks) != sum(wanted):
            raise TextmillError("Give LinkMentions the tagger and reranker that its settings name.")
        tagger, reranker = (AsSingleton(networks.pop(0)) if w else None for w in wanted)

        bases = entities | "Take the base" >> beam.FlatMap(_base_alone, wanted[0])
        base, dumps = AsSingleton(bases), entities | beam.Filter(lambda p: "documents" in p.files)
        redirects = (documents, dumps) | "All pages" >> beam.Flatten() | FollowRedirects(self)
        parsed = (
            pipeline
            | "List claims" >> beam.Create([*enumerate(self._files)], reshuffle=False)
            | "Parse claims" >> self.each(parse_claims, base, how.id_prefixes, holds_gil=True)
        )
        claims = AsSingleton(parsed | "Gather claims" >> Gather(), default_value=[])

        def given_in(partitions: Any, name: str, claims: Any) -> Any:
            known = AsSingleton(redirects), base, claims, terms
            partitions |= f"Take {name}" >> beam.Map(Part.only, *PAGE_FILES[:3])
            return partitions | f"Find given in {name}" >> self.each(building.find_given, *known)

        own = given_in(documents, "documents", claims)
        given = (own, given_in(dumps, "dumps", [])) | "All given" >> beam.Flatten()
        blocks = bases | "Blocks" >> beam.FlatMap(building.entity_blocks)
        named = blocks | "List aliases" >> self.each(building.list_aliases, terms)
        listed = (named, given) | "All aliases" >> beam.Flatten() | "Gather aliases" >> Gather()
        if self._words:
            words = pipeline | "Kept words" >> beam.Create([self._words], reshuffle=False)
        else:
            words = listed | "Sum words" >> self.each(building.sum_words)
        indexes = (
            listed
            | "Teaching" >> beam.Map(building.teaching)
            | "Index" >> self.each(building.index_aliases, AsSingleton(words), base, terms)
        )
        index = AsSingleton(indexes)
        surveys = AsSingleton(
            given
            | "With links" >> beam.Filter(lambda part: part.counters["anchors"])
            | "Survey" >> self.each(building.survey_links, index, terms)
            | "Gather surveys" >> Gather(),
            default_value=[],
        )
        linker = (
            indexes
            | "Plan profiles" >> beam.FlatMap(building.profile_starts)
            | "Profile" >> self.each(building.profile_entities, index, base, surveys, terms)
            | "Gather profiles" >> Gather()
            | "Assemble" >> self.each(building.assemble_linker, index, base, surveys, terms)
        )
        linked = (
            own
            | "Take text" >> beam.Map(Part.only, "documents", "selection", "given", "claimed")
            | "Link" >> self.each(link_text, AsSingleton(linker), tagger, reranker, how.match)
        )
        told = (
            linker
            | "Add the words" >> beam.Map(beside, AsSingleton(words))
            | "Account" >> beam.Map(account, AsSingleton(listed), claims, terms)
        )
        return (
            (told, linked)
            | "Output" >> beam.Flatten()
            | "Gather output" >> Gather()
            | "Check" >> beam.FlatMap(_with_a_warning)
        )


def _base_alone(part: Part, may_be_empty: bool) -> list[Part]:
    if "index" in part.files and not (part.counters["entities"] or may_be_empty):
        raise TextmillError(
            "There are no entities to link. Name a table of them as knowledge.entities, or a model "
            "that tags names as knowledge.tagger."
        )
    return [replace(part, notes=[])] * ("index" in part.files)


def _with_a_warning(parts: list[Part]) -> list[Part]:
    if any(part.counters.get("documents_with_entities") for part in parts):
        return parts
    none = (
        "No entity was found in the text. Check the aliases, and for text without capitals set "
        "knowledge.case to ignore."
    )
    return [replace(parts[0], notes=[*parts[0].notes, none]), *parts[1:]]


def link_text(
    partition: Part,
    files: Part,
    tagger: Part | None,
    reranker: Part | None,
    match: str,
    out: PartWriter,
) -> Iterator[Part]:
    linker = Linker(files, reranker and resolve(RERANKER, __package__)(reranker))
    find_names = resolve(TAGGER, __package__)(tagger) if tagger else lambda _: None
    splits, given = numbers(partition.table("selection"), "split"), partition.table("given")
    matched = np.full(len(splits), match != "none")
    matched[numbers(partition.table("claimed"), "document")] = match == "all"
    found, kept = [tables.LINKED.empty_table()], np.flatnonzero(splits <= Split.TEST)
    for rows, texts in batches(column(partition.table("documents"), "text"), kept):
        table = linker.find(texts, Spans.of(given).among(rows), matched[rows], find_names(texts))
        found.append(table.set_column(0, "document", [rows[numbers(table, "document")]]))
    linked = pa.concat_tables(found).combine_chunks()
    kinds = np.bincount(numbers(linked, "kind"), minlength=len(Mention))
    covered = np.unique(numbers(linked, "document")[numbers(linked, "entity") >= 0])
    counters = {name: kinds[kind] for name, kind in COUNTERS.items() if kinds[kind]}
    counters["documents_with_entities"] = len(covered)
    yield partition.holding(out.whole("linked", linked), mentions=len(linked), **counters)
