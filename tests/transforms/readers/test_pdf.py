import gzip
import random

import pytest
from document_files import column, pdf_of

LEFT = [
    "The river rises in the hills and",
    "runs through a well-known, moun-",
    "tainous country that",
]
RIGHT = ["few have seen. It is a very well-", "known fact that it floods every", "spring."]
TEXT = (
    "The river rises in the hills and runs through a well-known, mountainous country that few have "
    "seen. It is a very well-known fact that it floods every spring."
)


@pytest.mark.parametrize("seed", range(4))
def test_columns_are_read_in_turn_in_whatever_order_they_are_drawn(read, seed):
    lines = [(250, 110, "A title over both"), *column(72, 150, *LEFT), *column(300, 150, *RIGHT)]
    random.Random(seed).shuffle(lines)

    [text] = read.texts("a.pdf", pdf_of(lines))

    assert text.split("\n")[0] == "A title over both" and text.endswith(TEXT)


def test_a_sentence_goes_on_past_running_heads_and_page_numbers(read):
    pages = [
        [
            (72, 80, f"Rivers of the north {number}"),
            *column(72, 200, *lines),
            (300, 700, f"{number}"),
        ]
        for number, lines in ((7, LEFT), (8, RIGHT))
    ]

    assert read.texts("a.pdf", pdf_of(*pages)) == [TEXT]


def test_a_table_is_read_by_rows_and_keeps_those_at_the_edges_of_its_pages(read):
    draw = random.Random(0)
    rows = [[str(draw.randrange(1000, 9999)) for _ in range(4)] for _ in range(104)]
    pages = [
        [(72 + 80 * x, 80 + 12 * y, row[x]) for x in range(4) for y, row in enumerate(page)]
        for page in (rows[:52], rows[52:])
    ]

    [text] = read.texts("a.pdf", pdf_of(*pages))

    assert [line.split() for line in text.split("\n")] == rows


def test_line_numbers_are_left_out(read):
    lines = [f"and so the witness said it {word}" for word in "abcdefghij"]
    numbers = map(str, range(1, 11))

    assert read.texts("a.pdf", pdf_of(column(72, 200, *numbers) + column(120, 200, *lines))) == [
        " ".join(lines)
    ]


@pytest.mark.parametrize(("name", "pack"), [("download", bytes), ("a.PDF.gz", gzip.compress)])
def test_a_pdf_is_known_by_its_content_and_may_be_compressed(read, name, pack):
    assert read.texts(name, pack(pdf_of(column(72, 200, *LEFT, *RIGHT)))) == [TEXT]


def test_a_scan_is_named_and_is_no_error(read):
    [document] = read.documents("scan.pdf", pdf_of([]))

    assert document.dropped.label == "not_text"
    assert read.notes == [f"{read.folder}/scan.pdf has no text. If it is a scan, run OCR on it."]
