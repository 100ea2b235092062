"""Office files, workbooks, mail, crawls and XML."""

import ctypes
import datetime
import io
import time
from email.message import EmailMessage

import pytest
from document_files import pdf_of, saved, workbook_of, zip_of

from textmill.schemas import TextmillError, extras
from textmill.schemas.config.corpus import TableOptions
from textmill.transforms.text.readers import isolation
from textmill.transforms.text.readers.decoding import UnreadableError
from textmill.transforms.text.readers.records import RecordFile
from textmill.transforms.text.readers.tabular.rows import TableHints

FIRST, SECOND = "The printer on the third floor jams.", "I cannot log in\nsince the last update."
TICKETS = [
    [None, "Tickets of May"],
    [],
    [None, "id", "opened", "description"],
    [None, 12, datetime.date(2024, 5, 1), SECOND],
    [],
    [None, "0013", datetime.date(2024, 5, 2), FIRST],
]
COVER = [["Exported from the help desk"], ["Rows", 2]]


def word_file():
    import docx

    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Confidential"
    document.add_heading("Über <b>")
    document.add_paragraph("One ").add_run("bold").bold = True
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, "ab", strict=True):
        cell.text = text
    return saved(document)


def slides():
    import pptx

    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[1])
    slide.shapes.title.text, slide.placeholders[1].text = "Über <b>", "One bold"
    slide.notes_slide.notes_text_frame.text = "a b"
    return saved(deck)


def open_document():
    return zip_of(
        {
            "content.xml": '<o:d xmlns:o="o" xmlns:t="t"><o:styles>Confidential</o:styles><o:body>'
            "<t:tracked-changes><t:p>Deleted</t:p></t:tracked-changes><t:h>Über &lt;b></t:h>"
            "<t:p>One<t:s/><t:span>bo</t:span>ld<o:annotation>Why?</o:annotation></t:p>"
            "<t:p>a<t:tab/>b</t:p></o:body></o:d>"
        }
    )


def book():
    chapter = '<html xmlns="x"><head><title>Confidential</title></head><body>{}</body></html>'
    return zip_of(
        {
            "META-INF/container.xml": '<c><rootfile full-path="in/book.opf"/></c>',
            "in/book.opf": '<p><item id="a" href="a%20b.xhtml"/><item id="z" href="../z.xhtml"/>'
            '<itemref idref="z"/><itemref idref="a"/></p>',
            "in/a b.xhtml": chapter.format("<p>One&nbsp;<b>bold</b></p><p>a b</p>"),
            "z.xhtml": chapter.format("<h1>&Uuml;ber &lt;b&gt;</h1>"),
        }
    )


WRITERS = {"a.docx": word_file, "a.pptx": slides, "a.odt": open_document, "a.epub": book}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_gives_its_paragraphs_without_headers_or_markup(read, name):
    content = WRITERS[name]()

    assert read.texts(name, content) == ["Über <b>\n\nOne bold\n\na b"]
    assert read.texts(name, content, documents="paragraph") == ["Über <b>", "One bold", "a b"]


@pytest.mark.parametrize("name", [*WRITERS, "a.xlsx", "a.pdf"])
def test_a_file_that_is_cut_off_is_broken(read, name):
    whole = {"a.xlsx": lambda: workbook_of(s=TICKETS), "a.pdf": lambda: pdf_of([])} | WRITERS

    assert "line 1: it is damaged" in read.faults(name, whole[name]()[:150])


@pytest.mark.parametrize("name", ["a.docx", "a.xlsx", "a.epub"])
def test_a_package_that_unpacks_without_end_is_refused(read, name):
    assert "500 times its size" in read.faults(name, zip_of({"a.xml": b" " * (70 << 20)}))


@pytest.mark.parametrize(
    ("parser", "argument", "message"),
    [
        (time.sleep, 99, "took over 1 sec"),
        (ctypes.string_at, 0, "crashed"),
        (bytearray, 5 << 30, "4 GB"),
    ],
)
def test_a_parser_that_fails_badly_costs_only_its_file(monkeypatch, parser, argument, message):
    monkeypatch.setattr(isolation, "SPARE_SECONDS", 1)

    with pytest.raises(UnreadableError, match=message):
        isolation.isolated(parser, argument, size=0)

    assert isolation.isolated(len, "next", size=0) == 4


def test_a_missing_library_is_answered_with_its_extra(read, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)

    with pytest.raises(TextmillError, match=r"a\.zip/b\.pdf needs .*pip install '\.\[documents\]'"):
        read.documents("a.zip", zip_of({"b.pdf": pdf_of([])}))


def test_a_lock_file_is_skipped(read):
    [document] = read.documents("~$a.docx", b"\5owner\0\0")

    assert document.dropped.label == "not_text"


def test_a_sheet_of_texts_has_a_document_in_each_row_and_any_other_is_one(read):
    content = workbook_of(tickets=TICKETS, cover=COVER, hidden=TICKETS, empty=[])
    tickets = [(4, "12", SECOND), (6, "0013", FIRST)]

    assert read.rows("a.xlsx", content) == [
        *tickets,
        (7, None, "Exported from the help desk\nRows 2"),
    ]
    assert read.rows("a.xlsx", content, text_field="description") == tickets
    assert read.rows("a.xlsx", content, sheet="Hidden") == tickets
    assert "no field 'body'" in read.faults("a.xlsx", content, text_field="body")
    assert "no sheet 'x'" in read.faults("a.xlsx", content, sheet="x")


def test_a_sheet_with_one_far_cell_is_refused_within_the_memory(read):
    from openpyxl import Workbook

    book = Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "far"

    assert "too large" in read.faults("far.xlsx", saved(book))


def records_in(path, **options):
    with RecordFile(str(path), TableOptions(**options)) as file:
        return list(file.records(TableHints(["id", "description"])))


def test_a_table_is_the_one_sheet_whose_header_fits(tmp_path):
    (path := tmp_path / "a.xlsx").write_bytes(workbook_of(cover=COVER, may=TICKETS))
    expected = [
        (4, {"id": "12", "opened": "2024-05-01", "description": SECOND}),
        (6, {"id": "0013", "opened": "2024-05-02", "description": FIRST}),
    ]
    assert records_in(path) == expected

    path.write_bytes(workbook_of(may=TICKETS, june=TICKETS[:4]))

    assert records_in(path, sheet="may") == expected
    with pytest.raises(TextmillError, match="Set its sheet to one: may, june"):
        records_in(path)


def mail(subject, body, **options):
    message = EmailMessage()
    message["Subject"], message["From"], message["Message-ID"] = subject, "a@example.org", "<1@x>"
    message.set_content(body, **options)
    message.add_attachment("Attached text", filename="a.txt")
    return message.as_bytes()


@pytest.mark.parametrize(
    "options",
    [{}, {"charset": "cp1252", "cte": "quoted-printable"}, {"subtype": "html", "cte": "base64"}],
)
def test_mail_gives_its_subject_and_body_under_its_id(read, options):
    content = mail("Grüße", "Ça coûte 5 €.", **options)
    box = 2 * (b"From a@example.org Mon May  6 10:00:00 2024\n" + content + b"\n")
    expected = ("1@x", "Grüße\n\nÇa coûte 5 €.")

    assert read.rows("a.eml", content.replace(b"\n", b"\r\n")) == [(1, *expected)]
    assert read.rows("a.mbox", box) == [(1, *expected), (2, *expected)]


PROSE = "Le café du port ouvre tôt, et les pêcheurs y parlent longtemps de la mer. " * 5
PAGE = f"""<html><head><title>Port</title></head>
<body><div class="navbar"><a href="/">Home</a></div>
<article><p>{PROSE}</p></article><footer>All rights reserved</footer></body></html>"""


def crawl(*responses):
    from warcio.statusandheaders import StatusAndHeaders
    from warcio.warcwriter import WARCWriter

    writer = WARCWriter(file := io.BytesIO(), gzip=False)
    for number, (status, kind, content) in enumerate(responses):
        headers = StatusAndHeaders(status, [("Content-Type", kind)], "HTTP/1.1")
        url, payload = f"http://a.example/{number}", io.BytesIO(content)
        writer.write_record(
            writer.create_warc_record(url, "response", payload, http_headers=headers)
        )
    return file.getvalue()


def test_pages_lose_their_menus_and_footers(read):
    page = ("200 OK", "text/html; charset=ISO-8859-1", PAGE.encode("cp1252"))
    others = [("404 Not Found", *page[1:]), ("200 OK", "image/png", b"\x89PNG")]

    documents = read.documents("a.warc", crawl(page, *others))

    assert (documents[0].id, documents[0].text.decode()) == ("http://a.example/0", PROSE.strip())
    assert [each.detail for each in documents[1:]] == [
        "the status 404",
        "a page of the type image/png",
    ]
    assert read.texts("a.html", PAGE) == [f"Port\n\n{PROSE.strip()}"]
    assert read.texts("a.html", PAGE, format="webpage") == [PROSE.strip()]
    assert read.faults("a.warc", crawl(page, page)[:-200]).startswith("line 2: this record is cut")


def test_xml_records_are_read_like_any_others(read):
    items = f'<item id="a"><title>T</title><body>{FIRST}</body></item>\n'
    items += '<item id="b"><title>U</title><body>It is <b>very</b> slow &amp; loud.</body></item>'
    rows = [(1, "a", FIRST), (2, "b", "It is very slow & loud.")]

    assert read.rows("a.xml", f"<items>{items}</items>") == rows
    assert read.rows("a.xml", f"<a><b>1</b><c>{items}</c></a>", records="item") == rows
    assert read.texts("a.xml", f"<a>{items}</a>", text_field="title") == ["T", "U"]
    assert "not well formed" in read.faults("a.xml", f"<items>{items}")


def test_xml_reads_no_other_file(read):
    (secret := read.folder / "secret.txt").write_text("the password")
    content = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{secret.as_uri()}">]><a><b>Say &e; now</b></a>'

    assert read.texts("a.xml", content) == ["Say &e; now"]
