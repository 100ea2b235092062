"""Texts or pairs of texts, each with a `label`, from tables and JSON."""

import re
from collections.abc import Iterator
from typing import Any

from ..readers.fields import fold, stringify, value_at
from ..readers.tabular.printed import parse_printed
from .files import REJECTED, Example, LabelledFile, Remarks
from .words import TEXT_COLUMNS, find_words, text_at

_FIRSTS = (
    "sentence1",
    "premise",
    "question1",
    "text_a",
    "text1",
    "question",
    *TEXT_COLUMNS,
    "review",
)
_PASSAGES = ("sentence", "passage", "context", "text")  # that go with a question
_SECONDS = ("pair", "sentence2", "hypothesis", "question2", "text_b", "text2")
LABEL_COLUMNS = (
    "label",
    "gold_label",
    "labels",
    "class",
    "category",
    "target",
    "sentiment",
    "score",
)
_INFERENCES = {"entailment", "neutral", "contradiction"}
_PRINTED = re.compile(r"""\[(['"]|\]$|\d+\]$)""")  # which a range such as [1, 5] is not


def read_classes(file: LabelledFile) -> Iterator[Example]:
    if not file.records:
        return
    text, pair, label = _columns(file)
    if not {*file.records[0].fields} <= {"text", "pair", "label", REJECTED}:
        chosen = {"text": text, "pair": pair, "label": file.labelled and label}
        listed = ", ".join(f"{ours} is {name!r}" for ours, name in chosen.items() if name)
        file.note(f"Columns: {listed} (columns).")
    labels = [_label(file, fields, label) if file.labelled else "" for fields in file.iter_fields()]
    # SNLI and the sets that follow it have a hyphen where their annotators did not agree.
    is_inference = label == "gold_label" or {*map(fold, labels)} - {"", "-"} == _INFERENCES
    if {"-1", "0", "1", "2"} <= {*labels} and "-2" not in labels:
        file.note('The label -1 is a class. If it stands for none, set relabel: {-1: ""}.')
    for fields, found in zip(file.iter_fields(), labels, strict=True):
        example: Example = {"text": text_at(fields, text)}
        example |= {"pair": text_at(fields, pair)} if pair else {}
        if not file.labelled:
            yield example
        elif not found or (is_inference and found == "-"):
            file.count_flaw("Left out, with no label")
        elif not "".join(example.values()).strip():
            file.count_flaw("Left out, with no text")
        elif fields.get(REJECTED):
            opposite = file.label(f"not {stringify(value_at(fields, label or ''))}")
            yield example | {"label": found, REJECTED: (opposite, file.location)}
        else:
            yield example | {"label": found}


def resolve_rejections(examples: list[Example], remarks: Remarks) -> Iterator[Example]:
    """If one label was asked about, its rejection is a class. Among several, it names none."""
    is_binary = len({example["label"] for example in examples}) == 1
    for example in examples:
        if REJECTED not in example:
            yield example
            continue
        opposite, place = example.pop(REJECTED)
        if is_binary:
            yield example | {"label": opposite}
        else:
            remarks.count("Left out, with a rejected label and no other", place)


def _label(file: LabelledFile, fields: dict[str, Any], name: str | None) -> str:
    """A cell may have it in a printed list, as pandas saves doccano's."""
    value = value_at(fields, name or "")
    is_printed = (
        isinstance(value, str) and _PRINTED.match(value) and value not in file.settings.relabel
    )
    return file.label(parse_printed(value) if is_printed else value)


def _columns(file: LabelledFile) -> tuple[str, str | None, str | None]:
    """Where names do not tell, the texts are the wordy columns, and the label has fewest values."""
    text, label = file.column("text", _FIRSTS, False), file.column("label", LABEL_COLUMNS, False)
    asks = fold(text or "") == "question" and "text" not in file.settings.columns
    pair = file.column("pair", _SECONDS + _PASSAGES * asks, False)
    pair = None if pair == text else pair
    if text and (label or not file.labelled):
        return text, pair, label
    rows = [record.fields for record in file.records]
    values = {
        name: ["" if row.get(name) is None else stringify(row[name]).strip() for row in rows]
        for name in rows[0]
        if name not in (text, pair, label, REJECTED)
    }
    sizes = {
        name: sum(cell[start].isalpha() for cell in own[:200] for start, _ in find_words(cell))
        for name, own in values.items()
    }
    wordy = [name for name in sizes if sizes[name] and 3 * sizes[name] > max(sizes.values())]
    wordy = [name for name in wordy if 2 * len({*values[name]}) > len(rows)] or wordy
    if not text and len(wordy) in (1, 2):
        text, pair = wordy[0], pair or [*wordy, None][1]
    text = text or file.column("text", TEXT_COLUMNS)
    rest = [
        n for n, own in values.items() if n not in (text, pair) and 10 * own.count("") < len(own)
    ]
    if not label and rest and (len(rest) == 1 or all(map(str.isdecimal, rest))):
        label = min(rest, key=lambda n: (len({*values[n]}) == 1, len({*values[n]})))
    label = label or file.column("label", LABEL_COLUMNS, file.labelled)
    return str(text), pair, label
