"""Real files of every format. Each has passages that must come in order, and some that must not."""

# ruff: noqa: E501

import pytest

from textmill.schemas.config.corpus import ReadOptions
from textmill.transforms.text.readers import Reader

# fmt: off
EXPECTED = {
    "multi-column.pdf": (["our dense retriever outperforms", "1 Introduction", "context in high-dimensional, sparse", "could be suboptimal"], ["arXiv:2004.04906v"]),
    "layout-parser-paper-fast.pdf": (["Abstract. Recent advances", "an open-source library for streamlining"], ["2 Z. Shen et al.", "arXiv:2103"]),
    "a1977-backus-p21.pdf": (["recursive functions without a definition.", "that are not cells.)"], []),
    "reliance.pdf": (["(RIL) is a Fortune 500 company and the largest private sector corporation", "Table of Contents"], []),
    "header-test-doc.pdf": (["Title", "Here is a lovely sentences."], ["Header", "Footer"]),
    "fake-memo.pdf": (["May 5, 2023", "200 laptops delivered on January 23", "Best Regards"], []),
    "federal-register-2020-17221.pdf": (["14 CFR Part 39", "SUMMARY: The FAA proposes to supersede", "Background On October 29, 2018"], ["VerDate", "Federal Register / Vol. 85", "47699", "DSKJLSW7X2PROD"]),
    "WARN-Report-for-7-1-2015-to-03-25-2016.pdf": (["06/22/2015 03/25/2016 07/01/2015 Maxim Integrated Product San Jose 150 Closure Permanent", "Total 632 53,454"], []),
    "scotus-transcript-p1.pdf": (["came on for oral argument before the Supreme Court", "on behalf of the Respondent."], ["Subject to Final Review", "24", "25"]),
    "cupertino_usd_4-6-16.pdf": (["AGENDA", "please fill out a comment card", "6. ADJOURNMENT"], []),
    "redp5110_sampled.pdf": (["Contents", "2.1.6 Change Function Usage CL command"], ["10 Row and Column Access Control Support", "© Copyright IBM Corp.", ". . . . ."]),
    "multicolumn.pdf": (["Abstract", "Lorem ipsum dolor sit amet, consectetuer adipiscing elit.", "Nam dui ligula", "Austria 8.9 83,879 Vienna German"], ["Swedish 3"]),
    "docx-hdrftr.docx": (["Main document"], ["header", "footer"]),
    "docx-tables.docx": (["Header Col 1 Header Col 2", "Nested Table", "a >b< c"], []),
    "word_sample.docx": (["Summer activities", "Figure 1: This is a cute duckling", "Wear sunglasses", "Grain Corn, Buckwheat, Barley 200"], ["base64"]),
    "handbook-872p.docx": (["Chapter 13 Standing Trustees", "Uniform Depository Agreement"], ["PAGEREF"]),
    "sample-presentation.pptx": (["Title Slide", "With a sub-bullet", "1 A1 B1 C1"], []),
    "stanley-cups.xlsx": (["Maple Leafs TOR 13", "Stanley Cups Since 67", "Maple Leafs TOR 0"], ["13.0"]),
    "2023-half-year-analyses-by-segment.xlsx": (["3.1 Operating segments", "Zone NA 12553 2713", "3.2 Products"], []),
    "vodafone.xlsx": (["Financial performance", "Guidance rates FY 23/24 14"], []),
    "fake.odt": (["Lorem ipsum dolor sit amet.", "Color Blue Red Green"], []),
    "text_document_01.odt": (["Subtitle", "heading level 1.0 Lorem Ipsum is simply"], []),
    "winter-sports.epub": (["Winter Sports in Switzerland", "how to subscribe to our email newsletter"], ["<p"]),
    "epub_purvis_poetry.epub": (["By Sarah Louisa Forten Purvis.", "Imprint", "libre culture"], ["epub:type"]),
    "fake-email-attachment.eml": (["Fake email with attachment", "Here's the attachments!"], ["Content-Type", "fake attachment"]),
    "email-no-html-content-1.eml": (["[GitHub] Subscribed to 63", "just writing to let you know"], ["=E2=80", "DKIM"]),
    "email-no-utf8-2014-03-17.111517.eml": (["Google Account password changed", "Hi Slava"], ["<html", "\ufffd"]),
    "pipermail_2015_november.mbox": (["you might have heard of Docker", "This is cool"], ["Message-ID"]),
    "mbox_multipart.mbox": (["Committer vote", "I am fairly new to eclipse."], ["<HTML", "boundary="]),
    "whirlwind.warc.gz": (["Escopete", "Ilesia parroquial"], ["Menú principal", "Declaración de cookies"]),
    "whirlwind.warc.wet.gz": (["Escopete", "Ilesia parroquial"], ["WARC-"]),
    "sample-0000.warc.gz": (["We are an interdisciplinary research team", "Dan is an active entrepreneur"], ["Skip to", "HTTP/1.1"]),
    "pone.0046493.nxml": (["MmPPOX Inhibits Mycobacterium tuberculosis", "Lipid metabolism plays an important role", "Introduction", "Discussion"], ["Creative Commons", "PLoS ONE"]),
    "pubmed-29768149.xml": (["Inhaled Combined Budesonide-Formoterol", "We conducted a 52-week"], ["McMaster", "MEDLINE"]),
}
# fmt: on


def documents_of(data, name):
    return list(Reader(str(data / "documents" / name), ReadOptions()))


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_a_real_file_gives_its_passages_in_order(data, name):
    documents = documents_of(data, name)
    text = " ".join(b" ".join(document.text for document in documents).decode().split())
    passages, absent = EXPECTED[name]

    assert not [
        each.detail for each in documents if each.dropped and each.dropped.label == "broken"
    ]
    position = 0
    for passage in passages:
        assert passage in text[position:]
        position = text.index(passage, position)
    assert [passage for passage in absent if passage in text] == []


def test_a_real_scan_has_no_text(data):
    assert [each.dropped.label for each in documents_of(data, "linn.pdf")] == ["not_text"]
