"""Reads texts or pairs of texts, each with a `label`, from tables and JSON."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...readers.records import JsonObject
from ...readers.tabular.printed import parse_printed
from ...readers.values import fold, stringify, value_at
from ..files import REJECTED, Example, LabelledFile, Remarks
from ..words import TEXT_COLUMNS, find_words, text_at

LABEL_COLUMNS = tuple("label gold_label labels class category target sentiment score".split())
_FIRST_TEXT_COLUMNS = (
    *("sentence1", "premise", "question1", "text_a", "text1", "question"),
    *(*TEXT_COLUMNS, "review"),
)
_SECOND_TEXT_COLUMNS = ("pair", "sentence2", "hypothesis", "question2", "text_b", "text2")
_PASSAGE_COLUMNS = ("sentence", "passage", "context", "text")  # These may pair with a question.
_NLI_LABELS = {"entailment", "neutral", "contradiction"}
_PRINTED = re.compile(r"""\[(['"]|\]$|\d+\]$)""")  # A range such as [1, 5] does not match.


class _ClassColumns(NamedTuple):
    text: str | None
    pair: str | None
    label: str | None


def read_classes(file: LabelledFile) -> Iterator[Example]:
    if not file.records:
        return
    columns = _choose_columns(file)
    _note_columns(file, columns)
    labels = [
        _label_of(file, fields, columns.label) if file.labelled else ""
        for fields in file.iter_fields()
    ]
    # SNLI and the sets that follow it have a hyphen where their annotators did not agree.
    is_nli = columns.label == "gold_label" or set(map(fold, labels)) - {"", "-"} == _NLI_LABELS
    if {"-1", "0", "1", "2"} <= set(labels) and "-2" not in labels:
        file.note('The label -1 is a class. If it stands for none, set relabel: {-1: ""}.')

    for fields, label in zip(file.iter_fields(), labels, strict=True):
        example: Example = {"text": text_at(fields, columns.text)}
        if columns.pair:
            example["pair"] = text_at(fields, columns.pair)
        if not file.labelled:
            yield example
        elif not label or (is_nli and label == "-"):
            file.count_flaw("Left out, with no label")
        elif not "".join(example.values()).strip():
            file.count_flaw("Left out, with no text")
        elif fields.get(REJECTED):
            opposite = file.label(f"not {stringify(value_at(fields, columns.label or ''))}")
            yield example | {"label": label, REJECTED: (opposite, file.location)}
        else:
            yield example | {"label": label}


def resolve_rejections(examples: list[Example], remarks: Remarks) -> Iterator[Example]:
    """If annotators judged only one label, "not X" is a second class. Otherwise it is no class."""
    is_binary = len({example["label"] for example in examples}) == 1
    for example in examples:
        if REJECTED not in example:
            yield example
            continue
        opposite, location = example.pop(REJECTED)
        if is_binary:
            yield example | {"label": opposite}
        else:
            remarks.count("Left out, with a rejected label and no other", location)


def _label_of(file: LabelledFile, fields: JsonObject, column: str | None) -> str:
    """The label may be in a printed list, which is how pandas saves doccano's exports."""
    value = value_at(fields, column or "")
    if isinstance(value, str) and _PRINTED.match(value) and value not in file.settings.relabel:
        value = parse_printed(value)
    return file.label(value)


def _note_columns(file: LabelledFile, columns: _ClassColumns) -> None:
    if file.records[0].fields.keys() <= {"text", "pair", "label", REJECTED}:
        return
    used = columns if file.labelled else columns._replace(label=None)
    listed = ", ".join(f"{role} is {name!r}" for role, name in used._asdict().items() if name)
    file.note(f"Columns: {listed} (columns).")


def _choose_columns(file: LabelledFile) -> _ClassColumns:
    """Goes by the columns' names, and guesses from their content where that is not enough."""
    text = file.column("text", _FIRST_TEXT_COLUMNS, required=False)
    label = file.column("label", LABEL_COLUMNS, required=False)
    is_question = fold(text or "") == "question" and "text" not in file.settings.columns
    pair_names = _SECOND_TEXT_COLUMNS + _PASSAGE_COLUMNS if is_question else _SECOND_TEXT_COLUMNS
    pair = file.column("pair", pair_names, required=False)
    if pair == text:
        pair = None
    if text and (label or not file.labelled):
        return _ClassColumns(text, pair, label)

    rows = [record.fields for record in file.records]
    unassigned = {
        name: ["" if row.get(name) is None else stringify(row[name]).strip() for row in rows]
        for name in rows[0]
        if name not in (text, pair, label, REJECTED)
    }
    if not text:
        wordy = _wordy_columns(unassigned)
        if len(wordy) in (1, 2):
            text = wordy[0]
        if len(wordy) == 2:
            pair = pair or wordy[1]
    text = text or file.column("text", TEXT_COLUMNS)
    others = {name: cells for name, cells in unassigned.items() if name not in (text, pair)}
    label = label or _guess_label_column(others)
    label = label or file.column("label", LABEL_COLUMNS, required=file.labelled)
    return _ClassColumns(text, pair, label)


def _wordy_columns(columns: dict[str, list[str]]) -> list[str]:
    """Those with over a third as many words as the wordiest, preferring mostly distinct cells."""
    word_counts = {
        name: sum(cell[start].isalpha() for cell in cells[:200] for start, _ in find_words(cell))
        for name, cells in columns.items()
    }
    max_count = max(word_counts.values(), default=0)
    wordy = [name for name, count in word_counts.items() if 3 * count > max_count]
    varied = [name for name in wordy if 2 * len(set(columns[name])) > len(columns[name])]
    return varied or wordy


def _guess_label_column(columns: dict[str, list[str]]) -> str | None:
    """Takes the only filled column. In a table with no header, it takes that of fewest values."""

    def rank(name: str) -> tuple[bool, int]:
        distinct_count = len(set(columns[name]))
        is_constant = distinct_count == 1
        return is_constant, distinct_count

    filled = [name for name, cells in columns.items() if 10 * cells.count("") < len(cells)]
    if len(filled) == 1 or all(map(str.isdecimal, filled)):
        return min(filled, key=rank, default=None)
    return None
