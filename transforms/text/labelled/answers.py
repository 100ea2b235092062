"""Passages with a `question`, its `answers` as texts, and the `span` of the first that is found."""

import re
from collections.abc import Iterator
from typing import Any

from ..offsets import Mark, Offsets
from ..readers.fields import fold, stringify, value_at
from ..readers.tabular.printed import parse_printed
from .files import Example, LabelledFile
from .marks import END_KEYS, find_span, infer_offsets, parse_mark, require_span
from .words import list_at, text_at

_PRINTED = re.compile(r"""\[\]$|[\[{]+['"]""")  # which an answer such as [1] is not


def read_questions(file: LabelledFile) -> Iterator[Example]:
    read = [
        (file.line, e) for fields, names in _questions(file) for e in _example(file, fields, *names)
    ]
    offsets = infer_offsets(
        file, [m for _, e in read for m in e.get("answers", ()) if m.start >= 0]
    )
    for file.line, example in read:
        if file.labelled:
            example |= _answered(file, example["answers"], offsets)
        yield example


def _questions(file: LabelledFile) -> Iterator[tuple[dict[str, Any], tuple[str | None, ...]]]:
    """Each one's fields, and which of them are the passage, the question and the answers."""
    if any("paragraphs" in record.fields for record in file.records[:1]):
        for article in file.iter_fields():
            for paragraph in _objects(article, "paragraphs"):
                for asked in _objects(paragraph, "qas"):
                    fields = {"title": article.get("title") or file.line} | paragraph | asked
                    yield fields, ("context", "question", "answers")
        return
    names = (
        file.column("text", ("context", "text", "passage")),
        file.column("question", ["question"]),
        file.column("answers", ("answers", "answer"), file.labelled),
    )
    yield from ((fields, names) for fields in file.iter_fields())


def _objects(fields: dict[str, Any], name: str) -> list[dict[str, Any]]:
    if name not in fields or not all(isinstance(each, dict) for each in list_at(fields, name)):
        raise ValueError(f"there is no list of objects {name!r}, as SQuAD has.")
    return list_at(fields, name)


def _example(file: LabelledFile, fields: dict[str, Any], *names: Any) -> list[Example]:
    """One, whose answers are still marks, or none where it is left out."""
    text, question = (text_at(fields, name) for name in names[:2])
    if not question.strip():
        if not file.labelled or names[1] not in fields:
            raise ValueError("a question is missing or empty.")
        file.count_flaw("Left out, with no question")
        return []
    example: Example = {"text": text, "question": question}
    example |= {"id": stringify(fields["id"])} if "id" in fields else {}
    if not file.labelled:
        return [example]
    is_impossible = fold(stringify(fields.get("is_impossible"))) in ("true", "1")
    marks = (
        []
        if is_impossible
        else _answers(file, text, value_at(fields, names[2]), fields.get("answer_start"))
    )
    if not marks and not is_impossible:
        file.count_flaw("Questions with no answer, taken as unanswerable")
    group = stringify(fields.get("title") or text)
    return [example | {"answers": marks, "span": None, "group": group}]


def _answers(file: LabelledFile, passage: str, given: Any, start: Any) -> list[Mark]:
    """From a list of objects, an object of lists, or plain texts."""
    if isinstance(given, str) and _PRINTED.match(given):
        given = parse_printed(given)
    if isinstance(given, dict) and isinstance(texts := given.get("text"), list):
        starts = list_at(given, "answer_start") + [None] * len(texts)
        given = [{"text": t, "answer_start": at} for t, at in zip(texts, starts, strict=False)]
    listed = given if isinstance(given, list) else [given]
    listed = [a if isinstance(a, dict) else {"text": a, "answer_start": start} for a in listed]
    marks = []
    for answer in listed:
        if "text" not in answer and not answer.keys() & END_KEYS:
            raise ValueError('an answer is an object with no "text".')
        if "text" not in answer:
            marks.append(parse_mark(file, answer, passage))
        elif (quote := text_at(answer, "text")).strip():
            at = _offset(answer.get("answer_start", answer.get("start")))
            marks.append(Mark(passage, at, None, quote, file.line))
    return marks


def _offset(given: Any) -> int:
    """Negative if there is none."""
    digits = stringify(given).removesuffix(".0")
    return int(digits) if digits.isdecimal() else -1


def _answered(file: LabelledFile, marks: list[Mark], offsets: Offsets) -> Example:
    answers, spans = [], []
    for mark in marks:
        span = _located(file, mark, offsets) if mark.quote else require_span(file, offsets, mark)
        answers.append(mark.quote or mark.text[slice(*span or ())])
        spans.append(span)
    return {"answers": answers, "span": next(filter(None, spans), None)}


def _located(file: LabelledFile, mark: Mark, offsets: Offsets) -> tuple[int, int] | None:
    if mark.start >= 0 and (span := find_span(file, offsets, mark)):
        return span
    answer = (mark.quote or "").strip()
    if not (places := [match.start() for match in re.finditer(re.escape(answer), mark.text)]):
        return file.count_flaw("Answers that are not in their passage, and are only scored")
    if mark.start >= 0:
        file.count_flaw("Answers with a wrong offset, moved to the nearest match")
    start = min(places, key=lambda place: abs(place - mark.start))
    return start, start + len(answer)
