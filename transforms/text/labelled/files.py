"""One labelled file as lines or records, read as tolerantly as a corpus is."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ....schemas.corpus import EVERY_STRING, Reading
from ....schemas.errors import TextmillError
from ....schemas.tables import Split
from ....schemas.tasks import Labelling
from ..readers import Reader, suffix_of
from ..readers.decoding import Decoder, Unreadable
from ..readers.encodings import is_text, why_not_text
from ..readers.fields import Fields, field_names, fold, spell, value_at
from ..readers.formats import Document

Example = dict[str, Any]
TABLES = (".csv", ".tsv", ".tab", ".parquet", ".pq", ".arrow", ".feather")
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_SURROGATE = re.compile(r"\\ud[89a-f]", re.IGNORECASE)


@dataclass
class Remarks:
    """What was chosen unasked, and how often each kind of flaw was met."""

    notes: list[str] = field(default_factory=list)
    flaws: Counter[str] = field(default_factory=Counter)
    firsts: dict[str, str] = field(default_factory=dict)

    def lines(self) -> list[str]:
        counted = (
            f"{flaw}: {n:,}, first in {self.firsts[flaw]}." for flaw, n in self.flaws.items()
        )
        return [*counted, *dict.fromkeys(self.notes)]


class _Whole(Fields):
    def document(self, line: int, record: Any) -> Document:
        return Document(line, None, json.dumps(record, default=spell).encode())


class Record(NamedTuple):
    line: int
    fields: dict[str, Any]


class LabelledFile:
    """Its reader raises ValueError of the `line` that it was last given."""

    def __init__(self, path: str, how: Labelling, remarks: Remarks, labelled: bool):
        self.path, self.how, self.labelled, self._remarks = path, how, labelled, remarks
        self.line, self._unit = 0, "line"

    @property
    def place(self) -> str:
        return f"{self.path}, {self._unit} {self.line}" if self.line else self.path

    def explaining(self, read: Callable[["LabelledFile"], Iterator[Any]]) -> list[Any]:
        try:
            return [*read(self)]
        except (ValueError, Unreadable) as error:
            raise TextmillError(f"{self.place}: {_ours(str(error))}") from None

    def note(self, text: str) -> None:
        self._remarks.notes.append(_ours(text))

    def flaw(self, what: str) -> None:
        self._remarks.flaws[what] += 1
        self._remarks.firsts.setdefault(what, self.place)

    def label(self, value: Any) -> str:
        """Empty if there is none."""
        if isinstance(value, dict | list):
            raise ValueError(f"a label must be one word or number, and not {spell(value)[:50]}.")
        name = "" if value is None or value != value else spell(value).strip()
        return unicodedata.normalize("NFC", self.how.relabel.get(name, name))

    @cached_property
    def lines(self) -> list[str]:
        notes = list[str]()
        lines = b"".join(Decoder(self.path, self.how.encoding, notes)).split(b"\n")
        for note in notes:
            self.note(note)
        for number, line in enumerate(lines, 1):
            if not is_text(line) or b"\0" in line:
                self.line = number
                raise ValueError(f"{why_not_text(line)} Save the file as UTF-8, or set encoding.")
        return [line.decode() for line in lines[: len(lines) - (not lines[-1])]]

    @property
    def is_table(self) -> bool:
        return suffix_of(self.path) in TABLES

    @property
    def is_json(self) -> bool:
        is_named = suffix_of(self.path) in (".json", ".jsonl", ".ndjson")
        return not self.is_table and (is_named or bool(_JSON.match("\n".join(self.lines[:20]))))

    @cached_property
    def records(self) -> list[Record]:
        records = [*(self._of_json() if self.is_json else self._of_table())]
        self.line = 0
        return records

    def each(self) -> Iterator[dict[str, Any]]:
        for self.line, fields in self.records:  # noqa: B020
            yield fields

    def column(self, ours: str, usual: Sequence[str], required: bool = True) -> str | None:
        """The file's name for it."""
        sample = [record.fields for record in self.records[:1000]]
        names, told = [*dict.fromkeys(key for r in sample for key in r)], self.how.columns.get(ours)
        for name in [told] if told else usual:
            if own := next((own for own in names if fold(own) == fold(name)), None):
                return own
            if told and any(value_at(fields, name) is not None for fields in sample):
                return name
        if told and told.isdecimal() and 0 < int(told) <= len(names):
            return names[int(told) - 1]
        if sample and (required or (told and self.labelled)):
            raise ValueError(
                f"there is no field {told or usual[0]!r}. The file has: "
                f"{', '.join((names or field_names(sample))[:30])}. Say which it is, as in "
                f"columns.{ours}=NAME."
            )
        return None

    def _of_table(self) -> Iterator[Record]:
        told = self.how.model_dump(include={"encoding", "delimiter", "header", "quotes"})
        kind = "auto" if self.is_table else "tsv"
        reader = Reader(self.path, Reading(format=kind, text_field=[EVERY_STRING], **told))
        for block in reader.blocks():
            layout: Any = reader.format
            if not isinstance(block, Document):
                layout.fields = _Whole([], None, False, {})
            for found in [block] if isinstance(block, Document) else layout.parse(block):
                self.line, self._unit = found.line, reader.unit
                if found.dropped == Split.BROKEN:
                    raise ValueError(found.detail)
                yield Record(found.line, json.loads(found.text))
        for note in reader.notes:
            self.note(note)

    def _of_json(self) -> Iterator[Record]:
        text, decoder, at, self.line = "\n".join(self.lines), json.JSONDecoder(strict=False), 0, 1
        values, visible = list[tuple[int, Any]](), re.compile(r"[^\s\ufeff]")
        while start := visible.search(text, at):
            self.line += text.count("\n", at, start.start())
            try:
                value, at = decoder.raw_decode(text, start.start())
            except (json.JSONDecodeError, RecursionError) as error:
                self.line = getattr(error, "lineno", self.line)
                raise ValueError(f"not valid JSON ({getattr(error, 'msg', 'too deep')}).") from None
            if _SURROGATE.search(text, start.start(), at):  # half of a pair is no character
                whole = json.dumps(value, ensure_ascii=False)
                value = json.loads(re.sub("[\ud800-\udfff]", "\ufffd", whole))
            values.append((self.line, value))
            self.line += text.count("\n", start.start(), at)
        if len(values) == 1 and (inner := _listed_in(values[0][1])) is not None:
            values, self._unit = [*enumerate(inner, 1)], "record"
        for self.line, value in values:
            if not isinstance(value, dict):
                raise ValueError(
                    'not a JSON object. Each record must be one, such as {"text": ...}.'
                )
            yield Record(self.line, value)


def _listed_in(value: Any) -> list[Any] | None:
    """The records of an array, of an object's `data`, or of lists that stand under their labels."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    if isinstance(value.get("data"), list):
        return value["data"]
    if all(
        isinstance(own, list) and all(isinstance(r, dict) for r in own) for own in value.values()
    ):
        if "train" in value:
            raise ValueError("it holds several splits. Give each its own file.")
        return [{"label": label} | record for label, own in value.items() for record in own]
    return None


def _ours(advice: str) -> str:
    return re.sub(r"\bcorpus\.(?=encoding|header|delimiter|quotes)", "the task's ", advice)
