import math
from collections import Counter
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import build, rows, sentences
from textmill.transforms.text.kernels.arrays import Ragged
from textmill.transforms.text.masking.lexicon import segment, t_scores
from textmill.transforms.text.masking.passages import Passages


def split(text, ngrams, word_starts=None):
    starts = np.array([word_starts or [True] * len(text)], np.bool_)
    tokens = np.array([list(text.encode())], np.uint32)
    lexicon = pa.array([list(ngram.encode()) for ngram in ngrams], pa.large_list(pa.uint32()))
    units = segment(Passages(np.array([len(text)]), tokens, starts, starts), Ragged.of(lexicon))
    letters = zip(text, units.starts[0], strict=True)
    marked = "".join(f"|{letter}" if starts_unit else letter for letter, starts_unit in letters)
    pieces = marked.split("|")[1:]
    assert [ngrams[id] for id in units.ngrams[0] if id >= 0] == [u for u in pieces if len(u) > 1]
    return pieces


def test_the_t_score_of_the_worked_example():
    [t] = t_scores(np.array([30]), 10_000, np.array([100 / 10_000 * 50 / 10_000]))

    assert t == pytest.approx(5.394, abs=5e-4)


def test_segmenting_is_not_greedy_and_ties_go_to_the_longer_left_unit():
    assert split("abcd", ["ab", "bcd"]) == ["a", "bcd"]
    assert split("abc", ["bc", "ab"]) == ["ab", "c"]


def test_an_ngram_covers_whole_words():
    assert split("abcab", ["ab"], [True, True, False, True, True]) == ["a", "b", "c", "ab"]


@settings(max_examples=40)
@given(st.text("ab", min_size=1, max_size=14), st.sets(st.text("ab", min_size=2, max_size=3)))
def test_no_split_has_fewer_units(text, ngrams):
    @cache
    def fewest(rest):
        if not rest:
            return 0
        firsts = [unit for unit in (rest[:1], *ngrams) if rest.startswith(unit)]
        return min(1 + fewest(rest[len(unit) :]) for unit in firsts)

    assert len(split(text, sorted(ngrams))) == fewest(text)


def test_the_stage_ranks_as_a_plain_count_does(corpus_of):
    texts = [f"so {text[:-1]} sea salt" for text in sentences(400)]
    model = {"method": "ernie-gram", "lexicon": 30, "lexicon_stop": 0}
    recipe = corpus_of(texts, models={"m": model}, tokenizer={"size": 300})
    documents = [text.split() for text in texts]
    counts = {
        n: Counter(
            tuple(words[at : at + n]) for words in documents for at in range(len(words) - n + 1)
        )
        for n in (1, 2, 3)
    }

    def t(ngram):
        total = counts[len(ngram)].total()
        p = counts[len(ngram)][ngram] / total
        if_independent = math.prod(counts[1][(word,)] / counts[1].total() for word in ngram)
        return (p - if_independent) / math.sqrt(p * (1 - p) / total)

    build(recipe, stage="lexicon")

    scores = {tuple(row["ngram"].split()): row["t"] for row in rows(recipe, "lexicon")}
    assert next(iter(scores)) == ("sea", "salt")
    assert scores == pytest.approx({ngram: t(ngram) for ngram in scores})
    for n, kept in ((2, 20), (3, 10)):
        best = sorted((t(ngram) for ngram, count in counts[n].items() if count >= 5), reverse=True)
        assert [scores[ngram] for ngram in scores if len(ngram) == n] == pytest.approx(best[:kept])
