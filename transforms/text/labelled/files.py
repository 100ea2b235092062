"""One labelled file as lines or records, read as tolerantly as a corpus is."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import orjson

from ....schemas.config.corpus import TableOptions
from ....schemas.config.tasks import Labelling
from ....schemas.errors import TextmillError
from ..readers.decoding import Decoder, Unreadable
from ..readers.encodings import encoding_advice, is_text
from ..readers.fields import field_names, fold, stringify, value_at
from ..readers.reader import UNSUPPORTED_SUFFIXES, format_by_suffix, suffix_of
from ..readers.records import Record, RecordFile
from ..readers.tabular.rows import Expected

Example = dict[str, Any]
REJECTED = "_rejected"  # a record's field: its label is what an annotator said that it is not
# The commonest names of fields, by which a header or a record is known.
_USUAL_NAMES = (
    *("text", "sentence", "context", "question", "source", "tokens", "words", "paragraphs"),
    *("label", "labels", "target", "tags", "spans", "entities", "annotations", "result"),
)
_OWNER = "the task's "


@dataclass
class Remarks:
    """What was chosen unasked, and how often each kind of flaw was met."""

    notes: list[str] = field(default_factory=list)
    flaws: Counter[str] = field(default_factory=Counter)
    firsts: dict[str, str] = field(default_factory=dict)

    def count(self, flaw: str, place: str) -> None:
        self.flaws[flaw] += 1
        self.firsts.setdefault(flaw, place)

    def lines(self) -> list[str]:
        counted = (
            f"{flaw}: {n:,}, first in {self.firsts[flaw]}." for flaw, n in self.flaws.items()
        )
        return [*counted, *dict.fromkeys(self.notes)]


class LabelledFile:
    """Its reader raises ValueError of the `line` that it was last given."""

    def __init__(self, path: str, how: Labelling, remarks: Remarks, labelled: bool):
        self.path, self.settings, self.labelled, self._remarks = path, how, labelled, remarks
        self.line, self._unit = 0, "line"
        self.tool: str | None = None  # that exported it, once its records are read

    @property
    def location(self) -> str:
        return f"{self.path}, {self._unit} {self.line}" if self.line else self.path

    def explaining(self, read: Callable[["LabelledFile"], Iterator[Any]]) -> list[Any]:
        try:
            return [*read(self)]
        except (ValueError, Unreadable) as error:
            raise TextmillError(f"{self.location}: {_ours(str(error))}") from None

    def note(self, text: str) -> None:
        self._remarks.notes.append(_ours(text))

    def count_flaw(self, what: str) -> None:
        self._remarks.count(what, self.location)

    def label(self, value: Any) -> str:
        """Empty if there is none. A list may hold it."""
        if isinstance(value, list):
            if len(labels := sorted({*map(self.label, value)} - {""})) > 1:
                raise ValueError(
                    f"there are several labels, {stringify(labels)[:80]}, where the task learns one. "
                    f'Keep one, or leave the others out, as in relabel: {{"{labels[-1]}": ""}}.'
                )
            return labels[0] if labels else ""
        if isinstance(value, dict):
            raise ValueError(
                f"a label must be one word or number, and not {stringify(value)[:50]}."
            )
        name = "" if value is None or value != value else stringify(value).strip()
        return unicodedata.normalize("NFC", self.settings.relabel.get(name, name))

    @cached_property
    def lines(self) -> list[str]:
        if (suffix := suffix_of(self.path)) in UNSUPPORTED_SUFFIXES:
            raise ValueError(f"textmill does not read {suffix} files. Unpack it, or export CSV.")
        notes = list[str]()
        lines = b"".join(Decoder(self.path, self.settings.encoding, notes)).split(b"\n")
        for note in notes:
            self.note(note)
        for number, line in enumerate(lines, 1):
            if not is_text(line) or b"\0" in line:
                self.line = number
                raise ValueError(encoding_advice(line))
        return [line.decode() for line in lines[: len(lines) - (not lines[-1])]]

    @cached_property
    def _format(self) -> str:
        return RecordFile(self.path, self.settings).format

    @property
    def is_columnar(self) -> bool:
        return self._format == "columnar"

    @property
    def is_table(self) -> bool:
        return self.is_columnar or format_by_suffix(self.path) in ("csv", "tsv")

    @property
    def is_json(self) -> bool:
        return not self.is_table and "json" in (self._format, format_by_suffix(self.path))

    @cached_property
    def raw_records(self) -> list[Record]:
        """As the file has them. Where several share a line, they are numbered."""
        if self.is_json and self._format != "json" and any(map(str.strip, self.lines)):
            raise ValueError(
                "it does not start with a JSON record. Take out what stands before the first, "
                "such as a comment or a Markdown fence."
            )
        listed = _listed_in(self.lines) if self.is_json else None
        if listed is None:
            with RecordFile(self.path, self.settings, _OWNER) as file:
                records = [*file.records(Expected([*_USUAL_NAMES, *self._named_columns]))]
                self._unit = file.unit
            for note in file.notes:
                self.note(note)
            if len({record.line for record in records}) == len(records):
                return [Record(line, _encodable(fields)) for line, fields in records]
            listed = [record.fields for record in records]
        self._unit = "record"
        return [Record(number, _encodable(fields)) for number, fields in enumerate(listed, 1)]

    @property
    def _named_columns(self) -> list[str]:
        return [name for name in self.settings.columns.values() if not name.isdecimal()]

    @cached_property
    def records(self) -> list[Record]:
        """With a field for each text and label, whichever tool wrote the file."""
        from .tools import plain_records

        records = plain_records(self)
        self.line = 0
        return records

    def iter_fields(self) -> Iterator[dict[str, Any]]:
        for self.line, fields in self.records:  # noqa: B020
            yield fields

    def configured_column(self, ours: str) -> str | None:
        """The name that `columns` gives it, or that of the column whose number it gives."""
        if not (told := self.settings.columns.get(ours)) or not told.isdecimal():
            return told
        names = [
            *dict.fromkeys(name for record in self.raw_records[:1000] for name in record.fields)
        ]
        is_number = told not in names and 0 < int(told) <= len(names)
        return names[int(told) - 1] if is_number else told

    def column(self, ours: str, usual: Sequence[str], required: bool = True) -> str | None:
        """The file's name for it."""
        sample = [record.fields for record in self.records[:1000]]
        names, told = (
            [*dict.fromkeys(key for r in sample for key in r)],
            self.configured_column(ours),
        )
        for name in [told] if told else usual:
            if own := next((own for own in names if fold(own) == fold(name)), None):
                return own
            if told and any(value_at(fields, name) is not None for fields in sample):
                return name
        if sample and (required or (told and self.labelled)):
            raise ValueError(
                f"there is no field {told or usual[0]!r}. The file has: "
                f"{', '.join((names or field_names(sample))[:30])}. Say which it is, as in "
                f"columns.{ours}=NAME."
            )
        return None


def _listed_in(lines: list[str]) -> list[dict[str, Any]] | None:
    """The records of one object: SQuAD's `data`, or FewRel's lists under their labels."""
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


def _encodable(fields: dict[str, Any]) -> dict[str, Any]:
    """Half of a surrogate pair, as in a tweet that was cut short, is no character."""
    try:
        orjson.dumps(fields)
    except TypeError:
        spelled = json.dumps(fields, ensure_ascii=False, default=stringify)
        return json.loads(re.sub("[\ud800-\udfff]", "\ufffd", spelled))
    return fields


def _ours(advice: str) -> str:
    return re.sub(rf"\bcorpus\.(?={'|'.join(TableOptions.model_fields)})", _OWNER, advice)
