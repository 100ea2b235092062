"""doccano's JSONL, JSON and CSV. Older versions call the text `data`."""

from collections.abc import Iterator

from ...readers.fields import stringify
from ..files import Example, LabelledFile, Record
from .annotations import Annotation, JsonObject, are_spans

_ANSWERS = ("label", "labels", "cats", "entities", "annotations")
_BOOKKEEPING = {"id", "Comments", "relations", "meta", "annotation_approver", "user"}


def recognises(file: LabelledFile) -> bool:
    return any(_is_exported(record.fields) for record in file.raw_records)


def _is_exported(fields: JsonObject) -> bool:
    if "id" not in fields or fields.keys().isdisjoint(_ANSWERS):
        return False
    has_old_text = isinstance(fields.get("data"), str) and "text" not in fields
    has_mark = "Comments" in fields or "annotation_approver" in fields
    return has_old_text or ("text" in fields and (has_mark or bool(_links(fields))))


def annotations(file: LabelledFile, records: list[Record]) -> Iterator[Annotation]:
    for record in records:
        file.line, fields = record
        data = {k: v for k, v in fields.items() if k not in _BOOKKEEPING and k not in _ANSWERS}
        data["text"] = data.pop("text" if "text" in data else "data", None)
        annotation = Annotation(record, record.line, data)
        for name in (name for name in _ANSWERS if name in fields):
            answer = fields[name]
            if are_spans(answer) or (answer == [] and name != "cats"):
                annotation.spans[name] = answer
            elif answer and isinstance(answer, list):
                answer = [each.get("label") if isinstance(each, dict) else each for each in answer]
                annotation.labels[name], annotation.texts[name] = answer, stringify(answer[0])
                if len(answer) > 1 and file.settings.label_format == "seq2seq":
                    file.count_flaw("Texts with several targets, of which the first is learned")
            elif answer not in (None, "", []):
                annotation.labels[name], annotation.texts[name] = _joined(stringify(answer)), answer
                annotation.data[name] = answer
        entities = {e.get("id"): e for e in fields["entities"]} if _links(fields) else {}
        annotation.relations = [
            {
                "head": entities.get(link["from_id"]),
                "tail": entities.get(link.get("to_id")),
                "label": link.get("type"),
            }
            for link in _links(fields)
        ]
        yield annotation


def drop_blank_copies(exports: dict[LabelledFile, list[Example]]) -> None:
    """Each annotator's file has every text, with no spans in those that others annotated."""
    marked = {e["text"] for examples in exports.values() for e in examples if e.get("spans")}
    for file, examples in exports.items():
        kept = [e for e in examples if e.get("spans") or e["text"] not in marked]
        file.line = 0
        for _ in range(len(examples) - len(kept)):
            file.count_flaw("Left out, texts with no span that another annotator has labelled")
        examples[:] = kept


def _links(fields: JsonObject) -> list[JsonObject]:
    if not isinstance(links := fields.get("relations"), list) or "entities" not in fields:
        return []
    return [link for link in links if isinstance(link, dict) and "from_id" in link]


def _joined(cell: str) -> list[str]:
    """A CSV file has # between a text's labels. One at an end is part of a label, as in C#."""
    return labels if all(labels := cell.split("#")) else [cell]
