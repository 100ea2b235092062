import bz2
import gzip
import lzma
import re

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textmill.transforms.text.readers import decoding, stream


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        ("a\nb\n \n\nc", "auto", {1: "a\nb", 5: "c"}),
        ("\na\nb\n\n", "auto", {2: "a", 3: "b"}),
        ("a\n\n" + "b\n" * 200, "auto", {1: "a"} | dict.fromkeys(range(3, 203), "b")),
        ('{"text": "a"}', "auto", {1: "a"}),
        ('{"text": "a"}', "line", {1: '{"text": "a"}'}),
        ("a\nb\n\u3000\nc", "line", {1: "a", 2: "b", 4: "c"}),
        ("a\nb\n", "paragraph", {1: "a\nb"}),
        ("\na\n\nc\n", "file", {2: "a\n\nc"}),
    ],
)
def test_plain_text_is_cut_into_documents(read, text, unit, expected):
    assert {line: text for line, _, text in read.rows("a.txt", text, documents=unit)} == expected


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress, zstd])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_however_a_file_was_saved_it_reads_the_same(read, compress, encoding, end):
    content = compress(f'{{"id": 7, "text": "né"}}{end}{end}{{"text": "日本"}}'.encode(encoding))

    assert read.rows("a.JSONL.gz", content) == [(1, "7", "né"), (3, None, "日本")]


@given(
    lines=st.lists(st.text("aé😀 ", max_size=6), max_size=8),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    size=st.integers(4, 9),
)
def test_lines_survive_any_edge_of_a_read_or_a_block(read, lines, end, encoding, size):
    content = "".join(line + end for line in lines).encode(encoding)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "READ_BYTES", size)
        found = read.rows("a.txt", content, block=21 + size, documents="line")

    assert found == [(n, None, line) for n, line in enumerate(lines, 1) if line.strip()]


@pytest.mark.parametrize("unit", ["line", "paragraph", "file"])
@given(text=st.text("ab日 \n", max_size=80), block=st.integers(5, 20))
def test_no_character_is_lost_however_long_a_line_is(read, unit, text, block):
    found = read.texts("a.txt", text, block=block, documents=unit)

    assert "".join("".join(found).split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("The café was “closed” – so naïve people paid €5.", "windows-1252"),
        ("中文文本是这样的，我们在北京大学学习。", "gb18030"),
        ("これは日本語の文章です。", "cp932"),
    ],
)
def test_an_encoding_that_is_plain_is_used_and_noted(read, text, encoding):
    assert read.texts("a.txt", text.encode(encoding), documents="line") == [text]
    assert re.search(rf"read as {encoding} \(corpus.encoding", read.notes[0])


@pytest.mark.parametrize(
    ("text", "encoding"), [("Zażółć gęślą jaźń", "cp1250"), ("Это русский текст", "cp1251")]
)
def test_an_encoding_in_doubt_is_asked_for(read, text, encoding):
    content = f"ok\n{text}".encode(encoding)

    assert re.match("line 2: .*Set corpus.encoding, perhaps to", read.faults("a.txt", content))
    assert read.texts("a.txt", content, encoding=encoding) == ["ok", text]


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("a.txt", "né à Noël\n\nok\n".encode() + b"caf\xe9\n\nok", "line 4: this is not valid in"),
        ("a.txt", b"one\ntwo \xff\xfe\nthree", "line 2: this is not valid in"),
        ("a.txt", b"text\nsome more \0 text\n", "line 2: this is not text"),
        ("a.txt", "one\ntwo".encode("utf-16")[:-1], "line 2: this is not valid in"),
        ("a.txt.gz", gzip.compress(b"text\n" * 999, mtime=0)[:-9], ".*cut off or damaged"),
        ("a.txt.zst", zstd(b"text\n" * 999)[:-3], ".*cut off or damaged"),
        ("a.rtf", b"{\\rtf1", "line 1: textmill does not read .rtf"),
        ("a.xml", "<?xml version='1.0'?><a>b</a>", "line 1: .*corpus.format to html"),
    ],
)
def test_bad_input_names_the_line_and_the_cause(read, name, content, fault):
    assert re.fullmatch(f"{fault}.*", read.faults(name, content))


def test_the_limits_on_growth_and_on_a_record(read, monkeypatch):
    monkeypatch.setattr(decoding, "UNCHECKED_BYTES", 2 << 20)
    monkeypatch.setattr(stream, "MAX_RECORD_BYTES", 2 << 20)
    endless = b'{"text": "a"}\n{"text": "b"}\n{"text": "' + b"a" * 4_000_000

    assert "over 500 times its size" in read.faults("a.txt.bz2", bz2.compress(b"a " * 4_000_000))
    assert re.match("line 3: .* limit of 2 MB", read.faults("a.jsonl", endless, block=1000))


@pytest.mark.parametrize(
    ("declared", "text"), [("iso-8859-2", "śnieg wąż"), ("koi8-r", "да"), ("gbk", "朱镕基")]
)
def test_a_page_is_read_as_it_declares_unless_it_was_saved_again(read, declared, text):
    page = f'<html><!--{" " * 500}--><meta charset="{declared}">{"<br>" * 9000}<p>{text}</p>'

    assert read.texts("a.html", page.encode(declared)) == read.texts("a.html", page) == [text]


def test_an_encoding_is_found_after_much_ascii(read):
    lines = [
        "“A” start",
        *["Plain words."] * 5000,
        *["中文文本是这样的，我们在北京大学学习。"] * 200,
    ]

    assert read.texts("a.txt", "\n".join(lines).encode("gb18030")) == lines
