"""Reads Prodigy's `db-out`, in which each record and each span may be accepted or rejected."""

from collections.abc import Hashable, Iterator
from typing import Any

from ...readers.records import JsonObject, Record
from ...readers.values import stringify
from ..files import REJECTED, LabelledFile
from ..formats.classes import LABEL_COLUMNS
from ..words import list_at
from .annotations import Annotation, are_spans

_DROP_REASONS = {"accept": None, "reject": "that were rejected", "ignore": "that were ignored"}
_JUDGED_FIELDS = {"label", "accept", "spans", "relations", "tokens"}
_NON_DATA_FIELDS = set(
    "answer accept spans relations options versions config html meta score priority flagged".split()
)
_ONE_SPAN_VIEWS = ("ner", "spans")  # These ask about one of a text's spans at a time.


def recognises(file: LabelledFile) -> bool:
    """Without Prodigy's hashes, `answer` must be nothing but a verdict on other fields."""
    records = [record.fields for record in file.raw_records]
    if any("answer" in fields and "_input_hash" in fields for fields in records):
        return True
    settings = file.settings
    if settings.label_format in ("qa", "seq2seq") or "answer" in settings.columns.values():
        return False
    judged = [fields for fields in records if not _JUDGED_FIELDS.isdisjoint(fields)]
    spans = [
        span for fields in judged if are_spans(fields.get("spans")) for span in fields["spans"]
    ]
    answers = {_answer(item) for item in judged + spans if isinstance(item, dict)} - {""}
    return bool(answers) and answers <= _DROP_REASONS.keys()


def annotations(file: LabelledFile, records: list[Record]) -> Iterator[Annotation]:
    merged_by_item: dict[Hashable, Annotation] = {}
    for record in records:
        file.line = record.line
        annotation = _annotation(file, record)
        if record.fields.get("_view_id") not in _ONE_SPAN_VIEWS:
            yield annotation
            continue
        merged = merged_by_item.get(annotation.item)
        if not merged or (merged.drop_reason and not annotation.drop_reason):
            merged_by_item[annotation.item] = annotation
        elif not annotation.drop_reason:
            merged.spans.setdefault("spans", []).extend(annotation.spans.get("spans", ()))
    yield from merged_by_item.values()


def _annotation(file: LabelledFile, record: Record) -> Annotation:
    fields = record.fields
    answer = _answer(fields) or "accept"
    if answer not in _DROP_REASONS:
        raise ValueError(f"the answer {answer[:50]!r} is none of accept, reject and ignore.")
    data = {
        name: value
        for name, value in fields.items()
        if name not in _NON_DATA_FIELDS and not name.startswith("_") and not are_spans(value)
    }
    # Several annotators may answer for one text and label.
    item = stringify([fields["_input_hash"], data]) if "_input_hash" in fields else record.line
    annotation = Annotation(record, item, data, drop_reason=_DROP_REASONS[answer])
    if "spans" in fields:
        annotation.spans["spans"] = _only_accepted(file, list_at(fields, "spans"))
    annotation.relations = [
        {"head": link.get("head_span"), "tail": link.get("child_span"), "label": link.get("label")}
        for link in _only_accepted(file, list_at(fields, "relations"))
    ]
    if file.settings.label_format == "classify" and answer != "ignore":
        _add_class(annotation, answer, label_column=file.configured_column("label"))
    return annotation


def _add_class(annotation: Annotation, answer: str, label_column: str | None) -> None:
    """The class is the options that were chosen, or else a yes or a no. A no is then kept."""
    fields = annotation.record.fields
    if label_column == "answer":
        annotation.labels["answer"] = answer
        annotation.drop_reason = None
    elif "accept" in fields:
        annotation.labels["accept"] = _chosen_options(fields)
    elif "label" in fields:
        annotation.data[REJECTED] = answer == "reject"
        annotation.drop_reason = None
    elif not label_column and annotation.data.keys().isdisjoint(LABEL_COLUMNS):
        annotation.labels["label"] = answer
        annotation.drop_reason = None


def _answer(fields: JsonObject) -> str:
    answer = fields.get("answer")
    return answer.strip().lower() if isinstance(answer, str) else ""


def _only_accepted(file: LabelledFile, items: list[Any]) -> list[Any]:
    kept = []
    for item in items:
        if isinstance(item, dict) and _DROP_REASONS.get(_answer(item)):
            file.count_flaw("Left out, spans and relations that were rejected or ignored")
        else:
            kept.append(item)
    return kept


def _chosen_options(fields: JsonObject) -> list[object]:
    """An option whose id is a number is named by its text."""
    names = {
        option["id"]: option["text"]
        for option in list_at(fields, "options")
        if isinstance(option, dict) and isinstance(option.get("id"), int) and "text" in option
    }
    return [names.get(id, id) if isinstance(id, int) else id for id in list_at(fields, "accept")]
