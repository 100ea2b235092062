from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import VECTORS, build, manifest, rows, sentences
from textmill.trainers import load
from textmill.transforms.corpus import parsing
from textmill.transforms.text.kernels import disk_shuffle
from textmill.transforms.text.kernels.arrays import Ragged
from textmill.transforms.text.words.phrases import join_phrases, score_ngrams


def lines_of(recipe, stage="lines"):
    return [row["words"] for row in rows(recipe, stage)]


def test_rare_words_leave_gaps_or_become_the_unknown_word(corpus_of, tmp_path):
    stop = tmp_path / "stop.txt"
    stop.write_text("The\n")
    recipe = corpus_of(["a x the a\nthe y", "a"], words={"min_count": 2, "stop_words": [str(stop)]})

    build(recipe, stage="lines")
    assert lines_of(recipe) == [["a", None, None, "a"], [None, None], ["a"]]

    build(recipe, "words.unknown=true", stage="lines")
    assert lines_of(recipe) == [["a", "<unk>", None, "a"], [None, "<unk>"], ["a"]]
    assert rows(recipe, "words") == [{"word": "a", "count": 3}, {"word": "<unk>", "count": 2}]


def test_ngrams_are_those_of_the_definition_however_they_are_cut(corpus_of, monkeypatch):
    monkeypatch.setattr(parsing, "PARTITION_BYTES", 3000)
    monkeypatch.setattr(disk_shuffle, "RANGE_BYTES", 30_000)
    texts = [
        t.replace(" and ", f" x{n} ", 1).replace(" the ", "\n") for n, t in enumerate(sentences(90))
    ]
    recipe = corpus_of(texts, words={"min_count": 2, "unknown": True}, ngrams={"min_count": 2})
    build(recipe, stage="ngrams")

    lines = [line.split() for line in "\n".join(texts).replace(".", "").split("\n")]
    runs = Counter(
        " ".join(w[at : at + n]) for w in lines for n in (2, 3) for at in range(len(w) - n + 1)
    )
    expected = sorted((-count, run) for run, count in runs.items() if count >= 2)
    assert [(-row["count"], row["ngram"]) for row in rows(recipe, "ngrams")] == expected
    assert len(manifest(recipe, "ngrams").parts) > 1


def test_an_ngram_scores_as_its_weakest_cut():
    names = pa.array(["a b", "b c", "a b c"], pa.large_string())
    ngrams = pa.table({"ngram": names, "count": [10, 8, 6]})
    words = pa.array(["a", "b", "c"], names.type)

    scores = score_ngrams(ngrams, words, np.array([20, 30, 50]), 5)

    assert scores == pytest.approx([5 * 100 / 600, 3 * 100 / 1500, 1 * 100 / (10 * 50)])


@settings(max_examples=40)
@given(
    st.lists(st.integers(-2, 2), max_size=20),
    st.sets(st.lists(st.integers(0, 2), min_size=2, max_size=4).map(tuple), max_size=6),
)
def test_the_longest_phrase_from_the_left_is_joined(ids, phrases):
    phrases = sorted(phrases)
    expected = []
    at = 0
    while at < len(ids):
        longest = max(
            (p for p in phrases if tuple(ids[at : at + len(p)]) == p), key=len, default=None
        )
        expected.append(10 + phrases.index(longest) if longest else ids[at])
        at += len(longest) if longest else 1

    listed = Ragged.of(pa.array(phrases, pa.large_list(pa.uint32())))
    phrase_ids = np.arange(10, 10 + len(phrases), dtype=np.int32)
    assert join_phrases(np.array(ids, np.int32), listed, phrase_ids).tolist() == expected


def test_every_kind_of_model_learns_phrases(corpus_of):
    texts = [text.replace("anchor", "New York", 1) for text in sentences(200)]
    models = {"g": VECTORS, "s": {"method": "skipgram", "dim": 8}, "l": {"method": "lsa", "dim": 4}}
    recipe = corpus_of(texts, words={"phrases": True, "phrase_score": 20}, models=models)
    result = build(recipe)

    assert lines_of(recipe, "phrases") == [
        t.replace("New York", "new_york")[:-1].split() for t in texts
    ]
    for folder in result.models.values():
        vectors = load(folder)
        assert "york" not in vectors
        assert (vectors["New York"] == vectors["new_york"]).all()
