"""Writes the links, redirects and unknown templates of the wiki pages in a partition."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import xxhash

from ...schemas.arrow import tables
from ...schemas.workspace.artifacts import File
from ..engine.store import PartWriter
from ..text.readers.formats import Page


def write_wiki_tables(
    pages: dict[int, Page], out: PartWriter
) -> tuple[dict[str, File], dict[str, int]]:
    """Takes the pages by their rows in the partition, and returns the files and their counters."""
    links = [
        (row, link.char_start, link.char_end, _title_key(page, link.target), link.target)
        for row, page in pages.items()
        for link in page.links
    ]
    redirects = [
        (_title_key(page, page.title), _title_key(page, page.redirect), page.redirect, page.title)
        for page in pages.values()
        if page.redirect
    ]
    unknown_templates: Counter[str] = Counter()
    for page in pages.values():
        unknown_templates.update(page.unknown_templates)

    files = _write_rows("links", tables.LINKS, links, out)
    files |= _write_rows("redirects", tables.REDIRECTS, redirects, out)
    files |= _write_rows("templates", tables.TEMPLATES, unknown_templates.most_common(), out)
    return files, {"links": len(links), "unknown_templates": unknown_templates.total()}


def _title_key(page: Page, title: str) -> int:
    """The key of a title within the wiki that `page` belongs to."""
    return xxhash.xxh3_64_intdigest(f"{page.wiki}:{title}".encode())


def _write_rows(
    name: str, schema: pa.Schema, rows: Sequence[tuple[object, ...]], out: PartWriter
) -> dict[str, File]:
    columns = zip(*rows, strict=True) if rows else [[]] * len(schema)
    return out.table(name, schema, *columns)
