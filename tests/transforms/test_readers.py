import bz2
import gzip
import json
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from textmill.schemas import TextmillError
from textmill.schemas.settings import Reading
from textmill.transforms.text import decoding
from textmill.transforms.text.readers import Reader


@pytest.fixture
def read(tmp_path):
    def read(name, content, **reading):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        documents = Reader(str(tmp_path / name), Reading(**reading))
        return [(line, id, text.decode()) for line, id, text in documents]

    return read


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        ("a\nb\n \n\nc", "auto", {1: "a\nb", 5: "c"}),
        ("\na\nb\n\n", "auto", {2: "a", 3: "b"}),
        ("a\n\n" + "b\n" * 200, "auto", {1: "a"} | dict.fromkeys(range(3, 203), "b")),
        ('{"text": "a"}', "auto", {1: "a"}),
        ('{"text": "a"}', "line", {1: '{"text": "a"}'}),
        ("a\nb\n\nc", "line", {1: "a", 2: "b", 4: "c"}),
        ("a\nb\n", "paragraph", {1: "a\nb"}),
        ("\na\n\nc\n", "file", {2: "a\n\nc"}),
    ],
)
def test_plain_text_is_cut_into_documents(read, text, unit, expected):
    assert {line: text for line, _, text in read("a.txt", text, documents=unit)} == expected


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_however_a_file_was_saved_it_reads_the_same(read, compress, encoding, end):
    content = compress(f'{{"id": 7, "text": "né"}}{end}{end}{{"text": "日本"}}'.encode(encoding))

    assert read("a.JSONL.gz", content) == [(1, "7", "né"), (3, None, "日本")]


@given(
    lines=st.lists(st.text("aé😀 ", max_size=6), max_size=8),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    block=st.integers(4, 9),
)
def test_lines_survive_any_edge_of_a_block(tmp_path_factory, lines, end, encoding, block):
    path = tmp_path_factory.getbasetemp() / "blocks.txt"
    path.write_bytes("".join(line + end for line in lines).encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "BLOCK_BYTES", block)
        assert [line.decode() for line in decoding.read_lines(str(path), "auto")] == lines


def test_a_named_encoding_is_used(read):
    assert read("a.txt", "café".encode("cp1252"), encoding="windows-1252") == [(1, None, "café")]


def test_fields_may_be_several_nested_or_null(read):
    records = [{"k": "x", "a": "A", "b": {"c": "C"}}, {"k": 2, "a": None, "b": {"c": "D"}}]
    content = "\n".join(map(json.dumps, [*records, {"k": 3, "a": " "}]))

    documents = read("a.jsonl", content, text_field=["a", "b.c"], id_field="k")

    assert documents == [(1, "x", "A\n\nC"), (2, "2", "D"), (3, "3", "")]


def test_a_field_that_no_record_has_is_a_misspelling(read):
    with pytest.raises(TextmillError, match=r"no field 'abstarct'.*title, abstract"):
        read("a.jsonl", '{"title": "a", "abstract": "b"}', text_field=["title", "abstarct"])


def test_whatever_python_writes_as_json_is_read(read):
    records = [{"id": 2**70 + 1, "text": "a"}, {"text": "cut \ud83d", "score": float("nan")}]

    documents = read("a.jsonl", "\n".join(map(json.dumps, records)))

    assert documents == [(1, str(2**70 + 1), "a"), (2, None, "cut \ufffd")]


def test_a_lone_string_field_is_the_text(read):
    assert read("a.jsonl", '{"id": "1", "n": 3, "abstract": "x"}') == [(1, "1", "x")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n{"text": "b', "a.jsonl, line 2: not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n\n[1]', "line 3: not a JSON object"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}', "line 2: there is no field 'text'.*: body"),
        ("a.jsonl", '{"text": "a"}\n{"text": 4}', "line 2: the field 'text' is not a string"),
        ("a.jsonl", '{"title": "a", "abstract": "b"}', "corpus.text_field: title, abstract"),
        ("a.txt", b"ok\nok\ncaf\xe9\n", "a.txt, line 3: this is not UTF-8.*corpus.encoding"),
        ("a.txt", "text".encode("utf-16-le"), "line 1: this is not UTF-8"),
        ("a.txt", "text".encode("utf-16")[:-1], "the text is not utf-16"),
        ("a.txt.gz", gzip.compress(b"text\n" * 999)[:-9], "a.txt.gz.*cut off or damaged"),
        ("a.csv", "id,text\n1,a", r"\.csv files are not supported"),
    ],
)
def test_bad_input_names_the_file_the_line_and_the_cause(read, name, content, message):
    with pytest.raises(TextmillError, match=message):
        read(name, content)
