"""The `mentions` stage: the links of wiki pages, each resolved to the article that it leads to."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from ...schemas.arrow import tables
from ...schemas.arrow.tables import Split
from ...schemas.workspace.artifacts import Part
from ..engine.steps import Gather, StageTransform
from ..engine.store import PartWriter
from ..text.kernels.arrays import column, numbers
from ..text.wiki.redirects import follow, targets_of


class ResolveMentions(StageTransform):
    """Partitions of documents in. Out, the `mentions` in each one's kept documents."""

    name = "mentions"

    def expand(self, input_or_inputs: Any) -> Any:
        redirects = input_or_inputs | FollowRedirects(self)
        return (
            input_or_inputs
            | "Take links" >> beam.Map(Part.only, "documents", "selection", "links")
            | "Resolve" >> self.each(resolve_links, AsSingleton(redirects))
        )


class FollowRedirects(beam.PTransform):
    """Parts in. Out, one part with the end of each of their `redirects`."""

    def __init__(self, stage: StageTransform):
        super().__init__()
        self.stage = stage

    def expand(self, input_or_inputs: Any) -> Any:
        return (
            input_or_inputs
            | "Take redirects" >> beam.Map(Part.only, "redirects")
            | "Gather" >> Gather()
            | "Of wikis" >> beam.Map(lambda parts: [part for part in parts if part.files])
            | "Follow" >> self.stage.each(follow_redirects)
        )


def apart(mentions: Any) -> tuple[Any, Any]:
    """Of the output of `LinkMentions`: the linker's files, and the partitions that it linked."""
    linker = mentions | "Linker" >> beam.FlatMap(
        lambda part: [Part(files=part.files)] * ("sieve" in part.files)
    )
    return linker, mentions | "Linked" >> beam.Filter(lambda part: "linked" in part.files)


def follow_redirects(partitions: list[Part], out: PartWriter) -> Iterator[Part]:
    found = [part.table("redirects") for part in partitions]
    table = pa.concat_tables(found or [tables.REDIRECTS.empty_table()])
    yield Part(files=out.table("redirects", tables.REDIRECTS, *follow(table)))


def resolve_links(partition: Part, redirects: Part, out: PartWriter) -> Iterator[Part]:
    links = partition.table("links") if "links" in partition.files else tables.LINKS.empty_table()
    splits = numbers(partition.table("selection"), "split")
    links = links.filter(pa.array(splits[numbers(links, "document")] <= Split.TEST))
    entities, redirected = targets_of(links, redirects.table("redirects"))

    spans = [numbers(links, name) for name in ("document", "char_start", "char_end")]
    texts, text, current, words = column(partition.table("documents"), "text"), "", -1, []
    for document, start, end in zip(*(values.tolist() for values in spans), strict=True):
        if document != current:
            text, current = texts[document].as_py(), document
        words.append(text[start:end])
    files = out.table("mentions", tables.MENTIONS, *spans, words, entities)
    yield partition.holding(files, mentions=len(links), redirected=redirected.sum())
