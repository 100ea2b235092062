"""The first pass over wikitext: comments, extension tags and templates, as MediaWiki orders it."""

import re
from collections import Counter
from typing import NamedTuple

from .templates import Arguments, find_template, is_silent

MAX_TEMPLATE_DEPTH = 40  # one further in is left out, and counted as unknown

_DROPPED_TAGS = (
    "ref references gallery imagemap timeline score graph mapframe maplink hiero templatedata "
    "templatestyles inputbox categorytree includeonly indicator section"
).split()
_FORMULA_TAGS, _CODE_TAGS = ("math", "chem", "ce"), ("source", "syntaxhighlight", "pre")
_EXTENSION_TAGS = (*_DROPPED_TAGS, *_FORMULA_TAGS, *_CODE_TAGS, "nowiki")
_OPENING = re.compile(rf"<(?:!--|({'|'.join(_NAMES)})(?=[\s/>])[^<>]*+>)", re.IGNORECASE | re.ASCII)
_CLOSING = {name: re.compile(rf"</{name}\s*+>", re.IGNORECASE) for name in _EXTENSION_TAGS}
_AS_ENTITIES = {ord(mark): f"&#{ord(mark)};" for mark in "[]{}|<>'=*#:;_!-"}
_BRACES = re.compile(r"\{\{+|\}\}+")
_NAME = re.compile(r"\s*+(?:(?i:template|subst|safesubst):)?([^|:{}]{,100})")
_DIVIDERS = re.compile(r"\[\[|\]\]|[|=]")


class Call(NamedTuple):
    """From its first brace to after its last. With three braces it is a parameter."""

    start: int
    end: int
    braces: int
    inner: list["Call"]


def remove_tags(text: str) -> str:
    """References, blocks of code and TeX go. What is to be taken literally becomes entities."""
    pieces, at, unclosed = [], 0, set()
    while tag := _OPENING.search(text, at):
        pieces.append(text[at : tag.start()])
        at = tag.end()
        if not tag[1]:
            end = text.find("-->", at)
            at = end + 3 if end >= 0 else len(text)
        elif (name := tag[1].lower()) not in unclosed and not tag[0].endswith("/>"):
            if closing := _CLOSING[name].search(text, at):
                pieces.append(_shown(name, text[at : closing.start()]))
                at = closing.end()
            else:
                unclosed.add(name)
    return "".join([*pieces, text[at:]])


def _shown(name: str, content: str) -> str:
    simple_formula = name in _FORMULA_TAGS and "\\" not in content and "{" not in content
    if name == "nowiki" or simple_formula or (name in _CODE_TAGS and "\n" not in content):
        return re.sub(r"&#?\w+;|[^&]+", _as_entities, content)
    return ""


def _as_entities(piece: re.Match[str]) -> str:
    return piece[0] if piece[0].startswith("&") else piece[0].translate(_AS_ENTITIES)


def expand_templates(text: str, unknown: Counter[str]) -> str:
    """Known templates give their text. The others go, and are added to `unknown`."""
    return _expanded(text, 0, len(text), _find_calls(text), unknown, 0)


def _find_calls(text: str) -> list[Call]:
    """The outermost. Braces that find no partner stay text."""
    calls: list[Call] = []
    opened: list[list[int]] = []  # where a run of braces starts, how many are left, calls before it
    for run in _BRACES.finditer(text):
        at, end = run.span()
        if text[at] == "{":
            opened.append([at, end - at, len(calls)])
            continue
        while opened and end - at >= 2:
            start, left, before = opened[-1]
            used = min(left, end - at, 3)
            at, opened[-1][1] = at + used, left - used
            calls[before:] = [Call(start + left - used, at, used, calls[before:])]
            if left - used < 2:
                opened.pop()
    return calls


def _expanded(
    text: str, at: int, end: int, calls: list[Call], unknown: Counter[str], depth: int
) -> str:
    pieces = []
    for call in calls:
        pieces += text[at : call.start], _result(text, call, unknown, depth)
        at = call.end
    return "".join([*pieces, text[at:end]])


def _result(text: str, call: Call, unknown: Counter[str], depth: int) -> str:
    named = _NAME.match(text, call.start + 2, call.end - 2)
    if call.braces == 3 or not named:
        return ""
    name = " ".join(named[1].replace("_", " ").lower().split())
    if not (template := find_template(name)) or depth == MAX_TEMPLATE_DEPTH:
        if not is_silent(name):
            unknown[name] += 1
        return ""
    body = _expanded(text, named.end(), call.end - 2, call.inner, unknown, depth + 1)
    result = template(_arguments(body[1:]) if body else {})
    # A link repeats its title as its label, which nesting must not multiply.
    return result if len(result) <= len(body) + 300 else body


def _arguments(body: str) -> Arguments:
    """Bars and equals signs within links divide nothing."""
    arguments: Arguments = {}
    name, start, depth, position = None, 0, 0, 0
    for mark in _DIVIDERS.finditer(body + "|"):
        if len(mark[0]) == 2:
            depth = max(0, depth + (1 if mark[0] == "[[" else -1))
        elif mark[0] == "|" and (not depth or mark.start() == len(body)):
            position += name is None
            arguments[name or str(position)] = body[start : mark.start()].strip()
            name, start = None, mark.end()
        elif name is None and not depth and "<" not in (key := body[start : mark.start()][:100]):
            name, start = key.strip() or "=", mark.end()
    return arguments
