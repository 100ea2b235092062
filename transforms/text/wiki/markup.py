"""Wikitext to prose and links.

No pattern here looks past the next mark of its own kind, so the time is linear on any input.
Until the end, a link stands in the text as its number and its label between control characters.
"""

import re
from collections import Counter

from ..readers.formats import Link
from .expansion import expand_templates, remove_tags
from .site import LinkKind, Site, decode_entities

OPEN, LABEL, CLOSE, BREAK = "\x01\x02\x03\x04"
MAX_LINK_DEPTH = 3  # a link, in a picture's caption, in another's

_TABLE_EDGE = re.compile(r"\n[ :]*+(?:(\{\|)|\|\})|<(?:(table)\b|/table\s*+>)", re.IGNORECASE)
_TABLE_ROW = re.compile(r"\n[ :]*+(?:\{\||[|!])[^\n]*+")
_TABLE_BAR = re.compile(r"\n[ :]*+\{?\|")
_ELEMENTS = (
    "a abbr b bdi bdo big blockquote br caption center cite code data dd del dfn div dl dt em font "
    "h[1-6] hr i ins kbd li mark noinclude ol onlyinclude p poem q rb rp rt ruby s samp small span "
    "strike strong sub sup table tbody td th thead time tr tt u ul var wbr ref math nowiki gallery"
).split()
_TAG = re.compile(rf"</?({'|'.join(_ELEMENTS)})(?=[\s/>])[^<>]*+>", re.IGNORECASE)
_BREAKING_TAGS = {"br", "p", "li", "dd", "dt", "div", "blockquote", "hr", "tr", "poem"}
_POWER = re.compile(r"<sup>(?<=\d<sup>)(?=[-−+\d])")  # or 10³ would read as 103
_VARIANTS = re.compile(r"-\{([^{}]*+)\}-")
_VARIANT = re.compile(r"zh(?:-\w+)?\s*+:([^;]*+)")
_WEB_LINK = re.compile(
    r"\[(?:(?:https?|ftp):)?//[^\s\[\]]*+((?:[^\[\]\n]++|\[\[[^\[\]\n]*+\]\])*)\]", re.IGNORECASE
)
# Small letters of the alphabets that follow a link belong to it, as in [[bus]]es.
_LINK = re.compile(
    r"\[\[([^\[\]|\n\x01]*+)(?:\|((?:[^\[\]]++|\[[^\[\]]*+\]|\](?!\]))*))?\]\]"
    r"([a-zß-öø-ɏ\u0300-\u036fά-ώа-џґ]*+)"
)
_EMPHASIS = re.compile("''+")
_SWITCH = re.compile(r"__[A-Z][A-Z_]{1,30}__")
_STRAY_BRACKETS = re.compile(r"\[\[|\]\]|\{\{+|\}\}+")
# What is left of brackets that held only templates, such as a pronunciation.
_EMPTY_BRACKETS = re.compile(r"\([ ,;:]*+\)|（[ ,;:，；：、]*+）|(\(|（)[ ,;，；、]++")
_WORD = re.compile(r"\w")
_SPACE_BEFORE_PUNCTUATION = re.compile(r" (?=[,;.](?: |$))")
_REFERENCE_HEADINGS = set(
    "references|notes|footnotes|citations|sources|bibliography|further reading|external links|"
    "see also|works cited|notes and references|einzelnachweise|weblinks|literatur|siehe auch|"
    "références|notes et références|liens externes|bibliographie|voir aussi|referencias|"
    "enlaces externos|bibliografía|véase también|примечания|ссылки|литература|източници|"
    "външни препратки|脚注|注釈|出典|参考文献|関連項目|外部リンク|參考文獻|参考资料|參考資料|"
    "外部链接|外部連結|外部連接|外部连接|参见|參見|注释|註釋|延伸阅读|延伸閱讀".split("|")
)


def read_wikitext(wikitext: str, site: Site, unknown: Counter[str]) -> tuple[str, list[Link]]:
    """A line for each paragraph, heading and item. Unknown templates are added to `unknown`."""
    for control in map(chr, range(9)):
        wikitext = wikitext.replace(control, "")
    text = expand_templates(remove_tags(wikitext), unknown)
    text = _remove_tables(f"\n{text}")
    if "-{" in text:
        text = _VARIANTS.sub(_first_variant, text)
    text = _WEB_LINK.sub(r"\1", text)
    text = _TAG.sub(_what_a_tag_leaves, _POWER.sub("^", text))
    text, targets = _mark_links(text, site)
    text = _STRAY_BRACKETS.sub("", _SWITCH.sub("", _EMPHASIS.sub(_apostrophes, text)))
    return _take_links(_prose(text), targets)


def _remove_tables(text: str) -> str:
    """A table that a template closed seems to have no end. Only its rows go, not all the rest."""
    opened, spans = [], []
    for edge in _TABLE_EDGE.finditer(text):
        if edge[1] or edge[2]:
            opened.append(edge.start())
        elif opened:
            start = opened.pop()
            while spans and spans[-1][0] > start:
                spans.pop()
            spans.append((start, edge.end()))
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    kept = (text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    text = "\n".join(kept)
    return _TABLE_ROW.sub("", text) if _TABLE_BAR.search(text) else text


def _first_variant(markup: re.Match[str]) -> str:
    """Chinese wikis spell a word for each region. With these flags it is a rule, and not shown."""
    flag, bar, rest = markup[1].partition("|")
    if bar and flag.strip() in ("H", "T", "-"):
        return ""
    text = rest if bar and len(flag) < 3 else markup[1]
    return variant[1].strip() if (variant := _VARIANT.search(text, 0, 1000)) else text


def _what_a_tag_leaves(tag: re.Match[str]) -> str:
    return BREAK if tag[1].lower() in _BREAKING_TAGS else ""


def _apostrophes(run: re.Match[str]) -> str:
    return "'" if len(run[0]) == 4 or len(run[0]) > 5 else ""


def _mark_links(text: str, site: Site) -> tuple[str, list[str]]:
    targets: list[str] = []

    def marked(link: re.Match[str]) -> str:
        target, label, trail = link.groups()
        kind = site.kind_of(target := target.strip(), label is not None)
        if kind is LinkKind.HIDDEN:
            return trail
        label = label or target.lstrip(":")
        if kind is LinkKind.TEXT or OPEN in label or not (title := site.title_of(target)):
            return label + trail
        targets.append(title)
        words = " ".join(label.replace(BREAK, " ").split())
        before, after = " " * label[0].isspace(), " " * label[-1].isspace()
        return f"{before}{OPEN}{len(targets) - 1}{LABEL}{words}{after}{trail}{CLOSE}"

    for _ in range(MAX_LINK_DEPTH):
        if "[[" in text:
            text = _LINK.sub(marked, text)
    return text, targets


def _prose(text: str) -> str:
    """A heading with nothing under it goes, and so do the lists in sections of sources."""
    pieces: list[str] = []
    headings: list[tuple[int, str]] = []  # those that nothing has followed yet
    sources_level, runs_on = None, False
    for line in text.split("\n"):
        line, ran_on, runs_on = line.strip(), runs_on, False
        if len(line) > 2 and line[0] == line[-1] == "=":
            level = len(line) - len(line.lstrip("="))
            title = _tidy(line.strip("=").replace(BREAK, " "))
            headings = [*(h for h in headings[-6:] if h[0] < level), (level, title)]
            if sources_level is None or level <= sources_level:
                sources_level = level if title.lower() in _REFERENCE_HEADINGS else None
            continue
        listed = line[:1] in "*#:;" or line.startswith("----")
        if listed:
            line = "" if sources_level else line.lstrip("-" if line[:1] == "-" else "*#:; ")
        for number, part in enumerate(line.split(BREAK)):
            if part and _WORD.search(part := _tidy(part)):
                pieces += [f"\n{title}" for _, title in headings if title]
                # A paragraph goes on until a blank line.
                pieces += " " if ran_on and not (listed or number) else "\n", part
                headings, runs_on = [], not listed
    return "".join(pieces)[1:]


def _tidy(line: str) -> str:
    line = _EMPTY_BRACKETS.sub(r"\1", line) if "(" in line or "（" in line else line
    line = decode_entities(line) if "&" in line else line
    return _SPACE_BEFORE_PUNCTUATION.sub("", " ".join(line.split()))


def _take_links(text: str, targets: list[str]) -> tuple[str, list[Link]]:
    first, *marked = text.split(OPEN)
    pieces, links = [first := first.replace(CLOSE, "")], []
    size = len(first)
    for piece in marked:
        number, _, piece = piece.partition(LABEL)
        label, closed, rest = piece.partition(CLOSE)
        if closed and (words := label.strip()):
            start = size + label.index(words)
            links.append(Link(start, start + len(words), targets[int(number)]))
        pieces.append(piece := label + rest.replace(CLOSE, ""))
        size += len(piece)
    return "".join(pieces), links
