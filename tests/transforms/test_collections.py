"""The files of a retrieval task, in each form that users have them."""

import pytest

from textmill.schemas import TextmillError
from textmill.schemas.config.labels import RetrievalFiles
from textmill.schemas.config.loading import load_recipe
from textmill.transforms.text.labelled.splits import read_collection

CORPUS = '{"_id": "007", "title": "Bread", "text": "It rises."}\n{"_id": 2, "text": "Cargo."}\n'
QUERIES = '{"_id": "a", "text": "why yeast"}\n{"_id": "b", "text": "ships"}\n'
EXPECTED = [
    {"id": "a", "text": "why yeast", "relevant": {"007": 2}},
    {"id": "b", "text": "ships", "relevant": {"2": 1}},
]


def read(folder, test, name="qrels.tsv", corpus=CORPUS, queries=QUERIES, **keys):
    for key, file, text in (
        ("test", name, test),
        ("corpus", "corpus.jsonl", corpus),
        ("queries", "queries.jsonl", queries),
    ):
        if text is not None:
            (folder / file).write_bytes(text.encode())
            keys[key] = [str(folder / file)]
    splits, remarks = read_collection(RetrievalFiles(kind="retrieval", **keys))
    return splits, " ".join(remarks.lines())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("beir.tsv", "query-id\tcorpus-id\tscore\na\t007\t2\na\t2\t0\nb\t2\t1\n"),
        ("bare.tsv", "a\t007\t2\na\t2\t0\nb\t2\t1\n"),
        ("qrels.txt", "a 0 007 2\na 0 2 -2\n\nb  0  2  1\n"),
        ("qrels", "a Q0 007 2\r\nb Q0 2 1\r\nb Q0 2 1\r\n"),
        ("marco.tsv", "a\t0\t007\t2\nb\t0\t2\t1\n"),
        ("excel.csv", "\ufeffRelevance;DocId;QID\r\n2.0;007;a\r\n1;2;b\r\n"),
        ("rows.jsonl", '{"qid": "a", "pid": "007", "rel": 2}\n{"qid": "b", "pid": 2, "rel": 1}\n'),
    ],
)
def test_judgements_read_alike_in_every_form(tmp_path, name, text):
    splits, _ = read(tmp_path, text, name)

    assert splits["test"] == EXPECTED
    assert splits["documents"] == [
        {"id": "007", "text": "Bread\n\nIt rises."},
        {"id": "2", "text": "Cargo."},
    ]


def test_questions_that_share_an_answer_share_a_document(tmp_path):
    table = 'Question,Answer\nwhy,"Yeast, mostly."\nhow come,"Yeast, mostly."\nwho,\nwhen,Soon.\n'

    splits, remarks = read(tmp_path, table, "faq.csv", corpus=None, queries=None)

    texts = {document["id"]: document["text"] for document in splits["documents"]}
    answers = {each["text"]: [texts[id] for id in each["relevant"]] for each in splits["test"]}
    assert answers == {"why": ["Yeast, mostly."], "how come": ["Yeast, mostly."], "when": ["Soon."]}
    assert len(texts) == 2 and "no question or no answer: 1" in remarks


def test_questions_may_name_their_documents(tmp_path):
    splits, _ = read(tmp_path, "question,doc_id\nwhy yeast,007\n", "faq.csv", queries=None)

    assert splits["test"] == [{"text": "why yeast", "relevant": {"007": 1}}]


def test_what_does_not_join_up_is_counted(tmp_path):
    splits, remarks = read(tmp_path, "a 0 007 1\na 0 9 1\nb 0 2 0\nc 0 2 1\n")

    assert [each["relevant"] for each in splits["test"]] == [{"007": 1, "9": 1}]
    for flaw in ("count as missed: 1", "missing or empty: 1", "no relevant document: 1"):
        assert flaw in remarks


@pytest.mark.parametrize(
    ("test", "files", "message"),
    [
        ("a 0 7 1\n", {}, "name no document of the task. The first there is '7'"),
        ("x 0 007 1\n", {}, "name no query of the task"),
        ("a 0 007 0\n", {}, "No query in .* has a relevant document"),
        ("a 0 007 1\na 0 007 2\n", {}, "line 2: the document '007' has another grade"),
        ("a 0 007 1\na 0 2\n", {}, "line 2: a judgement needs"),
        ("qid\tdocid\tscore\na\t007\thigh\n", {}, "line 2: a grade must be a whole number"),
        ("qid\tdocid\tverdict\na\t007\t0\n", {}, "columns.grade=NAME"),
        ("a 0 007 1\n", {"queries": None}, "Name their file in queries"),
        ("a 0 2 1\n", {"corpus": CORPUS + '{"_id": "2", "text": "x"}\n'}, "line 3: another doc"),
    ],
)
def test_files_that_cannot_be_meant_are_refused(tmp_path, test, files, message):
    with pytest.raises(TextmillError, match=message):
        read(tmp_path, test, **files)


@pytest.mark.parametrize(
    ("task", "others", "message"),
    [
        ({}, {}, "it needs judged queries"),
        ({"test": "a", "queries": "q"}, {}, "Give their file as corpus"),
        ({"test": "a", "epochs": 2}, {}, "fine-tunes nothing. Take out epochs"),
        ({"test": "a"}, {"refresh": {"gate": "faq"}}, "has no dev to judge on"),
    ],
)
def test_settings_that_cannot_work_are_refused(task, others, message):
    tasks = {"faq": {"kind": "retrieval", "init": "some/model"} | task}

    with pytest.raises(TextmillError, match=message):
        load_recipe({"workspace": "w", "tasks": tasks} | others)
