import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from textmill.schemas.arrow.tables import Split

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('"\\[]{},:\n é', max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("]k", max_size=2), inner),
    max_leaves=5,
)
records = st.fixed_dictionaries(
    {"id": st.integers(), "text": st.text('a"\\[]{},:\n é😀').map("x{}".format), "more": values}
)
LAYOUTS = {
    "lines": lambda rows, _: "\n".join(map(json.dumps, rows)),
    "array": lambda rows, indent: json.dumps(rows, indent=indent, ensure_ascii=False),
    "values": lambda rows, indent: "".join(json.dumps(row, indent=indent) for row in rows),
    "wrapped": lambda rows, indent: json.dumps(
        {"tags": ["a"], "found": {"n": 1, "hits": rows}, "next": None}, indent=indent
    ),
}


def lines(*records):
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize("layout", LAYOUTS)
@given(
    rows=st.lists(records, min_size=1, max_size=5),
    indent=st.sampled_from([None, 0, 2]),
    block=st.integers(8, 200),
)
def test_every_layout_gives_its_records_however_it_is_cut(read, layout, rows, indent, block):
    content = LAYOUTS[layout](rows, indent)

    found = read.rows("a.json", content, block=block)

    assert [row[1:] for row in found] == [(str(row["id"]), row["text"]) for row in rows]
    assert found == read.rows("a.json", content)


@given(rows=st.lists(records, min_size=1, max_size=3), cut=st.integers(1, 200))
def test_an_array_that_is_cut_off_is_never_taken_as_whole(read, rows, cut):
    content = json.dumps(rows)

    assert read.faults("a.json", content[: max(1, len(content) - cut)])


@given(st.text('[]{}",:\n1 atex\\', max_size=40))
def test_any_text_gives_documents_or_faults(read, content):
    assert all(d.dropped is None or d.detail for d in read.documents("a.json", content, block=9))


@pytest.mark.parametrize(
    "content",
    [
        '["one two", "three four"]',
        '["one", "two"]\n["three", "four"]',
        '{"id": {"0": 5, "1": 6}, "text": {"0": "one two", "1": "three four"}}',
        '{"a": {"text": "one two"}, "b": {"text": "three four"}}',
        lines({" Text": "one two"}, {"TEXT": "three four"}),
        lines({"review": "one two", "label": "good"}, {"review": "three four", "label": "bad"}),
        lines({"tokens": ["one", "two"], "tags": [1, 2]}, {"tokens": ["three", "four"]}),
        lines({"content": "text/html", "body": "one two"}, {"body": "three four"}),
        lines(
            {"doc": {"body": "one two"}, "at": "2026-01-01 10:00"}, {"doc": {"body": "three four"}}
        ),
    ],
)
def test_the_text_is_found_where_that_is_plain(read, content):
    assert read.texts("a.json", content) == ["one two", "three four"]


def test_prose_that_is_not_read_is_named(read):
    assert read.texts("a.jsonl", lines({"title": "A title", "text": "Its text"})) == ["Its text"]
    assert read.notes == ["The text is in the field 'text' (corpus.text_field). Not read: title."]


def test_fields_may_be_several_nested_listed_or_null(read):
    content = lines(
        {"k": "x", "a": "A", "b": {"c": "C"}},
        {"k": 2, "a": None, "b": [{"c": "One line."}, {"c": "And another."}]},
        {"k": 3, "a": [["a", "b"], ["c"]]},
        {"k": 4, "a": " "},
    )

    assert read.rows("a.jsonl", content, text_field=["a", "b.c"], id_field="k") == [
        (1, "x", "A\n\nC"),
        (2, "2", "One line.\nAnd another."),
        (3, "3", "a b\nc"),
        (4, "4", ""),
    ]


def test_records_that_do_not_match_are_set_aside_with_the_cause(read):
    content = lines(
        {"text": "a", "meta": {"lang": "en"}, "year": 2024, "ok": True},
        {"text": "b", "meta": {"lang": "de"}, "year": 2024, "ok": True},
        {"text": "c", "meta": {"lang": ["fr", "en"]}, "year": "2025", "ok": True},
        {"meta": {"lang": "en"}, "year": 2025},
    )

    found = read.documents(
        "a.jsonl", content, where={"meta.lang": "en", "year": [2024, 2025], "ok": True}
    )

    assert [(d.text, d.dropped, d.detail) for d in found] == [
        (b"a", None, None),
        (b"b", Split.FILTERED, "meta.lang is de"),
        (b"c", None, None),
        (b"", Split.FILTERED, "ok is null"),
    ]


def test_whatever_python_writes_as_json_is_read(read):
    content = lines({"id": 2**70 + 1, "text": "a"}, {"text": "cut \ud83d", "score": float("nan")})

    assert read.rows("a.jsonl", content) == [(1, str(2**70 + 1), "a"), (2, None, "cut \ufffd")]


def test_a_long_first_record_is_waited_for(read):
    content = json.dumps([{"abstract": "word " * 500_000}, {"abstract": "two words"}])

    assert [*map(len, read.texts("a.json", content))] == [2_500_000, 9]


@pytest.mark.parametrize(
    ("content", "reading", "fault"),
    [
        ('{"text": "a"}\n{"text": "b', {}, "line 2: not valid JSON"),
        ('{"text": a\n{"text": "b"}', {}, "line 1: not valid JSON"),
        ('[\n{"text": "a"},\n{\n"text": b},\n{"text": "c"}]', {}, "line 4: not valid JSON"),
        ('{"text": "a"}\n\n[1]', {}, "line 3: not a JSON object"),
        ('{"text": "a"}\n{"other": "b"}', {}, "line 2: there is no field 'text'.*: other"),
        ('{"text": "a"}\n{"text": {"a": 1}}', {}, "line 2: text is neither text nor"),
        ('{"text": "a"}\n{"text": ' + "[" * 9999 + "]" * 9999 + "}", {}, "line 2: .*depth"),
        ('{"title": "a", "abstract": "b"}', {}, ".*corpus.text_field: title, abstract"),
        ('{"title": "a", "abstract": "b"}', {"text_field": ["title", "abstarct"]}, ".*'abstarct'"),
        ('{"text": "a", "lang": "en"}', {"where": {"lng": "en"}}, ".*no field 'lng'"),
        ('{"a": [{"text": "b"}], "c": [{"text": "d"}]}', {}, ".*corpus.records.*: a, c"),
        ('[{"text": "a"}] [{"text": "b"}]', {}, "line 1: more follows"),
    ],
    ids=range(12),
)
def test_bad_input_names_the_line_and_the_cause(read, content, reading, fault):
    assert re.fullmatch(f"{fault}.*", read.faults("a.json", content, **reading))
