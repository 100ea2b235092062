"""Reads HTML and Markdown as the text that a visitor to the page would see."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, ClassVar, Self

import yaml

from .....schemas.config.corpus import ReadOptions
from ..encodings import first_invalid_line, is_text
from ..formats import Document, Format, broken_document
from ..stream import Block, Stream
from .plain import PlainText, split_documents

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MAX_ELEMENT_DEPTH = 2000
MAX_BLOCK_DEPTH = 100  # This limits the nesting of Markdown's quotes and lists.

_INVISIBLE_TAGS = set("script style template noscript svg iframe select rt rp annotation".split())
_NAVIGATION = {"nav", "navigation"}
# A page's element is no part of its text if this is its tag, its role, its id or a class of it.
_FURNITURE = set(
    "footer contentinfo site-footer page-footer nav navbar navigation main-menu breadcrumb "
    "breadcrumbs".split()
)
_NEVER_FURNITURE = {"html", "body", "main", "article"}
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

    is_page: ClassVar[bool] = True

    @classmethod
    def detect(cls, stream: Stream, reading: ReadOptions, notes: list[str]) -> Self:
        return cls("file" if reading.documents == "auto" else reading.documents)

    def cut(self, data: bytes) -> int:
        return 0

    def parse(self, block: Block) -> Iterator[Document]:
        """The documents' line numbers count lines of the extracted text, and not of the source."""
        if not is_text(block.data):
            index, _ = first_invalid_line(block.data)
            return iter([broken_document(block.line + index, block.data, reason="")])
        try:
            text = visible_text(self._to_html(block), self.is_page)
        except ValueError as error:
            return iter([broken_document(block.line, block.data, error)])
        if not text:
            return iter([Document(block.line, None, b"")] if block.data.strip() else [])
        return split_documents(text.encode(), block.line, self.documents)

    def _to_html(self, block: Block) -> str:
        return block.data.decode()


@dataclass
class Markdown(Html):
    is_page = False

    def cut(self, data: bytes) -> int:
        return PlainText(documents="file").cut(data)

    def _to_html(self, block: Block) -> str:
        text = block.data.decode()
        if block.line == 1:
            text = _replace_front_matter_with_title(text)
        parser = _markdown_parser()
        tokens = parser.parse(text)
        # At its limit, the parser silently drops what is nested deeper.
        if any(token.level >= MAX_BLOCK_DEPTH - 1 for token in tokens):
            raise ValueError(f"quotes or lists are nested {MAX_BLOCK_DEPTH} deep. Flatten them.")
        closed_tags = {name.lower() for name in re.findall(r"</(\w+)", text)}
        return parser.renderer.render(tokens, parser.options, {"closed_tags": closed_tags})


def _replace_front_matter_with_title(text: str) -> str:
    front_matter = _FRONT_MATTER.match(text)
    if not front_matter or not _is_yaml_mapping(front_matter[1]):
        return text
    return "\n\n".join([*_TITLE.findall(front_matter[1]), text[front_matter.end() :]])


def _is_yaml_mapping(text: str) -> bool:
    try:
        return isinstance(yaml.compose(text, yaml.SafeLoader), yaml.MappingNode)
    except (yaml.YAMLError, RecursionError):
        return False


@cache
def _markdown_parser() -> "MarkdownIt":
    """Prose often has a <placeholder> or names a <script>, so only closed elements are HTML."""
    from html import escape

    from lxml.html.defs import tags
    from markdown_it import MarkdownIt

    known_tags = tags | _INVISIBLE_TAGS | _LINE_TAGS | _PARAGRAPH_TAGS

    def render_raw_html(
        _renderer: object,
        tokens: Sequence["Token"],
        index: int,
        _options: object,
        env: Mapping[str, set[str]],
    ) -> str:
        html_tags = (known_tags & env["closed_tags"]) | _SELF_CLOSING_TAGS
        return re.sub(
            r"</?([A-Za-z][\w-]*)",
            lambda tag: tag[0] if tag[1].lower() in html_tags else escape(tag[0]),
            tokens[index].content,
        )

    parser = MarkdownIt("commonmark", {"maxNesting": MAX_BLOCK_DEPTH})
    parser.enable(["table", "strikethrough"])
    parser.add_render_rule("html_inline", render_raw_html)
    parser.add_render_rule("html_block", render_raw_html)
    return parser


def visible_text(html: str, is_page: bool = False) -> str:
    """Blocks become paragraphs, and items and rows become lines.

    Scripts and menus are dropped, and from a page also its footer.
    """
    from lxml.etree import HTMLParser  # pyright: ignore[reportAttributeAccessIssue]

    collector = _TextCollector(is_page)
    parser = HTMLParser(target=collector, huge_tree=True, encoding="utf-8")
    if html.strip():
        parser.feed(html.encode())
        parser.close()
    paragraphs = collector.close()
    if len(paragraphs) > 1 and paragraphs[0] == paragraphs[1]:  # The heading repeats the title.
        del paragraphs[0]
    return "\n\n".join(paragraphs)


class _TextCollector:
    """A target for lxml's parser, which calls `start`, `end`, `data` and `close`."""

    def __init__(self, is_page: bool):
        self._is_page = is_page
        self._paragraphs: list[list[str]] = [[]]
        self._line_pieces: list[str] = []
        self._depth = 0
        self._pre_depth = 0  # White space is kept within <pre>.
        self._invisible_from_depth: int | None = None

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._depth += 1
        if self._depth > MAX_ELEMENT_DEPTH:
            raise ValueError(f"elements are nested over {MAX_ELEMENT_DEPTH:,} deep. Close them.")
        if self._invisible_from_depth is None and self._is_left_out(tag, attributes):
            self._invisible_from_depth = self._depth
        self._break_at(tag)
        if tag == "pre":
            self._pre_depth += 1
        elif tag == "sup" and self._line_pieces and self._line_pieces[-1][-1:].isdigit():
            self.data("^")  # Otherwise 10³ would read as 103.

    def end(self, tag: str) -> None:
        self._break_at(tag)
        if tag == "pre":
            self._pre_depth -= 1
        if self._invisible_from_depth == self._depth:
            self._invisible_from_depth = None
        self._depth -= 1

    def data(self, text: str) -> None:
        if self._invisible_from_depth is None:
            self._line_pieces.append(text)

    def close(self) -> list[str]:
        self._break_at("p")
        return ["\n".join(lines) for lines in self._paragraphs if lines]

    def _is_left_out(self, tag: str, attributes: Mapping[str, str]) -> bool:
        if tag in _INVISIBLE_TAGS or tag in _NAVIGATION or attributes.get("role") in _NAVIGATION:
            return True
        if not self._is_page or tag in _NEVER_FURNITURE:
            return False
        names = " ".join([tag, *(attributes.get(key, "") for key in ("role", "id", "class"))])
        return not _FURNITURE.isdisjoint(names.lower().split())

    def _break_at(self, tag: str) -> None:
        """Ends the word, the line or the paragraph, as the start or end of this element does."""
        if tag in _SPACED_TAGS:
            self.data(" ")
        elif tag in _LINE_TAGS or tag in _PARAGRAPH_TAGS:
            line = "".join(self._line_pieces)
            self._line_pieces = []
            line = line.strip("\n").rstrip() if self._pre_depth else " ".join(line.split())
            if line:
                self._paragraphs[-1].append(line)
            if tag in _PARAGRAPH_TAGS and self._paragraphs[-1]:
                self._paragraphs.append([])
