"""What a person said of a text in any tool, and the records that a task takes from that."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ...readers.fields import fold, spell, value_at
from ..files import LabelledFile, Record
from ..marks import ENDS, SPAN_LABELS, STARTS
from ..words import TEXTS

Fields = dict[str, Any]
NOT_ANNOTATED = "that nobody has annotated"
_SPAN_KINDS = ("tag", "typing", "qa")


@dataclass
class Annotation:
    """`labels`, `spans` and `texts` hold its answers by the names of the tool's questions."""

    record: Record
    item: Hashable  # the same in all annotations of one text
    data: Fields  # the text, and whatever else was imported with it
    labels: Fields = field(default_factory=dict)
    spans: dict[str, list[Any]] = field(default_factory=dict)
    texts: Fields = field(default_factory=dict)
    relations: list[Fields] = field(default_factory=list)  # each a head, a tail and a label
    verdict: str | None = None  # why it is no example
    is_final: bool = False  # it overrules the others of its item


def are_spans(value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    if isinstance(first := value[0], dict):
        return bool(first.keys() & STARTS and first.keys() & ENDS)
    return isinstance(first, list | tuple) and [*map(type, first[:2])] == [int, int]


def records_of(file: LabelledFile, annotations: Iterable[Annotation]) -> Iterator[Record]:
    items: dict[Hashable, list[Annotation]] = defaultdict(list)
    for annotation in annotations:
        items[annotation.item].append(annotation)
    reader = _Answers(file, [annotation for item in items.values() for annotation in item])
    for item in items.values():
        file.line = item[0].record.line
        if not file.labelled and file.how.kind not in ("relation", "typing"):
            yield Record(file.line, reader.data(item[0]))
        elif valid := [annotation for annotation in item if not annotation.verdict]:
            yield from _agreed(file, reader, [a for a in valid if a.is_final] or valid)
        else:
            file.flaw(f"Left out, texts {item[0].verdict}")


def _agreed(file: LabelledFile, reader: "_Answers", item: list[Annotation]) -> Iterator[Record]:
    """The answer that most annotators gave. Where answers tie, each is an example."""
    answers: dict[str, list[Record]] = {}
    votes = Counter[str]()
    for annotation in item:
        file.line = annotation.record.line
        records = [Record(file.line, fields) for fields in reader.records(annotation)]
        key = spell(sorted(spell(record.fields) for record in records)) if len(item) > 1 else ""
        answers.setdefault(key, records)
        votes[key] += 1
    winners = [key for key in votes if votes[key] == max(votes.values())]
    if len(winners) > 1:
        file.flaw("Texts whose annotators tie, and that are an example with each answer")
    elif len(votes) > 1:
        file.flaw("Texts whose annotators differ, and that have the commonest answer")
    for key in winners:
        yield from answers[key]


class _Answers:
    """Takes from each annotation what the task's kind needs, under the names in `columns`."""

    def __init__(self, file: LabelledFile, annotations: list[Annotation]):
        self._file, self._kind = file, file.how.kind
        self._names = {ours: file.told(ours) or ours for ours in file.how.columns}
        self._text = self._question = None
        valid = [annotation for annotation in annotations if not annotation.verdict]
        if self._kind in (*_SPAN_KINDS, "relation", "seq2seq") and "text" not in self._names:
            self._text = _only_text(annotations)
        if file.labelled and self._kind == "classify":
            self._question = self._choose("label", [name for a in valid for name in a.labels])
        if file.labelled and self._kind == "seq2seq":
            self._question = self._choose("target", [name for a in valid for name in a.texts])
        self._span_questions = {name for annotation in valid for name in annotation.spans}
        self._has_relations = any(annotation.relations for annotation in valid)
        told = self._names.get({"tag": "spans", "qa": "answers"}.get(self._kind, "mention"))
        if told in self._span_questions:
            self._span_questions = {told}

    def data(self, annotation: Annotation) -> Fields:
        """With any field that `columns` names, also among the tool's bookkeeping."""
        stored = {name: value_at(annotation.record.fields, name) for name in self._names.values()}
        data = {name: value for name, value in stored.items() if value is not None}
        data |= annotation.data
        return data | {"text": data.get(self._text)} if self._text else data

    def records(self, annotation: Annotation) -> Iterator[Fields]:
        data, name = self.data(annotation), self._name
        spans = [
            span
            for question in self._span_questions & annotation.spans.keys()
            for span in annotation.spans[question]
        ]
        spans = _in_order(map(_essence, spans))
        if self._kind == "relation" and self._has_relations:
            for relation in annotation.relations:
                ends = {name(end): _essence(relation[end]) for end in ("head", "tail")}
                yield data | ends | {name("label"): relation["label"]}
        elif self._kind == "typing" and self._span_questions:
            yield from (data | {name("mention"): m, name("labels"): t} for m, t in _typed(spans))
        elif self._kind == "tag" and self._span_questions:
            yield data | {name("spans"): spans}
        elif self._kind == "qa" and self._span_questions:
            yield data | {name("answers"): spans}
        elif self._question and self._kind == "classify":
            yield data | {name("label"): annotation.labels.get(self._question)}
        elif self._question:
            yield data | {name("target"): annotation.texts.get(self._question)}
        else:
            yield data

    def _name(self, ours: str) -> str:
        return self._names.get(ours, ours)

    def _choose(self, ours: str, asked: list[str]) -> str | None:
        """The question whose answer is learned. None if that is among the data."""
        questions = [*dict.fromkeys(asked)]
        for question in questions:
            if fold(question) == fold(self._name(ours)):
                return question
        if ours in self._names or not questions:
            return None
        if len(questions) > 1:
            raise ValueError(
                f"the annotators answered several questions: {', '.join(questions)}. Say which "
                f"to learn, as in columns.{ours}={questions[0]}."
            )
        return questions[0]


def _only_text(annotations: list[Annotation]) -> str | None:
    """The name of the data's one text, if it has no usual name."""
    names = {n for a in annotations for n, value in a.data.items() if isinstance(value, str)}
    return names.pop() if len(names) == 1 and {*map(fold, names)}.isdisjoint(TEXTS) else None


def _essence(span: Any) -> Fields:
    """Without ids and scores, in which equal answers differ."""
    if not isinstance(span, dict | list | tuple):
        raise ValueError("a relation joins something that is no span of the text.")
    if not isinstance(span, dict):
        return dict(zip(("start", "end", "label"), span, strict=False))
    keys = {"start": STARTS, "end": ENDS, "text": ["text"], "label": SPAN_LABELS}
    return {ours: span[key] for ours in keys for key in reversed(keys[ours]) if key in span}


def _in_order(spans: Iterable[Fields]) -> list[Fields]:
    """Each once, by where they start."""
    distinct = {spell(span): span for span in spans}
    starts = {key: spell(span.get("start")).zfill(12) for key, span in distinct.items()}
    return [distinct[key] for key in sorted(distinct, key=lambda key: (starts[key], key))]


def _typed(spans: list[Fields]) -> Iterable[tuple[Fields, list[Any]]]:
    """Each mention once, with the labels of all the spans at its place."""
    mentions: dict[str, tuple[Fields, list[Any]]] = {}
    for span in spans:
        _, types = mentions.setdefault(spell([span.get("start"), span.get("end")]), (span, []))
        types += label if isinstance(label := span.get("label"), list) else [label]
    return mentions.values()
