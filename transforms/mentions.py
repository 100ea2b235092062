"""The `mentions` stage: the links of wiki pages, each resolved to the article that it leads to."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from ..schemas import tables
from ..schemas.artifacts import Part
from ..schemas.tables import Split
from .steps import Gather, Stage
from .store import Writer
from .text.arrays import column, numbers, pc


class ResolveMentions(Stage):
    """Partitions of documents in. Out, the `mentions` in each one's kept documents."""

    name = "mentions"

    def expand(self, input_or_inputs: Any) -> Any:
        redirects = (
            input_or_inputs
            | "Take redirects" >> beam.Map(Part.only, "redirects")
            | "Gather" >> Gather()
            | "Follow redirects" >> self.each(follow_redirects)
        )
        return (
            input_or_inputs
            | "Take links" >> beam.Map(Part.only, "documents", "selection", "links")
            | "Resolve" >> self.each(resolve_links, AsSingleton(redirects))
        )


def follow_redirects(partitions: list[Part], out: Writer) -> Iterator[Part]:
    """Sorted by key, each with the end of its chain. A loop ends at one of its own titles."""
    found = [part.table("redirects") for part in partitions if "redirects" in part.files]
    table = pa.concat_tables(found or [tables.REDIRECTS.empty_table()])
    # Of two dumps of one wiki, the later says where a title leads.
    keys, from_end = np.unique(numbers(table, "key")[::-1], return_index=True)
    rows = len(table) - 1 - from_end
    following, goes_on = _look_up(keys, numbers(table, "target_key")[rows])
    steps = np.where(goes_on, following, np.arange(len(keys)))
    lowest = np.arange(len(keys))  # on the way from each redirect
    for _ in range(len(keys).bit_length()):
        lowest, steps = np.minimum(lowest, lowest[steps]), steps[steps]
    ends = table.take(rows[np.where(goes_on[steps], lowest[steps], steps)])
    files = out.table(
        "redirects", tables.REDIRECTS, keys, *(column(ends, n) for n in ("target_key", "target"))
    )
    yield Part(files=files)


def resolve_links(partition: Part, redirects: Part, out: Writer) -> Iterator[Part]:
    links = partition.table("links") if "links" in partition.files else tables.LINKS.empty_table()
    splits = numbers(partition.table("selection"), "split")
    links = links.filter(pa.array(splits[numbers(links, "document")] <= Split.TEST))
    table = redirects.table("redirects")
    rows, redirected = _look_up(numbers(table, "key"), numbers(links, "key"))
    targets = column(table, "target").take(rows[redirected])
    entities = pc.replace_with_mask(column(links, "target"), pa.array(redirected), targets)

    spans = [numbers(links, name) for name in ("document", "char_start", "char_end")]
    texts, text, current, words = column(partition.table("documents"), "text"), "", -1, []
    for document, start, end in zip(*(values.tolist() for values in spans), strict=True):
        if document != current:
            text, current = texts[document].as_py(), document
        words.append(text[start:end])
    files = out.table("mentions", tables.MENTIONS, *spans, words, entities)
    yield partition.holding(files, mentions=len(links), redirected=redirected.sum())


def _look_up(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each is among the sorted keys, and whether it is there."""
    rows = np.searchsorted(keys, wanted)
    found = rows < len(keys)
    found[found] = keys[rows[found]] == wanted[found]
    return rows, found
