"""Linked mentions in PubTator, brat and records, checked against worked examples."""

import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from labelled import read_as

from textmill.flows.engine.stage_planner import _labelled_files_digest
from textmill.schemas.config.labels import SPLITS, LabelFileOptions, LabelSettings
from textmill.schemas.errors import TextmillError
from textmill.transforms.text.labelled import read_examples
from textmill.transforms.text.labelled.files import Remarks
from textmill.transforms.text.labelled.splits import labels_in, read_splits

TEXT = "Ada left Oslo. She saw Rome."
OSLO = [{"text": TEXT, "links": [[9, 13, ["Q585"]]]}]
PASSAGES = "7|t|Ada left Oslo.\n7|a|She saw Rome.\n"
PUBTATOR = PASSAGES + "7\t9\t13\tOslo\tPlace\tQ585\n"
ANN = "T1\tPlace 9 13\tOslo\nN1\tReference T1 WD:Q585\tOslo\n"


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def read(*paths, kind="link", labelled=True, **settings):
    remarks = Remarks()
    options = LabelFileOptions(kind=kind, **settings)
    return read_examples(list(map(str, paths)), options, remarks, labelled), remarks


def test_pubtator_gives_whole_documents_with_sorted_links(tmp_path):
    content = (
        f"\n{PASSAGES}"
        "7\t23\t27\tRome\tPlace\t Q220|Q1+Q2 \tRome|Rome\n"
        "7\t0\t3\tAda\tPerson\t-1\n"
        "7\t0\t13\tAda left Oslo\tEvent\n"
        "7\t9\t13\tOslo\tPlace\tQ585|-1\n"
        "7\t9\t13\tOslo\tCity\tQ585\n"
        "7\t15\t18\tShe\tPerson\tC++\n"
        "7\tCID\tQ585\tQ220\n"
        "7\tAssociation\t12\t34\tNovel\n"
        "8|t|A | title\n8|a|\n\n"
    )

    examples, notes = read_as(tmp_path, "link", content, "a.txt")

    links = [[0, 3, []], [0, 13, []], [9, 13, ["Q585"]], [15, 18, ["C++"]]]
    assert examples == [
        {"text": TEXT, "links": [*links, [23, 27, ["Q220", "Q1", "Q2"]]]},
        {"text": "A | title", "links": []},
    ]
    assert [note.split(", first")[0] for note in notes] == [
        "Left out, relations: 2",
        "Left out, mentions that repeat another's span and ids: 1",
    ]


@pytest.mark.parametrize(
    "content",
    [
        PUBTATOR.replace("\n", "\r\n").encode("utf-8-sig"),
        PUBTATOR.encode("utf-16"),
        gzip.compress(PUBTATOR.encode(), mtime=0),
        PUBTATOR.replace("\n", "\t\t\n"),
    ],
)
def test_pubtator_is_read_however_it_was_saved(tmp_path, content):
    assert read_as(tmp_path, "link", content, "a.txt")[0] == OSLO


def test_a_quote_may_differ_from_the_text_in_punctuation(tmp_path):
    content = PASSAGES + "7\t9\t18\tOslo  She\tPlace\tQ585\n"

    [example], [note] = read_as(tmp_path, "link", content, "a.txt")

    assert example["links"] == [[9, 18, ["Q585"]]]
    assert "in punctuation: 1" in note


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PASSAGES + "7\t9\t13\tRome\tPlace\tQ1\n", "line 3: the span from 9 to 13 quotes 'Rome'"),
        (PASSAGES + "8\t9\t13\tOslo\tPlace\tQ1\n", "line 3: this line of document 8"),
        (PASSAGES + "7 9 13 Oslo Place Q1\n", "line 3: .* is not a line of PubTator"),
        (PASSAGES + "7\t9\tOslo\tPlace\tQ1\n", "line 3: .* is not a line of PubTator"),
        (PASSAGES + "7|a|More.\n", "line 3: document 7 has a second abstract"),
        (PASSAGES + "7\t9\t13\tOslo\tPlace\tCUI-less\n", "use the kind tag"),
        (PASSAGES, "There are no mentions"),
        (TEXT, "For brat, give the .ann file"),
    ],
)
def test_bad_pubtator_is_refused(tmp_path, content, message):
    with pytest.raises(TextmillError, match=message):
        read_as(tmp_path, "link", content, "a.txt")


@pytest.mark.parametrize("paths", [["."], ["*.ann"], ["*"], ["a.ann", "a.txt", "İ.ann"]])
def test_brat_reads_each_annotation_file_with_its_text(tmp_path, paths):
    files = {
        "a.txt": TEXT,
        "a.ann": ANN,
        "İ.txt.gz": gzip.compress(b"Nobody.\n", mtime=0),
        "İ.ann": "",
    }
    write_files(tmp_path, files | {"annotation.conf": "[entities]\nPlace\n"})

    examples, remarks = read(*(tmp_path / path for path in paths), relabel={"WD:Q585": "Q585"})

    assert examples == [*OSLO, {"text": "Nobody.", "links": []}]
    assert not remarks.lines()


def test_brat_counts_what_it_joins_or_leaves_out(tmp_path):
    annotations = (
        "N1\tReference T2 WD:Q1\tname\nN2\tReference T2 WD:Q2\n"
        "T1\tPerson 0 3\tAda\n"
        "T2\tPlace 9 13;23 27\tOslo Rome\n"
        "T3\tEvent 9 14;15 18\tOslo. She\nN3\tReference T3 WD:NIL\t\n"
        "R1\tSaw Arg1:T1 Arg2:T2\t\nE1\tEvent:T3\nA1\tNegated E1\n#1\tAnnotatorNotes T1\thm\n"
        "*\tEquiv T1 T2\nN4\tReference E1 WD:Q3\tname\n"
    )
    text = TEXT.replace(". ", ".\n")
    write_files(tmp_path, {"a.txt": text, "a.ann": annotations, "b.txt": "Not yet."})

    [example], remarks = read(tmp_path)

    assert example["links"] == [[0, 3, []], [9, 18, []], [9, 27, ["WD:Q1", "WD:Q2"]]]
    assert remarks.flaws == {
        "Left out, texts with no .ann file": 1,
        "Left out, relations, events, attributes and notes": 5,
        "Left out, ids of events and relations": 1,
        "Discontinuous mentions, read from their first word to their last": 1,
    }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.ann": ANN}, "a.ann: there is no a.txt beside it"),
        ({"a.ann": ANN, "a.txt": "Ada has left Oslo."}, "a.ann, line 1: the span from 9 to 13"),
        ({"a.ann": ANN + ANN, "a.txt": TEXT}, "line 3: there are two mentions called T1"),
        ({"a.ann": ANN + "N2\tReference T9 a:b", "a.txt": TEXT}, "line 3: there is no mention T9"),
        ({"a.ann": "T1\tPlace 9\tOslo", "a.txt": TEXT}, "line 1: .* is not a line of brat's"),
        ({"a.ann": "T1\tPlace 9 13\tOslo", "a.txt": TEXT}, "use the kind tag"),
    ],
)
def test_bad_brat_is_refused(tmp_path, files, message):
    write_files(tmp_path, files)

    with pytest.raises(TextmillError, match=message):
        read(tmp_path)


@pytest.mark.parametrize("changed", ["a.txt", "a.ann"])
def test_either_file_of_brat_changes_the_stages_key(tmp_path, changed):
    files = {"a.txt": TEXT, "a.ann": ANN}
    write_files(tmp_path, files)
    settings = LabelSettings(kind="link", train=[str(tmp_path / "a.ann")])
    before = _labelled_files_digest(settings)

    write_files(tmp_path, {changed: files[changed] + "\n"})

    assert _labelled_files_digest(settings) != before


@pytest.mark.slow
def test_brat_is_read_from_a_bucket(tmp_path, s3):
    write_files(tmp_path, {"a.txt": TEXT, "a.ann": ANN, "b.txt": "Nobody.", "b.ann": ""})
    for path in tmp_path.iterdir():
        (s3 / "docs" / path.name).upload(path)
    settings = LabelSettings(kind="link", train=[str(s3 / "docs/*.ann")])
    before = _labelled_files_digest(settings)

    assert read(s3 / "docs")[0] == read(*settings.train)[0] == read(tmp_path)[0]
    (s3 / "docs/b.txt").upload(tmp_path / "a.txt")
    assert _labelled_files_digest(settings) != before


@pytest.mark.parametrize("name", ["a.ann", "b.txt"])
def test_standoff_files_also_serve_tagging_and_prediction(tmp_path, name):
    write_files(tmp_path, {"a.txt": TEXT, "a.ann": ANN, "b.txt": PUBTATOR})

    [example], _ = read(tmp_path / name, kind="tag", relabel={"Place": "LOC"})

    assert (example["text"], example["spans"]) == (TEXT, [[9, 13, "LOC"]])
    assert read(tmp_path / name, labelled=False)[0] == [{"text": TEXT}]


@pytest.mark.parametrize(
    ("spans", "settings"),
    [
        ([{"start": 9, "end": 13, "id": " Q585"}], {}),
        ([{"start": 8, "end": 13, "ids": ["Q585", "NIL", "Q585"]}], {}),
        ([{"id": 0, "span": [9, 13], "entity_id": "Q585", "name": "Rome"}], {}),
        ([{"begin": 9, "end": 13, "entity": "LOC", "QID": "Q585"}], {}),
        ([{"start": 10, "end": 13, "text": "Oslo", "cui": "Q585"}], {}),
        ([{"start": 9, "end": 13, "label": "Q585"}], {"columns": {"id": "label"}}),
        ({"start": [9], "end": [13], "kb_id": ["Q585"]}, {}),
        ([[9, 13, "Q585"]], {}),
        ([[9, 13, ["Q585"], "Oslo"]], {}),
        ([[9, 12, 585]], {"offsets": ["inclusive"], "relabel": {"585": "Q585"}}),
        ([[9, 13, "LOC", "Rome"]], {"columns": {"id": "4"}, "relabel": {"Rome": "Q585"}}),
    ],
)
def test_spans_are_read_in_their_usual_shapes(tmp_path, spans, settings):
    assert read_as(tmp_path, "link", [{"text": TEXT, "spans": spans}], **settings)[0] == OSLO


def test_a_span_with_no_entity_is_not_read_by_its_serial_number(tmp_path):
    spans = [{"id": 1, "start": 0, "end": 3}, {"id": 2, "start": 9, "end": 13, "kb_id": "Q585"}]
    records = [{"text": TEXT, "mentions": spans}, {"text": "Nobody.", "mentions": None}]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")

    examples, _ = read_as(tmp_path, "link", records)

    assert [example["links"] for example in examples] == [[[0, 3, []], [9, 13, ["Q585"]]], []]
    assert read(tmp_path / "a.parquet")[0] == examples


def test_an_annotation_tools_spans_keep_their_ids(tmp_path):
    spans = [
        {"start": 9, "end": 13, "label": "LOC", "kb_id": "Q585"},
        {"start": 0, "end": 3, "label": "LOC", "kb_id": "Q1", "answer": "reject"},
    ]
    record = {"text": TEXT, "spans": spans, "answer": "accept", "_input_hash": 1}

    assert read_as(tmp_path, "link", [record])[0] == OSLO


@pytest.mark.parametrize(
    ("spans", "settings", "message"),
    [
        ([{"start": 9, "end": 13, "label": "LOC"}], {}, "use the kind tag"),
        ([{"id": 1, "span": [0, 3]}, {"id": 2, "span": [9, 13]}], {}, "only seem to number"),
        ([{"span": [9, 13], "qid": "Q1"}], {"columns": {"id": "uri"}}, "no span has the field"),
        ([{"span": [9, 13], "entity": {"id": "Q1"}}], {}, "line 1: an id must be a string"),
        ([[9, 13, "LOC", "Q585"]], {}, "line 1: .* several values that may be its id"),
        ([[9, 99, "Q585"]], {}, "line 1: .* is not a span within"),
        ([[8, 9, "Q585"]], {}, "line 1: .* only white space"),
    ],
)
def test_bad_spans_are_refused(tmp_path, spans, settings, message):
    with pytest.raises(TextmillError, match=message):
        read_as(tmp_path, "link", [{"text": TEXT, "spans": spans}], **settings)


def test_ids_are_not_classes_but_leaks_are_told(tmp_path):
    train = PUBTATOR + "8|t|Rome\n8\t0\t4\tRome\tPlace\tq585\n"
    write_files(tmp_path, {"train.txt": train, "dev.txt": PUBTATOR.replace("Q585", "1")})
    paths = {split: [str(tmp_path / f"{split}.txt")] for split in ("train", "dev")}

    splits, remarks = read_splits(LabelSettings(kind="link", **paths))

    assert labels_in(splits["train"][0]) == []
    assert remarks.lines() == ["Examples of dev that train has too: 1."]


@pytest.mark.parametrize("seed", range(10))
def test_every_format_gives_back_the_links_that_were_written(tmp_path, seed):
    """PubTator counts bytes here, and brat counts a byte order mark and both halves of CRLF."""
    draw = random.Random(seed)
    words = [draw.choice(["é", "東京", "😀", "a|b", "x"]) + str(number) for number in range(12)]
    title, abstract = " ".join(words[:4]), " ".join(words[4:])
    text = f"{title} {abstract}"
    links = []
    pubtator = f"1|t|{title}\n1|a|{abstract}\n"
    ann = ""
    for number, word in enumerate(draw.sample(words[2:], 6)):
        start = text.index(f" {word}") + 1
        ids = draw.sample(["db:1", "db:2", "db:3"], draw.randint(0, 2) if number else 1)
        links.append([start, start + len(word), ids])
        byte_start = len(text[:start].encode())
        byte_end = byte_start + len(word.encode())
        pubtator += f"1\t{byte_start}\t{byte_end}\t{word}\tThing\t{'|'.join(ids)}\n"
        brat_start = start + 1 + (start > len(title))
        ann += f"T{number}\tThing {brat_start} {brat_start + len(word)}\t{word}\n"
        ann += "".join(f"N{number}{id[-1]}\tReference T{number} {id}\t\n" for id in ids)
    files = {"a.pubtator": pubtator, "a.ann": ann, "a.txt": f"\ufeff{title}\r\n{abstract}\r\n"}
    write_files(tmp_path, files | {"a.json": json.dumps({"text": text, "links": links})})

    examples, _ = read(tmp_path, offsets=["characters"])

    assert [example["links"] for example in examples] == [sorted(links)] * 3
    assert {example["text"].replace("\n", " ") for example in examples} == {text}


def test_ncbi_disease_has_its_published_counts(data):
    folder = data / "domains/biomed/ncbi-disease"
    counts = []
    for split in SPLITS:
        examples, _ = read(folder / f"{split}.pubtator.gz")
        counts.append((len(examples), sum(len(example["links"]) for example in examples)))

    assert counts == [(593, 5145), (100, 787), (100, 960)]


def test_wiki_fair_has_its_published_counts(data):
    relabel = {"DATETIME": "NIL", "QUANTITY": "NIL"}
    examples, _ = read(data / "knowledge/wiki-fair", relabel=relabel)

    ids = [ids for example in examples for _, _, ids in example["links"]]
    assert (len(examples), len(ids), sum(map(bool, ids))) == (120, 2895, 1918)
