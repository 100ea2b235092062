"""Reads JSON in any of the layouts that `json_layouts` detects."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

from .....schemas.config.corpus import ReadOptions
from ..fields import SAMPLE_RECORDS, USUAL_TEXT_FIELDS, Fields
from ..formats import Document, Format, broken_document
from ..stream import Block, Stream, lines_of
from ..values import fold, get_field
from .layouts import InvalidJson, Layout, detect_layout, find_values, parse_json, trailing_error

# orjson rounds integers beyond 64 bits, so records that may have one are parsed again with `json`.
_LONG_NUMBER = re.compile(rb"\d{19}")


@dataclass
class Json(Format):
    fields: Fields
    layout: Layout
    records: str | None

    @classmethod
    def detect(cls, stream: Stream, reading: ReadOptions, notes: list[str]) -> Self:
        self, sample = cls.detect_with_sample(stream, reading, notes)
        self.fields = Fields.choose(sample, reading, notes)
        return self

    @classmethod
    def detect_with_sample(
        cls, stream: Stream, reading: ReadOptions, notes: list[str]
    ) -> tuple[Self, list[object]]:
        """Detects the layout without choosing fields, and also returns the first records."""
        for head, is_whole in stream.heads():
            detected = detect_layout(head, is_whole, reading, notes)
            if not detected:
                continue
            layout, records_start = detected
            self = cls(Fields.only_text([]), layout, reading.records)
            data = head[records_start:]
            if not is_whole:
                data = data[: self.cut(data)]
            if data or is_whole:
                sample = self._sample(Block(line=1, data=data, last=False))
                stream.take(records_start)
                return self, sample
        raise AssertionError("the whole file always has a layout")

    def cut(self, data: bytes) -> int:
        if self.layout == "lines":
            return super().cut(data)
        spans, _ = find_values(data)
        return spans[-1][1] if spans else 0

    def parse(self, block: Block) -> Iterator[Document]:
        for line, source in self._split(block):
            try:
                if isinstance(source, _BrokenTail):
                    raise ValueError(source.reason)
                for index, record in enumerate(self._records_in(parse_json(source))):
                    document = self.fields.document(line, record)
                    if document.id and len(document.id) > 18 and document.id.lstrip("-").isdigit():
                        # orjson may have rounded the id.
                        exact = self._records_in(json.loads(source, strict=False))[index]
                        document = self.fields.document(line, exact)
                    yield document
            except InvalidJson as error:
                yield broken_document(line + error.line_offset, source, error)
            except ValueError as error:
                yield broken_document(line, source, error)

    def values(
        self, block: Block, make_error: Callable[[int, object], Exception]
    ) -> Iterator[tuple[int, object]]:
        """Yields each whole record with its line. A broken one raises `make_error(line, why)`."""
        for line, source in self._split(block):
            try:
                if isinstance(source, _BrokenTail):
                    raise ValueError(source.reason)
                value = parse_json(source)
                if _LONG_NUMBER.search(source):
                    value = json.loads(source, strict=False)
                for record in self._records_in(value):
                    yield line, record
            except InvalidJson as error:
                raise make_error(line + error.line_offset, error) from None
            except ValueError as error:
                raise make_error(line, error) from None

    def _sample(self, block: Block) -> list[object]:
        sample = []
        for _, source in islice(self._split(block), SAMPLE_RECORDS):
            with suppress(ValueError):
                sample += self._records_in(parse_json(source))
        return sample

    def _split(self, block: Block) -> Iterator[tuple[int, bytes]]:
        """Yields the source of each JSON value in the block, with the line on which it starts."""
        data = block.data
        if self.layout == "lines":
            for line, source in enumerate(lines_of(data), block.line):
                if source and not source.isspace():
                    yield line, source
            return
        spans, stop = find_values(data + b"\n")
        line = block.line
        previous_start = 0
        for start, end in spans:
            line += data.count(b"\n", previous_start, start)
            previous_start = start
            yield line, data[start:end]
        if block.last and (reason := trailing_error(self.layout, data[stop:])):
            yield line + data.count(b"\n", previous_start, stop), _BrokenTail(data[stop:], reason)

    def _records_in(self, value: Any) -> list[object]:
        """In most layouts a value is one record. In the others it is a page or a whole table."""
        if self.layout == "pages":
            records = get_field(value, self.records or "")
            if not isinstance(records, list):
                raise ValueError(f"there is no list {self.records!r} here (corpus.records).")
            return records
        if self.layout == "split":
            names = list(map(str, value["columns"]))
            return [dict(zip(names, row, strict=False)) for row in value["data"]]
        if self.layout == "keyed":
            return _keyed_records(value)
        return [value]


class _BrokenTail(bytes):
    """What follows the last whole record of a file, if that is not valid there."""

    reason: str

    def __new__(cls, data: bytes, reason: str) -> Self:
        self = super().__new__(cls, data)
        self.reason = reason
        return self


def _keyed_records(table: dict[str, dict[str, object]]) -> list[object]:
    """An object of objects is a table as pandas writes it, either by column or by row."""
    inner_keys = next(iter(table.values()))
    has_row_numbers = all(key.isdigit() for key in inner_keys)
    has_text_column = any(fold(name) in USUAL_TEXT_FIELDS for name in table)
    if has_row_numbers or has_text_column:
        return [{name: column.get(key) for name, column in table.items()} for key in inner_keys]
    return [{"id": key} | record for key, record in table.items()]
