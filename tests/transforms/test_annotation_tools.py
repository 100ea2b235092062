import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from labelled import read_as

from textmill.schemas.config.labels import LabelFileOptions, LabelSettings
from textmill.schemas.errors import TextmillError
from textmill.transforms.text.labelled import read_examples
from textmill.transforms.text.labelled.files import Remarks
from textmill.transforms.text.labelled.splits import read_splits

TEXT = "Mira joined Blue Owl"
MIRA, OWL = {"start": 0, "end": 4}, {"start": 12, "end": 20}
SPANS = [[0, 4, "FIRST NAME"], [12, 20, "ORG"]]


def labels(examples):
    return [(example["text"], example["label"]) for example in examples]


def as_csv(rows):
    names = sorted({name for row in rows for name in row})
    writer = csv.DictWriter(out := io.StringIO(), names)
    writer.writeheader()
    for row in rows:
        writer.writerow(
            {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in row.items()}
        )
    return out.getvalue()


def choice(label, name="mood", **more):
    return {
        "result": [{"from_name": name, "type": "choices", "value": {"choices": [label]}}]
    } | more


def region(id, span, label):
    value = span | {"text": TEXT[span["start"] : span["end"]], "labels": [label]}
    return {"id": id, "from_name": "ner", "type": "labels", "value": value}


def task(text, *annotations, **more):
    return {"id": 1, "data": {"post": text}, "annotations": [*annotations]} | more


def test_label_studio_gives_what_annotators_chose(tmp_path):
    good, bad = choice("good"), choice("bad")
    tasks = [
        task("one", good, choice("bad", was_cancelled=True), predictions=[bad]),
        task("only predicted", predictions=[bad]),
        task("skipped", choice("bad", was_cancelled=True)),
        task("most", bad, good, bad),
        task("truth", bad, bad, choice("good", ground_truth=True)),
        task("tie", good, bad),
    ]

    examples, remarks = read_as(tmp_path, "classify", json.dumps(tasks), "a.json")

    assert labels(examples) == [
        *[("one", "good"), ("most", "bad"), ("truth", "good")],
        *[("tie", "good"), ("tie", "bad")],
    ]
    assert "nobody has annotated: 1" in remarks[0] and remarks[0].endswith("record 2.")
    assert len(read_as(tmp_path, "classify", json.dumps(tasks), "a.json", False)[0]) == len(tasks)


def test_one_of_several_questions_must_be_named(tmp_path):
    tasks = [task("a", {"result": choice("good")["result"] + choice("food", "topic")["result"]})]
    with pytest.raises(TextmillError, match="several questions: mood, topic"):
        read_as(tmp_path, "classify", tasks)

    examples, _ = read_as(tmp_path, "classify", tasks, columns={"label": "topic"})

    assert labels(examples) == [("a", "food")]


LINK = {"type": "relation", "from_id": "b", "to_id": "a", "direction": "left", "labels": ["at"]}
LINKED = {
    "label-studio": task(
        TEXT, {"result": [region("a", MIRA, "FIRST NAME"), LINK, region("b", OWL, "ORG")]}
    ),
    "doccano": {
        "id": 1,
        "text": TEXT,
        "entities": [
            {"id": n, "start_offset": a, "end_offset": b, "label": x}
            for n, (a, b, x) in enumerate(SPANS)
        ],
        "relations": [{"id": 9, "from_id": 0, "to_id": 1, "type": "at"}],
    },
    "prodigy": {
        "text": TEXT,
        "tokens": [{"text": "Mira", "start": 0, "end": 4, "id": 0}],
        "spans": [
            MIRA | {"label": "FIRST NAME"},
            {"start": 5, "end": 11, "label": "ORG", "answer": "reject"},
            OWL | {"label": "ORG", "answer": "accept"},
        ],
        "relations": [{"head": 0, "child": 3, "head_span": MIRA, "child_span": OWL, "label": "at"}],
        "answer": "accept",
    },
}


@pytest.mark.parametrize("tool", LINKED)
def test_one_export_serves_three_kinds(tmp_path, tool):
    [tagged], typed, [related] = (
        read_as(tmp_path, kind, [LINKED[tool]])[0] for kind in ("tag", "typing", "relation")
    )

    assert (tagged["text"], tagged["spans"]) == (TEXT, SPANS)
    assert [[*e["mentions"][0], *e["labels"]] for e in typed] == SPANS
    assert (related["mentions"], related["label"]) == ([(0, 4), (12, 20)], "at")


def test_label_studios_answers_and_summaries(tmp_path):
    summary = {"from_name": "gist", "type": "textarea", "value": {"text": ["A hire"]}}
    made = {"result": [region("a", OWL, "Answer"), summary]}
    single = made | {"task": {"data": {"text": TEXT, "question": "Where?"}}}

    [asked], [summed] = (read_as(tmp_path, kind, [single])[0] for kind in ("qa", "seq2seq"))

    assert (asked["answers"], asked["span"]) == (["Blue Owl"], (12, 20))
    assert summed == {"text": TEXT, "target": "A hire"}


@pytest.mark.parametrize(("name", "spell"), [("a.json", json.dumps), ("a.csv", as_csv)])
def test_label_studios_flat_exports(tmp_path, name, spell):
    def row(id, text, annotation_id, **answers):
        kept = {"annotator": annotation_id, "annotation_id": annotation_id, "lead_time": 1.5}
        return {"id": id, "text": text} | kept | answers

    spans = [region("", MIRA, "FIRST NAME")["value"], region("", OWL, "ORG")["value"]]
    tagged = [row(1, TEXT, 1, ner=spans), row(1, TEXT, 2, ner=spans[::-1])]
    tagged += [row(2, "no names", 3), row(3, "not seen", None)]
    chosen = [row(1, "a b", n, mood=mood) for n, mood in enumerate(["bad", "good", "good"], 1)]

    examples, _ = read_as(tmp_path, "tag", spell(tagged), name)

    assert [example["spans"] for example in examples] == [SPANS, []]
    assert labels(read_as(tmp_path, "classify", spell(chosen), name)[0]) == [("a b", "good")]


@pytest.mark.parametrize("between", [" -X- _ ", "\t"])
def test_a_type_of_several_words_in_conll(tmp_path, between):
    tags = ["B-FIRST NAME", "O", "B-ORG", "I-ORG"]
    rows = "".join(f"{w}{between}{tag}\n" for w, tag in zip(TEXT.split(), tags, strict=True))

    assert read_as(tmp_path, "tag", rows, "a.conll")[0][0]["spans"] == SPANS


def verdict(text, answer, **more):
    return {"text": text, "answer": answer, "_input_hash": sum(text.encode())} | more


def test_a_rejected_label_is_a_class_only_where_it_is_the_one_label(tmp_path):
    asked = [verdict(text, text, label="SPAM") for text in ("accept", "reject", "ignore")]
    another = verdict("x", "accept", label="NEWS")

    alone, among = (read_as(tmp_path, "classify", rows)[0] for rows in (asked, [*asked, another]))

    assert labels(alone) == [("accept", "SPAM"), ("reject", "not SPAM")]
    assert labels(among) == [("accept", "SPAM"), ("x", "NEWS")]


@pytest.mark.parametrize("columns", [{}, {"label": "answer"}])
def test_the_answer_itself_may_be_the_label(tmp_path, columns):
    asked = [verdict(text, text) for text in ("accept", "reject", "ignore")]

    examples, _ = read_as(tmp_path, "classify", asked, columns=columns)

    assert labels(examples) == [("accept", "accept"), ("reject", "reject")]


def test_prodigys_choices(tmp_path):
    options = [{"id": 0, "text": "calm"}, {"id": "CROSS", "text": "😠"}]
    given = [
        ("a", "accept", [0]),
        ("b", "accept", ["CROSS"]),
        ("c", "reject", [0]),
        ("d", "accept", []),
    ]
    records = [verdict(text, answer, options=options, accept=ids) for text, answer, ids in given]

    assert labels(read_as(tmp_path, "classify", records)[0]) == [("a", "calm"), ("b", "CROSS")]


def test_spans_that_were_asked_about_one_by_one_are_joined(tmp_path):
    given = [
        ("reject", [5, 11, "ORG"]),
        ("accept", SPANS[0]),
        ("accept", SPANS[1]),
        ("accept", SPANS[1]),
    ]
    records = [verdict(TEXT, answer, spans=[span], _view_id="ner") for answer, span in given]
    records += [verdict("wrong", "reject", spans=[[0, 5, "ORG"]]), verdict("none", "accept")]

    examples, _ = read_as(tmp_path, "tag", records)

    assert {e["text"]: e["spans"] for e in examples} == {TEXT: SPANS, "none": []}


@pytest.mark.parametrize(
    ("kind", "record"),
    [
        ("seq2seq", {"source": "a", "target": "b"}),
        ("qa", {"text": "a", "question": "?", "spans": [{"start": 0, "end": 1}]}),
        ("typing", {"text": "a", "spans": [[0, 1, "x"]]}),
        ("typing", {"text": "[[a]]", "label": "x"}),
        ("relation", {"text": "[[a]] <<b>>", "label": "x"}),
        ("tag", {"tokens": ["a", "b"], "tags": ["O", "B-X"]}),
    ],
)
def test_every_kind_obeys_a_verdict(tmp_path, kind, record):
    answers = ("reject", "accept", "ignore")
    records = [record | {"answer": answer, "_input_hash": n} for n, answer in enumerate(answers)]

    examples, remarks = read_as(tmp_path, kind, records)

    assert len(examples) == 1 and examples[0].get("answers", ["a"]) == ["a"]
    assert "rejected: 1" in remarks[0] and "ignored: 1" in remarks[1]


def test_an_answer_to_a_question_is_no_verdict(tmp_path):
    record = {"context": "They reject it", "question": "What do they do?", "answer": "reject"}

    assert read_as(tmp_path, "qa", [record])[0][0]["span"] == (5, 11)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.jsonl",
            [
                {"id": n, "text": t, "label": x, "Comments": []}
                for n, (t, x) in enumerate([("a b", ["C#"]), ("c d", []), ("e f", ["Go"])])
            ],
        ),
        (
            "a.jsonl",
            [{"id": 1, "data": "a b", "label": ["C#"]}, {"id": 2, "data": "e f", "label": ["Go"]}],
        ),
        ("a.csv", "id,text,label,Comments\n1,a b,C#,[]\n2,c d,,[]\n3,e f,Go,[]\n"),
        ("a.csv", "text,label\na b,['C#']\nc d,[]\ne f,['Go']\n"),
        ("a.txt", "__label__C# a b\n\nc d\ne f __label__Go\n"),
        ("a.train", "__label__C# , a b\n__label__Go\te f\n"),
        ("a.csv", "__label__C# a b\n__label__Go e f\n"),
    ],
    ids=range(7),
)
def test_doccanos_and_fasttexts_classes(tmp_path, name, content):
    assert labels(read_as(tmp_path, "classify", content, name)[0]) == [("a b", "C#"), ("e f", "Go")]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.txt", "__label__x __label__y a\n"), ("a.csv", "id,text,label,Comments\n1,a,x#y,[]\n")],
)
def test_several_labels_stop_the_run_with_a_remedy(tmp_path, name, content):
    with pytest.raises(TextmillError, match=r'several labels.* relabel: {"y": ""}'):
        read_as(tmp_path, "classify", content, name)

    assert labels(read_as(tmp_path, "classify", content, name, relabel={"y": ""})[0]) == [
        ("a", "x")
    ]


ARGILLA = {
    "flat": lambda text, status: {
        "text": text,
        "mood.responses": ["good"],
        "mood.responses.status": [status],
        "mood.suggestion": "bad",
    },
    "nested": lambda text, status: {
        "fields": {"text": text},
        "responses": {"mood": [{"value": "good", "user_id": "u"}]},
        "suggestions": {"mood": {"value": "bad"}},
        "status": "completed" if status == "submitted" else "pending",
    },
    "feedback": lambda text, status: {
        "text": text,
        "mood": [{"value": "good", "user_id": "u", "status": status}],
        "mood-suggestion": "bad",
    },
    "first": lambda text, status: {
        "text": text,
        "annotation": "good",
        "annotation_agent": "u",
        "status": {"submitted": "Validated", "discarded": "Discarded", "draft": "Edited"}[status],
    },
}


@pytest.mark.parametrize("layout", ARGILLA)
def test_argilla_gives_only_what_was_submitted(tmp_path, layout):
    records = [ARGILLA[layout](status, status) for status in ("discarded", "submitted", "draft")]

    assert labels(read_as(tmp_path, "classify", records)[0]) == [("submitted", "good")]


def hub_file(folder, name, rows, features):
    """A file of text has its features beside it, and others have them in their schema."""
    table = pa.Table.from_pylist(rows)
    table = table.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    if name.endswith(".parquet"):
        pq.write_table(table, sink := pa.BufferOutputStream())
    elif name.endswith(".arrow"):
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table)
    else:
        (folder / "dataset_info.json").write_text(json.dumps({"features": features}))
        return as_csv(rows) if name.endswith(".csv") else rows
    return sink.getvalue().to_pybytes()


MOODS = {"label": {"_type": "ClassLabel", "names": ["bad", "good"]}}
NUMBERED = [{"text": text, "label": n} for text, n in [("a", 1), ("b", -1), ("c", 0)]]


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.jsonl", "a.csv"])
def test_a_class_label_has_names_and_minus_one_is_none(tmp_path, name):
    content = hub_file(tmp_path, name, NUMBERED, MOODS)

    named, _ = read_as(tmp_path, "classify", content, name)
    relabelled, _ = read_as(tmp_path, "classify", content, name, relabel={0: "no", 1: "yes"})

    assert labels(named) == [("a", "good"), ("c", "bad")]
    assert labels(relabelled) == [("a", "yes"), ("c", "no")]


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
@pytest.mark.parametrize("sequence", ["Sequence", "List", None])
def test_a_sequence_of_class_labels_gives_entities(tmp_path, name, sequence):
    tag = {"_type": "ClassLabel", "names": ["O", "B-FIRST NAME", "B-ORG", "I-ORG"]}
    features = {"ner_tags": {"_type": sequence, "feature": tag} if sequence else [tag]}
    rows = [{"tokens": TEXT.split(), "ner_tags": tags} for tags in ([1, 0, 2, 3], [-1] * 4)]

    examples, _ = read_as(tmp_path, "tag", hub_file(tmp_path, name, rows, features), name)

    assert [example["spans"] for example in examples] == [SPANS]


def test_numbers_in_dev_are_not_scored_against_names_in_train(tmp_path):
    (train := tmp_path / "a.parquet").write_bytes(hub_file(tmp_path, "a.parquet", NUMBERED, MOODS))
    (dev := tmp_path / "b.csv").write_text("text,label\nd,1\n")

    with pytest.raises(TextmillError, match=r"dev \(1\) are none of .* \(bad, good\)"):
        read_splits(LabelSettings(kind="classify", train=train, dev=dev))


@pytest.mark.parametrize(
    ("given", "kept"),
    [("entailment neutral - contradiction", 3), ("+ - 0", 3), ("-1 0 1", 3)],
)
def test_only_a_known_mark_means_no_label(tmp_path, given, kept):
    records = [{"text": "a", "label": label} for label in given.split()]

    assert len(read_as(tmp_path, "classify", records)[0]) == kept


def test_an_impossible_question_has_no_answer(tmp_path):
    table = "context,question,answer,is_impossible\na b,?,b,True\na b,?,b,False\n"

    assert [e["span"] for e in read_as(tmp_path, "qa", table, "a.csv")[0]] == [None, (2, 3)]


@pytest.mark.parametrize(
    ("record", "columns", "label"),
    [
        ({"text": "a", "answer": "ignore"}, {}, "ignore"),
        ({"text": "a", "mood.suggestion": "good"}, {"label": "mood.suggestion"}, "good"),
        (ARGILLA["flat"]("a", "submitted"), {"label": "mood.responses"}, "good"),
        (task("a", choice("good"), meta={"y": "z"}), {"text": "data.post", "label": "meta.y"}, "z"),
    ],
)
def test_a_field_that_is_plainly_the_label_is_taken(tmp_path, record, columns, label):
    assert labels(read_as(tmp_path, "classify", [record], columns=columns)[0]) == [("a", label)]


def test_a_text_that_one_of_doccanos_annotators_never_saw_is_no_example(tmp_path):
    for name, spans in (("ann", SPANS), ("bo", [])):
        records = [{"id": 1, "text": TEXT, "label": spans, "Comments": []}]
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(records[0]))

    examples = read_examples([str(tmp_path)], LabelFileOptions(kind="tag"), Remarks())

    assert [example["spans"] for example in examples] == [SPANS]


def test_a_record_of_another_shape_is_named(tmp_path):
    with pytest.raises(TextmillError, match="line 2: this record is not as Label Studio writes"):
        read_as(tmp_path, "classify", [task("a", choice("good")), task("b", "good")])
