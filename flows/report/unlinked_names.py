"""Finds the frequent names in linked text that the knowledge base may lack."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import regex

from ...transforms.text.knowledge.base import KnowledgeBase
from ...transforms.text.linking.linker import LinkedMention

NAMES_SHOWN = 12  # of each sort
MIN_DOCUMENTS = 2
MAX_NAME_CHARACTERS = 80
# Capitalised words in the middle of a sentence.
_PROPER_NAME = regex.compile(r"(?<=[\p{Ll},] )\p{Lu}[\w-]+\p{Ll}[\w-]*(?: [\p{Lu}\d][\w-]+){0,3}")


class UnlinkedName(NamedTuple):
    text: str
    documents: int
    nearest: str  # the name of its first candidate, if it has one


def unlinked_names(
    documents: Sequence[tuple[str, list[LinkedMention]]], base: KnowledgeBase
) -> list[UnlinkedName]:
    """First the mentions that are never linked, and then proper names outside all mentions."""
    mentions: Counter[str] = Counter()
    others: Counter[str] = Counter()
    linked: set[str] = set()
    nearest: dict[str, str] = {}
    for text, links in documents:
        linked.update(link.text for link in links if link.entity)
        unlinked = [link for link in links if link.kind in ("unsure", "name")]
        mentions.update(dict.fromkeys((link.text for link in unlinked), 1))
        nearest |= {link.text: next(iter(link.candidates)) for link in unlinked if link.candidates}
        others.update(dict.fromkeys(_other_names(text, links), 1))

    # A heading's word is no name, and shows that by being in lower case elsewhere.
    words = {word for text, _ in documents for word in text.split() if word.islower()}
    others = Counter({text: n for text, n in others.items() if text.lower() not in words})

    rows = []
    for counts in (mentions, others):
        frequent = [
            (text, count)
            for text, count in counts.most_common()
            if count >= MIN_DOCUMENTS and text not in linked and len(text) <= MAX_NAME_CHARACTERS
        ]
        for text, count in frequent[:NAMES_SHOWN]:
            ids = pa.array([nearest[text]] if text in nearest else [], pa.large_string())
            names = base.take(base.find(ids), "name")["name"].to_pylist()
            rows.append(UnlinkedName(text, count, "".join(names)))
    return rows


def _other_names(text: str, links: list[LinkedMention]) -> Iterator[str]:
    """It reads no further than the last mention, since a sample may have cut the list short."""
    start = 0
    for link in links:
        for match in _PROPER_NAME.finditer(text, max(0, start - 2), link.char_start):
            if match.start() > start and match.end() + 1 < link.char_start:
                yield match[0]
        start = link.char_end
