"""Reads Label Studio's JSON, which has a record per task, and its flat JSON-MIN, CSV and TSV."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...readers.records import JsonObject, Record
from ...readers.tabular.printed import parse_printed
from ...readers.values import stringify
from ..files import LabelledFile
from .annotations import NOT_ANNOTATED, Annotation, are_spans

_FLAT_ROW_FIELDS = {"annotation_id", "annotator"}
_METADATA_FIELDS = _FLAT_ROW_FIELDS | set(
    "id lead_time created_at updated_at agreement history".split()
)
_TASK_LISTS = {"annotations", "completions", "predictions"}


def recognises(file: LabelledFile) -> bool:
    return any(
        _is_task(fields) or _is_single_annotation(fields) or _is_flat_row(fields)
        for _, fields in file.raw_records
    )


def annotations(file: LabelledFile, records: list[Record]) -> Iterator[Annotation]:
    """A model's `predictions` are ignored."""
    for record in records:
        file.line = record.line
        fields = record.fields
        if _is_flat_row(fields):
            yield _from_flat_row(record)
            continue
        task = fields
        if _is_single_annotation(fields):
            task = fields["task"] | {"annotations": [fields]}
        data = task.get("data")
        if not isinstance(data, dict):
            raise ValueError("this task has no data, as Label Studio's have.")
        submissions = task.get("annotations") or task.get("completions") or []
        if not submissions:
            yield Annotation(record, item=record.line, data=data, drop_reason=NOT_ANNOTATED)
        for submission in submissions:
            yield _from_submission(record, data, submission)


def _is_task(fields: JsonObject) -> bool:
    return isinstance(fields.get("data"), dict) and not _TASK_LISTS.isdisjoint(fields)


def _is_single_annotation(fields: JsonObject) -> bool:
    """A target storage gets a file for each annotation, with its task inside."""
    return "result" in fields and isinstance(fields.get("task"), dict) and "data" in fields["task"]


def _is_flat_row(fields: JsonObject) -> bool:
    return fields.keys() >= _FLAT_ROW_FIELDS


def _from_submission(record: Record, data: JsonObject, submission: JsonObject) -> Annotation:
    is_final = bool(submission.get("ground_truth"))
    annotation = Annotation(record, item=record.line, data=data, is_final=is_final)
    if submission.get("was_cancelled") or submission.get("skipped"):
        annotation.drop_reason = "that were skipped"
    elif submission.get("last_action") == "rejected":
        annotation.drop_reason = "whose annotation a reviewer rejected"

    results = submission.get("result") or []
    regions: dict[str, JsonObject] = {}
    for result in results:
        question = result.get("from_name", "")
        control = result.get("type", "")
        value = result.get("value") or {}
        if are_spans([value]):
            regions.setdefault(result.get("id"), value)
            # Other controls ask a further question about a region, and do not label it.
            if control.endswith("labels") or "labels" in value:
                span = value | {"label": value.get(control)}
                annotation.spans.setdefault(question, []).append(span)
        elif control == "textarea":
            annotation.texts[question] = "\n".join(value.get("text") or ())
        elif control == "taxonomy":
            annotation.labels[question] = ["/".join(path) for path in value.get(control) or ()]
        elif control in value:  # This holds choices, a rating or a number.
            annotation.labels[question] = value[control]
    for result in results:
        if result.get("type") == "relation":
            annotation.relations += _relations(result, regions)
    return annotation


def _relations(link: JsonObject, regions: dict[str, JsonObject]) -> Iterator[JsonObject]:
    source = regions.get(link.get("from_id", ""))
    target = regions.get(link.get("to_id", ""))
    match link.get("direction"):
        case "left":
            pairs = [(target, source)]
        case "bi":
            pairs = [(source, target), (target, source)]
        case _:
            pairs = [(source, target)]
    for head, tail in pairs:
        for label in link.get("labels") or [None]:
            yield {"head": head, "tail": tail, "label": label}


def _from_flat_row(record: Record) -> Annotation:
    """A row is one annotation. Only a cell's structure tells an answer from the task's data."""
    fields = record.fields
    annotation = Annotation(record, item=stringify(fields.get("id") or record.line), data={})
    for name, cell in fields.items():
        if name in _METADATA_FIELDS:
            continue
        value = _parse_cell(cell)
        if are_spans(value):
            annotation.spans[name] = value
        elif isinstance(value, dict) and "choices" in value:
            annotation.data[name] = value["choices"]
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            annotation.data[name] = value[0].get("rating", value[0].get("number", cell))
        elif cell != "":
            annotation.data[name] = cell
    if fields["annotation_id"] in (None, ""):
        annotation.drop_reason = NOT_ANNOTATED
    return annotation


def _parse_cell(cell: object) -> Any:
    """An answer in a table is JSON. Other cells may be free text that only looks like a list."""
    with suppress(ValueError):
        return parse_printed(cell)
    return cell
