"""Texts or pairs of texts, each with a `label`, from tables and JSON."""

from collections.abc import Iterator

from ..readers.fields import spell, value_at
from .files import Example, LabelledFile
from .words import TEXTS, find_words, text_at

_FIRSTS = ("sentence1", "premise", "question1", "text_a", "text1", "question", *TEXTS, "review")
_SECONDS = ("pair", "sentence2", "hypothesis", "question2", "text_b", "text2")
_LABELS = ("label", "gold_label", "labels", "score", "class", "category", "target", "sentiment")


def read_classes(file: LabelledFile) -> Iterator[Example]:
    if not file.records:
        return
    text, pair, label = _columns(file)
    for fields in file.each():
        example = {"text": text_at(fields, text)} | (
            {"pair": text_at(fields, pair)} if pair else {}
        )
        if not file.labelled:
            yield example
        elif not (found := file.label(value_at(fields, label or ""))):
            file.flaw("Left out, with no label")
        elif not "".join(example.values()).strip():
            file.flaw("Left out, with no text")
        else:
            yield example | {"label": found}


def _columns(file: LabelledFile) -> tuple[str, str | None, str | None]:
    """Where names do not tell, the texts are the wordy columns, and the label has fewest values."""
    text, label = file.column("text", _FIRSTS, False), file.column("label", _LABELS, False)
    pair = file.column("pair", _SECONDS + ("sentence",) * (text == "question"), False)
    if text and (label or not file.labelled):
        return text, pair, label
    rows = [record.fields for record in file.records]
    values = {
        name: ["" if row.get(name) is None else spell(row[name]).strip() for row in rows]
        for name in rows[0]
        if name not in (text, pair, label)
    }
    sizes = {
        name: sum(cell[start].isalpha() for cell in own[:200] for start, _ in find_words(cell))
        for name, own in values.items()
    }
    wordy = [name for name in sizes if sizes[name] and 3 * sizes[name] > max(sizes.values())]
    wordy = [name for name in wordy if 2 * len({*values[name]}) > len(rows)] or wordy
    if not text and len(wordy) in (1, 2):
        text, pair = wordy[0], pair or [*wordy, None][1]
    text = text or file.column("text", TEXTS)
    rest = [
        n for n, own in values.items() if n not in (text, pair) and 10 * own.count("") < len(own)
    ]
    if not label and rest and (len(rest) == 1 or all(map(str.isdecimal, rest))):
        label = min(rest, key=lambda n: (len({*values[n]}) == 1, len({*values[n]})))
    label = label or file.column("label", _LABELS, file.labelled)
    chosen = {"text": text, "pair": pair, "label": file.labelled and label}
    file.note(f"Columns: {', '.join(f'{k} is {v!r}' for k, v in chosen.items() if v)} (columns).")
    return str(text), pair, label
