"""From a file to documents. A format is a method of `Reader` and a line in `FORMATS`."""

import json
import re
from collections.abc import Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import orjson

from ...schemas.errors import TextmillError
from ...schemas.places import locate
from ...schemas.settings import Reading
from .decoding import COMPRESSED_SUFFIXES, read_lines

USUAL_TEXT_FIELDS = ("text", "content", "body")
SAMPLE_BYTES = 1 << 20
MEAN_PARAGRAPH_LINES = 50


# Its first line, the user's id and its text. A named tuple would double the cost of a short line.
Document = tuple[int, str | None, bytes]


class Reader:
    """Iterates over a file's documents. `notes` then says what it chose by itself."""

    def __init__(self, path: str, reading: Reading):
        self.path, self.reading = path, reading
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[Document]:
        name = Path(locate(self.path).name.lower())
        suffix = Path(name.stem).suffix if name.suffix in COMPRESSED_SUFFIXES else name.suffix
        told = self.reading.documents != "auto"
        if suffix in UNREAD:
            if not told:
                raise TextmillError(
                    f"{self.path}: {suffix} files are not supported, only plain text and JSON "
                    "lines. Leave it out, or set corpus.documents to read it as plain text."
                )
            self.notes.append(f"{suffix} files are read as plain text (corpus.documents is set).")
        lines = read_lines(self.path, self.reading.encoding)
        if suffix in FORMATS:
            return FORMATS[suffix](self, lines)
        if told:
            return self.plain_text(lines)
        sample, lines = _peek(lines)
        # A file of records may have no suffix, as a Spark job's part-00000 has none.
        return self.json_lines(lines) if _starts_with_a_record(sample) else self.plain_text(lines)

    def plain_text(self, lines: Iterator[bytes]) -> Iterator[Document]:
        unit = self.reading.documents
        if unit == "auto":
            sample, lines = _peek(lines)
            unit = "paragraph" if _has_paragraphs(sample) else "line"
            self.notes.append(f"In plain text each {unit} is a document (corpus.documents).")
        start, held = 0, []
        for number, line in enumerate(lines, 1):
            blank = not line or line.isspace()
            if unit == "line":
                if not blank:
                    yield number, None, line
            elif not blank or (held and unit == "file"):
                start = start if held else number
                held.append(line)
            elif held:
                yield start, None, b"\n".join(held)
                held = []
        if held:
            yield start, None, b"\n".join(held)

    def json_lines(self, lines: Iterator[bytes]) -> Iterator[Document]:
        fields, record = self.reading.text_field or [], None
        unseen = fields
        for number, line in enumerate(lines, 1):
            if not line or line.isspace():
                continue
            try:
                record = _parse(line)
                if not fields:
                    fields = [_find_text_field(record)]
                    self.notes.append(
                        f"The text is in the field {fields[0]!r} (corpus.text_field)."
                    )
                unseen = [name for name in unseen if _field(record, name) is _ABSENT]
                text = self._encode(_text(record, fields))
                yield number, _id(record, line, self.reading.id_field), text
            except ValueError as error:
                raise TextmillError(f"{self.path}, line {number}: {error}") from None
        if record and unseen:  # one record may lack a field, but if all do it is a misspelling
            raise TextmillError(f"{self.path}: {_absent(record, unseen[0], 'text_field')}")

    def _encode(self, text: str) -> bytes:
        try:
            return text.encode()
        except UnicodeEncodeError:
            self.notes.append(f"{self.path} has halves of surrogate pairs, which became U+FFFD.")
            return re.sub("[\ud800-\udfff]", "\ufffd", text).encode()


FORMATS = {".jsonl": Reader.json_lines, ".ndjson": Reader.json_lines, ".json": Reader.json_lines}
# Taken as plain text, these would train a model on their markup without a word of warning.
UNREAD = {".csv", ".tsv", ".parquet", ".arrow", ".html", ".htm", ".xml", ".pdf", ".docx", ".xlsx"}
UNREAD |= {".zip", ".tar", ".tgz", ".zst"}


def _peek(lines: Iterator[bytes]) -> tuple[list[bytes], Iterator[bytes]]:
    """The first lines, and all the lines."""
    sample, size = [], 0
    while size < SAMPLE_BYTES and (line := next(lines, None)) is not None:
        sample.append(line)
        size += len(line) + 1
    return sample, chain(sample, lines)


def _has_paragraphs(lines: list[bytes]) -> bool:
    """A stray blank line, such as under a title, does not make them."""
    sizes = [len([*run]) for filled, run in groupby(lines, lambda x: bool(x.strip())) if filled]
    return len(sizes) > 1 and sum(sizes) <= MEAN_PARAGRAPH_LINES * len(sizes)


def _starts_with_a_record(lines: list[bytes]) -> bool:
    try:
        return bool(_parse(next((line for line in lines if line.strip()), b"")))
    except ValueError:
        return False


def _parse(line: bytes) -> dict[str, Any]:
    try:
        record = orjson.loads(line)
    except orjson.JSONDecodeError as error:
        try:
            record = json.loads(line)  # Python also writes NaN, and halves of surrogate pairs
        except (ValueError, RecursionError):
            raise ValueError(
                f"not valid JSON at column {error.colno} ({error.msg}). "
                "Each line must be one whole JSON object: mend or remove it."
            ) from None
    if not isinstance(record, dict):
        raise ValueError('not a JSON object. Each line must be one, such as {"text": "..."}.')
    return record


def _find_text_field(record: dict[str, Any]) -> str:
    for usual in USUAL_TEXT_FIELDS:
        for name in record:
            if name.lower() == usual and isinstance(record[name], str | None):
                return name
    candidates = [name for name, value in _leaves(record) if isinstance(value, str)]
    candidates = [name for name in candidates if name.lower() != "id"]
    if len(candidates) == 1:
        return candidates[0]
    names = ", ".join(candidates or record)
    raise ValueError(f"it is not plain which field has the text. Set corpus.text_field: {names}.")


def _leaves(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict) and prefix.count(".") < 8:
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


_ABSENT = object()


def _field(record: Any, name: str) -> Any:
    if name in record:
        return record[name]
    for key in name.split("."):
        if record is None:
            return None
        if not isinstance(record, dict) or key not in record:
            return _ABSENT
        record = record[key]
    return record


def _absent(record: dict[str, Any], name: str, key: str) -> ValueError:
    names = ", ".join(name for name, _ in _leaves(record)) or "none"
    return ValueError(f"there is no field {name!r} (corpus.{key}). Its fields are: {names}.")


def _text(record: dict[str, Any], fields: list[str]) -> str:
    """Null or blank text gives an empty document, which is counted."""
    values = [_field(record, name) for name in fields]
    if all(value is _ABSENT for value in values):
        raise _absent(record, fields[0], "text_field")
    texts = []
    for name, value in zip(fields, values, strict=True):
        if isinstance(value, str):
            texts += [value] if value and not value.isspace() else []
        elif value is not None and value is not _ABSENT:
            raise ValueError(f"the field {name!r} is not a string. Check corpus.text_field.")
    return "\n\n".join(texts)


def _id(record: dict[str, Any], line: bytes, name: str | None) -> str | None:
    value = _field(record, name or "id")
    if value is _ABSENT and name:
        raise _absent(record, name, "id_field")
    if value is _ABSENT or value is None:
        return None
    if isinstance(value, float):  # as orjson reads an integer beyond 64 bits
        value = _field(json.loads(line), name or "id")
    text = value if isinstance(value, str) else json.dumps(value)
    return text.encode(errors="backslashreplace").decode()
