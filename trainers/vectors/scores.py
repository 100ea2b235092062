"""Scores word vectors against people's similarity ratings and on analogies, as gensim does."""

import csv
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...schemas.errors import TextmillError
from ...schemas.places import locate
from ...schemas.recipe import Evaluation
from ...transforms.text.readers.decoding import read_lines
from .model import WordVectors

# word2vec's own evaluation keeps to the commonest words.
ANALOGY_WORDS = 30_000

Pair = tuple[str, str, float]


class WordTests(NamedTuple):
    similarity: dict[str, list[Pair]]
    analogies: dict[str, list[list[str]]]

    @classmethod
    def read(cls, evaluation: Evaluation) -> "WordTests":
        return cls(
            {name: read_pairs(path) for name, path in _named(evaluation.similarity)},
            {name: read_analogies(path) for name, path in _named(evaluation.analogies)},
        )

    def score(self, model: WordVectors) -> dict[str, Any]:
        scores = {
            "similarity": {n: similarity(model, pairs) for n, pairs in self.similarity.items()},
            "analogies": {n: analogies(model, asked) for n, asked in self.analogies.items()},
        }
        return {kind: by_file for kind, by_file in scores.items() if by_file}


def similarity(model: WordVectors, pairs: list[Pair]) -> dict[str, Any]:
    """Spearman's correlation of cosines with ratings, over the pairs whose words are known."""
    ids, unit = _folded_ids(model.words), model.normalised
    known = [(ids[a], ids[b], rating) for a, b, rating in pairs if a in ids and b in ids]
    cosines = _ranks([unit[a] @ unit[b] for a, b, _ in known])
    ratings = _ranks([rating for *_, rating in known])
    defined = len(set(cosines)) > 1 and len(set(ratings)) > 1
    spearman = float(np.corrcoef(cosines, ratings)[0, 1]) if defined else None
    return {"spearman": spearman, "coverage": len(known) / len(pairs), "pairs": len(pairs)}


def analogies(model: WordVectors, questions: list[list[str]]) -> dict[str, Any]:
    """For a:b :: c:?, the word nearest to b - a + c, other than those three."""
    words, unit = model.words[:ANALOGY_WORDS], model.normalised[:ANALOGY_WORDS]
    ids = _folded_ids(words)
    folded = np.array([ids[word.lower()] for word in words])
    known = np.array([[ids[w] for w in q] for q in questions if all(w in ids for w in q)])
    right = 0
    for start in range(0, len(known), 512):
        a, b, c, answer = known[start : start + 512].T
        cosines = (unit[b] - unit[a] + unit[c]) @ unit.T
        for given in (a, b, c):
            cosines[np.arange(len(given)), given] = -np.inf
        variants = np.flatnonzero(folded != np.arange(len(folded)))  # other cases of a word
        given = (folded[variants] == np.stack([a, b, c])[:, :, None]).any(axis=0)
        cosines[:, variants] = np.where(given, -np.inf, cosines[:, variants])
        right += int((folded[cosines.argmax(axis=1)] == answer).sum())
    accuracy = right / len(known) if len(known) else None
    return {
        "accuracy": accuracy,
        "coverage": len(known) / len(questions),
        "questions": len(questions),
    }


def read_pairs(path: str) -> list[Pair]:
    """Two words and a rating, divided by tabs, commas, semicolons or spaces, under any header."""
    lines = [(number, line) for number, line in _lines(path) if not line.startswith("#")]
    delimiter = next((d for d in "\t;," if lines and d in lines[-1][1]), None)
    rows = [
        (number, next(csv.reader([line], delimiter=delimiter)) if delimiter else line.split())
        for number, line in lines
    ]
    later = [fields for _, fields in rows[len(rows) // 2 :] if any(fields)]
    numbered = all(len(fields) > 3 and fields[0].strip().isdigit() for fields in later)
    pairs, headed = [], False
    for number, row in rows:
        fields = [field.strip().lower() for field in row[numbered:]]
        if not any(fields):
            continue
        rating = next((r for r in map(_number, fields[2:]) if r is not None), None)
        if rating is not None and all(fields[:2]):
            pairs.append((fields[0], fields[1], rating))
        elif pairs or headed:
            raise TextmillError(f"{path}, line {number}: expected two words and a rating.")
        elif sum(map(bool, fields)) >= 3:  # anything shorter is a title above the header
            headed = True
    if not pairs:
        raise TextmillError(f"{path} has no line with two words and a rating.")
    if all(re.search(r".-[nvj]$", word) for pair in pairs for word in pair[:2]):
        return [(a[:-2], b[:-2], rating) for a, b, rating in pairs]  # MEN's parts of speech
    return pairs


def read_analogies(path: str) -> list[list[str]]:
    questions = []
    for number, line in _lines(path):
        if not line.lstrip().startswith((":", "#")):
            questions.append(line.lower().split())
            if len(questions[-1]) != 4:
                raise TextmillError(f"{path}, line {number}: expected four words, or `: section`.")
    if not questions:
        raise TextmillError(f"{path} has no line of four words.")
    return questions


def _named(paths: list[str]) -> list[tuple[str, str]]:
    names = [locate(path).name.partition(".")[0] for path in paths]
    return [(n if names.count(n) == 1 else p, p) for n, p in zip(names, paths, strict=True)]


def _lines(path: str) -> Iterator[tuple[int, str]]:
    if not locate(path).is_file():
        raise TextmillError(f"{path}: no such file. Check the paths under `evaluation`.")
    return read_lines(path)


def _number(field: str) -> float | None:
    try:
        value = float(field.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _folded_ids(words: list[str]) -> dict[str, int]:
    """Tests ignore case, and take a word's commonest spelling."""
    return {word.lower(): id for id, word in reversed(list(enumerate(words)))}


def _ranks(values: list[Any]) -> np.ndarray:
    """Ties share their mean rank. Importing scipy.stats for this would take over a second."""
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes - 1) / 2)[groups]
