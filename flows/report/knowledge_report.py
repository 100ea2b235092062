"""What the report says of the mentions: linked text, coverage, and the aliases to look into."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from ...schemas.arrow.knowledge_tables import Mention
from ...schemas.workspace.workspace import StageRecord, Workspace
from ...transforms.text.kernels.arrays import numbers
from ...transforms.text.knowledge.base import KnowledgeBase
from ...transforms.text.linking.linker import Link, describe

SAMPLED_MENTIONS, ALIASES_SHOWN = 20_000, 12
EXAMPLES, EXAMPLE_CHARACTERS = 5, 500


def describe_knowledge(
    workspace: Workspace, stages: dict[str, StageRecord]
) -> dict[str, Any] | None:
    records = (stages[name] for name in sorted(stages))  # the plain name first
    record = next((r for r in records if "documents_with_entities" in r.counters), None)
    if not record:
        return None
    manifest, pages = map(workspace.manifest, (record.path, record.input_paths["documents"]))
    base, counters = KnowledgeBase(manifest.parts[0]), record.counters
    is_mentioned, links, examples = np.zeros(len(base), np.bool_), list[Link](), []
    parts = [*zip(manifest.having("linked"), pages.parts, strict=True)]
    for part, _ in parts:
        entities = numbers(part.columns("linked", "entity"), "entity")
        is_mentioned[entities[entities >= 0]] = True
    parts = [pair for pair in parts if pair[0].counters["mentions"]]
    for part, source in (parts := parts[:: 1 + len(parts) // EXAMPLES]):
        linked, texts = part.table("linked"), source.table("documents")["text"]
        documents = _sample(linked, SAMPLED_MENTIONS // len(parts), base, texts)
        links += (link for _, own in documents for link in own)
        shown = [each for each in documents if any(link.entity for link in each[1])] or documents
        count = -(-EXAMPLES // len(parts))
        examples += (_pieces(*each) for each in shown[:: 1 + len(shown) // (count + 1)][:count])
    kept = sum(pages.counters.get(split, 0) for split in ("train", "validation", "test"))
    return {
        "coverage": [
            ("Entities that the text mentions", int(is_mentioned.sum()), len(base)),
            ("Documents that mention an entity", counters["documents_with_entities"], kept),
        ],
        "sampled": len(links) if len(links) < counters["mentions"] else None,
        "examples": examples[:EXAMPLES],
        **_aliases(links, base),
    }


def _sample(
    linked: pa.Table, most: int, base: KnowledgeBase, texts: Any
) -> list[tuple[str, list[Link]]]:
    """Documents from all over a partition, with their first mentions."""
    documents = numbers(linked, "document")
    chosen = np.unique(documents)[:: 1 + len(documents) // most]
    rows = np.flatnonzero(np.isin(documents, chosen))[:most]
    own = {number: texts[number].as_py() for number in np.unique(documents[rows]).tolist()}
    found = defaultdict(list)
    for number, link in zip(
        documents[rows].tolist(), describe(linked.take(rows), base, own.__getitem__), strict=True
    ):
        found[number].append(link)
    return [(own[number], links) for number, links in found.items()]


def _pieces(text: str, links: list[Link]) -> list[tuple[str, Link | None]]:
    first = next((link for link in links if link.entity), links[0]).char_start
    at = 0 if first < 100 else text.find(" ", first - 100, first) + 1 or first
    end, pieces = at + EXAMPLE_CHARACTERS, list[tuple[str, Link | None]]([("… " * (at > 0), None)])
    for link in (link for link in links if at <= link.char_start < end):
        pieces += [(text[at : link.char_start], None), (link.text, link)]
        at = link.char_end
    return [*pieces, (text[at:end] + " …" * (end < len(text)), None)]


def _aliases(links: list[Link], base: KnowledgeBase) -> dict[str, Any]:
    """An alias is the more ambiguous, the more of its uses did not go to its likeliest entity."""
    uses: dict[str, Counter[str]] = defaultdict(Counter)
    candidates, unsure = {}, Mention.UNSURE.name.lower()
    for link in (link for link in links if link.entity or link.kind == unsure):
        uses[link.text][link.entity or ""] += 1
        candidates[link.text] = link.candidates
    doubts = {
        text: own.total() - max((count for id, count in own.items() if id), default=0)
        for text, own in uses.items()
        if len(candidates[text]) > 1
    }

    def rows(ranks: dict[str, int]) -> list[tuple[str, int, int, list[tuple[str, str, int]]]]:
        found = []
        for text in sorted(ranks, key=lambda text: -ranks[text])[:ALIASES_SHOWN]:
            counts = dict.fromkeys(candidates[text], 0) | uses[text]
            ids = sorted(filter(None, counts), key=lambda id: -counts[id])[:4]
            names = base.take(base.find(pa.array(ids)), "name")["name"].to_pylist()
            entities = [(name, id, counts[id]) for name, id in zip(names, ids, strict=True)]
            found.append((text, uses[text].total(), uses[text][""], entities))
        return found

    totals = {text: own.total() for text, own in uses.items()}
    return {"commonest": rows(totals), "ambiguous": rows(doubts)}
