"""The `mentions` stage with a knowledge base: makes a linker, and runs it over the text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from ...schemas.arrow import knowledge_tables as tables
from ...schemas.arrow.knowledge_tables import MentionKind
from ...schemas.arrow.tables import Split
from ...schemas.config.knowledge import Knowledge, LinkerSettings
from ...schemas.config.refresh import KeptIds
from ...schemas.config.settings import Normalization, WordSplitting
from ...schemas.errors import TextmillError
from ...schemas.sources.knowledge_files import TableFile, list_tables
from ...schemas.workspace.artifacts import Part
from ..engine.steps import BeamCollection, Gather, StageTransform
from ..engine.store import PartWriter, Store, Unkeyed
from ..text.kernels.arrays import column, numbers
from ..text.linking.choice.disambiguation import Reranker
from ..text.linking.config import (
    RERANKER_PREFIX,
    TRAINED_PREFIX,
    LinkerConfig,
    network_of,
    with_network,
)
from ..text.linking.linker import Linker
from ..text.linking.spans import MentionSpans
from ..text.linking.words.atoms import batches
from ..text.words.splitter import Splitter
from ..words.lines import with_files_of
from . import alias_index
from . import linker_building as building
from .linker_warnings import warn_if_nothing_is_linked, with_warnings
from .parsing import parse_claims
from .wiki_links import FollowRedirects

# Each takes the part that holds a network. A tagger finds the spans of names in texts.
TaggerOpener = Callable[[Part], Callable[[pa.Array], MentionSpans]]
RerankerOpener = Callable[[Part], Reranker]
# It takes a linker's part, which has its networks' files.
LinkerOpener = Callable[[Part], Linker]

MENTION_COUNTERS = {
    "by_links": MentionKind.LINK,
    "given": MentionKind.GIVEN,
    "by_aliases": MentionKind.ALIAS,
    "unsure": MentionKind.UNSURE,
    "other_names": MentionKind.NAME,
    "dates": MentionKind.DATE,
}


@dataclass(frozen=True)
class NetworkOpeners(Unkeyed):
    """How a worker loads the networks. A call's key has the networks' files, and not this."""

    tagger: TaggerOpener | None
    reranker: RerankerOpener | None
    linker: LinkerOpener | None

    @property
    def uses_gpu(self) -> bool:
        return bool(self.tagger or self.reranker or self.linker)

    def open(self, part: Part) -> Linker:
        if self.linker:
            return self.linker(part)
        reranker = network_of(part, RERANKER_PREFIX)
        return Linker(part, self.reranker(reranker) if self.reranker and reranker.files else None)


class LinkMentions(StageTransform):
    """Takes `(documents, entities)`, then any tagger, and the reranker or the trained linker.

    Gives one part with the linker, then the mentions that are `linked` in each partition.
    """

    name = "mentions"

    def __init__(
        self,
        settings: Knowledge,
        store: Store,
        text: Normalization | None = None,
        words: WordSplitting | None = None,
        files: Sequence[TableFile] | None = None,
        kept: KeptIds | None = None,
        open_tagger: TaggerOpener | None = None,
        open_reranker: RerankerOpener | None = None,
        open_linker: LinkerOpener | None = None,
    ):
        """Without `files`, those of `settings.mentions` are listed now.

        `open_tagger` and `open_reranker` are needed where the settings name such a network. Workers
        call them with its part, so they must be picklable. `open_linker` opens a trained linker,
        or a whole linker with its reranker in place of `open_reranker`.
        """
        super().__init__(store)
        if settings.tagger and not open_tagger:
            raise TextmillError(
                "Give LinkMentions `open_tagger`, since its settings name a tagger."
            )
        if settings.reranker and not (open_reranker or open_linker):
            raise TextmillError(
                "Give LinkMentions `open_reranker`, since its settings ask for one."
            )
        if settings.linker and not open_linker:
            raise TextmillError("Give LinkMentions `open_linker`, since its settings name one.")
        self.settings = settings
        self._openers = NetworkOpeners(open_tagger, open_reranker, open_linker)
        self._claim_files = list_tables(settings, "mentions") if files is None else files
        self._frozen_word_counts = kept.ids if kept else None
        self._linker_settings = LinkerConfig(
            linking=settings.only(LinkerSettings),
            language=settings.language,
            normalize=(text or Normalization()).normalize,
            words=Splitter.of(words or WordSplitting(language=settings.language)),
        )

    def expand(self, input_or_inputs: Any) -> BeamCollection:
        documents, entities, *networks = input_or_inputs
        tagger, network = self._network_inputs(networks)
        may_be_empty = bool(self.settings.tagger)
        base = entities | "Take the base" >> beam.FlatMap(_only_the_base, may_be_empty)
        dumps = entities | "Dumps" >> beam.Filter(lambda part: "documents" in part.files)
        redirects = (documents, dumps) | "All pages" >> beam.Flatten() | FollowRedirects(self)
        claims = self._parse_claims(base)

        # The links of a dump in the knowledge base teach the linker too, but it is not linked.
        corpus = self._find_given(documents, "documents", redirects, base, claims)
        pages = self._find_given(dumps, "dumps", redirects, base, claims=[])
        partitions = (corpus, pages) | "All given" >> beam.Flatten()
        entity_aliases = (
            base
            | "Blocks" >> beam.FlatMap(alias_index.entity_blocks)
            | "List aliases" >> self.each(alias_index.list_aliases, self._linker_settings)
        )
        alias_parts = (
            (entity_aliases, partitions)
            | "All aliases" >> beam.Flatten()
            | "Gather aliases" >> Gather()
        )
        word_counts = AsSingleton(self._word_counts(alias_parts))
        linker = self._build_linker(alias_parts, partitions, word_counts, AsSingleton(base))
        if network:
            prefix = TRAINED_PREFIX if self.settings.linker else RERANKER_PREFIX
            linker |= "Add the network" >> beam.Map(with_network, network, prefix)

        link = self.each(link_text, AsSingleton(linker), tagger, self.settings.match, self._openers)
        linked = (
            corpus
            | "Take text" >> beam.Map(Part.only, "documents", "selection", "given", "claimed")
            | "Link" >> link
        )
        annotated_linker = (
            linker
            | "Add the words" >> beam.Map(with_files_of, word_counts)
            | "Add warnings"
            >> beam.Map(with_warnings, AsSingleton(alias_parts), claims, self._linker_settings)
        )
        return (
            (annotated_linker, linked)
            | "Output" >> beam.Flatten()
            | "Gather output" >> Gather()
            | "Check" >> beam.FlatMap(warn_if_nothing_is_linked)
        )

    def _network_inputs(
        self, networks: list[BeamCollection]
    ) -> tuple[AsSingleton | None, AsSingleton | None]:
        """Of the inputs after `entities`: the tagger, and the reranker or the trained linker."""
        has_tagger = bool(self.settings.tagger)
        has_network = bool(self.settings.network)
        if len(networks) != has_tagger + has_network:
            raise TextmillError("Give LinkMentions the tagger and reranker that its settings name.")
        tagger = AsSingleton(networks[0]) if has_tagger else None
        network = AsSingleton(networks[-1]) if has_network else None
        return tagger, network

    def _parse_claims(self, base: BeamCollection) -> AsSingleton:
        parse = self.each(
            parse_claims, AsSingleton(base), self.settings.id_prefixes, holds_gil=True
        )
        return AsSingleton(
            base.pipeline
            | "List claims" >> beam.Create(list(enumerate(self._claim_files)), reshuffle=False)
            | "Parse claims" >> parse
            | "Gather claims" >> Gather(),
            default_value=[],
        )

    def _find_given(
        self,
        partitions: BeamCollection,
        label: str,
        redirects: BeamCollection,
        base: BeamCollection,
        claims: AsSingleton | list[Part],
    ) -> BeamCollection:
        arguments = (AsSingleton(redirects), AsSingleton(base), claims, self._linker_settings)
        return (
            partitions
            | f"Take {label}" >> beam.Map(Part.only, "documents", "selection", "links")
            | f"Find given in {label}" >> self.each(building.find_given, *arguments)
        )

    def _word_counts(self, alias_parts: BeamCollection) -> BeamCollection:
        """How often the corpus has each word, or had it when the ids were frozen."""
        if self._frozen_word_counts:
            frozen = beam.Create([self._frozen_word_counts], reshuffle=False)
            return alias_parts.pipeline | "Frozen words" >> frozen
        return alias_parts | "Sum words" >> self.each(alias_index.sum_words)

    def _build_linker(
        self,
        alias_parts: BeamCollection,
        partitions: BeamCollection,
        word_counts: AsSingleton,
        base: AsSingleton,
    ) -> BeamCollection:
        settings = self._linker_settings
        index = (
            alias_parts
            | "Drop unanchored" >> beam.Map(alias_index.drop_unanchored)
            | "Index" >> self.each(alias_index.index_aliases, word_counts, base, settings)
        )
        surveys = AsSingleton(
            partitions
            | "With links" >> beam.Filter(lambda part: part.counters["anchors"])
            | "Survey" >> self.each(building.survey_links, AsSingleton(index), settings)
            | "Gather surveys" >> Gather(),
            default_value=[],
        )
        arguments = (AsSingleton(index), base, surveys, settings)
        return (
            index
            | "Plan profiles" >> beam.FlatMap(building.profile_starts)
            | "Profile" >> self.each(building.profile_entities, *arguments)
            | "Gather profiles" >> Gather()
            | "Assemble" >> self.each(building.assemble_linker, *arguments)
        )


def _only_the_base(part: Part, may_be_empty: bool) -> list[Part]:
    if "index" not in part.files:
        return []
    if not part.counters["entities"] and not may_be_empty:
        raise TextmillError(
            "There are no entities to link. Name a table of them as knowledge.entities, or a model "
            "that tags names as knowledge.tagger."
        )
    return [replace(part, notes=[])]


def link_text(
    partition: Part,
    linker_part: Part,
    tagger_part: Part | None,
    match: str,
    openers: NetworkOpeners,
    out: PartWriter,
) -> Iterator[Part]:
    """`match` says in which documents aliases are looked for, beside the given mentions."""
    tagger = openers.tagger(tagger_part) if tagger_part and openers.tagger else None
    linker = openers.open(linker_part)

    splits = numbers(partition.table("selection"), "split")
    given_spans = MentionSpans.of(partition.table("given"))
    is_matched = np.full(len(splits), match != "none")
    is_matched[numbers(partition.table("claimed"), "document")] = match == "all"
    kept_rows = np.flatnonzero(splits <= Split.TEST)
    mention_tables = [tables.LINKED.empty_table()]
    for rows, texts in batches(column(partition.table("documents"), "text"), kept_rows):
        names = tagger(texts) if tagger else None
        table = linker.find(texts, given_spans.among(rows), is_matched[rows], names)
        mention_tables.append(table.set_column(0, "document", [rows[numbers(table, "document")]]))
    linked = pa.concat_tables(mention_tables).combine_chunks()

    counts = np.bincount(numbers(linked, "kind"), minlength=len(MentionKind))
    counters = {name: counts[kind] for name, kind in MENTION_COUNTERS.items() if counts[kind]}
    with_entities = np.unique(numbers(linked, "document")[numbers(linked, "entity") >= 0])
    counters["documents_with_entities"] = len(with_entities)
    yield partition.with_files(out.whole("linked", linked), mentions=len(linked), **counters)
