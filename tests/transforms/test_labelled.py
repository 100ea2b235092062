import gzip
import json
import re

import conllu as their_conllu
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from document_files import workbook_of
from hypothesis import given
from labelled import conllu

from helpers import awkward_text
from textmill.schemas.config.labels import LabelFileOptions, LabelSettings
from textmill.schemas.errors import TextmillError
from textmill.transforms.text.labelled import read_examples
from textmill.transforms.text.labelled.examples import open_labelled
from textmill.transforms.text.labelled.files import Remarks
from textmill.transforms.text.labelled.formats.trees import as_conllu
from textmill.transforms.text.labelled.splits import are_scores, labels_in, read_splits
from textmill.transforms.text.labelled.words import words_in

ROWS = [("a fine film, truly", "1"), ("dull café food", "0"), ("I said so twice", "1")]


@pytest.fixture
def read(tmp_path):
    def read(kind, name, content, labelled=True, **settings):
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        read.remarks = Remarks()
        labelling = LabelFileOptions(kind=kind, **settings)
        return read_examples([str(tmp_path / name)], labelling, read.remarks, labelled)

    return read


def table(form, header=""):
    return header + "".join(form.format(*row) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", table("{}\t{}")),
        ("a.txt", table("{1}\t{0}")),
        ("a.tsv", table("x\t{1}\t\t{0}")),
        ("a.csv", table('"{}",{}', "Sentence,Label\n").replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", table("{};{}", "remark;stars\n").encode("utf-16")),
        ("a.tsv.gz", gzip.compress(table("7\t{}\t{}", "idx\ttext\tlabel\n").encode(), mtime=0)),
        ("a.jsonl", [{"text": text, "label": int(label)} for text, label in ROWS]),
        ("a", json.dumps([{"text": t, "label": float(x)} for t, x in ROWS], indent=1)),
    ],
    ids=range(8),
)
def test_classes_in_any_layout(read, name, content):
    assert read("classify", name, content) == [{"text": t, "label": x} for t, x in ROWS]


@pytest.mark.parametrize(
    ("header", "columns", "expected"),
    [
        ("text,question,label", {}, {"text": "b", "pair": "a", "label": "c"}),
        ("question,passage,label", {}, {"text": "a", "pair": "b", "label": "c"}),
        ("text,score,sentiment", {}, {"text": "a", "label": "c"}),
        ("sentence1,sentence2,label", {"text": "sentence2"}, {"text": "b", "label": "c"}),
    ],
)
def test_the_columns_that_were_chosen_are_reported(read, header, columns, expected):
    assert read("classify", "a.csv", f"{header}\na,b,c\n", columns=columns) == [expected]
    assert read.remarks.lines()[-1].startswith("Columns: text is")


@pytest.mark.parametrize(
    ("kind", "record", "remark"),
    [
        ("tag", {"tokens": ["a", "b"], "ner_tags": [1, 0]}, "scored by accuracy"),
        ("tag", {"text": "a", "spans": [[0, 1]]}, "Spans with no label"),
        ("qa", {"context": "a", "question": "?", "answer": ""}, "taken as unanswerable"),
        ("typing", {"text": "Bo saw Bo", "mention": "Bo", "label": "x"}, "occur again"),
        ("classify", {"text": "a", "gold_label": "-"}, "with no label"),
    ],
)
def test_what_may_be_misread_is_told(read, kind, record, remark):
    read(kind, "a.jsonl", [record, record | {"gold_label": "x"}])

    assert remark in read.remarks.lines()[0]


def test_a_name_is_whole_words_and_a_type_may_have_several(read):
    record = {
        "text": "Indiana is far from India",
        "mention": "India",
        "label": "nation state; land",
    }

    [example] = read("typing", "a.jsonl", [record])

    assert (example["mentions"], example["labels"]) == ([(20, 25)], ["land", "nation state"])


def test_parquet_pairs_and_nested_fields(read, tmp_path):
    pq.write_table(pa.table({"premise": ["p"], "hypothesis": ["h"], "label": [2]}), tmp_path / "t")

    assert read("classify", "a.parquet", (tmp_path / "t").read_bytes(), relabel={2: "no"}) == [
        {"text": "p", "pair": "h", "label": "no"}
    ]
    nested = [{"text": "half \ud83d", "meta": {"y": "a"}}, {"text": "none", "meta": {}}]
    assert read("classify", "a.jsonl", nested, columns={"label": "meta.y"}) == [
        {"text": "half \ufffd", "label": "a"}
    ]
    assert read.remarks.lines()[0].startswith("Left out, with no label: 1, first in")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", "#\tO\nNew\tB-LOC\nYork\tI-LOC\n\t\n"),
        ("a.txt", "-DOCSTART- -X- O\n\n# SYM O\nNew NNP I-LOC\nYork NNP I-LOC"),
        ("a.tsv", "# text = a\tb\n1\t#\tO\t-\n2\tNew\tB-LOC\t-\tme\n3\tYork\tE-LOC\n"),
        ("a.jsonl", [{"tokens": ["#", "New", "York"], "ner_tags": ["O", "B-LOC", "L-LOC"]}]),
        ("a.jsonl", [{"text": "# New York", "spans": [{"start": 1, "end": 10, "label": "LOC"}]}]),
        ("a.jsonl", [{"text": "# New York", "label": [[2, 10, "LOC"]]}]),
        (
            "a.jsonl",
            [{"text": "# New York", "label": [{"start": 2, "end": 10, "labels": ["LOC"]}]}],
        ),
        ("a.tsv", "tokens\ttags\n# New York\tO B-LOC I-LOC\n"),
        ("a.tsv", "word\ttag\n#\tO\nNew\tB-LOC\nYork\tI-LOC\n"),
        ("a.txt", "# a remark\n# O\nNew B-LOC\nYork I-LOC\n"),
        ("a.csv", """tokens,tags\n"['#', 'New', 'York']",['O' 'B-LOC' 'I-LOC']\n"""),
        ("a.csv", """text,spans\n# New York,"[(2, 10, 'LOC')]"\n"""),
        ("a.csv", "Sentence #,Word,Tag\n1,#,O\n,New,B-LOC\n1,York,I-LOC\n"),
    ],
    ids=range(13),
)
def test_entities_in_any_layout(read, name, content):
    [example] = read("tag", name, content)

    assert (words_in(example), example["spans"]) == (["#", "New", "York"], [[2, 10, "LOC"]])


TREE = "# sent_id = 7\n1-2\tdon't\t_\t_\t_\t_\t_\t_\t_\t_\n" + conllu(["do", "n't"], [0, 1], "ab")


def test_conllu_gives_tags_and_trees_and_is_written_back(read):
    assert read("tag", "a.conllu", TREE)[0]["tags"] == ["X", "X"]
    assert read("tag", "a.conllu", TREE, columns={"tags": "deprel"})[0]["tags"] == ["a", "b"]
    [tree], [bare] = read("parse", "a.conllu", TREE), read("parse", "a.conllu", TREE, False)

    assert as_conllu(bare | tree, 1) == TREE


@given(awkward_text.map("".join))
def test_any_text_gives_valid_conllu(text):
    words = words_in({"text": f"a {text}"})
    tree = {"text": f"a {text}", "heads": [*range(len(words))], "relations": ["dep"] * len(words)}

    [sentence] = their_conllu.parse(as_conllu(tree, 1))

    assert [token["form"] for token in sentence] == words


def test_wrong_offsets_are_mended_and_counted(read):
    answers = [("b", 2), ("b", 5), ("z", 0), (" b", 1)]
    asked = [{"question": "?", "answers": [{"text": t, "answer_start": n}]} for t, n in answers]
    squad = {"version": 1, "data": [{"paragraphs": [{"context": "a b c b", "qas": asked}]}]}

    examples = read("qa", "a.json", json.dumps(squad))

    assert [example["span"] for example in examples] == [(2, 3), (6, 7), None, (2, 3)]
    assert [*read.remarks.flaws.values()] == [1, 1]


def test_clusters_in_both_formats(read):
    marks = ["(1|(2)", "1)", "-", "(2)"]
    rows = "".join(f"d 0 {n} w{n} * {mark}\n" for n, mark in enumerate(marks))
    older = f"#begin document (d); part 0\n{rows}#end document\n" * 2
    newer = conllu("wxyz", marks=["Entity=(1-a-b(2-c)|X=y", "Entity=1)", "_", "Entity=(2-c)"])

    found = read("coref", "a.conll", older) + read("coref", "a.conllu", newer)

    assert [sorted(example["clusters"]) for example in found] == [[[(0, 1), (3, 4)], [(0, 2)]]] * 3


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(
            {"r": [{"tokens": ["a", "bb", "c"], "h": ["", "Q", [[1, 2]]], "t": ["", "", [[0]]]}]}
        ),
        [{"token": ["a", "bb", "c"], "h": {"pos": [1, 3]}, "t": {"pos": [0, 1]}, "relation": "r"}],
        [{"text": "a bb c", "head": [2, 6], "tail": "a", "label": "r"}],
        [{"text": "<<a>> [[bb c]]", "label": "r"}],
    ],
    ids=range(4),
)
def test_relations_in_any_layout(read, content):
    [example] = read("relation", "a.json", content)

    assert (example["text"], example["mentions"], example["label"]) == (
        "a bb c",
        [(2, 6), (0, 1)],
        "r",
    )


@pytest.mark.parametrize(
    ("kind", "name", "content", "fault"),
    [
        ("classify", "a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "line 2: not valid JSON"),
        ("classify", "a.jsonl", [{"text": "a b", "x": 1, "y2": 2}], "no field 'label'.*x, y2"),
        ("classify", "a.jsonl", [{"text": "a", "label": {"b": 1}}], "line 1: a label must be one"),
        ("classify", "a.csv", 'text,label\na,1\nb,1\n"c,1\n', "line 4: a quote is not closed"),
        ("classify", "a.tsv", "", "is empty"),
        ("tag", "a.conll", "a\tO\nb\n", "line 2: this row ends after column 1"),
        ("tag", "a.conll", "a\tO\nb\tB-X\nc\tPER\n", "line 1: the tag 'PER' is neither O"),
        ("tag", "a.csv", "word,tag\na,O\nb,O\n", "no sentence_id field"),
        ("qa", "a.jsonl", [{"text": "a", "question": "?", "answers": [{"a": 1}]}], 'no "text"'),
        ("classify", "a.json", '{"train": [{"text": "a"}], "test": []}', "several splits"),
        ("tag", "a.conll", b"a\tO\n\0\0\0\xff\0b\tO\n", "a.conll"),
        ("tag", "a.jsonl", [{"text": "a", "spans": [[0, 9, "X"]]}], "within the text's 1 char"),
        ("tag", "a.jsonl", [{"tokens": ["a"], "tags": []}], "not a tag for each"),
        ("qa", "a.json", '{"data": [{"paragraphs": [{"context": "a"}]}]}', "record 1: there is no"),
        ("coref", "a.conllu", conllu("ab", marks=["_", "Entity=(1"]), "line 2: .* never ends"),
        ("coref", "a.conllu", conllu("ab"), "marks no mention"),
        (
            "coref",
            "a.tsv",
            "1\tShe left\tShe\t0\twiki/Up_(film)\n",
            "line 1: the last column holds",
        ),
        ("qa", "a.json", '[{"paragraphs": [{"context": "a", "qas": [{}]}]}]', "question is miss"),
        ("parse", "a.conllu", conllu("abc", [0, 3, 2]), "line 1: .* do not form a tree"),
        ("typing", "a.jsonl", [{"text": "a", "labels": ["x"]}], "must mark one mention"),
        ("seq2seq", "a.de", "ein Satz\n", "only one side"),
        ("classify", "a.jsonl", '```\n{"text": "a"}\n```\n', "does not start with a JSON"),
        ("tag", "a.zip", b"PK\3\4\0\0", "Unpack it"),
    ],
    ids=range(23),
)
def test_faults_name_their_place_and_cause(read, kind, name, content, fault):
    with pytest.raises(TextmillError, match=fault):
        read(kind, name, content)


def test_shares_keep_an_article_together_and_doubts_are_told(tmp_path):
    asked = [
        {"title": n % 10, "context": "a", "question": f"{n}", "answers": ["a"]}
        for n in range(1, 51)
    ]
    (tmp_path / "a.json").write_text(json.dumps([a | {"title": f"t{a['title']}"} for a in asked]))
    for name, labels in (("train.tsv", "ab"), ("dev.tsv", "acc")):
        (tmp_path / name).write_text("text\tlabel\n" + "".join(f"t{x}\t{x}\n" for x in labels))

    splits, _ = read_splits(LabelSettings(kind="qa", train=tmp_path / "a.json", dev=0.2, test=0.1))
    _, remarks = read_splits(
        LabelSettings(kind="classify", train=tmp_path / "train.tsv", dev=tmp_path / "dev.tsv")
    )

    assert [len({e["group"] for e in split}) for split in splits.values()] == [7, 2, 1]
    assert remarks.lines() == [
        "Labels of dev that train lacks, and that count as mistakes: 1, used 2 times ('c').",
        "Examples of dev that train has too: 1.",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "path", "count", "flaws"),
    [
        ("classify", "eval/classification/sst2/train.tsv.gz", 6_920, 0),
        ("classify", "eval/classification/cola/in_domain_train.tsv.gz", 8_551, 0),
        ("classify", "eval/classification/stsb/train.csv.gz", 5_749, 0),
        ("tag", "eval/ner/wnut17/train.conll.gz", 3_394, 0),
        ("tag", "eval/ner/wnut17/test.conll.gz", 1_287, 0),
        ("tag", "eval/ner/uner-ewt/en_ewt-ud-train-prerelease.iob2.gz", 12_543, 0),
        ("qa", "eval/qa/squad-dev-v1.1.json.gz", 10_570, 0),
        ("qa", "zh/cmrc2018_dev.json.gz", 3_219, 200),
        ("qa", "zh/cmrc2018_trial.json.gz", 1_000, 7),  # two of its 1,002 questions are empty
        ("coref", "eval/coref/litbank.conll.gz", 100, 0),
        ("coref", "eval/coref/ontogum-dev.conllu.gz", 12, 1),
        ("relation", "knowledge/fewrel/val_wiki.json.gz", 11_200, 0),
        ("typing", "knowledge/open-entity/train.jsonl.gz", 693, 0),
        ("parse", "eval/ud/en_ewt-ud-dev.conllu.gz", 2_001, 0),
    ],
)
def test_the_public_sets_are_read_whole(data, kind, path, count, flaws):
    examples = read_examples([str(data / path)], LabelFileOptions(kind=kind), remarks := Remarks())

    assert (len(examples), remarks.flaws.total()) == (count, flaws)
    if kind == "classify":
        assert ("pair" in examples[0], float(examples[0]["label"]) >= 0) == ("stsb" in path, True)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("4.8 0.2 3", True),
        ("4.8 0.2 N/A N/A N/A", True),
        ("4.8 0.2 nan", True),
        ("4,8 0,2 3", True),
        ("1 2 3.0 other", False),
        ("good bad 0.5", False),
    ],
)
def test_a_stray_value_does_not_turn_scores_into_classes(labels, expected):
    assert are_scores(labels.split()) == expected


def labelled_as(folder, kind, labels, **settings):
    """The labels that a task of this kind reads from a file that has these."""
    examples = {
        "classify": lambda n, x: json.dumps({"text": f"text {n}", "label": x}),
        "typing": lambda n, x: json.dumps({"text": f"[[text]] {n}", "labels": [x]}),
        "relation": lambda n, x: json.dumps({"text": f"[[text]] <<{n}>>", "label": x}),
        "tag": lambda n, x: f"word{n}\t{x}\n",
        "parse": lambda n, x: f"1\tword{n}\t_\t_\t_\t_\t0\t{x}\t_\t_\n",
    }
    path = folder / "labelled"
    path.write_text("\n".join(examples[kind](n, x) for n, x in enumerate(labels)), "utf-8")
    splits, _ = read_splits(LabelSettings(kind=kind, train=[str(path)], **settings))
    return {x for examples in splits.values() for e in examples for x in labels_in(e)}


@pytest.mark.parametrize("kind", ["classify", "typing", "relation", "tag", "parse"])
def test_labels_that_are_spelled_in_several_ways_stop_the_run_with_both_remedies(tmp_path, kind):
    labels = ["good", "Good", "good.", "good", "bad"]
    with pytest.raises(TextmillError, match=r"'good' \(2\), '.*' \(1\), '.*' \(1\)") as raised:
        labelled_as(tmp_path, kind, labels)
    remedies = re.findall(r"(relabel|distinct_labels): (.*?[]}])", str(raised.value))
    merge, keep = ({key: json.loads(value)} for key, value in remedies)

    assert labelled_as(tmp_path, kind, labels, **merge) == {"good", "bad"}
    assert labelled_as(tmp_path, kind, labels, **keep) == {*labels}


@pytest.mark.parametrize(
    "labels", [["1", "1.0"], ["a b", "a  b"], ["好", "好。"], ["a", "a\u200b"]]
)
def test_other_spellings_of_one_label(tmp_path, labels):
    with pytest.raises(TextmillError, match="differ only in"):
        labelled_as(tmp_path, "classify", labels)


@pytest.mark.parametrize(
    ("kind", "labels"),
    [
        ("tag", ". , : ; ! ? `` '' $ $. $, $( PRP PRP$ -LRB-"),
        ("classify", "C C++ C# A A+ A- 1 -1 10"),
        ("classify", "1 1.0 2.5 3.5"),
    ],
)
def test_real_sets_of_labels_and_scores_pass(tmp_path, kind, labels):
    assert labelled_as(tmp_path, kind, labels.split()) == {*labels.split()}


def test_space_around_a_label_and_the_form_of_its_accents_count_for_nothing(tmp_path):
    assert labelled_as(tmp_path, "classify", ["caf\u00e9", " cafe\u0301\u00a0"]) == {"caf\u00e9"}


def test_relabel_reaches_the_type_within_a_tag(tmp_path):
    tags = ["B-PER", "B-PER", "B-per", "I-per", "B-misc"]
    with pytest.raises(TextmillError, match="differ only in"):
        labelled_as(tmp_path, "tag", tags)

    assert labelled_as(tmp_path, "tag", tags, relabel={"per": "PER", "misc": "O"}) == {"PER"}


def test_a_custom_reader_has_its_errors_and_flaws_located(tmp_path):
    def read(file):
        for line in file.iter_lines():
            if not line:
                file.count_flaw("Left out, blank")
            elif " says " not in line:
                raise ValueError("nobody says this.")
            else:
                yield {"text": line}

    path = tmp_path / "a.txt"
    path.write_text("Ana says yes\n\nno\n")
    remarks = Remarks()
    file = open_labelled(str(path), LabelFileOptions(kind="classify"), remarks, labelled=True)

    with pytest.raises(TextmillError, match=r"a\.txt, line 3: nobody says this"):
        file.read_with(read)
    assert remarks.lines() == [f"Left out, blank: 1, first in {path}, line 2."]


def test_a_workbook_gives_the_examples_of_its_table(read):
    rows = [["Of May"], [], ["text", "label"], *([text, int(label)] for text, label in ROWS)]

    examples = read("classify", "a.xlsx", workbook_of(about=[["Reviews"]], rows=rows))

    assert examples == read("classify", "a.tsv", table("{}\t{}"))
