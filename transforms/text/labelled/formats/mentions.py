"""Reads texts with the spans of their `mentions`: two with a `label`, or one with `labels`."""

import re
from collections.abc import Iterator

from ...offsets import Mark, Offsets
from ...readers.records import JsonObject
from ...readers.tabular.printed import parse_printed
from ...readers.values import stringify, value_at
from ..files import Example, LabelledFile
from ..marks import END_KEYS, START_KEYS, infer_offsets, parse_mark, require_span, span_of_words
from ..words import (
    TEXT_COLUMNS,
    WORD_COLUMNS,
    Span,
    example_from_words,
    find_words,
    list_at,
    text_at,
)

_INLINE_MENTION = re.compile(r"\[\[(?P<head>.+?)\]\]|<<(?P<tail>.+?)>>", re.DOTALL)
_MARKER_LENGTH = len("[[]]")
_OPEN_ENTITY_COLUMNS = ("left_context_token", "mention_span", "right_context_token")
# These give the usual names of each mention's column.
_RELATION_COLUMNS = {"head": ("head", "h", "subject"), "tail": ("tail", "t", "object")}
_TYPING_COLUMNS = {"mention": ("mention", "span")}


def read_relations(file: LabelledFile) -> Iterator[Example]:
    label_column = file.column("label", ("label", "relation"), required=file.labelled)
    for fields, example in _read_mentions(file, _RELATION_COLUMNS):
        if not file.labelled:
            yield example
        elif label := file.label(value_at(fields, label_column or "")):
            yield example | {"label": label}
        else:
            file.count_flaw("Left out, with no label")


def read_types(file: LabelledFile) -> Iterator[Example]:
    column = file.column("labels", ("labels", "types", "y_str", "label"), required=file.labelled)
    for fields, example in _read_mentions(file, _TYPING_COLUMNS):
        types = set(map(file.label, list_at(fields, column, separator=r"[,;|]"))) - {""}
        if file.labelled:
            example["labels"] = sorted(types)
        yield example


def parse_marked_text(text: str, count: int) -> Example:
    """Parses a text that marks `count` mentions: the first as [[so]], and a second as <<so>>."""
    heads: list[Span] = []
    tails: list[Span] = []
    removed = 0
    for match in _INLINE_MENTION.finditer(text):
        start = match.start() - removed
        removed += _MARKER_LENGTH
        spans = heads if match["head"] else tails
        spans.append((start, match.end() - removed))
    if len(heads) != 1 or len(tails) != count - 1:
        expected = (
            "one mention as [[so]]" if count == 1 else "the head as [[so]] and the tail as <<so>>"
        )
        raise ValueError(f"the text must mark {expected}, or come with their offsets.")
    return {"text": _INLINE_MENTION.sub(r"\g<head>\g<tail>", text), "mentions": heads + tails}


def _read_mentions(
    file: LabelledFile, usual_columns: dict[str, tuple[str, ...]]
) -> Iterator[tuple[JsonObject, Example]]:
    """Yields each record with its example. Offsets count words if the record has a list of them."""
    if file.column("mention", ["mention_span"], required=False) == "mention_span":
        yield from _read_open_entity(file)
        return
    words_column = file.column("words", WORD_COLUMNS, required=False)
    text_column = None if words_column else file.column("text", TEXT_COLUMNS)
    columns = [file.column(role, names, required=False) for role, names in usual_columns.items()]

    # All the marks must be read before any can be placed, since they share one convention.
    pending: list[tuple[Example, list[Mark | str]]] = []
    for fields in file.iter_fields():
        if words_column:
            example = example_from_words(list(map(stringify, list_at(fields, words_column))))
        else:
            example = {"text": text_at(fields, text_column)}
        mentions = []
        if all(columns) or (len(columns) == 1 and "start" in fields):
            mentions = [_parse_mention(file, fields, column, example["text"]) for column in columns]
        pending.append((example, mentions))
    marks = [mark for _, mentions in pending for mark in mentions if isinstance(mark, Mark)]
    offsets = infer_offsets(file, [] if words_column else marks)

    for fields, (example, mentions) in zip(file.iter_fields(), pending, strict=True):
        if not mentions:
            yield fields, parse_marked_text(example["text"], count=len(columns))
            continue
        spans: list[Span] = []
        for mention in mentions:
            if isinstance(mention, str):
                spans.append(_find_name(file, mention, example["text"], taken=spans))
            else:
                spans.append(_place_mark(file, mention, example, offsets))
        yield fields, example | {"mentions": spans}


def _read_open_entity(file: LabelledFile) -> Iterator[tuple[JsonObject, Example]]:
    for fields in file.iter_fields():
        parts = example_from_words([text_at(fields, column) for column in _OPEN_ENTITY_COLUMNS])
        _, mention, _ = parts["words"]
        yield fields, {"text": parts["text"], "mentions": [mention]}


def _parse_mention(
    file: LabelledFile, fields: JsonObject, column: str | None, text: str
) -> Mark | str:
    """Returns a mention's offsets, or its name if the record has no offsets."""
    value = value_at(fields, column) if column else None
    if isinstance(value, str | None):
        if span := _offsets_beside(file, fields, column):
            return parse_mark(file, span | {"text": value}, text)
        if value and value in text:
            return value
    span = parse_printed(value)
    match span:
        case [str(), _, [[int(), *_] as word_indices, *_]]:  # FewRel lists a mention's words.
            span = [word_indices[0], word_indices[0] + len(word_indices)]
        case {"pos": [start, end, *_]}:
            span = span | {"start": start, "end": end}
    return parse_mark(file, span, text)


def _offsets_beside(
    file: LabelledFile, fields: JsonObject, column: str | None
) -> JsonObject | None:
    """Finds offsets in columns of their own, such as `head_start`, or `start` in typing."""
    prefixes = [f"{column}_"]
    if file.settings.label_format == "typing":
        prefixes.append("")
    for prefix in prefixes:
        values = {key: fields.get(prefix + key) for key in (*START_KEYS, *END_KEYS)}
        span = {key: value for key, value in values.items() if value not in (None, "")}
        if span.keys() & START_KEYS and span.keys() & END_KEYS:
            return span
    return None


def _find_name(file: LabelledFile, name: str, text: str, taken: list[Span]) -> Span:
    """Takes the first match, preferring those that are whole words and overlap no other mention."""

    def is_free(span: Span) -> bool:
        return all(span[1] <= start or end <= span[0] for start, end in taken)

    word_edges = {edge for word in find_words(text) for edge in word}
    spans = [match.span() for match in re.finditer(re.escape(name), text)]
    spans = [span for span in spans if word_edges.issuperset(span)] or spans
    spans = [span for span in spans if is_free(span)] or spans
    if len(spans) > 1:
        file.count_flaw(
            "Mentions without offsets that occur again, and were taken at their first place"
        )
    return spans[0]


def _place_mark(file: LabelledFile, mark: Mark, example: Example, offsets: Offsets) -> Span:
    if "words" not in example:
        return require_span(file, offsets, mark)
    if span := span_of_words(mark, example["words"]):
        return span
    if not mark.quote:
        word_count = len(example["words"])
        raise ValueError(
            f"[{mark.start}, {mark.end}] is not a span within the text's {word_count} words."
        )
    # The quote may show that the offsets count characters after all.
    return require_span(file, Offsets([mark]), mark)
