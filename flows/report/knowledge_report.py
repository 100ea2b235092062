"""Gathers the report's section on mentions: linked text, coverage, and aliases to check."""

import math
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...schemas.arrow.knowledge_tables import MentionKind
from ...schemas.workspace.artifacts import Manifest
from ...schemas.workspace.workspace import StageRecord, Workspace
from ...transforms.text.kernels.arrays import numbers
from ...transforms.text.knowledge.base import KnowledgeBase
from ...transforms.text.linking.linker import LinkedMention, describe_mentions
from .unlinked_names import unlinked_names

SAMPLED_MENTIONS = 20_000
ALIASES_SHOWN = 12
ENTITIES_PER_ALIAS = 4
EXAMPLES = 5
EXAMPLE_CHARACTERS = 500
LEADING_CHARACTERS = 100  # of an example, before its first link

Excerpt = list[
    tuple[str, LinkedMention | None]
]  # pieces of text, each with its link if it is a mention


class LinkedDocument(NamedTuple):
    text: str
    links: list[LinkedMention]


class AliasRow(NamedTuple):
    text: str
    mentions: int
    unsure: int
    entities: list[tuple[str, str, int]]  # each one's name, id and number of mentions


def describe_knowledge(
    workspace: Workspace, stages: dict[str, StageRecord]
) -> dict[str, Any] | None:
    records = (stages[name] for name in sorted(stages))  # `mentions` before `mentions@MODEL`
    record = next((each for each in records if "documents_with_entities" in each.counters), None)
    if not record:
        return None
    mentions = workspace.manifest(record.path)
    documents = workspace.manifest(record.input_paths["documents"])
    base = KnowledgeBase(mentions.parts[0])
    sample, excerpts = _sample_corpus(mentions, documents, base)
    links = [link for document in sample for link in document.links]
    kept = sum(documents.counters.get(split, 0) for split in ("train", "validation", "test"))
    commonest, ambiguous = _alias_tables(links, base)
    return {
        "coverage": [
            ("Entities that the text mentions", _count_mentioned(mentions, len(base)), len(base)),
            ("Documents that mention an entity", record.counters["documents_with_entities"], kept),
        ],
        "sampled": len(links) if len(links) < record.counters["mentions"] else None,
        "examples": excerpts[:EXAMPLES],
        "commonest": commonest,
        "ambiguous": ambiguous,
        "unlinked": unlinked_names(sample, base),
    }


def _count_mentioned(mentions: Manifest, entity_count: int) -> int:
    is_mentioned = np.zeros(entity_count, np.bool_)
    for part in mentions.parts_with("linked"):
        entities = numbers(part.columns("linked", "entity"), "entity")
        is_mentioned[entities[entities >= 0]] = True
    return int(is_mentioned.sum())


def _sample_corpus(
    mentions: Manifest, documents: Manifest, base: KnowledgeBase
) -> tuple[list[LinkedDocument], list[Excerpt]]:
    """Returns documents and excerpts from a few partitions, which are spread over the corpus."""
    pairs = zip(mentions.parts_with("linked"), documents.parts, strict=True)
    partitions = [(linked, source) for linked, source in pairs if linked.counters["mentions"]]
    partitions = partitions[:: 1 + len(partitions) // EXAMPLES]
    sampled: list[LinkedDocument] = []
    excerpts: list[Excerpt] = []
    for linked, source in partitions:
        texts = source.table("documents")["text"]
        max_mentions = SAMPLED_MENTIONS // len(partitions)
        sample = _sample_partition(linked.table("linked"), texts, max_mentions, base)
        sampled += sample

        with_entities = [each for each in sample if any(link.entity for link in each.links)]
        candidates = with_entities or sample
        count = math.ceil(EXAMPLES / len(partitions))
        stride = 1 + len(candidates) // (count + 1)
        excerpts += map(_excerpt, candidates[::stride][:count])
    return sampled, excerpts


def _sample_partition(
    linked: pa.Table, texts: pa.ChunkedArray, max_mentions: int, base: KnowledgeBase
) -> list[LinkedDocument]:
    """Takes documents from all over a partition, until they have `max_mentions` mentions."""
    document_of = numbers(linked, "document")  # [mention]
    chosen = np.unique(document_of)[:: 1 + len(document_of) // max_mentions]
    rows = np.flatnonzero(np.isin(document_of, chosen))[:max_mentions]
    sample = {
        number: LinkedDocument(texts[number].as_py(), [])
        for number in np.unique(document_of[rows]).tolist()
    }
    links = describe_mentions(linked.take(rows), base, lambda number: sample[number].text)
    for number, link in zip(document_of[rows].tolist(), links, strict=True):
        sample[number].links.append(link)
    return list(sample.values())


def _excerpt(document: LinkedDocument) -> Excerpt:
    """Cuts out the text around the first linked entity, starting at the start of a word."""
    text, links = document
    first = next((link for link in links if link.entity), links[0]).char_start
    start = 0
    if first >= LEADING_CHARACTERS:
        space = text.find(" ", first - LEADING_CHARACTERS, first)
        start = space + 1 if space >= 0 else first
    end = start + EXAMPLE_CHARACTERS

    pieces: Excerpt = [("… ", None)] if start > 0 else []
    position = start
    for link in links:
        if position <= link.char_start < end:
            pieces += [(text[position : link.char_start], None), (link.text, link)]
            position = link.char_end
    pieces.append((text[position:end], None))
    if end < len(text):
        pieces.append((" …", None))
    return pieces


def _alias_tables(
    links: list[LinkedMention], base: KnowledgeBase
) -> tuple[list[AliasRow], list[AliasRow]]:
    """Returns the most frequent aliases, and the most ambiguous.

    An alias's ambiguity is the number of its mentions that did not go to its most frequent entity.
    """
    uses: dict[str, Counter[str]] = defaultdict(Counter)  # by entity id, with "" for unsure
    candidates = {}
    for link in links:
        if link.entity or link.kind == MentionKind.UNSURE.name.lower():
            uses[link.text][link.entity or ""] += 1
            candidates[link.text] = link.candidates

    def row(alias: str) -> AliasRow:
        counts = dict.fromkeys(candidates[alias], 0) | uses[alias]
        ids = sorted(filter(None, counts), key=lambda id: -counts[id])[:ENTITIES_PER_ALIAS]
        names = base.take(base.find(pa.array(ids)), "name")["name"].to_pylist()
        entities = [(name, id, counts[id]) for name, id in zip(names, ids, strict=True)]
        return AliasRow(alias, uses[alias].total(), uses[alias][""], entities)

    frequency: Counter[str] = Counter()
    ambiguity: Counter[str] = Counter()
    for alias, counts in uses.items():
        frequency[alias] = counts.total()
        if len(candidates[alias]) > 1:
            top_count = max((count for id, count in counts.items() if id), default=0)
            ambiguity[alias] = counts.total() - top_count
    return (
        [row(alias) for alias, _ in frequency.most_common(ALIASES_SHOWN)],
        [row(alias) for alias, _ in ambiguity.most_common(ALIASES_SHOWN)],
    )
