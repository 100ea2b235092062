"""Which of a record's fields are its text and its id, whatever format the record came in."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from ....schemas.arrow.tables import Split
from ....schemas.config.corpus import EVERY_FIELD, EVERY_STRING, Reading
from .decoding import Unreadable
from .formats import Document

USUAL_TEXT_FIELDS = ("text", "content", "body")
USUAL_ID_FIELDS = ("id", "_id", "_id.$oid")
SAMPLE_RECORDS = 200
MAX_FIELD_DEPTH = 8

# Two words, or four characters of a script that has no spaces.
_PROSE = re.compile(r"[^\W\d_]\S{,3}\s+\S{,12}?[^\W\d_]|[\u0e00-\u0eff\u3040-\u9fff]{4}")
_SENTENCE = re.compile(" |.[。，！？]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MISSING: Any = object()


@dataclass
class Fields:
    """With no `text` fields, each record is itself a text or a list of tokens."""

    text: list[str]
    id: str | None
    id_required: bool
    where: dict[str, list[str]]

    @classmethod
    def choose(
        cls, sample: Sequence[Any], reading: Reading, notes: list[str], fixed: bool = False
    ) -> "Fields":
        """From the first records. With `fixed` fields, as in a table, those are all there are."""
        records = [record for record in sample[:SAMPLE_RECORDS] if isinstance(record, dict)]
        if reading.text_field == [EVERY_STRING]:
            id = next((n for r in records[:1] for n in r if fold(n) in USUAL_ID_FIELDS), None)
            return cls([EVERY_STRING], reading.id_field or id, False, reading.where)
        if not records:
            return cls([] if sample else reading.text_field or ["text"], None, False, reading.where)
        found: dict[str, list[Any]] = {}
        for name, value in (leaf for record in records for leaf in _leaves(record)):
            found.setdefault(name, []).append(value)

        def require(name: str, key: str) -> None:
            if all(get_field(record, name) is _MISSING for record in records):
                raise Unreadable(_absent(name, key, [*found]))

        for name in reading.where:
            require(name, "where")
        id = reading.id_field or next((n for n in found if fold(n) in USUAL_ID_FIELDS), None)
        if reading.id_field:
            require(reading.id_field, "id_field")
        texts = {n: t for n, values in found.items() if n != id and (t := _strings(values))}
        prose = [name for name in texts if _is_prose(texts[name])]

        chosen = reading.text_field
        if chosen == [EVERY_FIELD]:
            chosen = prose or [*texts]
        if not chosen:
            chosen = [_plainly_the_text(found, [*texts], prose)]
            unread = ", ".join(name for name in prose if name not in chosen)
            unread = f" Not read: {unread}." if unread else ""
            notes.append(f"The text is in the field {chosen[0]!r} (corpus.text_field).{unread}")
        # Some records may lack a field. If the first all do, and another could be meant, it was.
        others = [name for name in found if fold(name) not in map(fold, chosen)]
        for name in chosen:
            suspect = fixed or set(prose) & set(others) or get_close_matches(name, others)
            if suspect or len(chosen) == 1:
                require(name, "text_field")
        return cls(chosen, id, bool(reading.id_field), reading.where)

    @property
    def names(self) -> list[str]:
        return [*self.text, *filter(None, [self.id]), *self.where]

    def document(self, line: int, record: Any) -> Document:
        """Raises ValueError. Null or blank text gives an empty document, which is counted."""
        if not self.text or (self.text == [EVERY_STRING] and not isinstance(record, dict)):
            return Document(line, None, _encode(_text_of(record, "the record")))
        if not isinstance(record, dict):
            raise ValueError('not a JSON object. Each record must be one, such as {"text": "..."}.')
        id = get_field(record, self.id) if self.id else None
        if id is _MISSING and self.id_required:
            raise ValueError(_absent(str(self.id), "id_field", [n for n, _ in _leaves(record)]))
        if id is not None:
            id = None if id is _MISSING or id == "" else _encode(stringify(id)).decode()
        values = [get_field(record, name) for name in self.text]
        if self.text == [EVERY_STRING]:
            values = ["\n\n".join(_strings([v for n, v in _leaves(record) if n != self.id]))]
        texts = map(_text_of, values, self.text)
        for name, wanted in self.where.items():
            has = get_field(record, name)
            has = [*map(stringify, has if isinstance(has, list) else [has])]
            if {*map(fold, has)}.isdisjoint(map(fold, wanted)):
                text = "\n\n".join(_strings(values))
                return Document(
                    line, id, _encode(text), Split.FILTERED, f"{name} is {', '.join(has)}"
                )
        if values.count(_MISSING) == len(values):
            raise ValueError(_absent(self.text[0], "text_field", [n for n, _ in _leaves(record)]))
        return Document(line, id, _encode("\n\n".join(filter(None, texts))))


def fold(name: str) -> str:
    return name.strip().casefold()


def _plainly_the_text(found: dict[str, list[Any]], strings: list[str], prose: list[str]) -> str:
    empty = [name for name, values in found.items() if not any(values)]
    for names in (prose, strings, empty):
        for usual in USUAL_TEXT_FIELDS:
            named = [name for name in names if fold(name) == usual]
            nested = [name for name in names if fold(name).endswith(f".{usual}")]
            if named or (len(nested) == 1 and names is prose and len(prose) == 1):
                return (named or nested)[0]
    if len(candidates := prose or strings) == 1:
        return candidates[0]
    names = ", ".join(candidates or found)
    raise Unreadable(f"it is not plain which field has the text. Set corpus.text_field: {names}.")


def _leaves(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if depth < MAX_FIELD_DEPTH and isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{name}.{key}" if name else str(key), depth + 1)
    elif (
        depth < MAX_FIELD_DEPTH and isinstance(value, list) and value and isinstance(value[0], dict)
    ):
        for inner in value:
            yield from _leaves(inner, name, depth + 1)
    elif name:
        yield name, value


def _strings(values: list[Any]) -> list[str]:
    texts = []
    for value in values:
        try:
            if isinstance(value, str | bytes | list) and not _has_numbers(value):
                texts.append(_text_of(value, ""))
        except ValueError:
            continue
    return [text for text in texts if text]


def _has_numbers(value: Any) -> bool:
    while isinstance(value, list) and value:
        value = value[0]
    return isinstance(value, int | float)


def _is_prose(texts: list[str]) -> bool:
    """Labels, tags and dates are not. Tags such as `O O B-PER` repeat a few words."""
    several = [text[:200] for text in texts if _PROSE.search(text, 0, 200)]
    if 2 * len(several) < len(texts):
        return False
    words = " ".join(several).split()
    return len(words) < 100 or len(set(words)) > 20 or len(texts[0]) > 200


def get_field(record: Any, name: str, depth: int = 0) -> Any:
    """Dots go into objects, and into each item of a list. Letter case matters only for a tie."""
    if isinstance(record, dict):
        if name in record:
            return record[name]
        keys = {fold(str(key)): key for key in record}
        if fold(name) in keys:
            return record[keys[fold(name)]]
        for head, rest in ((name[:at], name[at + 1 :]) for at, c in enumerate(name) if c == "."):
            if fold(head) in keys:
                return get_field(record[head if head in record else keys[fold(head)]], rest)
    elif isinstance(record, list) and depth < MAX_FIELD_DEPTH:
        found = [v for item in record if (v := get_field(item, name, depth + 1)) is not _MISSING]
        return found if found or not record else _MISSING
    return None if record is None else _MISSING


def field_names(records: Sequence[Any]) -> list[str]:
    return list(dict.fromkeys(name for record in records for name, _ in _leaves(record)))


def value_at(record: Any, name: str) -> Any:
    """None if there is none."""
    return None if (value := get_field(record, name)) is _MISSING else value


def _text_of(value: Any, name: str, depth: int = 0) -> str:
    """Tokens are joined by spaces. Sentences, and lists of tokens, go on lines of their own."""
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            raise ValueError(f"{name} is not UTF-8 text. Check corpus.text_field.") from None
    if isinstance(value, str):
        if "\r" in value:
            value = value.replace("\r\n", "\n").replace("\r", "\n")
        return "" if value.isspace() else value
    if value is None or value is _MISSING or value != value:  # pandas writes NaN for no value
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, dict) and depth and "type" in value:  # a part of a chat's message
        return _text_of(value.get("text"), name, depth + 1)
    if isinstance(value, list) and depth < MAX_FIELD_DEPTH and not _has_numbers(value):
        items = [text for item in value if (text := _text_of(item, name, depth + 1))]
        spaced = sum(bool(_SENTENCE.search(item.strip())) for item in items)
        tokens = 2 * spaced < len(items) and not isinstance(value[0], list)
        return (" " if tokens else "\n").join(items)
    raise ValueError(f"{name} is neither text nor a list of texts. Check corpus.text_field.")


def stringify(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, dict | list | bool | None) or value is _MISSING:
        return json.dumps(None if value is _MISSING else value, default=str, ensure_ascii=False)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _encode(text: str) -> bytes:
    """Half of a surrogate pair, as in a tweet that was cut short, is no character."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text).encode()


def _absent(name: str, key: str, fields: list[str]) -> str:
    names = ", ".join(list(dict.fromkeys(fields))[:50]) or "none"
    return f"there is no field {name!r} (corpus.{key}). The fields are: {names}."
