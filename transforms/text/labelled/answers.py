"""Passages with a `question`, its `answers` as texts, and the `span` of the first that is found."""

import re
from collections.abc import Iterator
from typing import Any

from ..readers.fields import spell, value_at
from .files import Example, LabelledFile
from .words import list_at, text_at


def read_questions(file: LabelledFile) -> Iterator[Example]:
    if any("paragraphs" in record.fields for record in file.records[:1]):
        for article in file.each():
            for paragraph in _objects(article, "paragraphs"):
                for asked in _objects(paragraph, "qas"):
                    fields = {"title": article.get("title") or file.line} | paragraph | asked
                    yield from _example(file, fields, "context", "question", "answers")
        return
    names = (
        file.column("text", ("context", "text", "passage")),
        file.column("question", ["question"]),
    )
    answers = file.column("answers", ("answers", "answer"), file.labelled)
    for fields in file.each():
        yield from _example(file, fields, *names, answers)


def _objects(fields: dict[str, Any], name: str) -> list[dict[str, Any]]:
    if name not in fields or not all(isinstance(each, dict) for each in list_at(fields, name)):
        raise ValueError(f"there is no list of objects {name!r}, as SQuAD has.")
    return list_at(fields, name)


def _example(file: LabelledFile, fields: dict[str, Any], *names: Any) -> list[Example]:
    """One, or none where it is left out."""
    text, question = (text_at(fields, name) for name in names[:2])
    if not question.strip():
        if not file.labelled or names[1] not in fields:
            raise ValueError("a question is missing or empty.")
        file.flaw("Left out, with no question")
        return []
    example: Example = {"text": text, "question": question}
    example |= {"id": spell(fields["id"])} if "id" in fields else {}
    if not file.labelled:
        return [example]
    given = _answers(value_at(fields, names[2]), fields.get("answer_start"))
    if not given and not fields.get("is_impossible"):
        file.flaw("Questions with no answer, taken as unanswerable")
    spans = [span for answer in given if (span := _located(file, text, *answer))]
    own = {"answers": [answer for answer, _ in given], "span": spans[0] if spans else None}
    return [example | own | {"group": spell(fields.get("title") or text)}]


def _answers(given: Any, start: Any) -> list[tuple[str, Any]]:
    """From a list of objects, an object of lists, or plain texts."""
    if isinstance(given, dict) and isinstance(texts := given.get("text"), list):
        starts = list_at(given, "answer_start") + [None] * len(texts)
        given = [{"text": t, "answer_start": at} for t, at in zip(texts, starts, strict=False)]
    listed = given if isinstance(given, list) else [given]
    listed = [a if isinstance(a, dict) else {"text": a, "answer_start": start} for a in listed]
    if any("text" not in answer for answer in listed):
        raise ValueError('an answer is an object with no "text".')
    found = ((text_at(a, "text"), a.get("answer_start", a.get("start"))) for a in listed)
    return [(text, start) for text, start in found if text.strip()]


def _located(file: LabelledFile, text: str, answer: str, given: Any) -> tuple[int, int] | None:
    start = int(given) if re.fullmatch(r"-?\d+", spell(given)) else None
    is_right = start is not None and start >= 0 and text.startswith(answer, start)
    answer = answer.strip()
    places = [match.start() for match in re.finditer(re.escape(answer), text)]
    if not places:
        return file.flaw("Answers that are not in their passage, and are only scored")
    if start is not None and not is_right:
        file.flaw("Answers with a wrong offset, moved to the nearest match")
    if not (is_right and text.startswith(answer, start)):
        start = min(places, key=lambda place: abs(place - (start or 0)))
    return start or 0, (start or 0) + len(answer)
