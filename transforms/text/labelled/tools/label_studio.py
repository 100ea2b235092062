"""Label Studio's JSON, which has a record for each task, and its flat JSON-MIN, CSV and TSV."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...readers.fields import stringify
from ...readers.tabular.printed import parse_printed
from ..files import LabelledFile, Record
from .annotations import NOT_ANNOTATED, Annotation, JsonObject, are_spans

_FLAT = {"annotation_id", "annotator"}
_BOOKKEEPING = {*_FLAT, "id", "lead_time", "created_at", "updated_at", "agreement", "history"}
_LISTS = {"annotations", "completions", "predictions"}


def recognises(file: LabelledFile) -> bool:
    return any(_is_task(f) or _is_single(f) or f.keys() >= _FLAT for _, f in file.raw_records)


def annotations(file: LabelledFile, records: list[Record]) -> Iterator[Annotation]:
    """A model's `predictions` are no labels."""
    for record in records:
        file.line, fields = record
        if fields.keys() >= _FLAT:
            yield _of_row(record)
            continue
        task = fields["task"] | {"annotations": [fields]} if _is_single(fields) else fields
        if not isinstance(data := task.get("data"), dict):
            raise ValueError("this task has no data, as Label Studio's have.")
        if not (made := task.get("annotations") or task.get("completions")):
            yield Annotation(record, record.line, data, verdict=NOT_ANNOTATED)
        for each in made or ():
            yield _of_results(Annotation(record, record.line, data), each)


def _is_task(fields: JsonObject) -> bool:
    return isinstance(fields.get("data"), dict) and not _LISTS.isdisjoint(fields)


def _is_single(fields: JsonObject) -> bool:
    """A target storage gets a file for each annotation, with its task inside."""
    return "result" in fields and isinstance(fields.get("task"), dict) and "data" in fields["task"]


def _of_results(annotation: Annotation, made: JsonObject) -> Annotation:
    annotation.is_final = bool(made.get("ground_truth"))
    if made.get("was_cancelled") or made.get("skipped"):
        annotation.verdict = "that were skipped"
    elif made.get("last_action") == "rejected":
        annotation.verdict = "whose annotation a reviewer rejected"
    results, regions = made.get("result") or [], dict[str, JsonObject]()
    for result in results:
        name, value = result.get("from_name", ""), result.get("value") or {}
        kind = result.get("type", "")
        if are_spans([value]):
            regions.setdefault(result.get("id"), value)
            if kind.endswith("labels") or "labels" in value:  # and no question about a region
                annotation.spans.setdefault(name, []).append(value | {"label": value.get(kind)})
        elif kind == "textarea":
            annotation.texts[name] = "\n".join(value.get("text") or ())
        elif kind == "taxonomy":
            annotation.labels[name] = ["/".join(path) for path in value.get(kind) or ()]
        elif kind in value:  # choices, a rating or a number
            annotation.labels[name] = value[kind]
    for link in (result for result in results if result.get("type") == "relation"):
        annotation.relations += _relations(link, regions)
    return annotation


def _relations(link: JsonObject, regions: dict[str, JsonObject]) -> Iterator[JsonObject]:
    one, other = regions.get(link.get("from_id", "")), regions.get(link.get("to_id", ""))
    pairs = {"left": [(other, one)], "bi": [(one, other), (other, one)]}
    for head, tail in pairs.get(link.get("direction", ""), [(one, other)]):
        for label in link.get("labels") or [None]:
            yield {"head": head, "tail": tail, "label": label}


def _of_row(record: Record) -> Annotation:
    """A row is one annotation. Only its shape tells an answer from the task's data."""
    fields = record.fields
    annotation = Annotation(record, stringify(fields.get("id") or record.line), {})
    for name in (name for name in fields if name not in _BOOKKEEPING):
        value = _parsed(fields[name])
        if are_spans(value):
            annotation.spans[name] = value
        elif isinstance(value, dict) and "choices" in value:
            annotation.data[name] = value["choices"]
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            annotation.data[name] = value[0].get("rating", value[0].get("number", fields[name]))
        elif fields[name] != "":
            annotation.data[name] = fields[name]
    if fields["annotation_id"] in (None, ""):
        annotation.verdict = NOT_ANNOTATED
    return annotation


def _parsed(cell: Any) -> Any:
    """An answer in a table is JSON. Other cells may be free text."""
    with suppress(ValueError):
        return parse_printed(cell)
    return cell
