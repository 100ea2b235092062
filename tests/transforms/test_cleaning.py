import random
import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import build, manifest, ragged, rows, rows_of, write_jsonl
from textmill.flows.report.formatting import DROP_REASONS
from textmill.schemas import TextmillError
from textmill.schemas.arrow.tables import DROPPED, Split
from textmill.schemas.config.corpus import Filters
from textmill.transforms.corpus import parsing
from textmill.transforms.text.cleaning import minhash
from textmill.transforms.text.cleaning.quality import drop_reasons
from textmill.transforms.text.cleaning.selection import find_overlaps
from textmill.transforms.text.cleaning.shingles import find_shingles
from textmill.transforms.text.kernels import disk_shuffle

LONG = "A sentence that is long enough to count as a document. " * 2


def prose(words, seed):
    draw = random.Random(seed)
    return " ".join(f"w{draw.randrange(5000)}" for _ in range(words))


def edited(text, share, seed=0):
    """With words changed so that about this share of the shingles of both are common to them."""
    words = text.split()
    changes = round(len(words) * (1 - share) / (1 + share) / 5)
    for position in random.Random(seed).sample(range(5, len(words) - 5, 6), changes):
        words[position] = "changed"
    return " ".join(words)


def texts_of(recipe):
    return [row["text"] for row in rows(recipe, "documents")]


def drops(recipe):
    return [(row["reason"], row["text"]) for row in rows(recipe, "dropped")]


def test_every_reason_has_its_words():
    assert sorted(DROP_REASONS) == sorted(DROPPED)


def test_dropped_documents_are_counted_and_name_their_twin(corpus_of):
    recipe = corpus_of([LONG, "short", LONG, "short", " "])
    build(recipe, "corpus.dedup=exact", stage="documents")

    assert texts_of(recipe) == [LONG, "short", "short"]
    assert drops(recipe) == [("duplicate", LONG), ("empty", "")]
    assert rows(recipe, "dropped")[0]["twin"] == rows(recipe, "documents")[0]["id"]
    assert manifest(recipe, "documents").counters.items() >= {"duplicate": 1, "empty": 1}.items()


@pytest.mark.parametrize("split", ["validation", pytest.param("test", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("text", "held_out", "reason"),
    [
        (LONG, LONG, "duplicate"),
        ("short", "short", "duplicate"),
        (prose(300, 0), edited(prose(300, 0), 0.9), "near_duplicate"),
    ],
    ids=["long", "short", "near"],
)
def test_the_held_out_copy_wins(corpus_of, tmp_path, split, text, held_out, reason):
    recipe = corpus_of([text, "other"])
    listed = write_jsonl(tmp_path / "z.jsonl", [held_out])
    build(recipe, "corpus.dedup=near", f"corpus.{split}=[{listed}]", stage="documents")

    assert [row["split"] for row in rows(recipe, "documents")] == ["train", split]
    assert drops(recipe) == [(reason, text)]


@pytest.mark.parametrize("copy", [prose(300, 0), edited(prose(300, 0), 0.9)], ids=["same", "near"])
def test_the_earlier_batch_wins_and_deleting_it_revives_its_twin(corpus_of, tmp_path, copy):
    recipe = corpus_of([prose(300, 0)])
    recipe["corpus"] |= {"sources": [str(tmp_path / "*.jsonl")], "dedup": "near"}
    build(recipe, stage="documents")
    write_jsonl(tmp_path / "a-late-copy.jsonl", [copy])

    build(recipe, stage="documents")
    (late,) = rows(recipe, "dropped")
    assert "a-late-copy.jsonl:1" in late["id"]
    assert "texts.jsonl:1" in late["twin"]

    (tmp_path / "texts.jsonl").unlink()
    build(recipe, stage="documents")
    assert texts_of(recipe) == [copy]


def test_near_copies_go_across_partitions_and_ranges_and_others_stay(corpus_of, monkeypatch):
    monkeypatch.setattr(parsing, "PARTITION_BYTES", 100_000)
    monkeypatch.setattr(disk_shuffle, "RANGE_BYTES", 30_000)
    originals = [prose(300, seed) for seed in range(200)]
    copies = [edited(text, 0.92).upper().replace(" ", ", ") for text in originals[:100]]
    texts = [*originals, *copies, *(edited(text, 0.55) for text in originals[100:])]
    recipe = corpus_of(texts)
    build(recipe, "corpus.dedup=near", "corpus.validation=0.3", stage="documents")

    def line(name):
        return int(name.rpartition(":")[2]) - 1

    pairs = sorted(sorted([line(r["id"]), line(r["twin"])]) for r in rows(recipe, "dropped"))
    assert pairs == [[n, n + 200] for n in range(100)]


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_signatures_agree_as_often_as_the_sets_do(share):
    texts = [t for seed in range(50) for t in (prose(400, seed), edited(prose(400, seed), share))]
    sets = [set(zip(*(t.split()[n:] for n in range(5)), strict=False)) for t in texts]
    jaccard = np.array(
        [len(a & b) / len(a | b) for a, b in zip(sets[::2], sets[1::2], strict=True)]
    )

    signatures = minhash.minhash_signatures(find_shingles(ragged(texts), 5), 112)

    errors = (signatures[::2] == signatures[1::2]).mean(axis=1) - jaccard
    assert abs(errors.mean()) < 0.02
    assert errors.std() < 1.3 * np.sqrt(share * (1 - share) / 112)


@settings(max_examples=40)
@given(st.lists(st.text("aAb ,日本é", max_size=20), max_size=4), st.integers(1, 3))
def test_shingles_are_equal_just_when_their_words_are(texts, words):
    def by_definition(text):
        tokens = re.findall("[日本]|[abé]+", text.lower())
        for end in range(len(tokens) + 1):
            runs = (tuple(tokens[start:end]) for start in reversed(range(end)))
            wide = (run for run in runs if sum(1 if t in "日本" else 2 for t in run) >= 2 * words)
            if shortest := next(wide, None):
                yield shortest

    shingles = rows_of(find_shingles(ragged(texts), words))
    expected = [list(by_definition(text)) for text in texts]

    assert list(map(len, shingles)) == list(map(len, expected))
    pairs = {
        pair for a, b in zip(shingles, expected, strict=True) for pair in zip(a, b, strict=True)
    }
    assert len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


@settings(max_examples=40)
@given(st.sets(st.integers(0, 400)), st.integers(0, 400))
def test_a_shingle_is_found_just_if_it_is_known(known, query):
    every = find_shingles(ragged([str(n) for n in range(401)]), 1).values
    listed = np.array(sorted(known, key=every.__getitem__), np.int64)

    overlaps = find_overlaps(find_shingles(ragged([str(query)]), 1), every[listed], listed)

    assert overlaps.tolist() == [query if query in known else -1]


@pytest.mark.parametrize("key", ["overlap.files", "test"])
def test_training_text_that_shares_a_passage_with_an_evaluation_file_goes(corpus_of, tmp_path, key):
    question = prose(30, 9).split()
    leaky, clean = (f"{prose(50, n)} {' '.join(question[4 : 4 + n]).upper()}!" for n in (13, 12))
    questions = write_jsonl(tmp_path / "questions.jsonl", ["Why?", " ".join(question)])
    recipe = corpus_of([leaky, clean])

    build(recipe, "corpus.dedup=exact", f"corpus.{key}={questions}", stage="documents")

    assert [row["text"] for row in rows(recipe, "documents") if row["split"] == "train"] == [clean]
    (dropped,) = (row for row in rows(recipe, "dropped") if row["reason"] == "overlap")
    assert (dropped["text"], dropped["twin"]) == (leaky, f"{questions}:2")


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("日本語の文", 0),
        ("日本語の", Split.TOO_SHORT),
        ("x" * 101, Split.TOO_LONG),
        ("ab - +", 0),
        ("ab - + €", Split.SYMBOLS),
        ("a b c d e " * 2, 0),
        ("a b c d e " * 3, Split.REPETITION),
    ],
)
def test_each_filter_drops_what_is_past_its_limit(text, fault):
    filters = Filters(min_length=5, max_length=100, max_symbols=0.5, max_repetition=0.5)

    assert drop_reasons(pa.array([text], pa.large_string()), filters).tolist() == [fault]


def test_filters_are_off_unless_set_and_spare_listed_files(corpus_of, tmp_path):
    recipe = corpus_of(["$$$", "some words"])
    listed = write_jsonl(tmp_path / "z.jsonl", ["%%%"])
    build(recipe, stage="documents")
    assert drops(recipe) == []

    build(recipe, "corpus.filters.max_symbols=0.5", f"corpus.test={listed}", stage="documents")
    assert drops(recipe) == [("symbols", "$$$")]


def test_dropping_everything_says_why(corpus_of):
    with pytest.raises(
        TextmillError, match=r"No document is left to train on\. There are 1 too_sh"
    ):
        build(corpus_of(["text"]), "corpus.filters.min_length=9", stage="documents")


def test_an_evaluation_file_takes_nothing_from_the_held_out_text(corpus_of, tmp_path):
    shared = "the same question " * 9
    other = "some other text"
    for name in ("dev", "questions"):
        write_jsonl(tmp_path / f"{name}.jsonl", [shared])
    held_out = f"corpus.validation={tmp_path}/dev.jsonl", f"corpus.overlap.files={tmp_path}/q*"

    build(recipe := corpus_of([shared, other]), *held_out, "corpus.dedup=exact", stage="documents")

    kept = {row["text"]: row["split"] for row in rows(recipe, "documents")}
    assert kept == {shared: "validation", other: "train"}
