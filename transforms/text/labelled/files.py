"""A labelled file as lines or records, which are read as tolerantly as a corpus is."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import orjson

from ....schemas.config.labels import LabelFileOptions
from ....schemas.errors import TextmillError
from ..readers.decoding import Decoder, UnreadableError
from ..readers.encodings import encoding_advice, is_text
from ..readers.records import JsonObject, Record, RecordFile, reword_settings
from ..readers.registry import OPAQUE_SUFFIXES, format_by_suffix, suffix_of
from ..readers.tabular.rows import TableHints
from ..readers.values import field_names, fold, is_null, stringify, value_at

T = TypeVar("T")
Example = dict[str, Any]

# A record has this field if an annotator said that its label does not apply.
REJECTED = "_rejected"
COLUMN_SAMPLE = 1000  # Columns are looked for in this many records.
# A table's header, or a record in JSON, is recognised by these names.
_USUAL_NAMES = (
    *("text", "sentence", "context", "question", "source", "tokens", "words", "paragraphs"),
    *("label", "labels", "target", "tags", "spans", "entities", "annotations", "result"),
)
_SETTINGS_OWNER = "the task's "


@dataclass
class Remarks:
    """What to tell the user about the files: automatic choices, and counts of flawed records."""

    notes: list[str] = field(default_factory=list)
    flaws: Counter[str] = field(default_factory=Counter)
    first_locations: dict[str, str] = field(default_factory=dict)

    def count(self, flaw: str, location: str) -> None:
        self.flaws[flaw] += 1
        self.first_locations.setdefault(flaw, location)

    def lines(self) -> list[str]:
        flaws = [
            f"{flaw}: {count:,}, first in {self.first_locations[flaw]}."
            for flaw, count in self.flaws.items()
        ]
        return flaws + list(dict.fromkeys(self.notes))


class LabelledFile:
    """One file of a task, as it is passed to a task kind's `read` function.

    The file may be local or in a bucket, compressed, and in any encoding. Read plain text with
    `iter_lines`, and CSV, TSV, JSON, Parquet or Arrow with `iter_fields`:

        def read(file):
            text = file.column("text", ["text", "review"])
            label = file.column("label", ["label", "stars"], required=file.labelled)
            for fields in file.iter_fields():
                example = {"text": fields[text]}
                if file.labelled:
                    example["label"] = file.label(fields[label])
                yield example

    To stop at a bad record, raise ValueError. The user sees its message after the file's path and
    the current line. To skip the record and go on, call `count_flaw`.

    Attributes:
        path: The file's path or URL.
        settings: The task's settings, such as `columns`, `relabel` and `encoding`.
        labelled: False when the file is read for prediction. It then need not have labels, and
            a reader should yield an example for every record.
        line: The line, row or record that errors and flaws refer to, or 0 for the whole file.
            `iter_lines` and `iter_fields` keep it current, and a reader may also set it.
        tool: The annotation tool that exported the file, if any, once `records` has been read.
    """

    def __init__(
        self,
        path: str,
        settings: LabelFileOptions,
        remarks: Remarks,
        labelled: bool,
        plain_records: Callable[["LabelledFile"], list[Record]],
    ):
        """Use `open_labelled`, which passes the function that knows the annotation tools."""
        self._plain_records = plain_records
        self.path = path
        self.settings = settings
        self.labelled = labelled
        self.line = 0
        self.tool: str | None = None
        self._remarks = remarks
        self._unit = "line"

    @cached_property
    def lines(self) -> list[str]:
        """All of the file's lines, including blank ones, decoded and without their line ends."""
        suffix = suffix_of(self.path)
        if suffix in OPAQUE_SUFFIXES:
            raise ValueError(f"this task does not read {suffix} files. Unpack it, or export CSV.")
        notes: list[str] = []
        lines = b"".join(Decoder(self.path, self.settings.encoding, notes)).split(b"\n")
        for note in notes:
            self.note(note)
        for number, line in enumerate(lines, 1):
            if not is_text(line):
                self.line = number
                raise ValueError(encoding_advice(line))
        if not lines[-1]:
            lines.pop()
        return [line.decode() for line in lines]

    def iter_lines(self) -> Iterator[str]:
        """Yields each of the `lines`, and sets `line` to its number."""
        for number, text in enumerate(self.lines, 1):
            self.line = number
            yield text

    @cached_property
    def records(self) -> list[Record]:
        """The records of a table or a JSON file, each with its `line` and a dict of its `fields`.

        An annotation tool's export is converted to one flat record for each example, according to
        the task's label format. The numbers of a Hugging Face `ClassLabel` become its names.
        """
        records = self._plain_records(self)
        self.line = 0
        return records

    def iter_fields(self) -> Iterator[JsonObject]:
        """Yields the fields of each of the `records`, and sets `line` to where it starts."""
        for line, fields in self.records:
            self.line = line
            yield fields

    def column(self, role: str, usual_names: Sequence[str], required: bool = True) -> str | None:
        """Finds the name of the field that plays a `role`, such as "text" or "label".

        That is the field which the task's `columns` setting gives for the role, or else the first
        of `usual_names` that the file has, in any letter case. If there is none, this raises a
        ValueError that lists the file's fields. It returns None instead if the file is empty, or
        if the field is not `required`. But a field that `columns` names is always required
        when the file is `labelled`.
        """
        sample = [record.fields for record in self.records[:COLUMN_SAMPLE]]
        names = list(dict.fromkeys(name for fields in sample for name in fields))
        configured = self.configured_column(role)
        for candidate in [configured] if configured else usual_names:
            if match := next((name for name in names if fold(name) == fold(candidate)), None):
                return match
        if configured and any(value_at(fields, configured) is not None for fields in sample):
            return configured  # This is a dotted path to a nested field.
        if sample and (required or (configured and self.labelled)):
            raise ValueError(
                f"there is no field {configured or usual_names[0]!r}. The file has: "
                f"{', '.join((names or field_names(sample))[:30])}. Say which it is, as in "
                f"columns.{role}=NAME."
            )
        return None

    def configured_column(self, role: str) -> str | None:
        """The field that the `columns` setting gives for a role, by name or by number from 1."""
        configured = self.settings.columns.get(role)
        if not configured or not configured.isdecimal():
            return configured
        sample = self.raw_records[:COLUMN_SAMPLE]
        names = list(dict.fromkeys(name for record in sample for name in record.fields))
        is_position = configured not in names and 0 < int(configured) <= len(names)
        return names[int(configured) - 1] if is_position else configured

    def label(self, value: object) -> str:
        """Converts a field's value to a label, and applies the task's `relabel` setting.

        The result is empty for a null or blank value. A list may hold the label. A list of several
        different labels, or an object, raises ValueError.
        """
        if isinstance(value, list):
            labels = sorted(set(map(self.label, value)) - {""})
            if len(labels) > 1:
                raise ValueError(
                    f"there are several labels, {stringify(labels)[:80]}, where the task learns "
                    "one. Keep one, or leave the others out, as in relabel: "
                    f'{{"{labels[-1]}": ""}}.'
                )
            return labels[0] if labels else ""
        if isinstance(value, dict):
            raise ValueError(
                f"a label must be one word or number, and not {stringify(value)[:50]}."
            )
        name = "" if is_null(value) else stringify(value).strip()
        return unicodedata.normalize("NFC", self.settings.relabel.get(name, name))

    def note(self, text: str) -> None:
        """Tells the user of a choice that the reader made. A repeated note is shown once."""
        self._remarks.notes.append(reword_settings(text, _SETTINGS_OWNER))

    def count_flaw(self, description: str) -> None:
        """Counts a record that was skipped or repaired, as in "Left out, with no label".

        The user sees each description once, with its count and the `location` of the first case.
        """
        self._remarks.count(description, self.location)

    @property
    def location(self) -> str:
        """The path and the current line, as in `train.csv, line 7`."""
        return f"{self.path}, {self._unit} {self.line}" if self.line else self.path

    @property
    def is_columnar(self) -> bool:
        """Whether the file is Parquet, Arrow or a workbook, and so has `records` but no `lines`."""
        return self._format == "columnar" or format_by_suffix(self.path) == "xlsx"

    @property
    def is_table(self) -> bool:
        """Whether the file `is_columnar`, or has the suffix of CSV or TSV."""
        return self.is_columnar or format_by_suffix(self.path) in ("csv", "tsv")

    @property
    def is_json(self) -> bool:
        """Whether the file is JSON or JSON lines, by its content or its suffix."""
        return not self.is_table and "json" in (self._format, format_by_suffix(self.path))

    @cached_property
    def raw_records(self) -> list[Record]:
        """The records as the file has them, without the conversions that `records` makes."""
        if self.is_json and self._format != "json" and any(map(str.strip, self.lines)):
            raise ValueError(
                "it does not start with a JSON record. Take out what stands before the first, "
                "such as a comment or a Markdown fence."
            )
        objects = _records_in_one_object(self.lines) if self.is_json else None
        if objects is None:
            records = self._read_records()
            if len({record.line for record in records}) == len(records):
                return [Record(line, _replace_surrogates(fields)) for line, fields in records]
            objects = [record.fields for record in records]
        # Line numbers do not tell these records apart, so they are numbered.
        self._unit = "record"
        return [
            Record(number, _replace_surrogates(fields)) for number, fields in enumerate(objects, 1)
        ]

    def open_companion(self, path: str) -> "LabelledFile":
        """Opens another file that belongs with this one, with the same settings."""
        return LabelledFile(path, self.settings, self._remarks, self.labelled, self._plain_records)

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Turns a reader's ValueError into a TextmillError that starts with the `location`."""
        try:
            yield
        except (ValueError, UnreadableError) as error:
            message = reword_settings(str(error), _SETTINGS_OWNER)
            raise TextmillError(f"{self.location}: {message}") from None

    def read_with(self, read: Callable[["LabelledFile"], Iterable[T]]) -> list[T]:
        """Runs a reader on this file to its end, within `locating_errors`."""
        with self.locating_errors():
            return list(read(self))

    @cached_property
    def _format(self) -> str:
        return RecordFile(self.path, self.settings).format

    def _read_records(self) -> list[Record]:
        configured = [name for name in self.settings.columns.values() if not name.isdecimal()]
        with RecordFile(self.path, self.settings, owner=_SETTINGS_OWNER) as file:
            records = list(file.records(TableHints(names=[*_USUAL_NAMES, *configured])))
            self._unit = file.unit
        for note in file.notes:
            self.note(note)
        return records


def _records_in_one_object(lines: list[str]) -> list[JsonObject] | None:
    """Reads SQuAD's `data`, or FewRel's lists under their labels. Other files give None."""
    try:
        value = json.loads("\n".join(lines), strict=False)
    except (ValueError, RecursionError):
        return None
    if not isinstance(value, dict):
        return None
    lists = {
        name: member
        for name, member in value.items()
        if isinstance(member, list) and all(isinstance(record, dict) for record in member)
    }
    if "data" in lists:
        return lists["data"]
    if len(lists) < len(value):
        return None
    if "train" in lists:
        raise ValueError("it holds several splits. Give each its own file.")
    return [{"label": label} | record for label, records in lists.items() for record in records]


def _replace_surrogates(fields: JsonObject) -> JsonObject:
    """Replaces half of a surrogate pair, as in a tweet that was cut short, with U+FFFD."""
    try:
        orjson.dumps(fields)
    except TypeError:
        as_json = json.dumps(fields, ensure_ascii=False, default=stringify)
        return json.loads(re.sub("[\ud800-\udfff]", "\ufffd", as_json))
    return fields
