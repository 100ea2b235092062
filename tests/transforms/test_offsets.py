"""Expected offsets come from Python's codecs, which share nothing with the code under test."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from labelled import read_as

from textmill.schemas.errors import TextmillError
from textmill.transforms.text.linking.given import _spans
from textmill.transforms.text.offsets import Mark, Offsets

LENGTHS = {
    "characters": len,
    "utf-16": lambda text: len(text.encode("utf-16-le")) // 2,
    "utf-8": lambda text: len(text.encode()),
}
NEWLINES = {
    "": lambda text: text,
    "crlf-as-one": lambda text: text.replace("\r\n", "\n"),
    "lf-as-two": lambda text: text.replace("\r\n", "\n").replace("\n", "\r\n"),
}
NAMES = [
    ("🦊🦊 naïve\r\nfox near ", "Zürich", " today"),
    ("𠮷田\r\n🦊 went to ", "Kraków", " by bus"),
]
filler = st.lists(st.sampled_from(["a", " ", "é", "語", "🦊", "\r\n", "\n"])).map("".join)


def counted(before, part, unit="characters", newlines=""):
    return [LENGTHS[unit](NEWLINES[newlines](text)) for text in (before, before + part)]


def covered(examples):
    return [e["text"][a:b] for e in examples for a, b, *_ in e.get("spans") or e["mentions"]]


@given(
    filler,
    filler,
    filler,
    st.sampled_from([*LENGTHS]),
    st.sampled_from([*NEWLINES]),
    st.sampled_from([(0, 0), (0, -1), (1, 0), (1, 1)]),
)
def test_a_quoted_span_is_found_however_it_counts(before, inner, after, unit, newlines, shifts):
    part = f"X{inner}Y"
    start, end = (a + b for a, b in zip(counted(before, part, unit, newlines), shifts, strict=True))
    mark = Mark(before + part + after, start, end, part, 1)

    assert Offsets([mark]).place(mark)[0] == (len(before), len(before + part))


def test_the_other_spans_tell_which_of_two_places_is_meant():
    marks = [Mark("🦊🦊🦊 ha ha", 7, 9, "ha", 1), Mark("🦊 ho", 3, 5, "ho", 2)]

    assert Offsets(marks).place(marks[0]) == ((4, 6), ("utf-16",))


@pytest.mark.parametrize("unit", LENGTHS)
@pytest.mark.parametrize("newlines", ["", "crlf-as-one"])
@pytest.mark.parametrize("quotes", [True, False])
@pytest.mark.parametrize("kind", ["tag", "typing", "relation"])
def test_every_kind_of_span_is_brought_to_characters(tmp_path, kind, quotes, newlines, unit):
    records = []
    for before, name, after in NAMES:
        start, end = counted(before, name, unit, newlines)
        span = {"start": start, "end": end, "label": "x"} | ({"text": name} if quotes else {})
        spans = {"spans": [span], "mention": span, "head": span, "tail": span}
        records.append({"text": before + name + after, "label": "x"} | spans)

    examples, _ = read_as(tmp_path, kind, records)

    assert [*dict.fromkeys(covered(examples))] == ["Zürich", "Kraków"]


def test_an_answer_in_bytes_is_not_moved_to_a_nearer_copy(tmp_path):
    text = "東京と大阪の間の京都、そして奈良の北にある古い町の京都"
    answer = {"text": ["京都"], "answer_start": [len(text[:8].encode())]}

    [example], remarks = read_as(
        tmp_path, "qa", [{"context": text, "question": "?", "answers": answer}]
    )

    assert example["span"] == (8, 10)
    assert "read as [utf-8]: 1" in remarks[0]


def test_a_table_may_count_the_carriage_returns_in_its_cells(tmp_path):
    table = 'text,mention,start,end,label\r\n"Bo\r\nand\r\nBo",Bo,9,11,x\r\n'

    assert read_as(tmp_path, "typing", table, "a.csv")[0][0]["mentions"] == [(7, 9)]


@pytest.mark.parametrize("end", [2, 3])
def test_offsets_of_words_are_checked_too(tmp_path, end):
    head, tail = {"name": "New York", "pos": [1, end]}, {"name": "in", "pos": [0, 1]}
    record = {"token": ["in", "New", "York", "now"], "h": head, "t": tail, "relation": "r"}

    assert covered(read_as(tmp_path, "relation", [record])[0]) == ["New York", "in"]


def test_a_quote_that_fits_no_counting_is_an_error(tmp_path):
    record = {"text": "far from Bern", "spans": [{"start": 0, "end": 4, "text": "Bern"}]}

    with pytest.raises(TextmillError, match=r"line 1: .* quotes 'Bern', and the text has 'far '"):
        read_as(tmp_path, "tag", [record])


@pytest.mark.parametrize(
    ("text", "spans", "readings"),
    [
        (
            "Bern and Graz.",
            [[1, 4], [10, 13]],
            {"characters": ["ern", "raz"], "from-1, inclusive": ["Bern", "Graz"]},
        ),
        ("🦊我在北京工作", [[4, 6]], {"characters": ["京工"], "utf-16": ["北京"]}),
        (
            "Bern and Graz.",
            [[0, 3], [9, 12]],
            {"characters": ["Ber", "Gra"], "inclusive": ["Bern", "Graz"]},
        ),
    ],
)
def test_what_may_count_in_two_ways_stops_with_both_remedies(tmp_path, text, spans, readings):
    records = [{"text": text, "spans": spans}]
    with pytest.raises(TextmillError, match=r"line 1: .* may be") as raised:
        read_as(tmp_path, "tag", records)

    for rule, expected in readings.items():
        assert f"offsets: [{rule}]" in str(raised.value)
        assert covered(read_as(tmp_path, "tag", records, offsets=rule.split(", "))[0]) == expected


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("🦊 부산에서 대구로 간다", ["부산", "대구"]),
        ("🦊 ذهبت بالقطار لبيروت", ["القطار", "بيروت"]),
    ],
)
def test_spans_within_a_word_stay_as_they_are(tmp_path, text, parts):
    spans = [[text.index(part), text.index(part) + len(part), "x"] for part in parts]

    assert covered(read_as(tmp_path, "tag", [{"text": text, "spans": spans}])[0]) == parts


@pytest.mark.parametrize("unit", LENGTHS)
def test_a_linkers_mentions_may_count_in_any_unit(unit):
    before = "Длинное вступление о реках и о городах 🦊, затем "
    start, end = counted(before, "Омск", unit)
    claim = {"char_start": start, "char_end": end, "text": "Омск", "line": 2}

    spans = _spans([claim], f"{before}Омск{' и так далее' * 3} Омск", "nfc", "f")

    assert spans == [(len(before), len(before) + 4)]


def test_a_linkers_bare_offsets_in_utf_16_are_refused():
    claim = {"char_start": 3, "char_end": 7, "text": None, "line": 2}

    with pytest.raises(TextmillError, match=r"f, line 2: .* an emoji counts as two"):
        _spans([claim], "🦊 Omsk is cold", "nfc", "f")
