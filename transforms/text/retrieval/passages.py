"""Cuts a document into passages, and makes up queries that each passage answers."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import regex

from .bm25 import Analyser

PASSAGE_CHARACTERS = 2_000  # about twice what a small embedder reads
MAX_TITLE_CHARACTERS = 300
MAX_QUERY_CHARACTERS = 160
MIN_SENTENCE_CHARACTERS = 20
SENTENCES = 6  # The queries of each kind that a passage gets.
PHRASES = 6
KEYWORD_LISTS = 12
PHRASE_WORDS = (3, 12)
KEYWORDS = (1, 5)

_SENTENCE_END = regex.compile(r"(?<=\p{Sentence_Terminal})\s+|(?<=[。！？])|\s*\n\s*")


class Passage(NamedTuple):
    title: str  # may be empty
    body: str
    start: int  # of the body, in the document's characters

    @property
    def text(self) -> str:
        return f"{self.title}\n\n{self.body}" if self.title else self.body


def passages_of(text: str, title: str | None = None) -> Iterator[Passage]:
    """A short first line with a longer text after it is the title, which every passage gets."""
    start = 0
    first_line, _, rest = text.partition("\n")
    if not title and len(first_line) <= min(MAX_TITLE_CHARACTERS, len(rest) // 2):
        title, start = first_line.strip(), len(first_line)
    count = math.ceil((len(text) - start) / PASSAGE_CHARACTERS)
    for remaining in range(count, 0, -1):
        end = start + (len(text) - start) // remaining
        if boundary := _SENTENCE_END.search(text, end, end + MAX_QUERY_CHARACTERS):
            end = boundary.start()
        if body := text[start:end].strip():
            yield Passage(title or "", body, start)
        start = end


def sentences_of(text: str) -> list[str]:
    """A text with no sentence of some length is one as a whole."""
    sentences = _SENTENCE_END.split(text)
    return [each for each in sentences if len(each) >= MIN_SENTENCE_CHARACTERS] or [text]


def made_up_queries(
    passage: Passage, analyser: Analyser, rarity: Mapping[str, float], rng: np.random.Generator
) -> list[str]:
    """Its title, some sentences, some phrases, and lists of its rarer words."""
    sentences = sentences_of(passage.body)
    queries = [passage.title]
    queries += [sentences[index] for index in rng.permutation(len(sentences))[:SENTENCES]]
    for index in rng.integers(len(sentences), size=PHRASES):
        words = sentences[index].split()
        count = rng.integers(*PHRASE_WORDS, endpoint=True)
        first = rng.integers(max(0, len(words) - count), endpoint=True)
        queries.append(" ".join(words[first : first + count]))

    counts = Counter(word for word in analyser.keywords(passage.text) if word in rarity)
    keywords = list(counts)
    weights = np.array([count * rarity[word] for word, count in counts.items()])
    for count in rng.integers(*KEYWORDS, size=KEYWORD_LISTS if keywords else 0, endpoint=True):
        drawn = rng.choice(len(keywords), count, p=weights / weights.sum())
        queries.append(" ".join(keywords[index] for index in dict.fromkeys(drawn)))
    return list(dict.fromkeys(shortened(query) for query in queries if query.strip()))


def rarities(texts: list[str], analyser: Analyser) -> dict[str, float]:
    """The inverse document frequency of each word that is no number."""
    counts = Counter(word for text in texts for word in set(analyser.keywords(text)))
    return {
        word: math.log(1 + len(texts) / count)
        for word, count in counts.items()
        if not word[0].isdigit()
    }


def shortened(query: str) -> str:
    """It is cut at a space, if it has any."""
    if len(query) <= MAX_QUERY_CHARACTERS:
        return query
    return query[:MAX_QUERY_CHARACTERS].rsplit(" ", 1)[0]
