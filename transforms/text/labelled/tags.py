"""Texts with `words`, and either labelled `spans` or one of the `tags` for each word."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..readers.fields import spell
from .conll import CONLLU, Sentence, cells_in, is_conllu, sentences_in
from .files import Example, LabelledFile
from .words import TEXTS, WORDS, Span, checked_span, find_words, joined, list_at, text_at

OUTSIDE = "O"
_CHUNK_TAG = re.compile(r"O|[BIESLUM](-.+)?")
_TAGS = ("tags", "ner_tags", "labels", "ner", "upos", "pos_tags")
_SPANS = ("spans", "entities", "ents", "labels", "label")


def read_tags(file: LabelledFile) -> Iterator[Example]:
    has_records = file.is_json or (file.is_table and not re.search(r"(?i)\.t(sv|ab)\b", file.path))
    examples = [*(_of_records if has_records else _of_columns)(file)]
    tags = {tag for example in examples for tag in example.get("tags", ())}
    if all(map(_CHUNK_TAG.fullmatch, tags)):
        for example in (example for example in examples if "tags" in example):
            example["spans"] = spans_of(example.pop("tags"), example["words"])
    elif OUTSIDE in tags and any(tag.startswith(("B-", "I-")) for tag in tags):
        odd = min(tag for tag in tags if not _CHUNK_TAG.fullmatch(tag))
        file.line = 0
        raise ValueError(f"the tag {odd!r} is neither O nor like B-PER. Mend it, or set relabel.")
    return iter(examples)


def spans_of(tags: Sequence[str], words: Sequence[Span]) -> list[list[Any]]:
    """As `conlleval` reads IOB1, IOB2 and IOBES: an I- that follows no B- starts a span."""
    spans, open_label = list[list[Any]](), None
    for tag, (start, end) in zip(tags, words, strict=True):
        edge, label = tag[0], tag[2:] or "entity"
        if edge in "IELM" and label == open_label:
            spans[-1][1] = end
        elif tag != OUTSIDE:
            spans.append([start, end, label])
        open_label = label if edge in "BIM" else None
    return spans


def tags_of(example: Example) -> list[str]:
    """In IOB2. Of spans that overlap, the first and longest has the words."""
    if "tags" in example:
        return example["tags"]
    words, tags = example["words"], [OUTSIDE] * len(example["words"])
    for start, end, label in sorted(example["spans"], key=lambda span: (span[0], -span[1])):
        own = [at for at, word in enumerate(words) if word[0] < end and start < word[1]]
        for at in own if all(tags[at] == OUTSIDE for at in own) else ():
            tags[at] = f"{'B' if at == own[0] else 'I'}-{label}"
    return tags


def _tagged(file: LabelledFile, words: list[Any], tags: list[Any]) -> Example:
    example = joined([*map(spell, words)])
    if not file.labelled:
        return example
    if len(words) != len(tags) or not all(own := [*map(file.label, tags)]):
        raise ValueError(f"there are {len(words)} words, and not a tag for each.")
    return example | {"tags": own}


def _of_columns(file: LabelledFile) -> Iterator[Example]:
    if not (sentences := [*sentences_in(file)]):
        return
    if has_ids := all(re.fullmatch(r"1|1-\d+|0\.\d+", own.rows[0][0]) for own in sentences):
        sentences = [own.words() for own in sentences]
    word = _told(file, "words", int(has_ids and len(sentences[0].rows[0]) > 1 + file.labelled))
    tag = _told(file, "tags", _tag_column(sentences, word)) if file.labelled else word
    if file.labelled and len(sentences[0].rows[0]) > 2 and "tags" not in file.how.columns:
        file.note(f"The words are in column {word + 1}, and the tags in {tag + 1} (columns).")
    for own in sentences:
        file.line = own.lines[0]
        yield _tagged(file, cells_in(file, own, word), cells_in(file, own, tag))


def _told(file: LabelledFile, ours: str, otherwise: int) -> int:
    if (told := file.how.columns.get(ours, "").lower()) in CONLLU:
        return CONLLU.index(told)
    if told and not (told.isdecimal() and int(told)):
        raise ValueError(f"columns.{ours} must be a number from 1, or a name such as xpos.")
    return int(told) - 1 if told else otherwise


def _tag_column(sentences: list[Sentence], word: int) -> int:
    """Parts of speech in CoNLL-U. Otherwise the last column that has chunks, or else the last."""
    if is_conllu(sentences[0]):
        return CONLLU.index("upos")
    rows = [row for sentence in sentences[:500] for row in sentence.rows]
    columns = range(word + 1, max(word + 2, min(map(len, rows))))
    shares = {n: sum(bool(_CHUNK_TAG.fullmatch(r[n])) for r in rows if r[n:]) for n in columns}
    return max((n for n in columns if shares[n] > 0.9 * len(rows)), default=columns[-1])


def _of_records(file: LabelledFile) -> Iterator[Example]:
    words = None if {"spans", "text"} & {*file.how.columns} else file.column("words", WORDS, False)
    if words and not (
        file.column("text", TEXTS, False) and file.column("spans", _SPANS[:3], False)
    ):
        tags = file.column("tags", _TAGS, file.labelled)
        yield from (_tagged(file, list_at(r, words), list_at(r, tags)) for r in file.each())
        return
    text, spans = file.column("text", TEXTS), file.column("spans", _SPANS, file.labelled)
    for fields in file.each():
        example: Example = {"text": (own := text_at(fields, text)), "words": find_words(own)}
        if file.labelled:
            example["spans"] = [*_spans(file, own, list_at(fields, spans))]
            if sorted(example["spans"]) != spans_of(tags_of(example), example["words"]):
                file.flaw("Texts with a span that cuts a word or meets another, and is never found")
        yield example


def _spans(file: LabelledFile, text: str, given: list[Any]) -> Iterator[list[Any]]:
    for span in given:
        start, end = checked_span(span, len(text))
        if isinstance(span, dict):
            label = next((span[k] for k in ("label", "type", "tag", "entity") if k in span), None)
        else:
            label = span[2] if len(span) > 2 else None
        part = text[start:end]  # white space at its ends is no part of it
        start, end = end - len(part.lstrip()), start + len(part.rstrip())
        if (label := file.label(label) or "entity") != OUTSIDE:
            yield [start, end, label]
