"""Texts or pairs of texts, each with a `label`, from tables and JSON."""

from collections.abc import Iterator

from ..readers.fields import fold, spell, value_at
from .files import Example, LabelledFile
from .words import TEXTS, find_words, text_at

_FIRSTS = ("sentence1", "premise", "question1", "text_a", "text1", "question", *TEXTS, "review")
_PASSAGES = ("sentence", "passage", "context", "text")  # that go with a question
_SECONDS = ("pair", "sentence2", "hypothesis", "question2", "text_b", "text2")
_LABELS = ("label", "gold_label", "labels", "class", "category", "target", "sentiment", "score")


def read_classes(file: LabelledFile) -> Iterator[Example]:
    if not file.records:
        return
    text, pair, label = _columns(file)
    if not {*file.records[0].fields} <= {"text", "pair", "label"}:
        chosen = {"text": text, "pair": pair, "label": file.labelled and label}
        listed = ", ".join(f"{ours} is {name!r}" for ours, name in chosen.items() if name)
        file.note(f"Columns: {listed} (columns).")
    for fields in file.each():
        example = {"text": text_at(fields, text)}
        example |= {"pair": text_at(fields, pair)} if pair else {}
        found = file.label(value_at(fields, label or "")) if file.labelled else ""
        if not file.labelled:
            yield example
        elif not found or (label, found) == ("gold_label", "-"):  # SNLI's mark for no agreement
            file.flaw("Left out, with no label")
        elif not "".join(example.values()).strip():
            file.flaw("Left out, with no text")
        else:
            yield example | {"label": found}


def _columns(file: LabelledFile) -> tuple[str, str | None, str | None]:
    """Where names do not tell, the texts are the wordy columns, and the label has fewest values."""
    text, label = file.column("text", _FIRSTS, False), file.column("label", _LABELS, False)
    asks = fold(text or "") == "question" and "text" not in file.how.columns
    pair = file.column("pair", _SECONDS + _PASSAGES * asks, False)
    pair = None if pair == text else pair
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
    return str(text), pair, label
