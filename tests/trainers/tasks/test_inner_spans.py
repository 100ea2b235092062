"""Spans that start or end inside a run of letters are kept, learned and predicted."""

import json
import random

import pytest
from labelled import tune_directly

from helpers import ENCODER, ONE_THREAD, build, write_jsonl
from textmill.schemas.config.labels import LabelFileOptions
from textmill.transforms.text.labelled import read_examples
from textmill.transforms.text.labelled.affixes import Affixes
from textmill.transforms.text.labelled.files import Remarks
from textmill.transforms.text.labelled.formats.tags import spans_of, tags_of
from textmill.transforms.text.labelled.words import words_in

# Names, and the texts that they stand in.
LANGUAGES = [
    ("대구 광주 울산 포항", ["우리는 {}에서 만났다", "{}까지 걸었다", "어제 {}보다 추웠다"]),
    ("Ulm Bonn Kiel Trier", ["die {}reise war lang", "ein {}besuch", "nach Alt{} bitte"]),
    ("北京 上海 南京 西安", ["我去{}了", "{}很大", "他在{}工作"]),
    ("ดีแทค กูเกิล แกร็บ ปตท", ["เขาว่า{}มีร้าน", "{}ก็มา", "ไปที่{}แล้ว"]),
]


def record(template, name):
    at = template.index("{}")
    return {"text": template.format(name), "spans": [[at, at + len(name), "LOC"]]}


RECORDS = [record(t, n) for names, texts in LANGUAGES for n in names.split() for t in texts]


def write(path, records):
    path.write_text("".join(json.dumps(entry) + "\n" for entry in records))
    return str(path)


def read(folder, records):
    path = write(folder / "spans.jsonl", records)
    remarks = Remarks()
    return read_examples([path], LabelFileOptions(kind="tag"), remarks), remarks.lines()


def test_every_training_span_is_kept_and_can_be_tagged(tmp_path):
    examples, remarks = read(tmp_path, RECORDS)
    divided = map(Affixes.learn(examples).divide, examples)

    assert [spans_of(tags_of(e), e["words"]) for e in divided] == [r["spans"] for r in RECORDS]
    assert remarks == []


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("제주를", "제주 를"),
        ("Jenareise", "Jena reise"),
        ("Kielfahrt", "Kiel fahrt"),
        ("Haus", "Haus"),
    ],
)
def test_words_that_training_lacks_are_divided_too(tmp_path, text, pieces):
    affixes = Affixes.learn(read(tmp_path, RECORDS)[0])

    assert words_in(affixes.divide({"text": text})) == pieces.split()


def test_one_slip_does_not_divide_every_plural(tmp_path):
    plain = [{"text": "cats and dogs", "spans": []}] * 100
    affixes = Affixes.learn(read(tmp_path, [*plain, record("{}s", "Otto")])[0])

    assert words_in(affixes.divide({"text": "Ottos cats"})) == ["Otto", "s", "cats"]


def test_the_labels_of_a_text_do_not_show_in_its_pieces(tmp_path):
    affixes = Affixes.learn(read(tmp_path, RECORDS)[0])
    [held_out], _ = read(tmp_path, [record("{}fahrt", "Jena")])

    assert words_in(affixes.divide(held_out)) == ["Jenafahrt"]


@pytest.mark.parametrize("start", ["random", pytest.param("encoder", marks=pytest.mark.slow)])
def test_a_tagger_predicts_them(tmp_path, start):
    if start == "encoder":  # whose tokens hold a name together with what follows it
        texts = [
            " ".join(r["text"] for r in random.Random(n).sample(RECORDS, 8)) for n in range(80)
        ]
        corpus = {"sources": [str(write_jsonl(tmp_path / "text.jsonl", texts))]}
        recipe = {"workspace": str(tmp_path / "w"), "corpus": corpus, "models": {"e": ENCODER}}
        start = build(recipe | {"tracking": []} | ONE_THREAD).models["e"]
    path = write(tmp_path / "train.jsonl", RECORDS)
    task = {"kind": "tag", "train": path, "dev": path, "seeds": 1, "epochs": 25, "batch": 16}
    model, _ = tune_directly(tmp_path, task | {"hidden": 32, "dropout": 0, "rate": 0.003}, start)

    predictions = model.predict([entry["text"] for entry in RECORDS])
    spans = [
        [[s["start"], s["end"], s["label"]] for s in prediction["spans"]]
        for prediction in predictions
    ]
    assert spans == [entry["spans"] for entry in RECORDS]
    assert model.head.setup.lexicon["shared_tokens"] == (start != "random")
