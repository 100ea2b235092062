"""Coverage-guided fuzzing of the wiki parser. With atheris installed:

python tests/fuzz_wiki.py FOLDER -max_total_time=600 -timeout=2 -max_len=4096

FOLDER keeps the inputs that reached new code. Real wikitext in it makes a good start.
"""

import re
import sys
from collections import Counter

import atheris

with atheris.instrument_imports(include=["textmill.transforms.text.wiki"]):
    from textmill.transforms.text.readers.stream import Block
    from textmill.transforms.text.wiki.dump import Dump
    from textmill.transforms.text.wiki.markup import read_wikitext
    from textmill.transforms.text.wiki.site import Site
    from textmill.transforms.text.wiki.templates import TEMPLATES

SITE = Site("test", True, {"datei": 6, "talk": 1})
# Coverage does not reach into regular expressions, so one invalid byte stands for a whole mark.
MARKS = (
    "[[ ]] {{ }} {{{ }}} \n{| \n|} \n== ==\n \n* <!-- --> '' -{ }- zh-hans: [http://a &#x".split(
        " "
    )
)
MARKS += "<ref> </ref> <nowiki> </nowiki> <math> </math> <table> </table> <sup> <br> File:".split()
MARKS += "<page> </page> <title> </title> <text> </text> <ns> </ns> <redirect/> #REDIRECT".split()
NAMES = sorted(TEMPLATES)


def expand_mark(match):
    byte = ord(match[0][0]) - 0xDC80
    if byte < 2 * len(MARKS):
        return MARKS[byte // 2] + match[1]
    return f"{{{{{NAMES[(byte * 131 + sum(map(ord, match[1]))) % len(NAMES)]}|"


def check(data):
    wikitext = re.sub(
        "[\udc80-\udcff]([^\udc80-\udcff]?)", expand_mark, data.decode("utf-8", "surrogateescape")
    )
    text, links = read_wikitext(wikitext, SITE, Counter())
    edges = [0, *(edge for link in links for edge in link[:2]), len(text)]
    assert edges == sorted(edges)
    assert all(text[start:end].strip() and target.encode() for start, end, target in links)
    assert not re.search(b"[\x00-\x08]", text.encode())
    assert len(text) <= 4 * len(wikitext)
    for xml in (data, wikitext.encode()):
        assert all(page.text.decode() is not None for page in Dump(SITE).parse(Block(1, xml, True)))


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
