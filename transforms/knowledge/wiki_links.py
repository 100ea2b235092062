"""The `mentions` stage: the links of wiki pages, each resolved to the article that it leads to."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from ...schemas.arrow import tables
from ...schemas.arrow.tables import Split
from ...schemas.workspace.artifacts import Part
from ..engine.steps import BeamCollection, Gather, StageTransform
from ..engine.store import PartWriter
from ..text.kernels.arrays import column, numbers
from ..text.wiki.redirects import resolve_redirects, targets_of


class ResolveMentions(StageTransform):
    """Takes partitions of documents, and gives the `mentions` in each one's kept documents."""

    name = "mentions"

    def expand(self, input_or_inputs: BeamCollection) -> BeamCollection:
        redirects = input_or_inputs | FollowRedirects(self)
        return (
            input_or_inputs
            | "Take links" >> beam.Map(Part.only, "documents", "selection", "links")
            | "Resolve" >> self.each(resolve_links, AsSingleton(redirects))
        )


class FollowRedirects(beam.PTransform):
    """Takes partitions, and gives one part with the final target of each of their `redirects`."""

    def __init__(self, stage: StageTransform):
        super().__init__()
        self.stage = stage

    def expand(self, input_or_inputs: BeamCollection) -> BeamCollection:
        return (
            input_or_inputs
            | "Take redirects" >> beam.Map(Part.only, "redirects")
            | "Gather" >> Gather()
            | "Of wikis" >> beam.Map(lambda parts: [part for part in parts if part.files])
            | "Follow" >> self.stage.each(follow_redirects)
        )


def split_linker_output(mentions: BeamCollection) -> tuple[BeamCollection, BeamCollection]:
    """Divides the output of `LinkMentions` into the linker's files and the linked partitions."""
    linker = mentions | "Linker" >> beam.FlatMap(
        lambda part: [Part(files=part.files)] if "sieve" in part.files else []
    )
    linked = mentions | "Linked" >> beam.Filter(lambda part: "linked" in part.files)
    return linker, linked


def follow_redirects(partitions: list[Part], out: PartWriter) -> Iterator[Part]:
    redirects = [part.table("redirects") for part in partitions]
    table = pa.concat_tables(redirects or [tables.REDIRECTS.empty_table()])
    yield Part(files=out.table("redirects", tables.REDIRECTS, *resolve_redirects(table)))


def resolve_links(partition: Part, redirects: Part, out: PartWriter) -> Iterator[Part]:
    links = partition.table("links") if "links" in partition.files else tables.LINKS.empty_table()
    splits = numbers(partition.table("selection"), "split")
    links = links.filter(pa.array(splits[numbers(links, "document")] <= Split.TEST))
    entities, is_redirected = targets_of(links, redirects.table("redirects"))
    spans = [numbers(links, name) for name in ("document", "char_start", "char_end")]
    anchor_texts = _anchor_texts(column(partition.table("documents"), "text"), *spans)
    files = out.table("mentions", tables.MENTIONS, *spans, anchor_texts, entities)
    yield partition.with_files(files, mentions=len(links), redirected=is_redirected.sum())


def _anchor_texts(
    texts: pa.Array, documents: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> list[str]:
    anchor_texts = []
    links = zip(documents.tolist(), starts.tolist(), ends.tolist(), strict=True)
    for document, document_links in groupby(links, key=itemgetter(0)):
        text = texts[document].as_py()
        anchor_texts += [text[start:end] for _, start, end in document_links]
    return anchor_texts
