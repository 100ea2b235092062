"""Reads doccano's JSONL, JSON and CSV. Older versions call the text `data`."""

from collections.abc import Iterator
from typing import Any

from ...readers.records import JsonObject, Record
from ...readers.values import stringify
from ..files import Example, LabelledFile
from .annotations import Annotation, are_spans

_ANSWER_FIELDS = ("label", "labels", "cats", "entities", "annotations")
_METADATA_FIELDS = {"id", "Comments", "relations", "meta", "annotation_approver", "user"}


def recognises(file: LabelledFile) -> bool:
    return any(_is_exported(record.fields) for record in file.raw_records)


def _is_exported(fields: JsonObject) -> bool:
    if "id" not in fields or fields.keys().isdisjoint(_ANSWER_FIELDS):
        return False
    if "text" not in fields:
        return isinstance(fields.get("data"), str)
    return "Comments" in fields or "annotation_approver" in fields or bool(_links(fields))


def annotations(file: LabelledFile, records: list[Record]) -> Iterator[Annotation]:
    for record in records:
        file.line = record.line
        fields = record.fields
        data = {
            name: value
            for name, value in fields.items()
            if name not in _METADATA_FIELDS and name not in _ANSWER_FIELDS
        }
        data["text"] = data.pop("text" if "text" in data else "data", None)
        annotation = Annotation(record, item=record.line, data=data)
        for name in _ANSWER_FIELDS:
            if name in fields:
                _add_answer(file, annotation, name, fields[name])
        annotation.relations = _relations(fields)
        yield annotation


def drop_blank_copies(exports: dict[LabelledFile, list[Example]]) -> None:
    """Removes, in place, the unannotated copies of texts that have spans in some other example.

    Each annotator's file has every text, with no spans in those that others annotated.
    """
    annotated_texts = {
        example["text"]
        for examples in exports.values()
        for example in examples
        if _has_spans(example)
    }
    for file, examples in exports.items():
        file.line = 0
        kept = []
        for example in examples:
            if _has_spans(example) or example["text"] not in annotated_texts:
                kept.append(example)
            else:
                file.count_flaw("Left out, texts with no span that another annotator has labelled")
        examples[:] = kept


def _has_spans(example: Example) -> bool:
    return bool(example.get("spans") or example.get("links"))


def _add_answer(file: LabelledFile, annotation: Annotation, name: str, answer: Any) -> None:
    """The export does not say what was asked, so an answer may be a label or a target text."""
    if are_spans(answer) or (answer == [] and name != "cats"):
        annotation.spans[name] = answer
    elif answer and isinstance(answer, list):
        labels = [item.get("label") if isinstance(item, dict) else item for item in answer]
        annotation.labels[name] = labels
        annotation.texts[name] = stringify(labels[0])
        if len(labels) > 1 and file.settings.label_format == "seq2seq":
            file.count_flaw("Texts with several targets, of which the first is learned")
    elif answer not in (None, "", []):
        annotation.labels[name] = _split_labels(stringify(answer))
        annotation.texts[name] = answer
        annotation.data[name] = answer


def _relations(fields: JsonObject) -> list[JsonObject]:
    links = _links(fields)
    if not links:
        return []
    entities = {entity.get("id"): entity for entity in fields["entities"]}
    return [
        {
            "head": entities.get(link["from_id"]),
            "tail": entities.get(link.get("to_id")),
            "label": link.get("type"),
        }
        for link in links
    ]


def _links(fields: JsonObject) -> list[JsonObject]:
    links = fields.get("relations")
    if not isinstance(links, list) or "entities" not in fields:
        return []
    return [link for link in links if isinstance(link, dict) and "from_id" in link]


def _split_labels(cell: str) -> list[str]:
    """A CSV file has # between a text's labels. A # at either end is part of a label, as in C#."""
    labels = cell.split("#")
    return labels if all(labels) else [cell]
