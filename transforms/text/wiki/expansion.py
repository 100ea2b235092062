"""The first pass over wikitext: comments, extension tags and then templates, as in MediaWiki."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from .templates import Arguments, find_template, is_silent

MAX_TEMPLATE_DEPTH = 40  # A template that is nested deeper is dropped, and counted as unknown.
MAX_TEMPLATE_GROWTH = 300  # A template's output may be this many characters longer than its body.

_DROPPED_TAGS = (
    "ref references gallery imagemap timeline score graph mapframe maplink hiero templatedata "
    "templatestyles inputbox categorytree includeonly indicator section"
).split()
_FORMULA_TAGS = ("math", "chem", "ce")
_CODE_TAGS = ("source", "syntaxhighlight", "pre")
_EXTENSION_TAGS = (*_DROPPED_TAGS, *_FORMULA_TAGS, *_CODE_TAGS, "nowiki")
_OPENING = re.compile(
    rf"<(?:!--|({'|'.join(_EXTENSION_TAGS)})(?=[\s/>])[^<>]*+>)", re.IGNORECASE | re.ASCII
)
_CLOSING = {name: re.compile(rf"</{name}\s*+>", re.IGNORECASE) for name in _EXTENSION_TAGS}
_AS_ENTITIES = {ord(mark): f"&#{ord(mark)};" for mark in "[]{}|<>'=*#:;_!-"}
# Two patterns that each start with a literal are searched several times as fast as one for both.
_BRACES = (re.compile(r"\{\{+"), re.compile(r"\}\}+"))
_NAME = re.compile(r"\s*+(?:(?i:template|subst|safesubst):)?([^|:{}]{,100})")
_DIVIDERS = re.compile(r"\[\[|\]\]|[|=]")


class TemplateCall(NamedTuple):
    """The span of a `{{template}}`, or of a `{{{parameter}}}`, including its braces."""

    start: int
    end: int
    braces: int
    nested: list["TemplateCall"]


@dataclass(slots=True)
class _OpenBraces:
    """A run of opening braces, of which the first `count` have not been closed yet."""

    start: int
    count: int
    calls_before: int


def remove_tags(text: str) -> str:
    """Drops comments, references, code blocks and TeX. Literal text is escaped as HTML entities."""
    pieces = []
    position = 0
    unclosed_names = set()  # Searching again for the ends of these would take quadratic time.
    while tag := _OPENING.search(text, position):
        pieces.append(text[position : tag.start()])
        position = tag.end()
        if not tag[1]:  # This is a comment.
            end = text.find("-->", position)
            position = end + len("-->") if end >= 0 else len(text)
            continue
        name = tag[1].lower()
        if name in unclosed_names or tag[0].endswith("/>"):
            continue
        if closing := _CLOSING[name].search(text, position):
            pieces.append(_visible_content(name, text[position : closing.start()]))
            position = closing.end()
        else:
            unclosed_names.add(name)
    pieces.append(text[position:])
    return "".join(pieces)


def _visible_content(name: str, content: str) -> str:
    is_simple_formula = name in _FORMULA_TAGS and "\\" not in content and "{" not in content
    is_inline_code = name in _CODE_TAGS and "\n" not in content
    if name == "nowiki" or is_simple_formula or is_inline_code:
        return re.sub(r"&#?\w+;|[^&]+", _escape_markup, content)
    return ""


def _escape_markup(piece: re.Match[str]) -> str:
    return piece[0] if piece[0].startswith("&") else piece[0].translate(_AS_ENTITIES)


def expand_templates(text: str, unknown: Counter[str]) -> str:
    """Replaces known templates with their text. Others are dropped, and counted in `unknown`."""
    return _expand_range(text, 0, len(text), _find_calls(text), unknown, depth=0)


def _find_calls(text: str) -> list[TemplateCall]:
    """Returns the outermost calls. Braces that are never matched remain as text."""
    calls: list[TemplateCall] = []
    stack: list[_OpenBraces] = []
    for position, end in sorted(run.span() for runs in _BRACES for run in runs.finditer(text)):
        if text[position] == "{":
            stack.append(_OpenBraces(position, end - position, len(calls)))
            continue
        while stack and end - position >= 2:
            opening = stack[-1]
            braces = min(opening.count, end - position, 3)
            opening.count -= braces
            position += braces
            nested = calls[opening.calls_before :]
            del calls[opening.calls_before :]
            calls.append(TemplateCall(opening.start + opening.count, position, braces, nested))
            if opening.count < 2:
                stack.pop()
    return calls


def _expand_range(
    text: str, start: int, end: int, calls: list[TemplateCall], unknown: Counter[str], depth: int
) -> str:
    pieces = []
    position = start
    for call in calls:
        pieces.append(text[position : call.start])
        pieces.append(_expand_call(text, call, unknown, depth))
        position = call.end
    pieces.append(text[position:end])
    return "".join(pieces)


def _expand_call(text: str, call: TemplateCall, unknown: Counter[str], depth: int) -> str:
    name_match = _NAME.match(text, call.start + 2, call.end - 2)
    if call.braces == 3 or not name_match:
        return ""
    name = " ".join(name_match[1].replace("_", " ").lower().split())
    template = find_template(name)
    if not template or depth == MAX_TEMPLATE_DEPTH:
        if not is_silent(name):
            unknown[name] += 1
        return ""
    # The body starts with the bar or colon that follows the name.
    body = _expand_range(text, name_match.end(), call.end - 2, call.nested, unknown, depth + 1)
    result = template(_parse_arguments(body[1:]) if body else {})
    # A link repeats its title as its label, so nested links could grow exponentially.
    return result if len(result) <= len(body) + MAX_TEMPLATE_GROWTH else body


def _parse_arguments(body: str) -> Arguments:
    """Splits at bars and equals signs, except at those within links."""
    arguments: Arguments = {}
    name = None
    start = 0
    link_depth = 0
    positional_count = 0
    for divider in _DIVIDERS.finditer(body + "|"):
        token = divider[0]
        if token == "[[":
            link_depth += 1
        elif token == "]]":
            link_depth = max(0, link_depth - 1)
        elif token == "|" and (not link_depth or divider.start() == len(body)):
            if name is None:
                positional_count += 1
                name = str(positional_count)
            arguments[name] = body[start : divider.start()].strip()
            name = None
            start = divider.end()
        elif name is None and not link_depth:
            key = body[start : divider.start()][:100]
            if "<" not in key:  # Otherwise the equals sign belongs to an attribute of a tag.
                name = key.strip() or "="
                start = divider.end()
    return arguments
