"""Files that are easy to read wrongly without noticing."""

import gzip
import json

import pytest

A, B = "Hello there my friend", "Fine thanks and you"
PAGE = '{"data": [{"text": "%s"}]}\n'
PARTS = [{"content": A}, {"content": [{"type": "image"}, {"type": "text", "text": B}]}]
CHINESE = ["中国队在昨天的比赛中战胜了日本队，晋级决赛", "股市在今天上午继续上涨，成交量也明显放大"]


@pytest.mark.parametrize(
    ("name", "content", "reading", "expected"),
    [
        ("a.md", "Put a <script> in.\n\nThen <b>go</b>.", {}, ["Put a <script> in.\n\nThen go."]),
        ("a.md", "convert <input> <textarea>\n\nx", {}, ["convert <input> <textarea>\n\nx"]),
        ("a.md", "---\nNote: one\n\ntwo\n\n---\n\nEnd", {}, ["Note: one\n\ntwo\n\nEnd"]),
        ("a.csv", f"channel,message\nemail,{A}\ntext,{B}\n", {}, [A, B]),
        ("a.csv", f"id,text\n1,{A}\n\ufeffid,text\n2,{B}\n", {}, [A, B]),
        ("a.tsv", f"good\t{A}\nbad\t{B}\ngood\t{B}\n", {}, [A, B, B]),
        ("a.tsv", f"体育\t{CHINESE[0]}\n财经\t{CHINESE[1]}\n", {}, CHINESE),
        ("a.json", PAGE % A + PAGE % B, {"records": "data"}, [A, B]),
        ("a.json", json.dumps({"columns": ["n", "text"], "data": [[1, A], [2, B]]}), {}, [A, B]),
        ("a.json", json.dumps({"n": {"a": 1, "b": 2}, "text": {"a": A, "b": B}}), {}, [A, B]),
        ("a.jsonl", json.dumps({"m": PARTS}), {"text_field": "m.content"}, [f"{A}\n{B}"]),
        ("a.jsonl", json.dumps({"a.b": {"c": A}}), {"text_field": "a.b.c"}, [A]),
        ("a.jsonl", json.dumps({"text": CHINESE}), {}, ["\n".join(CHINESE)]),
        ("a.jsonl", json.dumps({"text": A, "lang": "no"}), {"where": {"lang": False}}, [A]),
        ("a.jsonl", json.dumps({"text": A, "score": 1.0}), {"where": {"score": 1.0}}, [A]),
        ("a.jsonl", json.dumps({"q": A, "a": {"b": "no"}}), {"text_field": "**"}, [f"{A}\n\nno"]),
    ],
)
def test_all_of_the_text_is_read(read, name, content, reading, expected):
    assert read.texts(name, content, **reading) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,text,tag\n1,this line breaks\nin the middle,b\n", "line 3: this row seems"),
        ("a.csv", "编号,内容\n1,今天天气很好\n".encode("gb18030"), "corpus.encoding"),
        ("a.json", json.dumps({"story": A * 20, "by": [{"name": B}]}), "story; or corpus.records"),
        ("a.parquet.gz", gzip.compress(b"PAR1", mtime=0), "Unpack it"),
    ],
)
def test_what_is_doubtful_is_named(read, name, content, message):
    assert message in read.faults(name, content)


def test_a_second_large_page_of_records_is_not_passed_over(read):
    assert "another object" in read.faults("a.json", PAGE % A + PAGE % (B * 60_000), records="data")


def test_an_open_quote_costs_one_row(read):
    found = read.documents("a.csv", f'id,text\n1,{A}\n2,"open\n3,{B}\n4,{B}\n')

    assert [(d.line, bool(d.dropped)) for d in found] == [(2, 0), (3, 1), (4, 0), (5, 0)]


def test_mongodbs_ids_are_kept(read):
    assert read.rows("a.jsonl", json.dumps({"_id": {"$oid": "ab"}, "text": A})) == [(1, "ab", A)]


def test_windows_1252_may_have_measures(read):
    text = "Die Wohnung hat 85 m² und eine schöne Küche für die Familie."

    assert read.texts("a.txt", (f"{text}\n" * 200).encode("cp1252")) == [text] * 200
