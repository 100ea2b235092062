"""Parses lists and objects that JSON, Python, NumPy, R or Postgres printed into a cell."""

import ast
import json
import re
import warnings
from collections import deque
from contextlib import suppress
from typing import Any

_OPENING = re.compile(r"""[\[{]|\(['"]|\(\d+, |(?:array|c|list|character|numeric|integer)\(""")
_TOKEN = re.compile(
    r"""[ub]?'(?:[^'\\]|\\.)*+'?|[ub]?"(?:[^"\\]|\\.)*+"?"""  # A string may be cut off.
    r"|\.\.\.|[A-Za-z_][\w.]*\(?|[-+]?\.?\d(?:[eE][-+]|[\w.])*|\S",
    re.DOTALL,
)
_STRING = re.compile(r"""[ub]?['"]""")
_CONSTANTS: dict[str, bool | None] = {
    **dict.fromkeys(("True", "true", "TRUE"), True),
    **dict.fromkeys(("False", "false", "FALSE"), False),
    **dict.fromkeys(("None", "null", "NULL", "nan", "NaN", "NA", "NA_character_"), None),
}
_CLOSING = {"[": "]", "{": "}", "(": ")"}
_EMPTY_IN_R = ("character(", "numeric(", "integer(")
_POSTGRES_ITEM = r'\s*(?:"(?:[^"\\]|\\.)*+"\s*|[^"{},]++)'
_POSTGRES = re.compile(rf"\{{{_POSTGRES_ITEM}(?:,{_POSTGRES_ITEM})*\}}", re.DOTALL)
_PYTHONS_BRACES = re.compile(r"\{(?:'|np\.|\d+: )")
_UNQUOTED = re.compile(r"\[[^\[\]|]+\]")


class _NotPrinted(Exception):
    """The text starts like a list or an object, but is not one."""


def parse_printed(cell: object) -> Any:
    """Returns the list or dict that a cell holds as text, or else the cell as it is.

    Raises ValueError if the program that printed a list left items out.
    """
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    if not _OPENING.match(text):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=False)
    if _POSTGRES.fullmatch(text) and not _PYTHONS_BRACES.match(text):
        return [_postgres_item(item.strip()) for item in re.findall(_POSTGRES_ITEM, text[1:-1])]
    with suppress(_NotPrinted, RecursionError):
        parser = _LiteralParser(text)
        value = parser.parse_value()
        if not parser.tokens:
            return value
    return cell


def printed_list(cell: object) -> list[Any] | None:
    """Parses a cell that should be a list, so `{}` is empty and `[a, b]` needs no quotes."""
    if isinstance(cell, str) and not _OPENING.match(cell.lstrip()):
        return None
    value = parse_printed(cell)
    if isinstance(value, str) and _UNQUOTED.fullmatch(value.strip()):
        items = [item.strip() for item in value.strip()[1:-1].split(", ")]
        if "..." in items or "…" in items:
            raise _truncation_error(value)
        return items
    if value == {}:
        return []
    return value if isinstance(value, list) else None


def _postgres_item(item: str) -> str | None:
    if item.startswith('"'):
        return re.sub(r"(?s)\\(.)", r"\1", item[1:-1])
    return None if item == "NULL" else item


def _truncation_error(text: str) -> ValueError:
    excerpt = text if len(text) < 60 else f"{text[:28]} {text[-28:]}"
    return ValueError(
        f"the list {' '.join(excerpt.split())} was cut short when it was printed. Export the table "
        "again as Parquet or JSON lines, which keep lists whole."
    )


class _LiteralParser:
    """Commas are optional, since NumPy prints none. Python's own parser would join `'a' 'b'`."""

    def __init__(self, text: str):
        self.tokens: deque[str] = deque(_TOKEN.findall(text))
        self._text = text
        # Once a value has been read, an early end means a truncated list and not ordinary text.
        self._has_values = False

    def parse_value(self) -> object:
        token = self._next()
        if token[-1] in _CLOSING and not _STRING.match(token):
            return self._parse_container(token)
        if token in ("...", "…") and self._has_values:
            raise _truncation_error(self._text)
        value = self._parse_scalar(token)
        self._has_values = True
        return value

    def _next(self) -> str:
        if self.tokens:
            return self.tokens.popleft()
        raise _truncation_error(self._text) if self._has_values else _NotPrinted

    def _accept(self, token: str) -> bool:
        """Consumes the next token if it is this one."""
        if not self.tokens or self.tokens[0] != token:
            return False
        self.tokens.popleft()
        return True

    def _parse_scalar(self, token: str) -> object:
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        is_string = _STRING.match(token)
        literal = token.replace("\n", "\\n") if is_string else token.removesuffix("L")
        try:
            with warnings.catch_warnings(action="ignore"):  # An unknown escape would warn.
                value = ast.literal_eval(literal)
            if not is_string and not isinstance(value, int | float):
                raise _NotPrinted
            return value.decode() if isinstance(value, bytes) else value
        except (ValueError, SyntaxError):
            if is_string and not self.tokens and self._has_values:
                raise _truncation_error(self._text) from None
            raise _NotPrinted from None

    def _parse_container(self, opening: str) -> object:
        items, named = self._parse_contents(opening)
        if opening in _EMPTY_IN_R and items == [0]:
            return []
        if opening == "array(" or opening.startswith(("np.", "numpy.")):  # Also np.int64(7).
            if len(items) == 1:
                return items[0]
        elif opening == "c(":
            return [*items, *named.values()]
        elif opening in ("[", "(", "{", "list(") and not (items and named):
            is_object = bool(named) or (opening == "{" and not items)
            return named if is_object else items
        raise _NotPrinted

    def _parse_contents(self, opening: str) -> tuple[list[object], dict[str, object]]:
        """Reads up to the closing bracket. Returns the plain items, and the named ones."""
        items: list[object] = []
        named: dict[str, object] = {}
        while not self._accept(_CLOSING[opening[-1]]):
            if len(self.tokens) > 2 and self.tokens[1] == "=":
                name = self._next().strip("\"'")
                self._accept("=")
                is_dtype = opening == "array(" and name == "dtype"
                named[name] = self._next() if is_dtype else self.parse_value()
            else:
                item = self.parse_value()
                if not self._accept(":"):
                    items.append(item)
                elif opening == "{":
                    named[str(item)] = self.parse_value()
                else:
                    raise _NotPrinted
            self._accept(",")
        return items, named
