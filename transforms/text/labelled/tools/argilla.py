"""Argilla's records, flat or nested. A model's suggestions and predictions are no labels."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ...readers.tabular.printed import parse_printed
from ..files import LabelledFile, Record
from ..words import list_at
from .annotations import NOT_ANNOTATED, Annotation, JsonObject, are_spans

_DISCARDED, _UNFINISHED = "that were discarded", "whose response was not submitted"
_VERDICTS = {"submitted": None, "completed": None, "validated": None, "discarded": _DISCARDED}
_BOOKKEEPING = {"id", "_server_id", "external_id", "status", "inserted_at", "updated_at"}
_BOOKKEEPING |= {"metadata", "vectors", "metrics", "event_timestamp", "multi_label", "explanation"}
_BOOKKEEPING |= {"annotation", "annotation_agent", "prediction", "prediction_agent", "tokens"}
# A question's name, a value, a user and a status.
Response = tuple[str, Any, Any, Any]


def recognises(file: LabelledFile) -> bool:
    return any(_is_exported(record.fields) for record in file.raw_records)


def _is_exported(fields: JsonObject) -> bool:
    is_nested = isinstance(fields.get("fields"), dict) and "responses" in fields
    is_flat = any(name.endswith((".responses", ".suggestion", "-suggestion")) for name in fields)
    return is_nested or is_flat or fields.keys() >= {"annotation", "annotation_agent", "status"}


def annotations(file: LabelledFile, records: list[Record]) -> Iterator[Annotation]:
    for record in records:
        file.line, fields = record
        data, by_user = _data(fields), defaultdict[Any, list[Response]](list)
        for response in _responses(fields):
            by_user[response[2]].append(response)
        if not by_user:
            is_discarded = str(fields.get("status")).lower() == "discarded"
            verdict = _DISCARDED if is_discarded else NOT_ANNOTATED
            yield Annotation(record, record.line, data, verdict=verdict)
        for responses in by_user.values():
            status = str(responses[0][3] or fields.get("status") or "submitted").lower()
            annotation = Annotation(record, record.line, data)
            annotation.verdict = _VERDICTS.get(status, _UNFINISHED)
            for question, value, _, _ in responses:
                if f"{question}.responses" in file.settings.columns.values():
                    question += ".responses"
                if are_spans(value):
                    annotation.spans[question] = value
                elif value not in (None, []):
                    annotation.labels[question] = annotation.texts[question] = value
            yield annotation


def _data(fields: JsonObject) -> JsonObject:
    for name in ("fields", "inputs"):
        if isinstance(fields.get(name), dict):
            return fields[name]
    questions = {name.removesuffix("-suggestion") for name in fields if "-suggestion" in name}
    return {
        name: value
        for name, value in fields.items()
        if name not in _BOOKKEEPING | questions
        and not any(part in name for part in (".responses", ".suggestion", "-suggestion"))
    }


def _responses(fields: JsonObject) -> Iterator[Response]:
    if "annotation_agent" in fields and fields.get("annotation") not in (None, ""):  # version 1
        yield "annotation", parse_printed(fields["annotation"]), None, None
    nested = fields["responses"] if isinstance(fields.get("responses"), dict) else {}
    feedback = {name: fields[name] for name in fields if f"{name}-suggestion" in fields}
    for question in nested | feedback:
        for given in list_at(nested | feedback, question):
            yield question, given.get("value"), given.get("user_id"), given.get("status")
    for name in (name for name in fields if name.endswith(".responses")):
        values = list_at(fields, name)
        users = list_at(fields, f"{name}.users") or range(len(values))
        statuses = list_at(fields, f"{name}.status") or [None] * len(values)
        for response in zip(values, users, statuses, strict=True):
            yield name.removesuffix(".responses"), *response
