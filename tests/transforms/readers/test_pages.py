from html import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

PAGE = """<!DOCTYPE html><html><head><meta charset="iso-8859-1"><title>Café</title>
<style>p {color: red}</style><script>if (a < b) go("<p>")</script></head>
<body><nav><a href="/">Home</a></nav><h1>Café</h1><!-- unseen -->
<p>One <b>bold</b>er
   line &amp; “more”<br>Next: 10<sup>3</sup><p>Unclosed
<ul><li>a<li>b</ul><table><tr><td>1</td><td>2</td></tr></table><pre>x\n  y</pre>"""


@pytest.mark.parametrize("name", ["a.html", "saved-page"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_a_page_gives_what_a_reader_sees(read, name, encoding):
    assert read.texts(name, PAGE.encode(encoding)) == [
        "Café\n\nOne bolder line & “more”\nNext: 10^3\n\nUnclosed\n\na\nb\n\n1 2\n\nx\n  y"
    ]


def test_markdown_loses_its_marks_and_keeps_its_words(read):
    page = (
        "---\ntitle: Notes\ndraft: true\n---\n# A *heading*\n\nSee [the docs](http://x/y), a "
        "List<Item> and\n<b>snake_case_name</b>.\n\n- one\n- `a < b`\n\n| x | y |\n|-|-|\n| 1 | 2 |"
    )

    assert read.texts("a.md", page, documents="paragraph") == [
        "Notes",
        "A heading",
        "See the docs, a List<Item> and snake_case_name.",
        "one\na < b",
        "x y\n1 2",
    ]


def element(inner):
    tags = st.sampled_from(["div", "span", "b", "li", "blockquote", "x-custom"])
    return st.builds(
        lambda tag, parts: (
            f"<{tag} title='>'>{' '.join(html for html, _ in parts)}</{tag}>",
            [word for _, words in parts for word in words],
        ),
        tags,
        st.lists(inner, max_size=3),
    )


words = st.text("a<>&é日", min_size=1, max_size=4).map(lambda word: (escape(word), [word]))


@given(st.recursive(words | st.just(("<script>a</script>", [])), element))
def test_every_word_of_a_page_comes_out_in_order(read, page):
    html, expected = page

    assert " ".join(read.texts("a.html", f"<body>start {html}")).split() == ["start", *expected]


def test_deep_nesting_is_read_or_refused_but_never_cut_short(read):
    assert read.texts("a.html", "<div>" * 1900 + "deep") == ["deep"]
    assert "nested over 2,000 deep" in read.faults("a.html", "<div>" * 100_000 + "deep")
    assert "deep" in read.texts("a.md", "> " * 50 + "deep")[0]
    assert "deep" in read.faults("a.md", "> " * 5000 + "deep")
