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
    """Makes entity rows of a partition's articles, link targets and redirects.

    A title is an id. The title `Mercury (planet)` gives the name `Mercury` and the type `planet`.
    """
    if "links" not in partition.files:
        return tables.ENTITIES.empty_table()
    splits = numbers(partition.table("selection"), "split")
    return pa.concat_tables(
        [
            _article_rows(partition.table("documents"), splits),
            _link_target_rows(partition.table("links"), splits, redirects),
            _redirect_rows(partition.table("redirects"), redirects),
        ]
    )


def _article_rows(documents: pa.Table, splits: np.ndarray) -> pa.Table:
    titles = column(documents, "title")
    is_article = (splits <= Split.TEST) & np.asarray(pc.is_valid(titles))
    openings = pc.utf8_slice_codeunits(column(documents, "text"), 0, DESCRIPTION_CHARACTERS)
    openings = pc.if_else(splits == Split.TRAIN, openings, "")  # Held-out text must not be learned.
    return _entity_rows(titles.filter(is_article), descriptions=openings.filter(is_article))


def _link_target_rows(links: pa.Table, splits: np.ndarray, redirects: pa.Table) -> pa.Table:
    training_links = links.filter(splits[numbers(links, "document")] == Split.TRAIN)
    targets, _ = targets_of(training_links, redirects)
    return _entity_rows(pc.unique(targets))


def _redirect_rows(redirect_pages: pa.Table, redirects: pa.Table) -> pa.Table:
    """The title of a redirect is an alias of its target."""
    titles = column(redirect_pages, "title")
    aliases = pa.LargeListArray.from_arrays(np.arange(len(titles) + 1), _without_qualifiers(titles))
    targets, _ = targets_of(redirect_pages, redirects)
    return _entity_rows(targets, aliases=aliases)


def _without_qualifiers(titles: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(titles, r"(.) \([^()]*\)$", r"\1")


def _entity_rows(
    titles: pa.Array, descriptions: pa.Array | None = None, aliases: pa.Array | None = None
) -> pa.Table:
    titles = titles.cast(pa.large_string())
    if aliases is None:
        aliases = pa.array([[]] * len(titles), tables.ENTITIES.field("aliases").type)
    if descriptions is None:
        descriptions = pa.repeat("", len(titles))
    else:
        descriptions = pc.replace_substring_regex(descriptions, r"\s+", " ")
    qualifiers = pc.struct_field(pc.extract_regex(titles, r". \((?P<type>[^()|]*)\)$"), "type")
    columns = {
        "id": titles,
        "name": _without_qualifiers(titles),
        "aliases": aliases,
        "type": qualifiers.fill_null(""),
        "description": descriptions,
        "page": titles,
    }
    return pa.table(columns).cast(tables.ENTITIES)
