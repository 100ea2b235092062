import unicodedata
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import regex
from hypothesis import given, settings

from helpers import awkward_texts, build, manifest, ragged, rows, rows_of, sentences
from textmill.schemas import Part, TextmillError
from textmill.transforms.corpus import parsing
from textmill.transforms.engine import sums
from textmill.transforms.engine.store import PartWriter
from textmill.transforms.text.kernels import disk_shuffle
from textmill.transforms.text.words.chunks import cut_chunks
from textmill.transforms.text.words.orthography import Orthography
from textmill.transforms.text.words.splitter import Splitter, find_words, split_words

IGNORED = regex.compile(r"(?!\u200b)[\p{Default_Ignorable_Code_Point}\u0640]")


def by_unicode(line):
    kinds = "".join("M" if IGNORED.match(c) else unicodedata.category(c)[0] for c in line)
    return [line[slice(*word.span())] for word in regex.finditer("[LN][LMN]*", kinds)]


DEFINITIONS = {
    "unicode": by_unicode,
    "whitespace": str.split,
    r"\p{L}+|\d*": lambda line: [w for w in regex.findall(r"\p{L}+|\d*", line) if w],
}


@settings(max_examples=40)
@given(awkward_texts)
def test_chunks_join_to_the_text_and_start_only_at_spaces(texts):
    dictionary, ids = cut_chunks(ragged(texts))
    dictionary = dictionary.to_pylist()

    assert len(set(dictionary)) == len(dictionary)
    for text, row in zip(texts, rows_of(ids), strict=True):
        expected = regex.split(r"(?<=[^\s\x00-\x20])(?= )", text) if text else []
        assert [dictionary[id] for id in row] == expected


@pytest.mark.parametrize("split", DEFINITIONS)
@settings(max_examples=40)
@given(texts=awkward_texts)
def test_words_match_their_definition(split, texts):
    words, offsets = split_words(ragged(texts), Splitter(split, "none"), lowercase=True)

    for number, text in enumerate(texts):
        lines = [[*DEFINITIONS[split](line), "\n"] for line in text.split("\n")]
        expected = [Orthography.UNICODE.spell(word) for line in lines for word in line][:-1]
        assert words.to_pylist()[offsets[number] : offsets[number + 1]] == expected


def test_the_vocabulary_is_that_of_the_training_text_in_order(corpus_of, monkeypatch):
    monkeypatch.setattr(parsing, "PARTITION_BYTES", 2000)
    monkeypatch.setattr(disk_shuffle, "RANGE_BYTES", 2000)
    recipe = corpus_of([text.title() for text in sentences(60)], words={"min_count": 50})
    build(recipe, "corpus.validation=0.2", stage="words")

    training = [row["text"] for row in rows(recipe, "documents") if row["split"] == "train"]
    counted = Counter(by_unicode(" ".join(training).lower()))
    kept = sorted(((w, n) for w, n in counted.items() if n >= 50), key=lambda e: (-e[1], e[0]))
    assert 0 < len(kept) < len(counted)
    assert [(row["word"], row["count"]) for row in rows(recipe, "words")] == kept
    rare = counted.total() - sum(n for _, n in kept)
    assert manifest(recipe, "words").counters["rare_words"] == rare


def test_counts_pass_32_bits(tmp_path):
    keys, out = pa.array(["a", "b", "a"], pa.large_string()), PartWriter(tmp_path, "key")
    part = Part(files=sums.write_counts(keys, np.array([2_000_000_000, 1, 1_000_000_000]), out))

    (summed,) = sums.sum_counts(((0, disk_shuffle.BUCKETS), [part] * 5), out)

    found = {row["key"]: row["count"] for row in summed.table("counts").to_pylist()}
    assert found == {"a": 15_000_000_000, "b": 5}


@pytest.mark.parametrize(
    "words", [["हिन्दी", "भाषा"], ["தமிழ்", "மொழி"], ["می\u200cخواهم", "كَتَبَ"], ["ශ්\u200dරී", "שָׁלוֹם"]]
)
def test_marks_and_joiners_stay_in_their_words_and_make_none(words):
    text = " ❤\ufe0f\u200d🔥 ".join(words)
    starts, ends = find_words(ragged([text]), Splitter())

    assert [text.encode()[a:b].decode() for a, b in zip(starts, ends, strict=True)] == words


@pytest.mark.slow
def test_stop_words_leave_the_vocabulary_and_an_edit_of_the_list_counts(corpus_of, tmp_path):
    recipe = corpus_of(["The cat and the dog"], words={"stop_words": str(tmp_path / "stop.txt")})
    found = []
    for listed in ("THE\r\n", "# common words\nthe\nand\n"):
        (tmp_path / "stop.txt").write_text(listed)
        build(recipe, stage="words")
        found.append([row["word"] for row in rows(recipe, "words")])

    assert found == [["and", "cat", "dog"], ["cat", "dog"]]
    assert manifest(recipe, "words").counters["stop_words"] == 3


@pytest.mark.slow
def test_every_word_of_a_huge_line_without_spaces_is_counted(corpus_of):
    recipe = corpus_of(["ab,c," * 1_000_000])
    build(recipe, stage="words")

    assert rows(recipe, "words") == [{"word": w, "count": 1_000_000} for w in ("ab", "c")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"), [("a b a", "No word occurs 3 times"), ("?! ...", "has no words")]
)
def test_an_empty_vocabulary_is_refused(corpus_of, text, message):
    with pytest.raises(TextmillError, match=message):
        build(corpus_of([text]), "words.min_count=3", stage="words")
