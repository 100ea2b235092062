"""Reads documents with `links`: the span of each mention, and the ids of the entities it names."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from .....schemas.errors import TextmillError
from ...offsets import Mark
from ...readers.records import JsonObject
from ...readers.values import is_null, stringify, value_at
from ..files import Example, LabelledFile
from ..ids import ID_KEYS, SERIAL_KEY, known_ids
from ..marks import SURFACE_KEYS, infer_offsets, parse_mark, require_span, trim_mention
from ..spans import PLAIN_SPAN_COLUMNS
from ..standoff import is_standoff, read_documents
from ..standoff.documents import AnnotatedDocument, AnnotatedMention
from ..words import TEXT_COLUMNS, list_at, text_at

_SPAN_COLUMNS = (*PLAIN_SPAN_COLUMNS, "mentions", "links", "annotations", "labels", "label")
_ID_POSITION = 3  # In a span that is a list, the id follows the start and the end.


def read_links(file: LabelledFile) -> Iterator[Example]:
    """A link is [char_start, char_end, ids]. It has no ids if its entity is unknown."""
    documents = read_documents(file) if is_standoff(file) else _read_records(file)
    for document in documents:
        file.line = document.line
        if not file.labelled:
            yield {"text": document.text}
        elif document.text.strip():
            yield {"text": document.text, "links": _links_of(file, document)}
        else:
            file.count_flaw("Left out, with no text")


def refuse_missing_ids(examples: Sequence[Example], paths: Sequence[str]) -> None:
    """All of a split's files count together, since in brat each holds only one document."""
    links = [link for example in examples for link in example["links"]]
    source = ", ".join(paths)
    if not links:
        raise TextmillError(f"There are no mentions in {source}. Give files that are labelled.")
    if not any(ids for _, _, ids in links):
        raise TextmillError(
            f"No mention in {source} has the id of an entity. To learn only to find mentions and "
            "their types, use the kind tag. If the spans do have ids, say in which field, as in "
            "columns.id=NAME."
        )


def _links_of(file: LabelledFile, document: AnnotatedDocument) -> list[list[Any]]:
    links: dict[tuple[int, int, frozenset[str]], list[Any]] = {}
    for start, end, _, written_ids in document.mentions:
        ids = known_ids(file, written_ids)
        key = (start, end, frozenset(ids))
        if key in links:
            file.count_flaw("Left out, mentions that repeat another's span and ids")
        else:
            links[key] = [start, end, ids]
    return sorted(links.values())


def _read_records(file: LabelledFile) -> Iterator[AnnotatedDocument]:
    if not file.is_json and not file.is_table:
        raise ValueError(
            "this is not PubTator, which starts with ID|t|title, nor JSON, Parquet, CSV or TSV. "
            "For brat, give the .ann file or its folder."
        )
    text_column = file.column("text", TEXT_COLUMNS)
    span_column = file.column("spans", _SPAN_COLUMNS) if file.labelled else None
    spans_by_record = []
    marks_by_record = []
    for fields in file.iter_fields():
        text = text_at(fields, text_column)
        spans = _spans_at(fields, span_column)
        spans_by_record.append(spans)
        marks_by_record.append([_parse_mark(file, span, text) for span in spans])
    file.line = 0
    id_key = _choose_id_key(file, spans_by_record)
    offsets = infer_offsets(file, [mark for marks in marks_by_record for mark in marks])

    records = zip(file.iter_fields(), spans_by_record, marks_by_record, strict=True)
    for fields, spans, marks in records:
        mentions = []
        for span, mark in zip(spans, marks, strict=True):
            start, end = trim_mention(mark.text, require_span(file, offsets, mark))
            value = _id_value(file, span, id_key, has_quote=bool(mark.quote))
            mentions.append(
                AnnotatedMention(start, end, "", value if isinstance(value, list) else [value])
            )
        yield AnnotatedDocument(text_at(fields, text_column), mentions, file.line)


def _spans_at(fields: JsonObject, column: str | None) -> list[Any]:
    """`datasets` stores a list of objects as an object of lists, which is turned back here."""
    value = value_at(fields, column) if column else None
    if isinstance(value, dict) and all(isinstance(member, list) for member in value.values()):
        if len(set(map(len, value.values()))) > 1:
            raise ValueError(f"the lists in {column} differ in length. Give each span all fields.")
        rows = zip(*value.values(), strict=True)
        return [dict(zip(value, row, strict=True)) for row in rows]
    return list_at(fields, column)


def _parse_mark(file: LabelledFile, span: object, text: str) -> Mark:
    """An entity's name or id is never taken for a quote, although the text may contain it."""
    if isinstance(span, list | tuple) and "id" in file.settings.columns:
        span = span[:2]
    return parse_mark(file, span, text, SURFACE_KEYS)


def _choose_id_key(file: LabelledFile, spans_by_record: list[list[Any]]) -> str:
    """One key serves the whole file, so a span that lacks it is never read by its serial number."""
    objects = [span for spans in spans_by_record for span in spans if isinstance(span, dict)]
    keys = list(dict.fromkeys(key for span in objects for key in span))

    def is_filled(key: str) -> bool:
        return any(not is_null(value_at(span, key)) for span in objects)

    if configured := file.settings.columns.get("id"):
        if objects and configured not in keys and not is_filled(configured):
            raise ValueError(
                f"no span has the field {configured!r}. They have: {', '.join(keys[:30])}. Say "
                "which holds the id, as in columns.id=NAME."
            )
        return configured

    present = [key for usual in ID_KEYS for key in keys if key.lower() == usual]
    if not present:
        if SERIAL_KEY in keys:
            _refuse_serial_numbers(spans_by_record)
        return SERIAL_KEY
    chosen = next(filter(is_filled, present), present[0])
    if len(present) > 1 or SERIAL_KEY in keys:
        file.note(f"The entities' ids are in each span's {chosen} (columns.id).")
    return chosen


def _refuse_serial_numbers(spans_by_record: list[list[Any]]) -> None:
    """Raises if in every record the spans' ids are consecutive numbers."""
    has_a_run = False
    for spans in spans_by_record:
        ids = [stringify(span.get(SERIAL_KEY)) for span in spans if isinstance(span, dict)]
        if not all(map(str.isdecimal, ids)):
            return
        numbers = sorted(map(int, ids))
        if any(second != first + 1 for first, second in pairwise(numbers)):
            return
        has_a_run = has_a_run or len(numbers) > 1
    if has_a_run:
        raise ValueError(
            "the spans' ids only seem to number them. Say which field holds the entity's id, as "
            "in columns.id=id. To learn only to find mentions and their types, use the kind tag."
        )


def _id_value(file: LabelledFile, span: Any, id_key: str, has_quote: bool) -> Any:
    """In a span that is a list, `columns.id` is the id's position, from 1."""
    if isinstance(span, dict):
        return value_at(span, id_key)
    configured = file.settings.columns.get("id", "")
    if configured.isdecimal() and int(configured) >= _ID_POSITION:
        position = int(configured)
    elif len(span) > _ID_POSITION and not has_quote:
        raise ValueError(
            f"the span {stringify(span)[:60]} has several values that may be its id. Give the "
            "id's position, as in columns.id=3."
        )
    else:
        position = _ID_POSITION
    return span[position - 1] if len(span) >= position else None
