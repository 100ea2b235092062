"""Reads a file of any format as whole records, for callers that need more than the text."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

from ....schemas.config.corpus import EVERY_STRING, ReadOptions, TableOptions
from ....schemas.errors import TextmillError
from ....schemas.storage.paths import locate
from .decoding import Decoder, UnreadableError
from .encodings import encoding_advice, first_invalid_line, is_text
from .json.reader import Json
from .registry import COLUMNAR_MAGIC, OPAQUE_SUFFIXES, format_by_suffix, require_library, suffix_of
from .stream import SAMPLE_BYTES, Block, Stream
from .tabular.columnar import metadata_of, records_of
from .tabular.rows import DelimitedTable, TableHints
from .tabular.workbooks import csv_options, only_table, read_sheets

JsonObject = dict[str, Any]

_JSON = re.compile(rb'\s*(\{\s*["}]|\[\s*[{\[\]])')
_CORPUS_KEY = re.compile(rf"\bcorpus\.(?={'|'.join(TableOptions.model_fields)})")


class Record(NamedTuple):
    line: int  # This is the number of its first line, or of its row.
    fields: JsonObject


class RecordError(Exception):
    """An error in one line or row of a file."""

    def __init__(self, line: int, reason: object):
        super().__init__(str(reason))
        self.line = line


def reword_settings(message: str, owner: str) -> str:
    """Turns advice about `corpus.header` into advice about "the task's header", for example."""
    return _CORPUS_KEY.sub(owner, message)


class RecordFile:
    """A file that can be read once, as lines or as records.

    Within `with`, a Fault or Unreadable becomes a TextmillError that names the file. In messages,
    `owner` takes the place of `corpus.` before the name of a setting.
    """

    def __init__(self, path: str, options: TableOptions, owner: str = "its "):
        self.path = path
        self.options = options
        self._owner = owner
        self._notes: list[str] = []
        self._decoder = Decoder(path, options.encoding, self._notes)
        self._stream = Stream(self._decoder)
        self._is_workbook = format_by_suffix(path) == "xlsx"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, RecordError | UnreadableError):
            position = f", {self.unit} {error.line}" if isinstance(error, RecordError) else ""
            message = reword_settings(str(error), self._owner)
            raise TextmillError(f"{self.path}{position}: {message}") from None

    @property
    def notes(self) -> list[str]:
        """The choices that were made automatically, for the user to see."""
        return [reword_settings(note, self._owner) for note in self._notes]

    def note(self, text: str) -> None:
        self._notes.append(text)

    @cached_property
    def head(self) -> bytes:
        """The start of the file, as UTF-8. A workbook has none."""
        return b"" if self._is_workbook else self._stream.peek(SAMPLE_BYTES)

    @cached_property
    def format(self) -> str:
        """One of `columnar`, `json` and `delimited`."""
        if format_by_suffix(self.path) in ("parquet", "arrow"):
            return "columnar"
        if _JSON.match(self.head):
            return "json"
        return "columnar" if self._decoder.magic.startswith(COLUMNAR_MAGIC) else "delimited"

    @property
    def unit(self) -> str:
        """What a record's `line` counts: lines or rows."""
        return "row" if self.format == "columnar" or self._is_workbook else "line"

    @property
    def metadata(self) -> dict[bytes, bytes]:
        """The metadata of a Parquet or Arrow file's schema. Other files have none."""
        return metadata_of(locate(self.path)) if self.format == "columnar" else {}

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """Yields the non-blank lines, with their numbers."""
        for block in self._blocks(lambda data: data.rfind(b"\n") + 1):
            for number, line in enumerate(block.data.split(b"\n"), block.line):
                if line.strip():
                    yield number, line

    def records(self, expected: TableHints) -> Iterator[Record]:
        """A table with no header, or a JSON list, has the fields `1`, `2` and so on."""
        if self.format == "columnar":
            return map(Record._make, enumerate(records_of(locate(self.path)), 1))
        if self._is_workbook:
            return self._read_workbook(expected)
        if b"\0\0" in self.head or suffix_of(self.path) in OPAQUE_SUFFIXES:
            raise UnreadableError(
                "this is not a text file. Export it as CSV, TSV, JSON lines or Parquet."
            )
        return self._read_json(expected) if self.format == "json" else self._read_table(expected)

    def _blocks(self, cut: Callable[[bytes], int]) -> Iterator[Block]:
        for block in self._stream.blocks(cut):
            if not is_text(block.data):
                index, line = first_invalid_line(block.data)
                raise RecordError(block.line + index, encoding_advice(line))
            yield block

    def _read_json(self, expected: TableHints) -> Iterator[Record]:
        reading = ReadOptions(text_field=list(expected.names) or [EVERY_STRING])
        json_format, _ = Json.detect_with_sample(self._stream, reading, notes=[])
        for block in self._blocks(json_format.cut):
            for line, value in json_format.values(block, make_error=RecordError):
                if isinstance(value, list):
                    value = {str(number): item for number, item in enumerate(value, 1)}
                if not isinstance(value, dict):
                    raise RecordError(line, "not a JSON object. Each record must be one.")
                yield Record(line, value)

    def _read_workbook(self, expected: TableHints) -> Iterator[Record]:
        require_library("xlsx", self.path)
        self.options = csv_options(self.options)
        sheets = read_sheets(locate(self.path), self.options)
        sheet = only_table(sheets, self.options, expected)
        if len(sheets) > 1:
            self.note(f"{self.path}: only the sheet {sheet.name!r} is read (corpus.sheet).")
        self._stream = Stream([sheet.csv])
        numbers = sheet.row_numbers()
        return (Record(numbers[line], fields) for line, fields in self._read_table(expected))

    def _read_table(self, expected: TableHints) -> Iterator[Record]:
        if format_by_suffix(self.path) == "csv":
            expected = expected._replace(delimiter=",")
        table, _ = DelimitedTable.detect(self._stream, self.options, expected, self._notes)
        blank = dict.fromkeys(table.columns, "")
        for block in self._blocks(table.dialect.cut):
            for row, error in table.rows(block):
                if error:
                    raise RecordError(row.line, error)
                record = table.record(row)
                yield Record(row.line, record if len(record) == len(blank) else blank | record)
