"""A wiki as a knowledge base: its articles, and whatever its training pages link to."""

import numpy as np
import pyarrow as pa

from ....schemas.arrow import knowledge_tables as tables
from ....schemas.arrow.tables import Split
from ....schemas.workspace.artifacts import Part
from ..kernels.arrays import column, numbers, pc
from ..wiki.redirects import targets_of

DESCRIPTION_CHARACTERS = 300


def entities_of_pages(partition: Part, redirects: pa.Table) -> pa.Table:
    """A title is an id. Its name lacks the `(planet)` of `Mercury (planet)`, which is its type."""
    if "links" not in partition.files:
        return tables.ENTITIES.empty_table()
    documents, splits = partition.table("documents"), numbers(partition.table("selection"), "split")
    is_article = (splits <= Split.TEST) & np.asarray(pc.is_valid(column(documents, "title")))
    opening = pc.utf8_slice_codeunits(column(documents, "text"), 0, DESCRIPTION_CHARACTERS)
    opening = pc.if_else(splits == Split.TRAIN, opening, "")  # nothing is learned from the rest
    articles = _rows(column(documents, "title").filter(is_article), opening.filter(is_article))

    links, own = partition.table("links"), partition.table("redirects")
    links = links.filter(splits[numbers(links, "document")] == Split.TRAIN)
    linked = _rows(pc.unique(targets_of(links, redirects)[0]))
    titles = column(own, "title")
    aliases = pa.LargeListArray.from_arrays(np.arange(len(titles) + 1), _plain(titles))
    return pa.concat_tables([articles, linked, _rows(targets_of(own, redirects)[0], None, aliases)])


def _plain(titles: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(titles, r"(.) \([^()]*\)$", r"\1")


def _rows(
    titles: pa.Array, descriptions: pa.Array | None = None, aliases: pa.Array | None = None
) -> pa.Table:
    titles, blank = titles.cast(pa.large_string()), pa.repeat("", len(titles))
    types = pc.struct_field(pc.extract_regex(titles, r". \((?P<type>[^()|]*)\)$"), "type")
    columns = [
        titles,
        _plain(titles),
        pa.array([[]] * len(titles), tables.ENTITIES.field("aliases").type)
        if aliases is None
        else aliases,
        types.fill_null(""),
        blank if descriptions is None else pc.replace_substring_regex(descriptions, r"\s+", " "),
        titles,
    ]
    return pa.table(columns, tables.ENTITIES.names).cast(tables.ENTITIES)
