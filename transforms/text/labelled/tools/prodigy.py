"""Prodigy's `db-out`, where each record and each span may have an `answer`."""

from collections.abc import Iterator
from typing import Any

from ...readers.fields import stringify
from ..classes import LABEL_COLUMNS
from ..files import REJECTED, LabelledFile, Record
from ..words import list_at
from .annotations import Annotation, JsonObject, are_spans

_VERDICTS = {"accept": None, "reject": "that were rejected", "ignore": "that were ignored"}
_JUDGED = {"label", "accept", "spans", "relations", "tokens"}
_NO_DATA = {"answer", "accept", "spans", "relations", "options", "versions"}
_NO_DATA |= {"config", "html", "meta", "score", "priority", "flagged"}


def recognises(file: LabelledFile) -> bool:
    """Without its hashes, only where `answer` can be nothing but a verdict on other fields."""
    records = [record.fields for record in file.raw_records]
    if any("answer" in fields and "_input_hash" in fields for fields in records):
        return True
    if (
        file.settings.label_format in ("qa", "seq2seq")
        or "answer" in file.settings.columns.values()
    ):
        return False
    judged = [fields for fields in records if not _JUDGED.isdisjoint(fields)]
    spans = [
        span for fields in judged if are_spans(fields.get("spans")) for span in fields["spans"]
    ]
    answers = {_answer(each) for each in judged + spans if isinstance(each, dict)} - {""}
    return bool(answers) and answers <= _VERDICTS.keys()


def annotations(file: LabelledFile, records: list[Record]) -> Iterator[Annotation]:
    suggested: dict[Any, Annotation] = {}
    for record in records:
        file.line, fields = record
        annotation = _annotation(file, record)
        if fields.get("_view_id") not in ("ner", "spans"):
            yield annotation
            continue
        # These views ask about one of a text's spans at a time.
        merged = suggested.get(annotation.item)
        if not merged or (merged.verdict and not annotation.verdict):
            suggested[annotation.item] = annotation
        elif not annotation.verdict:
            merged.spans["spans"] = [
                *merged.spans.get("spans", ()),
                *annotation.spans.get("spans", ()),
            ]
    yield from suggested.values()


def _annotation(file: LabelledFile, record: Record) -> Annotation:
    fields, answer = record.fields, _answer(record.fields) or "accept"
    if answer not in _VERDICTS:
        raise ValueError(f"the answer {answer[:50]!r} is none of accept, reject and ignore.")
    data = {
        name: value
        for name, value in fields.items()
        if name not in _NO_DATA and not name.startswith("_") and not are_spans(value)
    }
    # Several sessions may answer for one text and label.
    item = stringify([fields["_input_hash"], data]) if "_input_hash" in fields else record.line
    annotation = Annotation(record, item, data, verdict=_VERDICTS[answer])
    if "spans" in fields:
        annotation.spans["spans"] = _accepted(file, list_at(fields, "spans"))
    annotation.relations = [
        {"head": link.get("head_span"), "tail": link.get("child_span"), "label": link.get("label")}
        for link in _accepted(file, list_at(fields, "relations"))
    ]
    if file.settings.label_format == "classify" and answer != "ignore":
        _classify(annotation, answer, file.configured_column("label"))
    return annotation


def _classify(annotation: Annotation, answer: str, told: str | None) -> None:
    """From the options that were chosen, or from a yes or a no."""
    fields = annotation.record.fields
    if told == "answer":
        annotation.labels["answer"], annotation.verdict = answer, None
    elif "accept" in fields:
        annotation.labels["accept"] = _chosen(fields)
    elif "label" in fields:
        annotation.data[REJECTED], annotation.verdict = answer == "reject", None
    elif not told and not annotation.data.keys() & {*LABEL_COLUMNS}:
        annotation.labels["label"], annotation.verdict = answer, None


def _answer(fields: JsonObject) -> str:
    answer = fields.get("answer")
    return answer.strip().lower() if isinstance(answer, str) else ""


def _accepted(file: LabelledFile, parts: list[Any]) -> list[Any]:
    kept = []
    for part in parts:
        if isinstance(part, dict) and _VERDICTS.get(_answer(part)):
            file.count_flaw("Left out, spans and relations that were rejected or ignored")
        else:
            kept.append(part)
    return kept


def _chosen(fields: JsonObject) -> list[Any]:
    """An option whose id is a number is known by its text."""
    options = (option for option in list_at(fields, "options") if isinstance(option, dict))
    names = {o["id"]: o["text"] for o in options if isinstance(o.get("id"), int) and "text" in o}
    return [names.get(id, id) if isinstance(id, int) else id for id in list_at(fields, "accept")]
