"""A form of annotation that all tools share, and its conversion to the records of a task."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...readers.records import JsonObject, Record
from ...readers.values import fold, stringify, value_at
from ..files import LabelledFile
from ..ids import ID_KEYS
from ..marks import END_KEYS, LABEL_KEYS, START_KEYS, first_value
from ..words import TEXT_COLUMNS

NOT_ANNOTATED = "that nobody has annotated"
# For each label format, this key of `columns` may name the question whose answers are learned.
_TARGET_ROLES = {
    "classify": "label",
    "seq2seq": "target",
    "tag": "spans",
    "qa": "answers",
    "typing": "mention",
    "relation": "label",
    "link": "spans",
}
_SPAN_KEYS = {"start": START_KEYS, "end": END_KEYS, "text": ("text",), "label": LABEL_KEYS}


@dataclass
class Annotation:
    """One person's answers about one text. `labels`, `spans` and `texts` are keyed by question."""

    record: Record
    item: Hashable  # All annotations of one text have the same item.
    data: JsonObject  # This holds the text, and whatever else was imported with it.
    labels: JsonObject = field(default_factory=dict)
    spans: dict[str, list[Any]] = field(default_factory=dict)
    texts: JsonObject = field(default_factory=dict)
    relations: list[JsonObject] = field(default_factory=list)  # Each has a head, tail and label.
    drop_reason: str | None = None  # This completes the phrase "Left out, texts ...".
    is_final: bool = False  # A final annotation overrules the others of its item.


def are_spans(value: object) -> bool:
    if not isinstance(value, list) or not value:
        return False
    first = value[0]
    if isinstance(first, dict):
        return bool(first.keys() & START_KEYS and first.keys() & END_KEYS)
    return isinstance(first, list | tuple) and list(map(type, first[:2])) == [int, int]


def records_of(file: LabelledFile, annotations: list[Annotation]) -> Iterator[Record]:
    by_item: dict[Hashable, list[Annotation]] = defaultdict(list)
    for annotation in annotations:
        by_item[annotation.item].append(annotation)
    file.line = 0
    converter = _AnnotationConverter(file, annotations)
    # Even to predict, these formats need the mentions that an annotator marked.
    needs_answers = file.labelled or file.settings.label_format in ("relation", "typing")
    for group in by_item.values():
        file.line = group[0].record.line
        if not needs_answers:
            yield Record(file.line, converter.data(group[0]))
        elif usable := list(filter(converter.is_usable, group)):
            final = [annotation for annotation in usable if annotation.is_final]
            yield from _majority_vote(file, converter, final or usable)
        else:
            file.count_flaw(f"Left out, texts {group[0].drop_reason}")


def _majority_vote(
    file: LabelledFile, converter: "_AnnotationConverter", group: list[Annotation]
) -> Iterator[Record]:
    """Yields the answer that most annotators gave. If answers tie, each becomes an example."""
    records_by_answer: dict[str, list[Record]] = {}
    votes = Counter[str]()
    for annotation in group:
        file.line = annotation.record.line
        records = [Record(file.line, fields) for fields in converter.records(annotation)]
        answer = ""
        if len(group) > 1:
            answer = stringify(sorted(stringify(record.fields) for record in records))
        records_by_answer.setdefault(answer, records)
        votes[answer] += 1
    winners = [answer for answer in votes if votes[answer] == max(votes.values())]
    if len(winners) > 1:
        file.count_flaw("Texts whose annotators tie, and that are an example with each answer")
    elif len(votes) > 1:
        file.count_flaw("Texts whose annotators differ, and that have the commonest answer")
    for answer in winners:
        yield from records_by_answer[answer]


class _AnnotationConverter:
    """Takes what the label format needs from an annotation, and names it as `columns` does."""

    def __init__(self, file: LabelledFile, annotations: list[Annotation]):
        self._format = file.settings.label_format
        self._target_role = _TARGET_ROLES[self._format]
        self._columns = {
            role: file.configured_column(role) or role for role in file.settings.columns
        }
        # These fields of a span are kept, besides its offsets, quote and label.
        self._id_keys: Sequence[str] = ()
        if self._format == "link":
            id_column = file.settings.columns.get("id")
            self._id_keys = [id_column] if id_column else ID_KEYS
        # The reader of `classify` can guess its own text column.
        knows_text_column = self._format == "classify" or "text" in self._columns
        self._text_field = None if knows_text_column else _only_text_field(annotations)

        kept = [annotation for annotation in annotations if not annotation.drop_reason]
        asked = list(
            dict.fromkeys(name for annotation in kept for name in self._answers(annotation))
        )
        # If this is empty, the target is one of the fields that were imported with the text.
        self._questions = self._choose_questions(asked, annotations) if file.labelled else asked

    def is_usable(self, annotation: Annotation) -> bool:
        if annotation.drop_reason == NOT_ANNOTATED and not self._questions:
            return self._has_target_field(annotation)
        return not annotation.drop_reason

    def data(self, annotation: Annotation) -> JsonObject:
        """The imported data, and any field that `columns` names, even among the tool's metadata."""
        named = {name: value_at(annotation.record.fields, name) for name in self._columns.values()}
        data = {name: value for name, value in named.items() if value is not None}
        data |= annotation.data
        if self._text_field:
            data["text"] = data.get(self._text_field)
        return data

    def records(self, annotation: Annotation) -> Iterator[JsonObject]:
        data = self.data(annotation)
        by_question = self._answers(annotation)
        answers = [by_question[name] for name in self._questions if name in by_question]
        if not self._questions:
            yield data
        elif self._format in ("classify", "seq2seq"):
            yield data | {self._column(self._target_role): answers[0] if answers else None}
        elif self._format == "relation":
            for relation in annotation.relations:
                yield data | {
                    self._column("head"): _canonical_span(relation["head"]),
                    self._column("tail"): _canonical_span(relation["tail"]),
                    self._column("label"): relation["label"],
                }
        elif self._format == "typing":
            for mention, types in _group_types(_sorted_spans(answers)):
                yield data | {self._column("mention"): mention, self._column("labels"): types}
        else:
            yield data | {self._column(self._target_role): _sorted_spans(answers, self._id_keys)}

    def _column(self, role: str) -> str:
        return self._columns.get(role, role)

    def _answers(self, annotation: Annotation) -> JsonObject:
        """The answers that suit the label format, by question."""
        if self._format == "classify":
            return annotation.labels
        if self._format == "seq2seq":
            return annotation.texts
        if self._format == "relation":
            return {"relations": annotation.relations} if annotation.relations else {}
        return annotation.spans

    def _has_target_field(self, annotation: Annotation) -> bool:
        name = self._columns.get(self._target_role)
        return name is not None and value_at(self.data(annotation), name) not in (None, "")

    def _choose_questions(self, questions: list[str], annotations: list[Annotation]) -> list[str]:
        """Spans are taken from all questions, but a label or a target text from only one."""
        takes_one = self._format in ("classify", "seq2seq")
        is_configured = self._target_role in self._columns
        target_column = fold(self._column(self._target_role))
        matching = [name for name in questions if fold(name) == target_column]
        if matching and (takes_one or is_configured):
            return matching
        if any(map(self._has_target_field, annotations)):
            return []
        if takes_one and len(questions) > 1:
            raise ValueError(
                f"the annotators answered several questions: {', '.join(questions)}. Say which "
                f"to learn, as in columns.{self._target_role}={questions[0]}."
            )
        return questions


def _only_text_field(annotations: list[Annotation]) -> str | None:
    """The name of the data's only string field, unless it already has a usual name for a text."""
    names = {
        name
        for annotation in annotations
        for name, value in annotation.data.items()
        if isinstance(value, str)
    }
    if len(names) != 1:
        return None
    name = names.pop()
    return None if fold(name) in TEXT_COLUMNS else name


def _canonical_span(span: object, kept_keys: Sequence[str] = ()) -> JsonObject:
    """Drops ids and scores, which would make the equal answers of two annotators differ."""
    if isinstance(span, list | tuple):
        return dict(zip(("start", "end", "label"), span, strict=False))
    if not isinstance(span, dict):
        raise ValueError("a relation joins something that is not a span of the text.")
    canonical = {
        name: first_value(span, keys) for name, keys in _SPAN_KEYS.items() if span.keys() & keys
    }
    return canonical | {key: span[key] for key in kept_keys if key in span}


def _sorted_spans(answers: list[list[Any]], kept_keys: Sequence[str] = ()) -> list[JsonObject]:
    """The distinct spans of all the answers, in order of their starts."""

    def order(span: JsonObject) -> tuple[str, str]:
        # The start has not been validated yet, so it is compared as a padded string.
        return stringify(span.get("start")).zfill(12), stringify(span)

    spans = (_canonical_span(span, kept_keys) for answer in answers for span in answer)
    distinct = {stringify(span): span for span in spans}
    return sorted(distinct.values(), key=order)


def _group_types(spans: list[JsonObject]) -> Iterable[tuple[JsonObject, list[object]]]:
    """Gives each mention once, with the labels of all the spans that have its offsets."""
    mentions: dict[str, tuple[JsonObject, list[object]]] = {}
    for span in spans:
        key = stringify([span.get("start"), span.get("end")])
        _, types = mentions.setdefault(key, (span, []))
        label = span.get("label")
        types.extend(label if isinstance(label, list) else [label])
    return mentions.values()
