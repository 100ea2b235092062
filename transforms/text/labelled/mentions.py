"""Texts with the spans of their `mentions`: two with a `label`, or one with `labels`."""

import re
from collections.abc import Iterator
from typing import Any

from ..offsets import Mark, Offsets
from ..readers.fields import stringify, value_at
from ..readers.tabular.printed import parse_printed
from .files import Example, LabelledFile
from .marks import END_KEYS, START_KEYS, infer_offsets, parse_mark, require_span, span_of_words
from .words import TEXT_COLUMNS, WORD_COLUMNS, Span, find_words, joined, list_at, text_at

_MARKED = re.compile(r"\[\[(.+?)\]\]|<<(.+?)>>", re.DOTALL)
_AROUND = "left_context_token", "mention_span", "right_context_token"


def read_relations(file: LabelledFile) -> Iterator[Example]:
    label = file.column("label", ("label", "relation"), file.labelled)
    ends = {"head": ("head", "h", "subject"), "tail": ("tail", "t", "object")}
    for fields, example in _mentioning(file, ends):
        if not file.labelled:
            yield example
        elif found := file.label(value_at(fields, label or "")):
            yield example | {"label": found}
        else:
            file.count_flaw("Left out, with no label")


def read_types(file: LabelledFile) -> Iterator[Example]:
    labels = file.column("labels", ("labels", "types", "y_str", "label"), file.labelled)
    for fields, example in _mentioning(file, {"mention": ("mention", "span")}):
        types = {*map(file.label, list_at(fields, labels, r"[,;|]"))} - {""}
        yield example | ({"labels": sorted(types)} if file.labelled else {})


def marked(text: str, count: int) -> Example:
    """From a text that has its mention as [[so]], and a tail as <<so>>."""
    spans, lost = dict[int, list[Span]](), 0
    for match in _MARKED.finditer(text):
        own = match.start() - lost, match.end() - (lost := lost + 4)
        spans.setdefault(match.lastindex or 0, []).append(own)
    if [len(spans.get(n, ())) for n in (1, 2)] != [1, count - 1]:
        what = (
            "one mention as [[so]]" if count == 1 else "the head as [[so]] and the tail as <<so>>"
        )
        raise ValueError(f"the text must mark {what}, or come with their offsets.")
    mentions = [spans[n + 1][0] for n in range(count)]
    return {"text": _MARKED.sub(r"\1\2", text), "mentions": mentions}


def _mentioning(
    file: LabelledFile, wanted: dict[str, tuple[str, ...]]
) -> Iterator[tuple[dict[str, Any], Example]]:
    """Offsets count characters, or words where the record has a list of those."""
    if file.column("mention", _AROUND[1:2], False) == _AROUND[1]:  # as Open Entity has it
        for fields in file.iter_fields():
            whole = joined([text_at(fields, name) for name in _AROUND])
            yield fields, {"text": whole["text"], "mentions": [whole["words"][1]]}
        return
    words = file.column("words", WORD_COLUMNS, False)
    text = None if words else file.column("text", TEXT_COLUMNS)
    names = [file.column(ours, usual, False) for ours, usual in wanted.items()]
    read = []
    for fields in file.iter_fields():
        example = joined([*map(stringify, list_at(fields, words))]) if words else None
        example = example or {"text": text_at(fields, text)}
        has_mentions = all(names) or (len(names) == 1 and "start" in fields)
        given = [_given(file, fields, name, example["text"]) for name in names if has_mentions]
        read.append((example, given))
    marks = [each for _, given in read for each in given if isinstance(each, Mark)]
    offsets = infer_offsets(file, [] if words else marks)
    for fields, (example, given) in zip(file.iter_fields(), read, strict=True):
        spans = list[Span]()
        for each in given:
            is_name = isinstance(each, str)
            spans.append(
                _place(file, each, example["text"], spans)
                if is_name
                else _span(file, each, example, offsets)
            )
        yield (
            fields,
            example | {"mentions": spans} if given else marked(example["text"], len(names)),
        )


def _given(file: LabelledFile, fields: dict[str, Any], name: str | None, text: str) -> Mark | str:
    """A mention's offsets, or its name where the record has no offsets."""
    given = value_at(fields, name) if name else None
    if isinstance(given, str | None):
        # Offsets may stand beside the name, as `head_start` or as `start`.
        for prefix in (f"{name}_", "") if file.settings.label_format == "typing" else (f"{name}_",):
            beside = {key: fields.get(prefix + key) for key in (*START_KEYS, *END_KEYS)}
            beside = {key: value for key, value in beside.items() if value not in (None, "")}
            if beside.keys() & START_KEYS and beside.keys() & END_KEYS:
                return parse_mark(file, beside | {"text": given}, text)
        if given and given in text:
            return given
    match given := parse_printed(given):
        case [str(), _, [[int(), *_] as places, *_]]:  # FewRel lists the words of each mention
            given = [places[0], places[0] + len(places)]
        case {"pos": [start, end, *_]}:
            given = given | {"start": start, "end": end}
    return parse_mark(file, given, text)


def _place(file: LabelledFile, name: Any, text: str, taken: list[Span]) -> Span:
    """The first that is whole words, and no other mention's, if there is such a place."""
    edges = {edge for word in find_words(text) for edge in word}
    places = [match.span() for match in re.finditer(re.escape(name), text)]
    places = [place for place in places if edges.issuperset(place)] or places
    places = [(a, b) for a, b in places if all(b <= c or d <= a for c, d in taken)] or places
    if len(places) > 1:
        file.count_flaw(
            "Mentions without offsets that occur again, and were taken at their first place"
        )
    return places[0]


def _span(file: LabelledFile, mark: Mark, example: Example, offsets: Offsets) -> Span:
    if "words" in example and (span := span_of_words(mark, example["words"])):
        return span
    if "words" in example and not mark.quote:
        size = len(example["words"])
        raise ValueError(
            f"[{mark.start}, {mark.end}] is no start and end within the text's {size} words."
        )
    return require_span(file, Offsets([mark]) if "words" in example else offsets, mark)
