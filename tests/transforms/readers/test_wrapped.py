import pytest
from hypothesis import given
from hypothesis import strategies as st


@given(
    texts=st.lists(st.text("aé <>&\n", max_size=12).map("x{}y".format), min_size=1, max_size=4),
    block=st.integers(8, 200),
)
def test_what_wikiextractor_writes_is_read_however_it_is_cut(read, texts, block):
    escaped = (t.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;") for t in texts)
    content = "".join(
        f'<doc id="{n}" url="?curid=9" title="A > "B"">\n{text}\n\n</doc>\n'
        for n, text in enumerate(escaped)
    )

    found = read.rows("wiki_00", content, block=block)

    assert [row[1:] for row in found] == [(str(n), text) for n, text in enumerate(texts)]


def test_sgml_collections_give_their_text_without_metadata(read):
    content = (
        "<DOC>\n<DOCNO> N-1 </DOCNO>\n<HEADLINE>Ferry late</HEADLINE>\n<TEXT>\n<P>\nFog &amp; ice."
        '\n</P>\n</TEXT>\n</DOC>\n<DOC id="N-2" type="story" ><TEXT>On time.</TEXT></DOC>'
        "<doc><url>http://a.example</url><docno>N-3</docno><content>渡轮晚点</content></doc>"
    )

    assert read.rows("news.xml", content) == [
        (1, "N-1", "Ferry late\n\nFog & ice."),
        (10, "N-2", "On time."),
        (10, "N-3", "渡轮晚点"),
    ]


def test_documents_within_wrappers_may_be_lines(read):
    content = '<doc id="1">\nOne\n\nTwo\n</doc>\n'

    assert read.rows("a", content, documents="line") == [(2, None, "One"), (4, None, "Two")]


@pytest.mark.parametrize("rest", ["<doc>\nb\n", "<doc>\nb\n</doc>\nstray\n"])
def test_a_broken_wrapper_is_named(read, rest):
    assert read.faults("a", f"<doc>\na\n</doc>\n{rest}").startswith("line 4: a <doc> is not closed")


@given(block=st.integers(8, 200))
def test_a_wet_file_gives_its_pages(read, block):
    def record(kind, text):
        header = f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: http://a.example/{len(text)}"
        return f"{header}\r\nContent-Length: {len(text)}\r\n\r\n{text}\r\n\r\n"

    content = (
        record("warcinfo", "by: us") + record("conversion", "A\n\nb") + record("conversion", "C")
    )

    assert [row[1:] for row in read.rows("crawl", content, block=block)] == [
        ("http://a.example/4", "A\n\nb"),
        ("http://a.example/1", "C"),
    ]
    assert "WET files" in read.faults("a.wet", record("response", "HTTP/1.1 200 OK"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.srt",
            "1\n00:00:01,000 --> 00:00:02,500\n"
            "<i>Is 2 < 3?</i>\n\n2\n00:00:03,000 --> 00:00:04,000\n42\n",
        ),
        (
            "a.vtt",
            "WEBVTT\n\nNOTE a draft\n\nfirst\n00:01.000 --> 00:02.500 align:left\n"
            "<v Ann>Is 2 &lt; 3?\n\n00:03.000 --> 00:04.000\n42",
        ),
    ],
)
def test_subtitles_give_what_is_said(read, name, content):
    assert read.texts(name, content) == ["Is 2 < 3?\n42"]


def test_a_wikis_pages_of_data_are_no_prose(read):
    page = "<page><title>A</title><revision><model>%s</model><text>%s</text></revision></page>"
    content = f"<mediawiki>{page % ('json', '[1]')}{page % ('wikitext', 'Prose.')}</mediawiki>"

    found = read.documents("a.xml", content)

    assert [(d.text, d.detail) for d in found] == [(b"", "a json page"), (b"Prose.", None)]
