import re
from collections import Counter
from html import escape

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import build, manifest, rows
from textmill.schemas import TextmillError
from textmill.schemas.arrow.tables import Split
from textmill.schemas.config.corpus import ReadOptions
from textmill.transforms.corpus import parsing
from textmill.transforms.text.readers import Reader
from textmill.transforms.text.wiki.markup import read_wikitext
from textmill.transforms.text.wiki.redirects import resolve_redirects
from textmill.transforms.text.wiki.site import Site

SITE = Site("test", capitalises=True, namespaces={"datei": 6, "kategorie": 14, "hilfe": 12})


def parsed(wikitext):
    text, links = read_wikitext(wikitext, SITE, Counter())
    return text, [(text[link.char_start : link.char_end], link.target) for link in links]


@pytest.mark.parametrize(
    ("wikitext", "expected"),
    [
        ("'''Bold''' and ''slanted'' text<!-- unseen -->.", "Bold and slanted text."),
        ("A<ref name=x>{{cite|a}} [[B]]</ref> claim<ref name=x />.", "A claim."),
        ("{{formatnum:4200}} people, {{convert|7|km}} off", "4200 people, 7 km off"),
        ("{{Convert|5|to|9|C|F|abbr=on}}, {{cvt|6|ft|2|in|m}}", "5 to 9 °C, 6 ft 2 in"),
        (
            "{{nowrap|{{frac|1|1|2}} {{lang|fr|jours}}}} {{as of|2010|5}}",
            "1 1/2 jours As of May 2010",
        ),
        ("10<sup>3</sup> H<sub>2</sub>O, <math>x=2</math><math>\\int</math>", "10^3 H2O, x=2"),
        ("* -5 or 5{{frac|1|2}} ({{frac|4}})\n\n!Kung", "-5 or 5 1/2 (1/4)\n!Kung"),
        ("Ann ({{IPAc-en|a|n}}; born 1990) ({{pron}})", "Ann (born 1990)"),
        ("a\n{|\n| b\n{|\n| c\n|}\nd\n|}\ne <table><tr><td>f</table>", "a\ne"),
        ("a\n{| class=x\n| b\n{{end}}\n\nThe rest.", "a\nThe rest."),
        ("[[Datei:a.jpg|mini|A [[b]] and [http://x c]]]Text[[Kategorie:K]][[de:T]]", "Text"),
        ("[[Bild:a.PNG|x]][[Category:K|k]][[:Kategorie:K|kinds]] [[wikt:of|of]]", "kinds of"),
        ("[http://x.org/a?b=1 A site] [https://y.org]", "A site"),
        (
            "<nowiki>[[not]] {{marks}} ''x''</nowiki> &lt;b&gt;&nbsp;a<b",
            "[[not]] {{marks}} ''x'' <b> a<b",
        ),
        ("== A ==\n=== B ===\n== C ==\none\ntwo\n\n* three<br>four", "C\none two\nthree\nfour"),
        ("a\n== References ==\n* A book\n== Later ==\n* b __TOC__", "a\nLater\nb"),
        ("-{zh-hans:软件;zh-hant:軟體}-和-{H|a=>b}--{云}-", "软件和云"),
        (
            "An unclosed {{mark, [[another <ref> and the rest",
            "An unclosed mark, another and the rest",
        ),
    ],
)
def test_markup_goes_and_prose_and_numbers_stay(wikitext, expected):
    assert parsed(wikitext) == (expected, [])


@pytest.mark.parametrize(
    ("wikitext", "expected"),
    [
        ("é😀 [[bus]]es", [("buses", "Bus")]),
        ("[[ new_york  City#Parks | ''the city'' ]]", [("the city", "New york City")]),
        (
            "[[Caf%C3%A9]] [[Caf&eacute;|c]] [[:cafe\u0301|d]]",
            [("Caf%C3%A9", "Café"), ("c", "Café"), ("d", "Café")],
        ),
        (
            "[[東京]]は[[CSI: Miami]] [[ß]]",
            [("東京", "東京"), ("CSI: Miami", "CSI: Miami"), ("ß", "ß")],
        ),
        ("{{nowrap|[[A|b=c]]}} {{ill|D|de|lt=e}}", [("b=c", "A"), ("e", "D")]),
        ("[[#Section|here]] [[Hilfe:X|help]] [[:fr:Y|y]] [[Z|{{icon}}<b></b>]]", [("Z", "Z")]),
    ],
)
def test_links_become_spans_with_their_titles(wikitext, expected):
    assert parsed(wikitext)[1] == expected


def test_unknown_templates_are_counted_and_boxes_are_not():
    unknown = Counter()
    read_wikitext("{{Infobox x|a={{odd}}}} {{Odd_one}} {{nowrap|{{odd one}}}}", SITE, unknown)

    assert unknown == {"odd one": 2}


word = st.text("abé日😀", min_size=1, max_size=3).map("x{}".format)
noise = st.recursive(
    word,
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["{{{{box|a={}}}}}", "[[File:a.png|{}]]", "[[L|{}]]", "''{}''"]),
        inner,
    ),
    max_leaves=2,
)
piece = (
    word.map(lambda w: (w, w, None))
    | word.map(lambda w: (f"'''{w}'''", w, None))
    | word.map(lambda w: (f"{{{{nowrap|[[t|{w}]]}}}}", w, "T"))
    | word.map(lambda w: (f"[[{w}]]", w, f"X{w[1:]}"))
    | noise.map(lambda n: (f"<ref>{n}</ref>", "", None))
    | noise.map(lambda n: (f"{{{{box|{n}}}}}", "", None))
)


@given(st.lists(piece, max_size=8))
def test_a_page_gives_the_words_and_links_that_it_was_made_of(pieces):
    text, links = parsed(" ".join(markup for markup, _, _ in pieces))

    assert text.split() == [shown for _, shown, _ in pieces if shown]
    assert links == [(shown, target) for _, shown, target in pieces if target]


MARKS = (
    "[[ ]] [ ] {{ }} { } | = == \n {| |} <ref> </ref> <br> <!-- --> '' -{ }- ( ) &#1; &#10; \x01"
)
MARKS += " a 1 File: http://x nowrap| convert| ill| frac <nowiki> </nowiki> * :"


@given(st.lists(st.sampled_from([*MARKS.split(" "), " "]), max_size=40))
def test_any_markup_gives_sound_spans(marks):
    text, links = read_wikitext("".join(marks), SITE, Counter())

    edges = [0, *(edge for link in links for edge in link[:2]), len(text)]
    assert edges == sorted(edges)
    assert all(text[start:end].strip() and target for start, end, target in links)
    assert not re.search("[\x00-\x08]", text)


def dump(*pages, wiki="testwiki"):
    def page(number, title, text, namespace=0):
        target = re.match(r"#REDIRECT \[\[(.*)]]", text)
        redirect = f'<redirect title="{target[1]}"/>' if target else ""
        return (
            f"<page><title>{title}</title><ns>{namespace}</ns><id>{number}</id>{redirect}\n"
            f"<revision><text>old</text></revision><revision><text>{escape(text)}</text></revision>"
            "</page>\n"
        )

    listed = "".join(page(number, *fields) for number, fields in enumerate(pages, 1))
    return f"<mediawiki>\n<siteinfo><dbname>{wiki}</dbname></siteinfo>\n{listed}</mediawiki>\n"


def test_a_chain_of_redirects_is_followed_to_its_end_and_a_loop_ends_in_itself():
    targets = {"a": "b", "b": "c", "c": "z", "p": "q", "q": "p", "i": "q"}
    redirects = pa.table(
        {
            "key": list(map(ord, targets)),
            "target_key": list(map(ord, targets.values())),
            "target": list(targets.values()),
            "title": list(targets),
        }
    )

    _, _, ends, titles = resolve_redirects(redirects)

    end_of = dict(zip(titles.to_pylist(), ends.to_pylist(), strict=True))
    assert {end_of[title] for title in "abc"} == {"z"}
    assert {end_of[title] for title in "pqi"} in ({"p"}, {"q"})


@pytest.mark.slow
def test_mentions_follow_redirects_across_files_and_end_in_loops(corpus_of, tmp_path, monkeypatch):
    monkeypatch.setattr(parsing, "PARTITION_BYTES", 100)
    article = "Cafe\u0301 😀 [[NYC|Ne\u0301w]], [[big_Apple]], [[New York]], "
    article += "[[Ping]], [[pong]], [[Into]]."
    redirects = {"NYC": "Big Apple", "Big Apple": "New York#Top", "Ping": "Pong", "Pong": "Ping"}
    pages = [(a, f"#REDIRECT [[{b}]]") for a, b in (redirects | {"Into": "Pong"}).items()]
    (tmp_path / "w.xml-p1").write_text(dump(("A", article), ("Talk:A", "chat", 1)), "utf-8")
    (tmp_path / "w.xml-p2").write_text(dump(*pages))
    (tmp_path / "w.xml-p3").write_text(dump(("New York", "#REDIRECT [[Wrong]]"), wiki="other"))

    build(recipe := corpus_of([]), f"corpus.sources={tmp_path}/w.*", stage="mentions")

    (document,), mentions = rows(recipe, "documents"), rows(recipe, "mentions")
    assert [m["text"] for m in mentions] == "Néw|big_Apple|New York|Ping|pong|Into".split("|")
    assert all(document["text"][m["char_start"] : m["char_end"]] == m["text"] for m in mentions)
    assert {m["document"] for m in mentions} == {document["id"]}
    assert {m["entity"] for m in mentions[:3]} == {"New York"}
    assert {m["entity"] for m in mentions[3:]} in ({"Ping"}, {"Pong"})
    assert Counter(r["reason"] for r in rows(recipe, "dropped")) == {
        "redirect": 6,
        "other_namespace": 1,
    }


DAMAGES = [
    (lambda xml: xml[:-30], "line 5: .*cut off"),
    (lambda xml: xml.replace("</mediawiki>", ""), "cut off"),
    (lambda xml: xml.replace("second", "a & b"), "line 6: this page is not valid XML"),
    (lambda xml: xml.replace("second", "&bomb;"), "line 6: .*undefined entity"),
]


def write_damaged_dump(folder, damage):
    path = folder / "w.xml"
    path.write_text(damage(dump(("A", "first"), ("B", "second"))))
    return path


@pytest.mark.parametrize(("damage", "message"), DAMAGES)
def test_damage_to_a_dump_is_located_and_costs_no_other_page(tmp_path, damage, message):
    documents = list(Reader(str(write_damaged_dump(tmp_path, damage)), ReadOptions()))

    (broken,) = [document for document in documents if document.dropped]
    assert broken.dropped == Split.BROKEN
    assert re.search(message, f"line {broken.line}: {broken.detail}")
    assert documents[0].text == b"first"


@pytest.mark.slow
@pytest.mark.parametrize(("damage", "message"), DAMAGES)
def test_a_damaged_dump_is_named_and_its_other_pages_can_be_kept(
    corpus_of, tmp_path, damage, message
):
    path = write_damaged_dump(tmp_path, damage)
    recipe = corpus_of([])
    with pytest.raises(TextmillError, match=message):
        build(recipe, f"corpus.sources={path}", stage="documents")

    build(recipe, f"corpus.sources={path}", "corpus.on_error=skip", stage="documents")

    assert rows(recipe, "documents")[0]["text"] == "first"
    assert manifest(recipe, "documents").counters["broken"] == 1


@pytest.mark.slow
def test_real_dumps_leave_next_to_no_markup(corpus_of, data):
    sources = f"corpus.sources=[{data}/wiki, {data}/zh/zhwiki-pages.xml.bz2]"
    build(recipe := corpus_of([]), sources, stage="mentions")

    text = "\n".join(row["text"] for row in rows(recipe, "documents"))
    left = re.findall(r"\[\[|\]\]|\{\{|\}\}|\{\||</?[a-z]+[ >/]|'''|&\w+;|\bthumb\||\d+px\|", text)
    assert len(left) < len(text) / 100_000
    assert manifest(recipe, "mentions").counters["mentions"] > len(text) / 100
