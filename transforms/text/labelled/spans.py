"""Reads records that have a text and a list of labelled spans, for a tagger."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from ..offsets import Mark, Offsets
from ..readers.records import JsonObject
from .files import Example, LabelledFile
from .marks import LABEL_KEYS, first_value, infer_offsets, parse_mark, require_span
from .standoff import read_documents
from .words import TEXT_COLUMNS, find_words, list_at, text_at

OUTSIDE = "O"
DEFAULT_LABEL = "entity"
PLAIN_SPAN_COLUMNS = ("spans", "entities", "ents")
SPAN_COLUMNS = (*PLAIN_SPAN_COLUMNS, "labels", "label")  # The last two may also hold tags.

LabelledMark = tuple[Mark, object]
RawSpan = tuple[int, int, object]  # Its label is as the file has it.


def read_spans(file: LabelledFile) -> Iterator[Example]:
    text_column = file.column("text", TEXT_COLUMNS)
    span_column = file.column("spans", SPAN_COLUMNS, required=file.labelled)
    marks_by_record = [
        list(_parse_marks(file, fields, text_column, span_column)) if file.labelled else []
        for fields in file.iter_fields()
    ]
    offsets = infer_offsets(file, [mark for marks in marks_by_record for mark, _ in marks])
    for fields, marks in zip(file.iter_fields(), marks_by_record, strict=True):
        yield _example(file, text_at(fields, text_column), _place_marks(file, marks, offsets))


def read_standoff_spans(file: LabelledFile) -> Iterator[Example]:
    """Each document of PubTator or brat is an example, and its mentions' types are the labels."""
    for text, mentions, line in read_documents(file):
        file.line = line
        # A mention with several ids may be listed once for each.
        spans = {(start, end, entity_type) for start, end, entity_type, _ in mentions}
        yield _example(file, text, sorted(spans))


def _example(file: LabelledFile, text: str, raw_spans: Iterable[RawSpan]) -> Example:
    """An example also has `cuts` if any of its spans starts or ends inside a word."""
    example: Example = {"text": text, "words": find_words(text)}
    if file.labelled:
        spans = list(_label_spans(file, raw_spans))
        example["spans"] = spans
        if cuts := _edges_within_words(example):
            example["cuts"] = cuts
        if any(first[1] > second[0] for first, second in pairwise(sorted(spans))):
            file.count_flaw("Texts with a span that meets another, and is never found")
    return example


def _parse_marks(
    file: LabelledFile, fields: JsonObject, text_column: str | None, span_column: str | None
) -> Iterator[LabelledMark]:
    """Yields each span of a record once for each of its labels."""
    for span in list_at(fields, span_column):
        mark = parse_mark(file, span, text_at(fields, text_column))
        if isinstance(span, dict):
            value = first_value(span, LABEL_KEYS)
        else:
            value = span[2] if len(span) > 2 else None
        labels = value if value and isinstance(value, list) else [value]
        for label in labels:
            yield mark, label


def _place_marks(
    file: LabelledFile, marks: list[LabelledMark], offsets: Offsets
) -> Iterator[RawSpan]:
    """Yields each span without the white space at its ends."""
    for mark, raw_label in marks:
        start, end = require_span(file, offsets, mark)
        covered = mark.text[start:end]
        yield end - len(covered.lstrip()), start + len(covered.rstrip()), raw_label


def _label_spans(file: LabelledFile, raw_spans: Iterable[RawSpan]) -> Iterator[list[Any]]:
    """Yields each span as [start, end, label], unless it is relabelled as no entity."""
    for start, end, raw_label in raw_spans:
        label = file.label(raw_label)
        if not label:
            file.count_flaw(f"Spans with no label, which are called {DEFAULT_LABEL}")
            label = DEFAULT_LABEL
        if label != OUTSIDE:
            yield [start, end, label]


def _edges_within_words(example: Example) -> list[int]:
    edges = {edge for start, end, _ in example["spans"] for edge in (start, end)}
    words = example["words"]
    return sorted(edge for edge in edges if any(start < edge < end for start, end in words))
