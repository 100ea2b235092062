"""A file of records, whatever its format, for readers that want more of each than its text."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

from ....schemas.config.corpus import EVERY_STRING, Reading, TableOptions
from ....schemas.errors import TextmillError
from ....schemas.storage.paths import locate
from .decoding import Decoder, Unreadable
from .encodings import encoding_advice, is_text
from .json_files import Json
from .reader import COLUMNAR_MAGIC, UNSUPPORTED_SUFFIXES, format_by_suffix, suffix_of
from .stream import SAMPLE_BYTES, Block, Stream
from .tabular.columnar import metadata_of, records_of
from .tabular.rows import DelimitedTable, Expected

_JSON = re.compile(rb'\s*(\{\s*["}]|\[\s*[{\[\]])')
_CORPUS_KEY = re.compile(rf"\bcorpus\.(?={'|'.join(TableOptions.model_fields)})")


class Record(NamedTuple):
    line: int  # its first, or a row's number
    fields: dict[str, Any]


class Fault(Exception):
    """In one line or row of a file."""

    def __init__(self, line: int, why: object):
        super().__init__(str(why))
        self.line = line


class RecordFile:
    """It is read once. Within `with`, a Fault or Unreadable becomes an error that names the file.

    `owner` stands before a key that a message advises, as in "the task's header".
    """

    def __init__(self, path: str, options: TableOptions, owner: str = "its "):
        self.path, self.options, self._owner, self._notes = path, options, owner, list[str]()
        self._decoder = Decoder(path, options.encoding, self._notes)
        self._stream = Stream(self._decoder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Fault | Unreadable):
            place = f", {self.unit} {error.line}" if isinstance(error, Fault) else ""
            raise TextmillError(f"{self.path}{place}: {self._reworded(str(error))}") from None

    @property
    def notes(self) -> list[str]:
        """What was chosen unasked."""
        return [*map(self._reworded, self._notes)]

    def note(self, text: str) -> None:
        self._notes.append(text)

    @cached_property
    def head(self) -> bytes:
        """The start, as UTF-8."""
        return self._stream.peek(SAMPLE_BYTES)

    @cached_property
    def format(self) -> str:
        """`columnar`, `json` or `delimited`."""
        if format_by_suffix(self.path) in ("parquet", "arrow"):
            return "columnar"
        if _JSON.match(self.head):
            return "json"
        return "columnar" if self._decoder.magic.startswith(COLUMNAR_MAGIC) else "delimited"

    @property
    def unit(self) -> str:
        """What a record's `line` counts."""
        return "row" if self.format == "columnar" else "line"

    @property
    def metadata(self) -> dict[bytes, bytes]:
        """That of a Parquet or Arrow file's schema. Other files have none."""
        return metadata_of(locate(self.path)) if self.format == "columnar" else {}

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """All but the blank ones, with their numbers."""
        for block in self._blocks(lambda data: data.rfind(b"\n") + 1):
            lines = enumerate(block.data.split(b"\n"), block.line)
            yield from ((number, line) for number, line in lines if line.strip())

    def records(self, expected: Expected) -> Iterator[Record]:
        """A table with no header, or a JSON list, has the fields `1`, `2` and so on."""
        if self.format == "columnar":
            return map(Record._make, enumerate(records_of(locate(self.path)), 1))
        if b"\0\0" in self.head or suffix_of(self.path) in UNSUPPORTED_SUFFIXES:
            raise Unreadable("this is no text file. Export it as CSV, TSV, JSON lines or Parquet.")
        return self._of_json(expected) if self.format == "json" else self._of_table(expected)

    def _reworded(self, message: str) -> str:
        return _CORPUS_KEY.sub(self._owner, message)

    def _blocks(self, cut: Callable[[bytes], int]) -> Iterator[Block]:
        for block in self._stream.blocks(cut):
            if not is_text(block.data):
                lines = enumerate(block.data.split(b"\n"), block.line)
                number, line = next(each for each in lines if not is_text(each[1]))
                raise Fault(number, encoding_advice(line))
            yield block

    def _of_json(self, expected: Expected) -> Iterator[Record]:
        reading = Reading(text_field=[*expected.names] or [EVERY_STRING])
        layout, _ = Json.sampled(self._stream, reading, [])
        for block in self._blocks(layout.cut):
            for line, value in layout.values(block, Fault):
                if isinstance(value, list):
                    value = {str(number): item for number, item in enumerate(value, 1)}
                if not isinstance(value, dict):
                    raise Fault(line, "not a JSON object. Each record must be one.")
                yield Record(line, value)

    def _of_table(self, expected: Expected) -> Iterator[Record]:
        if format_by_suffix(self.path) == "csv":
            expected = expected._replace(delimiter=",")
        table, _ = DelimitedTable.detect(self._stream, self.options, expected, self._notes)
        blank = dict.fromkeys(table.columns, "")
        for block in self._blocks(table.dialect.cut):
            for row, fault in table.rows(block):
                if fault:
                    raise Fault(row.line, fault)
                record = table.record(row)
                yield Record(row.line, record if len(record) == len(blank) else blank | record)
