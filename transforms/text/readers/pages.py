"""HTML and Markdown, as the text that a reader of the page would see."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import yaml

from ....schemas.config.corpus import Reading
from .encodings import is_text
from .formats import Document, Format, broken_document
from .plain import PlainText, split_documents
from .stream import Block, Stream

MAX_ELEMENT_DEPTH, MAX_BLOCK_DEPTH = 2000, 100

_INVISIBLE_TAGS = set("script style template noscript svg iframe select rt rp annotation".split())
_NAVIGATION = {"nav", "navigation"}
_LINE_TAGS = set("br li dt dd tr option summary".split())
_PARAGRAPH_TAGS = set(
    "address article aside blockquote body caption center details div dl fieldset figcaption "
    "figure footer form h1 h2 h3 h4 h5 h6 header hr main ol p pre section table title ul".split()
)
_SELF_CLOSING_TAGS = set("br hr img wbr source p li dt dd tr td th".split())
_SPACED_TAGS = {"td", "th", "button", "label"}
_FRONT_MATTER = re.compile(r"---\n(\w[\w -]*:.*?)\n(?:---|\.\.\.) *(?:\n|$)", re.DOTALL)
_TITLE = re.compile(r"""(?m)^title: *["']?(.*?)["']?$""")


@dataclass
class Html(Format):
    documents: str

    @classmethod
    def detect(cls, stream: Stream, reading: Reading, notes: list[str]) -> Self:
        return cls("file" if reading.documents == "auto" else reading.documents)

    def cut(self, data: bytes) -> int:
        return 0

    def parse(self, block: Block) -> Iterator[Document]:
        """Lines are counted in the text that comes out."""
        if not is_text(block.data):
            good = next(n for n, line in enumerate(block.data.split(b"\n")) if not is_text(line))
            return iter([broken_document(block.line + good, block.data, "")])
        try:
            text = visible_text(self._html(block))
        except ValueError as error:
            return iter([broken_document(block.line, block.data, error)])
        if not text:
            return iter([Document(block.line, None, b"")] if block.data.strip() else [])
        return split_documents(text.encode(), block.line, self.documents)

    def _html(self, block: Block) -> str:
        return block.data.decode()


@dataclass
class Markdown(Html):
    def cut(self, data: bytes) -> int:
        return PlainText("file").cut(data)

    def _html(self, block: Block) -> str:
        text = block.data.decode()
        if block.line == 1 and (matter := _FRONT_MATTER.match(text)) and _is_yaml(matter[1]):
            text = "\n\n".join([*_TITLE.findall(matter[1]), text[matter.end() :]])
        parser = _markdown()
        tokens = parser.parse(text)
        if any(token.level >= MAX_BLOCK_DEPTH - 1 for token in tokens):  # the parser stops there
            raise ValueError(f"quotes or lists are nested {MAX_BLOCK_DEPTH} deep. Flatten them.")
        closed = {name.lower() for name in re.findall(r"</(\w+)", text)}
        return parser.renderer.render(tokens, parser.options, {"closed": closed})


def _is_yaml(text: str) -> bool:
    try:
        return isinstance(yaml.compose(text, yaml.SafeLoader), yaml.MappingNode)
    except (yaml.YAMLError, RecursionError):
        return False


@cache
def _markdown() -> Any:
    """Prose often has a <placeholder> or names a <script>, so only closed elements are HTML."""
    from html import escape

    from lxml.html.defs import tags
    from markdown_it import MarkdownIt

    known = tags | _INVISIBLE_TAGS | _LINE_TAGS | _PARAGRAPH_TAGS

    def raw_html(_: Any, tokens: Any, at: int, __: Any, page: Any) -> str:
        real = known & page["closed"] | _SELF_CLOSING_TAGS
        return re.sub(
            r"</?([A-Za-z][\w-]*)",
            lambda tag: tag[0] if tag[1].lower() in real else escape(tag[0]),
            tokens[at].content,
        )

    parser = MarkdownIt("commonmark", {"maxNesting": MAX_BLOCK_DEPTH}).enable(
        ["table", "strikethrough"]
    )
    parser.add_render_rule("html_inline", raw_html)
    parser.add_render_rule("html_block", raw_html)
    return parser


def visible_text(html: str) -> str:
    """Blocks become paragraphs, and items and rows become lines. Scripts and menus go."""
    from lxml.etree import HTMLParser  # pyright: ignore[reportAttributeAccessIssue]

    parser = HTMLParser(target=(text := _Text()), huge_tree=True, encoding="utf-8")
    if html.strip():
        parser.feed(html.encode())
        parser.close()
    paragraphs = text.close()
    if len(paragraphs) > 1 and paragraphs[0] == paragraphs[1]:  # the title, and then the heading
        del paragraphs[0]
    return "\n\n".join(paragraphs)


class _Text:
    """Takes the parser's events."""

    def __init__(self) -> None:
        self._paragraphs: list[list[str]] = [[]]
        self._line: list[str] = []
        self._depth = self._verbatim = 0
        self._unseen_from: int | None = None

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._depth += 1
        if self._depth > MAX_ELEMENT_DEPTH:
            raise ValueError(f"elements are nested over {MAX_ELEMENT_DEPTH:,} deep. Close them.")
        if self._unseen_from is None and (
            tag in _INVISIBLE_TAGS or {tag, attributes.get("role")} & _NAVIGATION
        ):
            self._unseen_from = self._depth
        self._edge(tag)
        self._verbatim += tag == "pre"
        if tag == "sup" and self._line and self._line[-1][-1:].isdigit():
            self.data("^")  # or 10³ would read as 103

    def end(self, tag: str) -> None:
        self._edge(tag)
        self._verbatim -= tag == "pre"
        if self._unseen_from == self._depth:
            self._unseen_from = None
        self._depth -= 1

    def data(self, text: str) -> None:
        if self._unseen_from is None:
            self._line.append(text)

    def close(self) -> list[str]:
        self._edge("p")
        return ["\n".join(lines) for lines in self._paragraphs if lines]

    def _edge(self, tag: str) -> None:
        if tag in _SPACED_TAGS:
            self.data(" ")
        elif tag in _LINE_TAGS or tag in _PARAGRAPH_TAGS:
            line, self._line = "".join(self._line), []
            if line := line.strip("\n").rstrip() if self._verbatim else " ".join(line.split()):
                self._paragraphs[-1].append(line)
            if tag in _PARAGRAPH_TAGS and self._paragraphs[-1]:
                self._paragraphs.append([])
