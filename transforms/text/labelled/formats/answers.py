"""Reads passages with a `question`, its `answers` as texts, and the first answer's `span`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...offsets import CharSpan, Mark, Offsets
from ...readers.records import JsonObject
from ...readers.tabular.printed import parse_printed
from ...readers.values import fold, stringify, value_at
from ..files import Example, LabelledFile
from ..marks import END_KEYS, find_span, infer_offsets, parse_mark, require_span
from ..words import list_at, text_at

_PRINTED = re.compile(r"""\[\]$|[\[{]+['"]""")  # An answer such as [1] does not match.
_NO_OFFSET = -1


class _QuestionColumns(NamedTuple):
    text: str | None
    question: str | None
    answers: str | None


_SQUAD_COLUMNS = _QuestionColumns(text="context", question="question", answers="answers")


def read_questions(file: LabelledFile) -> Iterator[Example]:
    if file.records and "paragraphs" in file.records[0].fields:
        columns = _SQUAD_COLUMNS
        questions = _squad_questions(file)
    else:
        columns = _QuestionColumns(
            text=file.column("text", ("context", "text", "passage")),
            question=file.column("question", ["question"]),
            answers=file.column("answers", ("answers", "answer"), required=file.labelled),
        )
        questions = file.iter_fields()

    # All the marks must be read before any can be placed, since they share one convention.
    pending: list[tuple[int, Example]] = []
    for fields in questions:
        if example := _example_with_marks(file, fields, columns):
            pending.append((file.line, example))
    marks = [mark for _, example in pending for mark in example.get("answers", ())]
    offsets = infer_offsets(file, [mark for mark in marks if mark.start != _NO_OFFSET])

    for line, example in pending:
        file.line = line
        if file.labelled:
            example |= _place_answers(file, example["answers"], offsets)
        yield example


def _squad_questions(file: LabelledFile) -> Iterator[JsonObject]:
    """Flattens SQuAD's articles, paragraphs and questions."""
    for article in file.iter_fields():
        for paragraph in _objects_at(article, "paragraphs"):
            for question in _objects_at(paragraph, "qas"):
                yield {"title": article.get("title") or file.line} | paragraph | question


def _objects_at(fields: JsonObject, name: str) -> list[JsonObject]:
    items = list_at(fields, name) if name in fields else None
    if items is None or not all(isinstance(item, dict) for item in items):
        raise ValueError(f"there is no list of objects {name!r}, as SQuAD has.")
    return items


def _example_with_marks(
    file: LabelledFile, fields: JsonObject, columns: _QuestionColumns
) -> Example | None:
    """An example whose `answers` are still marks, or None if the record is dropped."""
    text = text_at(fields, columns.text)
    question = text_at(fields, columns.question)
    if not question.strip():
        if not file.labelled or columns.question not in fields:
            raise ValueError("a question is missing or empty.")
        file.count_flaw("Left out, with no question")
        return None
    example: Example = {"text": text, "question": question}
    if "id" in fields:
        example["id"] = stringify(fields["id"])
    if not file.labelled:
        return example

    marks = []
    is_impossible = fold(stringify(fields.get("is_impossible"))) in ("true", "1")
    if not is_impossible:
        answers = value_at(fields, columns.answers or "")
        marks = _answer_marks(file, text, _answer_objects(answers, fields.get("answer_start")))
        if not marks:
            file.count_flaw("Questions with no answer, taken as unanswerable")
    group = stringify(fields.get("title") or text)
    return example | {"answers": marks, "span": None, "group": group}


def _answer_objects(answers: object, default_start: object) -> list[JsonObject]:
    """Accepts a list of objects, an object of lists, or plain texts."""
    if isinstance(answers, str) and _PRINTED.match(answers):
        answers = parse_printed(answers)
    if isinstance(answers, dict) and isinstance(answers.get("text"), list):
        texts = answers["text"]
        starts = list_at(answers, "answer_start") + [None] * len(texts)
        pairs = zip(texts, starts, strict=False)
        return [{"text": text, "answer_start": start} for text, start in pairs]
    items = answers if isinstance(answers, list) else [answers]
    return [
        item if isinstance(item, dict) else {"text": item, "answer_start": default_start}
        for item in items
    ]


def _answer_marks(file: LabelledFile, passage: str, answers: list[JsonObject]) -> list[Mark]:
    marks = []
    for answer in answers:
        if "text" in answer:
            quote = text_at(answer, "text")
            if quote.strip():
                start = _parse_offset(answer.get("answer_start", answer.get("start")))
                marks.append(Mark(passage, start, end=None, quote=quote, line=file.line))
        elif answer.keys() & END_KEYS:
            marks.append(parse_mark(file, answer, passage))
        else:
            raise ValueError('an answer is an object with no "text".')
    return marks


def _parse_offset(value: object) -> int:
    digits = stringify(value).removesuffix(".0")
    return int(digits) if digits.isdecimal() else _NO_OFFSET


def _place_answers(file: LabelledFile, marks: list[Mark], offsets: Offsets) -> Example:
    """The answers' texts, and the span of the first one that is in the passage."""
    answers = []
    first_span = None
    for mark in marks:
        if mark.quote:
            span = _find_quote(file, mark, offsets)
            answers.append(mark.quote)
        else:
            span = require_span(file, offsets, mark)
            answers.append(mark.text[span[0] : span[1]])
        first_span = first_span or span
    return {"answers": answers, "span": first_span}


def _find_quote(file: LabelledFile, mark: Mark, offsets: Offsets) -> CharSpan | None:
    """If the offset is missing or wrong, this searches the passage for the nearest match."""
    has_offset = mark.start != _NO_OFFSET
    if has_offset and (span := find_span(file, offsets, mark)):
        return span
    answer = (mark.quote or "").strip()
    starts = [match.start() for match in re.finditer(re.escape(answer), mark.text)]
    if not starts:
        file.count_flaw("Answers that are not in their passage, and are only scored")
        return None
    if has_offset:
        file.count_flaw("Answers with a wrong offset, moved to the nearest match")
    nearest = min(starts, key=lambda start: abs(start - mark.start))
    return nearest, nearest + len(answer)
