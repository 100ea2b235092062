"""What a person said of a text in any tool, and the records that a task takes from that."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ...readers.fields import fold, stringify, value_at
from ..files import LabelledFile, Record
from ..marks import END_KEYS, LABEL_KEYS, START_KEYS
from ..words import TEXT_COLUMNS

JsonObject = dict[str, Any]
NOT_ANNOTATED = "that nobody has annotated"
# By kind, the key of `columns` that may name the question whose answers are learned.
_LEARNED = {
    "classify": "label",
    "seq2seq": "target",
    "tag": "spans",
    "qa": "answers",
    "typing": "mention",
    "relation": "label",
}


@dataclass
class Annotation:
    """`labels`, `spans` and `texts` hold its answers by the names of the tool's questions."""

    record: Record
    item: Hashable  # the same in all annotations of one text
    data: JsonObject  # the text, and whatever else was imported with it
    labels: JsonObject = field(default_factory=dict)
    spans: dict[str, list[Any]] = field(default_factory=dict)
    texts: JsonObject = field(default_factory=dict)
    relations: list[JsonObject] = field(default_factory=list)  # each a head, a tail and a label
    verdict: str | None = None  # why it is no example
    is_final: bool = False  # it overrules the others of its item


def are_spans(value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    if isinstance(first := value[0], dict):
        return bool(first.keys() & START_KEYS and first.keys() & END_KEYS)
    return isinstance(first, list | tuple) and [*map(type, first[:2])] == [int, int]


def records_of(file: LabelledFile, annotations: list[Annotation]) -> Iterator[Record]:
    items: dict[Hashable, list[Annotation]] = defaultdict(list)
    for annotation in annotations:
        items[annotation.item].append(annotation)
    file.line = 0
    reader = _Answers(file, annotations)
    for item in items.values():
        file.line = item[0].record.line
        if not file.labelled and file.settings.label_format not in ("relation", "typing"):
            yield Record(file.line, reader.data(item[0]))
        elif valid := [annotation for annotation in item if reader.counts(annotation)]:
            yield from _agreed(file, reader, [a for a in valid if a.is_final] or valid)
        else:
            file.count_flaw(f"Left out, texts {item[0].verdict}")


def _agreed(file: LabelledFile, reader: "_Answers", item: list[Annotation]) -> Iterator[Record]:
    """The answer that most annotators gave. Where answers tie, each is an example."""
    answers: dict[str, list[Record]] = {}
    votes = Counter[str]()
    for annotation in item:
        file.line = annotation.record.line
        records = [Record(file.line, fields) for fields in reader.records(annotation)]
        key = (
            stringify(sorted(stringify(record.fields) for record in records))
            if len(item) > 1
            else ""
        )
        answers.setdefault(key, records)
        votes[key] += 1
    winners = [key for key in votes if votes[key] == max(votes.values())]
    if len(winners) > 1:
        file.count_flaw("Texts whose annotators tie, and that are an example with each answer")
    elif len(votes) > 1:
        file.count_flaw("Texts whose annotators differ, and that have the commonest answer")
    for key in winners:
        yield from answers[key]


class _Answers:
    """Takes from each annotation what the task's kind needs, under the names in `columns`."""

    def __init__(self, file: LabelledFile, annotations: list[Annotation]):
        self._kind, self._key = file.settings.label_format, _LEARNED[file.settings.label_format]
        self._names = {ours: file.configured_column(ours) or ours for ours in file.settings.columns}
        finds_its_text = self._kind == "classify" or "text" in self._names
        self._text = None if finds_its_text else _only_text(annotations)
        valid = [annotation for annotation in annotations if not annotation.verdict]
        asked = [*dict.fromkeys(question for each in valid for question in self._answers(each))]
        # With no question, what is learned stands among the data.
        self._questions = self._chosen(asked, annotations) if file.labelled else asked

    def counts(self, annotation: Annotation) -> bool:
        if annotation.verdict == NOT_ANNOTATED and not self._questions:
            return self._has_named_field(annotation)
        return not annotation.verdict

    def data(self, annotation: Annotation) -> JsonObject:
        """With any field that `columns` names, also among the tool's bookkeeping."""
        stored = {name: value_at(annotation.record.fields, name) for name in self._names.values()}
        data = {name: value for name, value in stored.items() if value is not None}
        data |= annotation.data
        return data | {"text": data.get(self._text)} if self._text else data

    def records(self, annotation: Annotation) -> Iterator[JsonObject]:
        data, name, given = self.data(annotation), self._name, self._answers(annotation)
        answers = [given[question] for question in self._questions if question in given]
        if not self._questions:
            yield data
        elif self._kind in ("classify", "seq2seq"):
            yield data | {name(self._key): answers[0] if answers else None}
        elif self._kind == "relation":
            for relation in annotation.relations:
                ends = {name(end): _essence(relation[end]) for end in ("head", "tail")}
                yield data | ends | {name("label"): relation["label"]}
        elif self._kind == "typing":
            for mention, types in _typed(_in_order(answers)):
                yield data | {name("mention"): mention, name("labels"): types}
        else:
            yield data | {name(self._key): _in_order(answers)}

    def _name(self, ours: str) -> str:
        return self._names.get(ours, ours)

    def _answers(self, annotation: Annotation) -> JsonObject:
        relations = {"relations": annotation.relations} if annotation.relations else {}
        others = {"classify": annotation.labels, "seq2seq": annotation.texts, "relation": relations}
        return others.get(self._kind, annotation.spans)

    def _has_named_field(self, annotation: Annotation) -> bool:
        name = self._names.get(self._key)
        return name is not None and value_at(self.data(annotation), name) not in (None, "")

    def _chosen(self, questions: list[str], annotations: list[Annotation]) -> list[str]:
        """Spans are taken from all questions, and a label or a target from one."""
        takes_one, is_told = self._kind in ("classify", "seq2seq"), self._key in self._names
        named = [name for name in questions if fold(name) == fold(self._name(self._key))]
        if named and (takes_one or is_told):
            return named
        if any(map(self._has_named_field, annotations)):
            return []
        if takes_one and len(questions) > 1:
            raise ValueError(
                f"the annotators answered several questions: {', '.join(questions)}. Say which "
                f"to learn, as in columns.{self._key}={questions[0]}."
            )
        return questions


def _only_text(annotations: list[Annotation]) -> str | None:
    """The name of the data's one text, if it has no usual name."""
    names = {n for a in annotations for n, value in a.data.items() if isinstance(value, str)}
    return names.pop() if len(names) == 1 and {*map(fold, names)}.isdisjoint(TEXT_COLUMNS) else None


def _essence(span: Any) -> JsonObject:
    """Without ids and scores, in which equal answers differ."""
    if not isinstance(span, dict | list | tuple):
        raise ValueError("a relation joins something that is no span of the text.")
    if not isinstance(span, dict):
        return dict(zip(("start", "end", "label"), span, strict=False))
    keys = {"start": START_KEYS, "end": END_KEYS, "text": ["text"], "label": LABEL_KEYS}
    return {ours: span[key] for ours in keys for key in reversed(keys[ours]) if key in span}


def _in_order(answers: list[list[Any]]) -> list[JsonObject]:
    """Their spans, each once, by where they start."""
    spans = (_essence(span) for answer in answers for span in answer)
    distinct = {stringify(span): span for span in spans}
    starts = {key: stringify(span.get("start")).zfill(12) for key, span in distinct.items()}
    return [distinct[key] for key in sorted(distinct, key=lambda key: (starts[key], key))]


def _typed(spans: list[JsonObject]) -> Iterable[tuple[JsonObject, list[Any]]]:
    """Each mention once, with the labels of all the spans at its place."""
    mentions: dict[str, tuple[JsonObject, list[Any]]] = {}
    for span in spans:
        _, types = mentions.setdefault(stringify([span.get("start"), span.get("end")]), (span, []))
        types += label if isinstance(label := span.get("label"), list) else [label]
    return mentions.values()
