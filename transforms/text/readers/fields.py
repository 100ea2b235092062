"""Chooses which of a record's fields are its text and its id, in any format of file."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from ....schemas.arrow.tables import Split
from ....schemas.config.corpus import EVERY_FIELD, EVERY_STRING, ReadOptions
from .decoding import UnreadableError
from .formats import Document
from .values import MISSING, field_names, fold, get_field, leaves, stringify, text_of, texts_among

USUAL_TEXT_FIELDS = ("text", "content", "body")
USUAL_ID_FIELDS = ("id", "_id", "_id.$oid")
SAMPLE_RECORDS = 200

# Prose has two words, or four characters of a script that has no spaces.
_PROSE = re.compile(r"[^\W\d_]\S{,3}\s+\S{,12}?[^\W\d_]|[\u0e00-\u0eff\u3040-\u9fff]{4}")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass
class Fields:
    """The fields to read. If `text` is empty, each record is itself a text or a list of tokens."""

    text: list[str]
    id: str | None
    id_required: bool
    where: dict[str, list[str]]

    @classmethod
    def only_text(cls, text: list[str]) -> "Fields":
        return cls(text, id=None, id_required=False, where={})

    @classmethod
    def choose(
        cls, sample: Sequence[object], reading: ReadOptions, notes: list[str], fixed: bool = False
    ) -> "Fields":
        """Chooses from the first records. `fixed` means that later ones have no other fields."""
        records = [record for record in sample[:SAMPLE_RECORDS] if isinstance(record, dict)]
        if reading.text_field == [EVERY_STRING]:
            id_field = reading.id_field or _usual_id_field(records[0] if records else ())
            return cls([EVERY_STRING], id_field, id_required=False, where=reading.where)
        if not records:
            text_fields = [] if sample else (reading.text_field or ["text"])
            return cls(text_fields, id=None, id_required=False, where=reading.where)

        columns: dict[str, list[object]] = {}
        for record in records:
            for name, value in leaves(record):
                columns.setdefault(name, []).append(value)

        for name in reading.where:
            _require_field(records, name, setting="where")
        if reading.id_field:
            _require_field(records, reading.id_field, setting="id_field")
        id_field = reading.id_field or _usual_id_field(columns)

        texts = {name: texts_among(values) for name, values in columns.items() if name != id_field}
        string_fields = [name for name in texts if texts[name]]
        prose_fields = [name for name in string_fields if _is_prose(texts[name])]

        text_fields = reading.text_field
        if text_fields == [EVERY_FIELD]:
            text_fields = prose_fields or string_fields
        if not text_fields:
            text_field = _guess_text_field(columns, string_fields, prose_fields)
            notes.append(_describe_guess(text_field, prose_fields))
            text_fields = [text_field]

        # Some records may lack one of several text fields. But if the whole sample does, and
        # another field could have been meant, the name is taken to be a mistake.
        others = [name for name in columns if fold(name) not in map(fold, text_fields)]
        has_other_prose = not set(prose_fields).isdisjoint(others)
        for name in text_fields:
            if fixed or len(text_fields) == 1 or has_other_prose or get_close_matches(name, others):
                _require_field(records, name, setting="text_field")
        return cls(text_fields, id_field, id_required=bool(reading.id_field), where=reading.where)

    def needed_columns(self, columns: Iterable[str]) -> list[str]:
        """Those of a table's columns that hold one of the fields, directly or nested."""
        names = [*self.text, *filter(None, [self.id]), *self.where]
        roots = {fold(root) for name in names for root in (name, name.partition(".")[0])}
        return [column for column in columns if EVERY_STRING in roots or fold(column) in roots]

    def document(self, line: int, record: object) -> Document:
        """Raises ValueError for a broken record. Null or blank text gives an empty document."""
        reads_every_string = self.text == [EVERY_STRING]
        if not self.text or (reads_every_string and not isinstance(record, dict)):
            return Document(line, None, _encode(text_of(record, "the record")))
        if not isinstance(record, dict):
            raise ValueError('not a JSON object. Each record must be one, such as {"text": "..."}.')

        id = self._id_of(record, self.id) if self.id else None
        if reads_every_string:
            strings = texts_among([value for name, value in leaves(record) if name != self.id])
            values: list[object] = ["\n\n".join(strings)]
        else:
            values = [get_field(record, name) for name in self.text]

        if self.where and (mismatch := self._filter_mismatch(record)):
            text = "\n\n".join(texts_among(values))
            return Document(line, id, _encode(text), dropped=Split.FILTERED, detail=mismatch)
        if values.count(MISSING) == len(values):
            raise ValueError(_missing_field_message([record], self.text[0], setting="text_field"))
        texts = map(text_of, values, self.text)
        return Document(line, id, _encode("\n\n".join(filter(None, texts))))

    def _id_of(self, record: object, id_field: str) -> str | None:
        value = get_field(record, id_field)
        if value is MISSING and self.id_required:
            raise ValueError(_missing_field_message([record], id_field, setting="id_field"))
        if value is None or value is MISSING or value == "":
            return None
        return _encode(stringify(value)).decode()

    def _filter_mismatch(self, record: object) -> str | None:
        """Describes the first condition of `where` that the record fails."""
        for name, accepted in self.where.items():
            value = get_field(record, name)
            actual = list(map(stringify, value if isinstance(value, list) else [value]))
            if set(map(fold, actual)).isdisjoint(map(fold, accepted)):
                return f"{name} is {', '.join(actual)}"
        return None


def _usual_id_field(names: Iterable[str]) -> str | None:
    return next((name for name in names if fold(name) in USUAL_ID_FIELDS), None)


def _guess_text_field(
    columns: dict[str, list[object]], string_fields: list[str], prose_fields: list[str]
) -> str:
    """Takes a field with a usual name, or else the only candidate. Otherwise the user must say."""
    empty_fields = [name for name, values in columns.items() if not any(values)]
    for names in (prose_fields, string_fields, empty_fields):
        is_only_prose = names is prose_fields and len(names) == 1
        for usual in USUAL_TEXT_FIELDS:
            for name in names:
                if fold(name) == usual or (is_only_prose and fold(name).endswith(f".{usual}")):
                    return name
    candidates = prose_fields or string_fields
    if len(candidates) == 1:
        return candidates[0]
    listed = ", ".join(candidates or columns)
    raise UnreadableError(
        f"it is not clear which field has the text. Set corpus.text_field: {listed}."
    )


def _describe_guess(text_field: str, prose_fields: list[str]) -> str:
    note = f"The text is in the field {text_field!r} (corpus.text_field)."
    if unread := ", ".join(name for name in prose_fields if name != text_field):
        note += f" Not read: {unread}."
    return note


def _is_prose(texts: list[str]) -> bool:
    """Tells prose from labels, dates and tags. Tags such as `O O B-PER` repeat a few words."""
    openings = [text[:200] for text in texts if _PROSE.search(text, 0, 200)]
    if 2 * len(openings) < len(texts):
        return False
    words = " ".join(openings).split()
    return len(words) < 100 or len(set(words)) > 20 or len(texts[0]) > 200


def _encode(text: str) -> bytes:
    """Replaces half of a surrogate pair, as in a tweet that was cut short, with U+FFFD."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text).encode()


def _require_field(records: Sequence[object], name: str, setting: str) -> None:
    if all(get_field(record, name) is MISSING for record in records):
        raise UnreadableError(_missing_field_message(records, name, setting))


def _missing_field_message(records: Sequence[object], name: str, setting: str) -> str:
    listed = ", ".join(field_names(records)[:50]) or "none"
    return f"there is no field {name!r} (corpus.{setting}). The fields are: {listed}."
