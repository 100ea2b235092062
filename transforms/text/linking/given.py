"""The mentions that need no linker: a wiki's links, and the annotations in a user's files.

A row of such a file is called a claim. It names a document, a span of it and an entity.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from ....schemas.arrow.knowledge_tables import GIVEN, MENTIONED_DOCUMENTS, MentionKind
from ....schemas.arrow.tables import Split, document_name
from ....schemas.errors import TextmillError
from ....schemas.workspace.artifacts import Part
from ..cleaning.normalization import normalise
from ..kernels.arrays import column, numbers, spread_ranges
from ..knowledge.base import KnowledgeBase, hash_keys
from ..offsets import CHARACTERS, UTF_16, Mark, Offsets, fits_better
from ..wiki.redirects import targets_of
from .spans import MentionSpans

# Cleaning may have moved a mention by this many characters, plus this share of its offset.
SHIFT_CHARACTERS = 20
SHIFT_SHARE = 0.1


class _Claim(TypedDict):
    char_start: int
    char_end: int
    text: str | None
    entity: int
    line: int


class _Source(NamedTuple):
    """The claims of one file about one document count their offsets in the same unit."""

    document: int
    file: str


def links_of(partition: Part, redirects: Part, base: KnowledgeBase) -> MentionSpans:
    if "links" not in partition.files:
        return MentionSpans.of()
    links = partition.table("links")
    titles = targets_of(links, redirects.table("redirects"))[0]
    documents, starts, ends = (numbers(links, name) for name in GIVEN.names[:3])
    kinds = np.full(len(links), MentionKind.LINK, np.uint8)
    return MentionSpans(documents, starts, ends, base.find(titles), kinds)


def claims_of(
    partition: Part, claim_blocks: Sequence[Part], form: str
) -> tuple[MentionSpans, pa.Table]:
    """The user's mentions in kept documents, and a row for each document name that they use."""
    if not claim_blocks:
        return MentionSpans.of(), MENTIONED_DOCUMENTS.empty_table()
    documents = partition.table("documents")
    is_kept = numbers(partition.table("selection"), "split") <= Split.TEST
    names = list(_document_names(documents))
    keys = hash_keys(pa.array([name for _, name in names], pa.large_string()))

    used_names: set[int] = set()
    claims: list[tuple[_Source, _Claim]] = []
    for block in claim_blocks:
        table = block.table("claims")
        claim_keys = numbers(table, "key")
        name_indices, rows = spread_ranges(
            np.searchsorted(claim_keys, keys, "left"), np.searchsorted(claim_keys, keys, "right")
        )
        for index, claim in zip(name_indices.tolist(), table.take(rows).to_pylist(), strict=True):
            used_names.add(index)
            document, _ = names[index]
            if is_kept[document]:
                claims.append((_Source(document, block.source), claim))

    named = [
        {"key": keys[index], "name": name, "document": document, "is_kept": is_kept[document]}
        for index, (document, name) in enumerate(names)
        if index in used_names
    ]
    return _locate_claims(claims, documents, form), pa.Table.from_pylist(named, MENTIONED_DOCUMENTS)


def _document_names(documents: pa.Table) -> Iterator[tuple[int, str]]:
    """Yields each document's row with every name by which a claim may refer to it.

    A file that is one document is also known by the end of its path, and by its name's stem.
    """
    records = documents.select(["id", "source", "line"]).to_pylist()
    documents_per_file = Counter(record["source"] for record in records)
    for row, record in enumerate(records):
        source = record["source"]
        names = {document_name(record["id"], source, record["line"])}
        if record["id"] is None and documents_per_file[source] == 1:
            path = PurePath(source)
            names |= {source, path.stem}
            names |= {"/".join(path.parts[-count:]) for count in range(1, len(path.parts))}
        for name in sorted(names):
            yield row, name


def _locate_claims(
    claims: list[tuple[_Source, _Claim]], documents: pa.Table, form: str
) -> MentionSpans:
    """The spans keep the order of the claims."""
    by_source: dict[_Source, list[_Claim]] = defaultdict(list)
    for source, claim in claims:
        by_source[source].append(claim)
    _require_quotes(by_source, documents)

    texts = column(documents, "text")
    spans_by_source = {
        source: iter(_spans(group, texts[source.document].as_py(), form, source.file))
        for source, group in by_source.items()
    }
    rows = []
    for source, claim in claims:
        start, end = next(spans_by_source[source])
        rows.append((source.document, start, end, claim["entity"], MentionKind.GIVEN))
    if not rows:
        return MentionSpans.of()
    return MentionSpans.of(pa.table(list(zip(*rows, strict=True)), schema=GIVEN))


def _require_quotes(by_source: dict[_Source, list[_Claim]], documents: pa.Table) -> None:
    """Offsets without a quote could count in the text before `corpus.steps` or after them."""
    if "source_hash" not in documents.column_names:
        return
    for (row, file), claims in by_source.items():
        unquoted = [claim for claim in claims if not claim["text"]]
        if unquoted and documents["hash"][row] != documents["source_hash"][row]:
            raise TextmillError(
                f"{file}, line {unquoted[0]['line']}: corpus.steps have changed this mention's "
                "document, so its offsets may have moved. Add each mention's text."
            )


def _spans(claims: list[_Claim], text: str, form: str, file: str) -> list[tuple[int, int]]:
    """The character spans of one document's claims. Those with a quote may count in any unit."""
    quotes = normalise(pa.array([claim["text"] or "" for claim in claims]), form).to_pylist()
    marks = [
        Mark(text, claim["char_start"], claim["char_end"], quote, claim["line"])
        for claim, quote in zip(claims, quotes, strict=True)
    ]
    unquoted = [mark for mark in marks if not mark.quote]
    if fits_better(unquoted, UTF_16):
        raise TextmillError(
            f"{file}, line {unquoted[0].line}: this document's mentions cut its words, and fit "
            "them if an emoji counts as two. Count characters, or add each mention's text."
        )
    offsets = Offsets(marks, told=CHARACTERS)
    spans = []
    for mark in marks:
        placed = offsets.place(mark)
        spans.append(placed[0] if placed else _find_quote_nearby(mark, file))
    return spans


def _find_quote_nearby(mark: Mark, file: str) -> tuple[int, int]:
    """A mention that quotes its text is found again where cleaning has moved it."""
    text, start, end, quote, line = mark
    location = f"{file}, line {line}"
    if not quote:
        raise TextmillError(
            f"{location}: the mention ends at {end}, and its document has {len(text)} characters. "
            "Count characters, or add each mention's text."
        )
    max_shift = SHIFT_CHARACTERS + int(SHIFT_SHARE * start)
    before = text.rfind(quote, max(0, start - max_shift), start + len(quote))
    after = text.find(quote, start, start + max_shift + len(quote))
    matches = [position for position in (before, after) if position >= 0]
    if not matches:
        raise TextmillError(
            f"{location}: its document has {text[start:end][:80]!r} from {start} to {end}, and "
            f"{quote[:80]!r} is nowhere near. See `textmill show WORKSPACE documents --json`."
        )
    nearest = min(matches, key=lambda position: abs(position - start))
    return nearest, nearest + len(quote)
