"""Lists and objects that were printed into a cell, by JSON, Python, NumPy, R or Postgres."""

import ast
import json
import re
import warnings
from collections import deque
from contextlib import suppress
from typing import Any

_OPENING = re.compile(r"""[\[{]|\(['"]|\(\d+, |(?:array|c|list|character|numeric|integer)\(""")
_TOKEN = re.compile(
    r"""[ub]?'(?:[^'\\]|\\.)*+'?|[ub]?"(?:[^"\\]|\\.)*+"?"""  # a string, perhaps cut off
    r"|\.\.\.|[A-Za-z_][\w.]*\(?|[-+]?\.?\d(?:[eE][-+]|[\w.])*|\S",
    re.DOTALL,
)
_STRING = re.compile(r"""[ub]?['"]""")
_CONSTANTS: dict[str, Any] = {"True": True, "true": True, "TRUE": True}
_CONSTANTS |= {"False": False, "false": False, "FALSE": False}
_CONSTANTS |= dict.fromkeys(("None", "null", "NULL", "nan", "NaN", "NA", "NA_character_"))
_CLOSING = {"[": "]", "{": "}", "(": ")"}
_EMPTY_IN_R = ("character(", "numeric(", "integer(")
_POSTGRES_ITEM = r'\s*(?:"(?:[^"\\]|\\.)*+"\s*|[^"{},]++)'
_POSTGRES = re.compile(rf"\{{{_POSTGRES_ITEM}(?:,{_POSTGRES_ITEM})*\}}", re.DOTALL)
_PYTHONS_BRACES = re.compile(r"\{(?:'|np\.|\d+: )")
_UNQUOTED = re.compile(r"\[[^\[\]|]+\]")


class _NotPrinted(Exception):
    """The text only starts as a list or an object does."""


def parse_printed(cell: Any) -> Any:
    """The list or dict that a cell spells, or else the cell. ValueError if items were left out."""
    if not isinstance(cell, str) or not _OPENING.match(text := cell.strip()):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=False)
    if _POSTGRES.fullmatch(text) and not _PYTHONS_BRACES.match(text):
        return [_postgres_item(item.strip()) for item in re.findall(_POSTGRES_ITEM, text[1:-1])]
    with suppress(_NotPrinted, RecursionError):
        parser = _Parser(text)
        value = parser.value()
        if not parser.tokens:
            return value
    return cell


def printed_list(cell: Any) -> list[Any] | None:
    """For a column that holds lists, where `{}` is empty and `[a, b]` needs no quotes."""
    if isinstance(cell, str) and not _OPENING.match(cell.lstrip()):
        return None
    value = parse_printed(cell)
    if isinstance(value, str) and _UNQUOTED.fullmatch(value.strip()):
        items = [item.strip() for item in value.strip()[1:-1].split(", ")]
        if {"...", "…"} & {*items}:
            raise _shortened(value)
        return items
    if value == {}:
        return []
    return value if isinstance(value, list) else None


def _postgres_item(item: str) -> str | None:
    if item.startswith('"'):
        return re.sub(r"(?s)\\(.)", r"\1", item[1:-1])
    return None if item == "NULL" else item


def _shortened(text: str) -> ValueError:
    shown = text if len(text) < 60 else f"{text[:28]} {text[-28:]}"
    return ValueError(
        f"the list {' '.join(shown.split())} was cut short when it was printed. Export the table "
        "again as Parquet or JSON lines, which keep lists whole."
    )


class _Parser:
    """Commas are optional, since NumPy prints none. Python would join `'a' 'b'` into one."""

    def __init__(self, text: str):
        self._text, self.tokens = text, deque(_TOKEN.findall(text))
        self._has_values = False

    def value(self) -> Any:
        token = self._next()
        if token[-1] in _CLOSING and not _STRING.match(token):
            return self._bracketed(token)
        if token in ("...", "…") and self._has_values:
            raise _shortened(self._text)
        value = self._scalar(token)
        self._has_values = True
        return value

    def _next(self) -> str:
        if self.tokens:
            return self.tokens.popleft()
        raise _shortened(self._text) if self._has_values else _NotPrinted

    def _take(self, *wanted: str) -> bool:
        if found := bool(self.tokens) and self.tokens[0] in wanted:
            self.tokens.popleft()
        return found

    def _scalar(self, token: str) -> Any:
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        is_string = _STRING.match(token)
        try:
            with warnings.catch_warnings(action="ignore"):  # of an unknown escape
                spelled = token.replace("\n", "\\n") if is_string else token.removesuffix("L")
                value = ast.literal_eval(spelled)
            if not is_string and not isinstance(value, int | float):
                raise _NotPrinted
            return value.decode() if isinstance(value, bytes) else value
        except (ValueError, SyntaxError):
            if is_string and not self.tokens and self._has_values:
                raise _shortened(self._text) from None
            raise _NotPrinted from None

    def _bracketed(self, opening: str) -> Any:
        items, named = self._contents(opening)
        if opening in _EMPTY_IN_R and items == [0]:
            return []
        if opening == "array(" or opening.startswith(("np.", "numpy.")):  # also np.int64(7)
            if len(items) == 1:
                return items[0]
        elif opening == "c(":
            return [*items, *named.values()]
        elif opening in ("[", "(", "{", "list(") and not (items and named):
            is_object = bool(named) or (opening == "{" and not items)
            return named if is_object else items
        raise _NotPrinted

    def _contents(self, opening: str) -> tuple[list[Any], dict[str, Any]]:
        """What stands before the closing bracket: items, and those that have a name or a key."""
        items, named = list[Any](), dict[str, Any]()
        while not self._take(_CLOSING[opening[-1]]):
            if len(self.tokens) > 2 and self.tokens[1] == "=":
                name = self._next().strip("\"'")
                self._next()
                is_type = opening == "array(" and name == "dtype"
                named[name] = self._next() if is_type else self.value()
            else:
                item = self.value()
                if not self._take(":"):
                    items.append(item)
                elif opening == "{":
                    named[str(item)] = self.value()
                else:
                    raise _NotPrinted
            self._take(",")
        return items, named
