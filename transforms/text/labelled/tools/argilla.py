"""Reads Argilla's records, flat or nested. A model's suggestions and predictions are ignored."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from ...readers.records import JsonObject, Record
from ...readers.tabular.printed import parse_printed
from ..files import LabelledFile
from ..words import list_at
from .annotations import NOT_ANNOTATED, Annotation, are_spans

_DISCARDED = "that were discarded"
_UNFINISHED = "whose response was not submitted"
_DROP_REASONS = {"submitted": None, "completed": None, "validated": None, "discarded": _DISCARDED}
_METADATA_FIELDS = set(
    "id _server_id external_id status inserted_at updated_at metadata vectors metrics "
    "event_timestamp multi_label explanation annotation annotation_agent prediction "
    "prediction_agent tokens".split()
)
# In a flat record, the fields that belong to a question have one of these after its name.
_QUESTION_SUFFIXES = (".responses", ".suggestion", "-suggestion")


class _Response(NamedTuple):
    question: str
    value: Any
    user: Hashable = None
    status: object = None


def recognises(file: LabelledFile) -> bool:
    return any(_is_exported(record.fields) for record in file.raw_records)


def _is_exported(fields: JsonObject) -> bool:
    is_nested = isinstance(fields.get("fields"), dict) and "responses" in fields
    is_flat = any(name.endswith(_QUESTION_SUFFIXES) for name in fields)
    is_version_1 = fields.keys() >= {"annotation", "annotation_agent", "status"}
    return is_nested or is_flat or is_version_1


def annotations(file: LabelledFile, records: list[Record]) -> Iterator[Annotation]:
    for record in records:
        file.line = record.line
        data = _imported_data(record.fields)
        by_user: dict[Hashable, list[_Response]] = defaultdict(list)
        for response in _responses(record.fields):
            by_user[response.user].append(response)
        if not by_user:
            is_discarded = str(record.fields.get("status")).lower() == "discarded"
            drop_reason = _DISCARDED if is_discarded else NOT_ANNOTATED
            yield Annotation(record, item=record.line, data=data, drop_reason=drop_reason)
        for responses in by_user.values():
            yield _annotation(file, record, data, responses)


def _annotation(
    file: LabelledFile, record: Record, data: JsonObject, responses: list[_Response]
) -> Annotation:
    """Combines one user's responses to a record."""
    status = str(responses[0].status or record.fields.get("status") or "submitted").lower()
    drop_reason = _DROP_REASONS.get(status, _UNFINISHED)
    annotation = Annotation(record, item=record.line, data=data, drop_reason=drop_reason)
    for question, value, _, _ in responses:
        if f"{question}.responses" in file.settings.columns.values():
            question += ".responses"
        if are_spans(value):
            annotation.spans[question] = value
        elif value not in (None, []):
            annotation.labels[question] = value
            annotation.texts[question] = value
    return annotation


def _imported_data(fields: JsonObject) -> JsonObject:
    for name in ("fields", "inputs"):
        if isinstance(fields.get(name), dict):
            return fields[name]
    questions = {name.removesuffix("-suggestion") for name in fields if "-suggestion" in name}
    excluded = _METADATA_FIELDS | questions
    return {
        name: value
        for name, value in fields.items()
        if name not in excluded and not any(suffix in name for suffix in _QUESTION_SUFFIXES)
    }


def _responses(fields: JsonObject) -> Iterator[_Response]:
    # Version 1 has a single annotation.
    if "annotation_agent" in fields and fields.get("annotation") not in (None, ""):
        yield _Response("annotation", parse_printed(fields["annotation"]))

    # Nested records and feedback datasets have a list of responses for each question.
    nested = fields["responses"] if isinstance(fields.get("responses"), dict) else {}
    feedback = {name: fields[name] for name in fields if f"{name}-suggestion" in fields}
    by_question = nested | feedback
    for question in by_question:
        for item in list_at(by_question, question):
            yield _Response(question, item.get("value"), item.get("user_id"), item.get("status"))

    # Flat records have parallel lists of values, users and statuses.
    for name in fields:
        if name.endswith(".responses"):
            values = list_at(fields, name)
            users = list_at(fields, f"{name}.users") or range(len(values))
            statuses = list_at(fields, f"{name}.status") or [None] * len(values)
            for value, user, status in zip(values, users, statuses, strict=True):
                yield _Response(name.removesuffix(".responses"), value, user, status)
