"""The mentions that need no linker: a wiki's links, and what the user's own linker wrote."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath

import numpy as np
import pyarrow as pa

from ....schemas.arrow.knowledge_tables import GIVEN, NAMED, Mention
from ....schemas.arrow.tables import Split, document_name
from ....schemas.errors import TextmillError
from ....schemas.workspace.artifacts import Part
from ..cleaning.normalization import normalise
from ..kernels.arrays import column, numbers, spread_ranges
from ..knowledge.base import KnowledgeBase, keys_of
from ..offsets import CHARACTERS, UTF_16, Mark, Offsets, fits_better
from ..wiki.redirects import targets_of
from .spans import Spans

FURTHEST_SHIFT = 0.1  # of a mention's offset, by which cleaning the text may have moved it


def links_of(partition: Part, redirects: Part, base: KnowledgeBase) -> Spans:
    if "links" not in partition.files:
        return Spans.of()
    links = partition.table("links")
    entities = base.find(targets_of(links, redirects.table("redirects"))[0])
    texts, starts, ends = (numbers(links, name) for name in GIVEN.names[:3])
    return Spans(texts, starts, ends, entities, np.full(len(links), Mention.LINK, np.uint8))


def claims_of(partition: Part, claims: Sequence[Part], form: str) -> tuple[Spans, pa.Table]:
    """The mentions of its kept documents, and the rows of `NAMED` for all that were meant."""
    if not claims:
        return Spans.of(), NAMED.empty_table()
    documents, splits = partition.table("documents"), numbers(partition.table("selection"), "split")
    known = [*_names(documents)]
    rows, names = [row for row, _ in known], [name for _, name in known]
    keys = keys_of(pa.array(names, pa.large_string()))
    texts, meant = column(documents, "text"), set[int]()
    kept: list[tuple[int, str, dict]] = []  # each claim with its document's row and its file
    for block in claims:
        table = block.table("claims")
        edges = (np.searchsorted(numbers(table, "key"), keys, side) for side in ("left", "right"))
        owners, places = spread_ranges(*edges)
        for owner, claim in zip(owners.tolist(), table.take(places).to_pylist(), strict=True):
            meant.add(owner)
            if splits[rows[owner]] <= Split.TEST:
                kept.append((rows[owner], block.source, claim))
    groups: dict[tuple[int, str], list[dict]] = defaultdict(list)
    for row, file, claim in kept:
        groups[row, file].append(claim)
    _require_quotes(groups, documents)
    spans = {
        key: iter(_spans(group, texts[key[0]].as_py(), form, key[1]))
        for key, group in groups.items()
    }
    found = [
        (row, *next(spans[row, file]), claim["entity"], Mention.GIVEN) for row, file, claim in kept
    ]
    columns = [*zip(*found, strict=True)] or [[]] * len(GIVEN)
    named = [
        {
            "key": keys[n],
            "name": names[n],
            "document": rows[n],
            "is_kept": splits[rows[n]] <= Split.TEST,
        }
        for n in sorted(meant)
    ]
    return Spans.of(pa.table(columns, schema=GIVEN)), pa.Table.from_pylist(named, NAMED)


def _require_quotes(groups: dict[tuple[int, str], list[dict]], documents: pa.Table) -> None:
    """Bare offsets could count in the text before `corpus.steps` or after them."""
    if "source_hash" not in documents.column_names:
        return
    for (row, file), claims in groups.items():
        bare = [claim for claim in claims if not claim["text"]]
        if bare and documents["hash"][row] != documents["source_hash"][row]:
            raise TextmillError(
                f"{file}, line {bare[0]['line']}: corpus.steps have changed this mention's "
                "document, so its offsets may have moved. Add each mention's text."
            )


def _names(documents: pa.Table) -> Iterator[tuple[int, str]]:
    """A file that is one document is also known by the end of its path, and by its name's stem."""
    stored = documents.select(["id", "source", "line"]).to_pylist()
    sizes = Counter(row["source"] for row in stored)
    for number, row in enumerate(stored):
        names = {document_name(*row.values())}
        if row["id"] is None and sizes[path := row["source"]] == 1:
            steps = PurePath(path).parts
            names |= {
                path,
                PurePath(path).stem,
                *("/".join(steps[-n:]) for n in range(1, len(steps))),
            }
        yield from ((number, name) for name in sorted(names))


def _spans(claims: list[dict], text: str, form: str, file: str) -> list[tuple[int, int]]:
    """Of one document's mentions. Those that quote their text may count in any unit."""
    quotes = normalise(pa.array([claim["text"] or "" for claim in claims]), form).to_pylist()
    marks = [
        Mark(text, claim["char_start"], claim["char_end"], quote, claim["line"])
        for claim, quote in zip(claims, quotes, strict=True)
    ]
    if fits_better(unquoted := [mark for mark in marks if not mark.quote], UTF_16):
        raise TextmillError(
            f"{file}, line {unquoted[0].line}: this document's mentions cut its words, and fit "
            "them if an emoji counts as two. Count characters, or add each mention's text."
        )
    offsets = Offsets(marks, told=CHARACTERS)
    return [placed[0] if (placed := offsets.place(m)) else _nearest(m, file) for m in marks]


def _nearest(mark: Mark, file: str) -> tuple[int, int]:
    """A mention that quotes its text is found again where cleaning has moved it."""
    text, start, end, words, line = mark
    where = f"{file}, line {line}"
    if not words:
        raise TextmillError(
            f"{where}: the mention ends at {end}, and its document has {len(text)} characters. "
            "Count characters, or add each mention's text."
        )
    reach = 20 + int(FURTHEST_SHIFT * start)
    before = text.rfind(words, max(0, start - reach), start + len(words))
    after = text.find(words, start, start + reach + len(words))
    if not (near := [at for at in (before, after) if at >= 0]):
        raise TextmillError(
            f"{where}: its document has {text[start:end][:80]!r} from {start} to {end}, and "
            f"{words[:80]!r} is nowhere near. See `textmill show WORKSPACE documents --json`."
        )
    start = min(near, key=lambda at: abs(at - start))
    return start, start + len(words)
