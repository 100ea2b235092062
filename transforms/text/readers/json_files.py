"""JSON: a record on each line, an array, values one after another, or a list inside an object."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import orjson

from ....schemas.config.corpus import Reading
from .decoding import Unreadable
from .encodings import is_text
from .fields import SAMPLE_RECORDS, USUAL_TEXT_FIELDS, Fields, fold, get_field
from .formats import Document, Format, broken_document
from .stream import Block, Stream

DEEPEST_LIST = 3  # how far into an object its list of records is looked for
_LIST_OF_RECORDS = re.compile(rb'\[\s*(?:\{|"[^"]* [^"]* )')
_LONG_TEXT = re.compile(rb'"(?:[^"\\]|\\.){300}')
_LONG_NUMBER = re.compile(rb"\d{19}")
_SPLIT_TABLE = re.compile(rb'\{\s*"columns"\s*:\s*\[(?s:.*?)"data"\s*:\s*\[\s*\[')


@dataclass
class Json(Format):
    fields: Fields
    # lines; values; array; wrapped or named, for a list within an object; pages, for such a list
    # in each value; or keyed or split, for a table.
    layout: str
    records: str | None

    @classmethod
    def detect(cls, stream: Stream, reading: Reading, notes: list[str]) -> Self:
        self, sample = cls.sampled(stream, reading, notes)
        self.fields = Fields.choose(sample, reading, notes)
        return self

    @classmethod
    def sampled(cls, stream: Stream, reading: Reading, notes: list[str]) -> tuple[Self, list[Any]]:
        """The layout with no fields chosen, and the first records."""
        for head, whole in stream.heads():
            if not (found := _find_layout(head, whole, reading, notes)):
                continue
            self = cls(Fields([], None, False, {}), found[0], reading.records)
            rest = head[found[1] :]
            block = Block(1, rest if whole else rest[: self.cut(rest)], False)
            if block.data or whole:
                sample = []
                for _, record in islice(self._records(block), SAMPLE_RECORDS):
                    with suppress(ValueError):
                        sample += self._unpack(_parse(record))
                stream.take(found[1])
                return self, sample
        raise AssertionError("the whole file always has a layout")

    def cut(self, data: bytes) -> int:
        if self.layout == "lines":
            return super().cut(data)
        spans = _find_values(data)[0]
        return spans[-1][1] if spans else 0

    def parse(self, block: Block) -> Iterator[Document]:
        for line, record in self._records(block):
            try:
                if isinstance(record, _Fault):
                    raise ValueError(record.why)
                for place, value in enumerate(self._unpack(_parse(record))):
                    document = self.fields.document(line, value)
                    if document.id and len(document.id) > 18 and document.id.lstrip("-").isdigit():
                        # orjson rounds an integer beyond 64 bits.
                        exact = self._unpack(json.loads(record, strict=False))[place]
                        document = self.fields.document(line, exact)
                    yield document
            except _Invalid as error:
                yield broken_document(line + error.lines_in, record, error)
            except ValueError as error:
                yield broken_document(line, record, error)

    def values(
        self, block: Block, fault: Callable[[int, object], Exception]
    ) -> Iterator[tuple[int, Any]]:
        """Each record with its line, for a reader that wants more than text."""
        for line, record in self._records(block):
            try:
                if isinstance(record, _Fault):
                    raise ValueError(record.why)
                value = _parse(record)
                if _LONG_NUMBER.search(record):  # which orjson rounds
                    value = json.loads(record, strict=False)
                yield from ((line, each) for each in self._unpack(value))
            except ValueError as error:
                raise fault(line + getattr(error, "lines_in", 0), error) from None

    def _records(self, block: Block) -> Iterator[tuple[int, bytes]]:
        data, line, done = block.data, block.line, 0
        if self.layout == "lines":
            yield from (row for row in enumerate(data.split(b"\n"), line) if row[1].strip())
            return
        spans, stop = _find_values(data + b"\n")
        for start, end in spans:
            line, done = line + data.count(b"\n", done, start), start
            yield line, data[start:end]
        if block.last and (why := self._fault_in(data[stop:])):
            yield line + data.count(b"\n", done, stop), _Fault(data[stop:], why)

    def _fault_in(self, rest: bytes) -> str | None:
        """Of what follows the last whole record."""
        listed = self.layout in ("array", "wrapped", "named")
        if not rest.startswith(b"]") if listed else rest.strip():
            return "the JSON is cut off, or a bracket from here on is not matched. Mend the file."
        if self.layout == "array" and rest[1:].strip():
            return "more follows the end of the array. Put each array in a file of its own."
        if self.layout == "wrapped" and _LIST_OF_RECORDS.search(rest):
            return "another list of records follows. Set corpus.records to the one that is meant."
        if listed and _has_another_value(rest):
            return "another object follows the one with the records. Put each in a file of its own."
        return None

    def _unpack(self, value: Any) -> list[Any]:
        """An object of objects is a table as pandas writes it: by column, or by row."""
        if self.layout == "pages":
            if not isinstance(records := get_field(value, self.records or ""), list):
                raise ValueError(f"there is no list {self.records!r} here (corpus.records).")
            return records
        if self.layout == "split":
            names = [*map(str, value["columns"])]
            return [dict(zip(names, row, strict=False)) for row in value["data"]]
        if self.layout != "keyed":
            return [value]
        first = next(iter(value.values()))
        if all(key.isdigit() for key in first) or {*map(fold, value)} & {*USUAL_TEXT_FIELDS}:
            return [{name: column.get(key) for name, column in value.items()} for key in first]
        return [{"id": key} | record for key, record in value.items()]


class _Fault(bytes):
    why: str

    def __new__(cls, data: bytes, why: str) -> Self:
        self = super().__new__(cls, data)
        self.why = why
        return self


class _Invalid(ValueError):
    lines_in = 0


def starts_with_a_record(head: bytes) -> bool:
    line = head.lstrip().partition(b"\n")[0]
    return line.startswith(b"{") and (len(line) == len(head) > 1 << 16 or _is_json(line))


def _find_values(data: bytes, start: int = 0) -> tuple[list[list[int]], int]:
    from .json_values import find_values  # JSON lines need no compiler

    return find_values(data, start)


def _find_layout(
    head: bytes, whole: bool, reading: Reading, notes: list[str]
) -> tuple[str, int] | None:
    """The layout and where its records start, or None if more of the file must be seen."""
    start = len(head) - len(head.lstrip())
    lines = [line for line in head[start:].split(b"\n", 10)[:10] if line.strip()]
    opening = head[start : start + 1]
    if len(lines) > 1 and not reading.records:
        # The first line may be the broken one.
        unindented = [line for line in lines[1:] if line.startswith(b"{") and _is_json(line)]
        if _is_json(lines[0]) or (opening != b"[" and len(lines[0]) > 1 and unindented):
            return "lines", 0
    if opening == b"[":
        return "array", start + 1
    if opening != b"{":
        return "lines", 0
    values = _find_values(head, start)[0]
    named = [fold(name).partition(".")[0] for name in reading.text_field or USUAL_TEXT_FIELDS]
    members = dict(_members(head, start))
    has_text = any(
        fold(name) in named and (reading.text_field or head[at : at + 1] == b'"')
        for name, at in members.items()
    )
    if reading.records and len(values) > 1:
        return "pages", start
    if _SPLIT_TABLE.match(head, start) and "data" in members and not reading.records:
        return ("split", start) if whole else None
    alone = whole and len(values) == 1 and not reading.records
    if alone and (len(members) > 1 or not has_text) and _is_keyed(head, members):
        return "keyed", start
    if (len(values) > 1 or has_text) and not reading.records:
        return "values", start
    lists = dict(_lists(head, members))
    if reading.records in lists:
        return "named", lists[reading.records] + 1
    of_records = [name for name, at in lists.items() if _LIST_OF_RECORDS.match(head, at)]
    prose = [name for name, at in members.items() if _LONG_TEXT.match(head, at)]
    if of_records and prose and not reading.records:
        raise Unreadable(
            f"it is not plain where the text is. Set corpus.text_field: {', '.join(prose)}; or "
            f"corpus.records: {', '.join(of_records)}."
        )
    if len(of_records) == 1 and not reading.records:
        notes.append(f"The records are in the list {of_records[0]!r} (corpus.records).")
        return "wrapped", lists[of_records[0]] + 1
    if not whole and not values and (reading.records or not of_records):
        return None
    if of_records or reading.records:
        names = ", ".join(of_records) or "none"
        raise Unreadable(f"set corpus.records to the list of records. This file has: {names}.")
    return "values", start


def _has_another_value(rest: bytes) -> bool:
    """After the brackets that close a list and the objects around it."""
    spans, stop = [], 0
    for _ in range(DEEPEST_LIST + 1):
        if rest[stop : stop + 1] in (b"]", b"}"):
            spans, stop = _find_values(rest, stop + 1)
    return bool(spans) and stop == len(rest)


def _members(head: bytes, start: int) -> Iterator[tuple[str, int]]:
    """An object's keys, and where each value starts. The last may be unfinished."""
    spans, stop = _find_values(head, start + 1)
    starts = [*(start for start, _ in spans[1::2]), stop]
    for (key_start, key_end), at in zip(spans[::2], starts, strict=False):
        yield head[key_start + 1 : key_end - 1].decode(errors="replace"), at


def _is_keyed(head: bytes, members: dict[str, int]) -> bool:
    if not members or any(head[at : at + 1] != b"{" for at in members.values()):
        return False
    keys = [[name for name, _ in _members(head, at)] for at in islice(members.values(), 2)]
    return keys[0] == keys[-1] and (len(keys) > 1 or all(map(str.isdigit, keys[0])))


def _lists(head: bytes, members: dict[str, int], depth: int = 1) -> Iterator[tuple[str, int]]:
    for name, at in islice(members.items(), 100):
        if head[at : at + 1] == b"[":
            yield name, at
        elif head[at : at + 1] == b"{" and depth < DEEPEST_LIST:
            inner = _lists(head, dict(_members(head, at)), depth + 1)
            yield from ((f"{name}.{path}", start) for path, start in inner)


def _is_json(line: bytes) -> bool:
    try:
        _parse(line)
    except ValueError:
        return False
    return True


def _parse(record: bytes) -> Any:
    try:
        return orjson.loads(record)
    except orjson.JSONDecodeError as error:
        # Python also writes NaN and halves of surrogate pairs, and people leave tabs in strings.
        with suppress(ValueError, RecursionError):
            if is_text(record):
                return json.loads(record, strict=False)
        invalid = _Invalid(
            f"not valid JSON at column {error.colno} ({error.msg}). Mend the record."
        )
        invalid.lines_in = error.lineno - 1
        raise invalid from None
