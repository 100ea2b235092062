"""Converts wikitext to prose and links.

No pattern here looks past the next mark of its own kind, so the time is linear on any input.
Until the last step, a link is held in the text as LINK_START, its number, LABEL_START, its label
and LINK_END.
"""

import re
from collections import Counter
from operator import itemgetter

from ..readers.formats import WikiLink
from .expansion import expand_templates, remove_tags
from .site import LinkKind, Site, decode_entities

LINK_START = "\x01"
LABEL_START = "\x02"
LINK_END = "\x03"
LINE_BREAK = "\x04"
MAX_LINK_DEPTH = 3  # This allows a link in the caption of a picture within another caption.

# The group matches where a table opens. Apart, each starts with a literal, which is found fast.
_TABLE_EDGES = (re.compile(r"\n[ :]*+(?:(\{\|)|\|\})"), re.compile(r"<(?i:(table)\b|/table\s*+>)"))
_TABLE_ROW = re.compile(r"\n[ :]*+(?:\{\||[|!])[^\n]*+")
_TABLE_BAR = re.compile(r"\n[ :]*+\{?\|")
_ELEMENTS = (
    "a abbr b bdi bdo big blockquote br caption center cite code data dd del dfn div dl dt em font "
    "h[1-6] hr i ins kbd li mark noinclude ol onlyinclude p poem q rb rp rt ruby s samp small span "
    "strike strong sub sup table tbody td th thead time tr tt u ul var wbr ref math nowiki gallery"
).split()
_TAG = re.compile(rf"</?({'|'.join(_ELEMENTS)})(?=[\s/>])[^<>]*+>", re.IGNORECASE)
_BREAKING_TAGS = {"br", "p", "li", "dd", "dt", "div", "blockquote", "hr", "tr", "poem"}
_POWER = re.compile(r"<sup>(?<=\d<sup>)(?=[-−+\d])")  # Otherwise 10³ would read as 103.
_VARIANTS = re.compile(r"-\{([^{}]*+)\}-")
_VARIANT = re.compile(r"zh(?:-\w+)?\s*+:([^;]*+)")
_WEB_LINK = re.compile(
    r"\[(?:(?:https?|ftp):)?//[^\s\[\]]*+((?:[^\[\]\n]++|\[\[[^\[\]\n]*+\]\])*)\]", re.IGNORECASE
)
# Lower-case letters that follow a link are part of its label, as in [[bus]]es.
_LINK = re.compile(
    r"\[\[([^\[\]|\n\x01]*+)(?:\|((?:[^\[\]]++|\[[^\[\]]*+\]|\](?!\]))*))?\]\]"
    r"([a-zß-öø-ɏ\u0300-\u036fά-ώа-џґ]*+)"
)
_EMPHASIS = re.compile("''+")
_SWITCH = re.compile(r"__[A-Z][A-Z_]{1,30}__")
_STRAY_BRACKETS = re.compile(r"\[\[|\]\]|\{\{+|\}\}+")
# These are left over where brackets held only templates, such as a pronunciation.
_EMPTY_BRACKETS = re.compile(r"\([ ,;:]*+\)|（[ ,;:，；：、]*+）|(\(|（)[ ,;，；、]++")
_BRACKET_BEFORE_GAP = re.compile(r"\([ ,;:，；、)]")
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


def read_wikitext(wikitext: str, site: Site, unknown: Counter[str]) -> tuple[str, list[WikiLink]]:
    """The text has a line per paragraph, heading and item. `unknown` counts unknown templates."""
    for control in map(chr, range(9)):  # These include our own markers.
        if control in wikitext:
            wikitext = wikitext.replace(control, "")
    text = expand_templates(remove_tags(wikitext), unknown)
    text = _remove_tables(f"\n{text}")
    if "-{" in text:
        text = _VARIANTS.sub(_first_variant, text)
    text = _WEB_LINK.sub(itemgetter(1), text)
    text = _POWER.sub("^", text)
    text = _TAG.sub(_replace_tag, text)
    text, targets = _mark_links(text, site)
    text = _EMPHASIS.sub(_replace_emphasis, text)
    text = _SWITCH.sub("", text)
    if any(bracket in text and 2 * bracket in text for bracket in "[]{}"):
        text = _STRAY_BRACKETS.sub("", text)
    return _extract_links(_to_prose(text), targets)


def _remove_tables(text: str) -> str:
    """A table that a template closes seems to have no end, so only its rows are removed."""
    open_starts = []
    tables = []
    edges = (edge for pattern in _TABLE_EDGES for edge in pattern.finditer(text))
    for edge in sorted(edges, key=re.Match.start):
        if edge[1]:
            open_starts.append(edge.start())
        elif open_starts:
            start = open_starts.pop()
            while tables and tables[-1][0] > start:  # Those tables are nested in this one.
                tables.pop()
            tables.append((start, edge.end()))
    pieces = []
    position = 0
    for start, end in tables:
        pieces.append(text[position:start])
        position = end
    pieces.append(text[position:])
    text = "\n".join(pieces)
    return _TABLE_ROW.sub("", text) if _TABLE_BAR.search(text) else text


def _first_variant(markup: re.Match[str]) -> str:
    """Chinese wikis spell a word for each region, as in `-{zh-cn:A; zh-tw:B}-`."""
    flag, bar, rest = markup[1].partition("|")
    if bar and flag.strip() in ("H", "T", "-"):  # These define a conversion rule, and show nothing.
        return ""
    text = rest if bar and len(flag) < 3 else markup[1]
    variant = _VARIANT.search(text, 0, 1000)
    return variant[1].strip() if variant else text


def _replace_tag(tag: re.Match[str]) -> str:
    return LINE_BREAK if tag[1].lower() in _BREAKING_TAGS else ""


def _replace_emphasis(run: re.Match[str]) -> str:
    """Two, three or five apostrophes are only markup. Any other run leaves a real apostrophe."""
    return "" if len(run[0]) in (2, 3, 5) else "'"


def _mark_links(text: str, site: Site) -> tuple[str, list[str]]:
    """Replaces links to articles with markers, and returns their titles by number."""
    targets: list[str] = []

    def replace_link(link: re.Match[str]) -> str:
        target, label, trail = link.groups()
        target = target.strip()
        link_kind = site.link_kind(target, has_label=label is not None)
        if link_kind is LinkKind.HIDDEN:
            return trail
        label = label or target.lstrip(":")
        if link_kind is LinkKind.TEXT or LINK_START in label:
            return label + trail
        title = site.title_of(target)
        if not title:
            return label + trail
        number = len(targets)
        targets.append(title)
        words = " ".join(label.replace(LINE_BREAK, " ").split())
        before = " " if label[0].isspace() else ""
        after = " " if label[-1].isspace() else ""
        return f"{before}{LINK_START}{number}{LABEL_START}{words}{after}{trail}{LINK_END}"

    for _ in range(MAX_LINK_DEPTH):
        if "[[" in text:
            text = _LINK.sub(replace_link, text)
    return text, targets


def _to_prose(text: str) -> str:
    """Joins the lines of each paragraph. Drops empty sections, and lists in reference sections."""
    pieces: list[str] = []
    pending_headings: list[tuple[int, str]] = []  # These are written once some text follows them.
    references_level = None  # This is the level of the reference section that we are in.
    in_paragraph = False
    for line in text.split("\n"):
        line = line.strip()
        follows_paragraph = in_paragraph
        in_paragraph = False
        if len(line) > 2 and line[0] == line[-1] == "=":
            level = len(line) - len(line.lstrip("="))
            title = _tidy(line.strip("=").replace(LINE_BREAK, " "))
            pending_headings = [heading for heading in pending_headings[-6:] if heading[0] < level]
            pending_headings.append((level, title))
            if references_level is None or level <= references_level:
                references_level = level if title.lower() in _REFERENCE_HEADINGS else None
            continue
        if not line:
            continue
        is_item = line[0] in "*#:;" or line.startswith("----")
        if is_item:
            if references_level:
                continue
            line = line.lstrip("-" if line[0] == "-" else "*#:; ")
        for index, part in enumerate(line.split(LINE_BREAK)):
            part = _tidy(part)
            if not _WORD.search(part):
                continue
            pieces += [f"\n{title}" for _, title in pending_headings if title]
            pending_headings = []
            continues_paragraph = follows_paragraph and not is_item and index == 0
            pieces.append(" " if continues_paragraph else "\n")
            pieces.append(part)
            in_paragraph = not is_item
    return "".join(pieces)[1:]


def _tidy(line: str) -> str:
    """Looking for a substring is several times as fast as a pattern that finds nothing."""
    if "（" in line or ("(" in line and _BRACKET_BEFORE_GAP.search(line)):
        line = _EMPTY_BRACKETS.sub(r"\1", line)
    if "&" in line:
        line = decode_entities(line)
    line = " ".join(line.split())
    if " ," in line or " ." in line or " ;" in line:
        return _SPACE_BEFORE_PUNCTUATION.sub("", line)
    return line


def _extract_links(text: str, targets: list[str]) -> tuple[str, list[WikiLink]]:
    """Removes the links' markers, and returns where each link is in the final text."""
    before_links, *from_each_link = text.split(LINK_START)
    pieces = [before_links.replace(LINK_END, "")]
    length = len(pieces[0])
    links = []
    for marked in from_each_link:
        number, _, after_number = marked.partition(LABEL_START)
        label, is_closed, after_label = after_number.partition(LINK_END)
        words = label.strip()
        if is_closed and words:
            start = length + label.index(words)
            links.append(WikiLink(start, start + len(words), targets[int(number)]))
        piece = label + after_label.replace(LINK_END, "")
        pieces.append(piece)
        length += len(piece)
    return "".join(pieces), links
