"""Scores word vectors against people's similarity ratings and on analogies, as gensim does."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterator
from statistics import mode
from typing import Any, NamedTuple

import numpy as np

from ...schemas.config.recipe import Evaluation
from ...schemas.errors import TextmillError
from ...schemas.storage.paths import children, locate
from ...transforms.text.readers.decoding import read_lines
from .model import WordVectors, unit_rows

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

    @classmethod
    def of_files(cls, given: list[str]) -> "WordTests":
        """Files of either kind, or folders of them."""
        paths = []
        for place in map(locate, given):
            within = (
                sorted(p for p in children(place) if not p.name.startswith("."))
                if not place.is_file()
                else []
            )
            paths += [str(path) for path in within if path.is_file()] or [str(place)]
        analogies = [path for path in paths if _has_analogies(path)]
        return cls.read(
            Evaluation(similarity=[p for p in paths if p not in analogies], analogies=analogies)
        )

    def score(self, model: WordVectors) -> dict[str, Any]:
        scores = {
            "similarity": {n: similarity(model, pairs) for n, pairs in self.similarity.items()},
            "analogies": {n: analogies(model, asked) for n, asked in self.analogies.items()},
        }
        return {kind: by_file for kind, by_file in scores.items() if by_file}


def similarity(model: WordVectors, pairs: list[Pair]) -> dict[str, Any]:
    """Spearman's correlation of cosines with ratings, over the pairs whose words have vectors."""
    ids, spell = model.folded_ids, model.orthography.spell
    pairs = [(spell(a), spell(b), rating) for a, b, rating in pairs]
    unit = {w: model.normalised[ids[w]] for pair in pairs for w in pair[:2] if w in ids}
    if model.subwords:
        unseen = list({word for pair in pairs for word in pair[:2]} - {*unit})
        sums = unit_rows(model.subwords.sums_of(unseen)[0])
        unit |= {word: vector for word, vector in zip(unseen, sums, strict=True) if vector.any()}
    known = [(a, b, rating) for a, b, rating in pairs if a in unit and b in unit]
    cosines = _ranks([unit[a] @ unit[b] for a, b, _ in known])
    ratings = _ranks([rating for *_, rating in known])
    defined = len(set(cosines)) > 1 and len(set(ratings)) > 1
    spearman = float(np.corrcoef(cosines, ratings)[0, 1]) if defined else None
    return {"spearman": spearman, "coverage": len(known) / len(pairs), "pairs": len(pairs)}


def analogies(model: WordVectors, questions: list[list[str]]) -> dict[str, Any]:
    """For a:b :: c:?, the word nearest to b - a + c, other than those three."""
    words, unit = model.words[:ANALOGY_WORDS], model.normalised[:ANALOGY_WORDS]
    ids = {word: id for word, id in model.folded_ids.items() if id < ANALOGY_WORDS}
    questions = [[*map(model.orthography.spell, question)] for question in questions]
    folded = np.array([ids[model.orthography.spell(word)] for word in words])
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
    delimiter = next((d for d in "\t;," if lines and lines[-1][1].count(d) > 1), None)
    rows = [(number, _fields(line, delimiter)) for number, line in lines]
    rows = [(number, fields) for number, fields in rows if any(fields)]
    first, rated = _columns([fields for _, fields in rows[len(rows) // 2 :]])
    pairs, headed = [], False
    for number, fields in rows:
        rating = _number(fields[rated]) if rated < len(fields) else None
        if rating is not None and all(fields[first : first + 2]):
            pairs.append((fields[first], fields[first + 1], rating))
        elif pairs or headed:
            raise TextmillError(f"{path}, line {number}: expected two words and a rating.")
        elif sum(map(bool, fields)) >= 3:  # anything shorter is a title above the header
            headed = True
    if not pairs:
        raise TextmillError(f"{path} has no line with two words and a rating.")
    if all(re.search(r"(?i).-[nvj]$", word) for pair in pairs for word in pair[:2]):
        return [(a[:-2], b[:-2], rating) for a, b, rating in pairs]  # MEN's parts of speech
    return pairs


def _fields(line: str, delimiter: str | None) -> list[str]:
    """Joined as a vocabulary has its phrases. A lone quote between tabs is a word."""
    quoted = delimiter and line.count('"') % 2 == 0
    fields = (
        next(csv.reader([line], delimiter=delimiter or "")) if quoted else line.split(delimiter)
    )
    return ["_".join(unicodedata.normalize("NFC", field).split()) for field in fields]


def _columns(rows: list[list[str]]) -> tuple[int, int]:
    """That of the first word, and that of the rating. Row numbers or labels may come first."""
    first = int(all(len(row) > 3 and row[0].isdigit() for row in rows))
    places = (
        next((at for at in range(first + 2, len(row)) if _number(row[at]) is not None), first + 2)
        for row in rows
    )
    rated = mode([*places] or [2])
    if rated == first + 3:  # the label is whichever column varies less
        before, after = ({row[at] for row in rows if at < len(row)} for at in (first, first + 2))
        first += len(before) < len(after)
    return first, rated


def read_analogies(path: str) -> list[list[str]]:
    questions = []
    for number, line in _lines(path):
        if not line.lstrip().startswith((":", "#")):
            questions.append(line.split())
            if len(questions[-1]) != 4:
                raise TextmillError(f"{path}, line {number}: expected four words, or `: section`.")
    if not questions:
        raise TextmillError(f"{path} has no line of four words.")
    return questions


def _has_analogies(path: str) -> bool:
    lines = [line.split() for _, line in _lines(path) if not line.lstrip().startswith((":", "#"))]
    return 2 * sum(
        len(words) == 4 and all(_number(w) is None for w in words) for words in lines
    ) > len(lines)


def _named(paths: list[str]) -> list[tuple[str, str]]:
    names = [locate(path).name.partition(".")[0] for path in paths]
    return [(n if names.count(n) == 1 else p, p) for n, p in zip(names, paths, strict=True)]


def _lines(path: str) -> Iterator[tuple[int, str]]:
    if not locate(path).is_file():
        raise TextmillError(f"{path}: no such file.")
    return read_lines(path)


def _number(field: str) -> float | None:
    try:
        value = float(field.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _ranks(values: list[Any]) -> np.ndarray:
    """Ties share their mean rank. Importing scipy.stats for this would take over a second."""
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes - 1) / 2)[groups]
