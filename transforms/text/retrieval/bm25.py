"""BM25 in Lucene's form, on stemmed words. `bm25s` computes it."""

from collections.abc import Sequence
from contextlib import suppress

import bm25s
import numpy as np
import Stemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS

from ..labelled.words import words_in
from ..words.orthography import Orthography


class Analyser:
    """Turns a text into the terms that are matched. Only English has stop words."""

    def __init__(self, language: str):
        code = language.lower().replace("_", "-").partition("-")[0]
        self._orthography = Orthography.of(language)
        self._stop_words = frozenset(STOPWORDS_EN_PLUS if code == "en" else ())
        self._stem = list
        with suppress(KeyError):  # Snowball has no stemmer for it.
            self._stem = Stemmer.Stemmer(code).stemWords

    def keywords(self, text: str) -> list[str]:
        """Its words in lower case, without punctuation and stop words."""
        words = map(self._orthography.spell, words_in({"text": text}))
        return [word for word in words if word[:1].isalnum() and word not in self._stop_words]

    def terms(self, text: str) -> list[str]:
        return self._stem(self.keywords(text))


class Bm25:
    def __init__(self, documents: Sequence[str], language: str):
        self._analyser = Analyser(language)
        self._index = bm25s.BM25()
        # An index needs a term, and an empty one matches no query.
        terms = [self._analyser.terms(document) or [""] for document in documents]
        self._index.index(terms, show_progress=False)

    def scores(self, queries: Sequence[str]) -> np.ndarray:
        """[query, document]. It is 0 where they share no term."""
        terms = (self._index.get_tokens_ids(self._analyser.terms(query)) for query in queries)
        return np.stack([self._index.get_scores_from_ids(ids) for ids in terms])
