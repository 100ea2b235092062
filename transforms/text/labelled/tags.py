"""Texts with `words`, and either labelled `spans` or one of the `tags` for each word."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from ..offsets import Mark, Offsets
from ..readers.fields import fold, stringify, value_at
from .conll import CONLLU_COLUMNS, Sentence, column_cells, is_conllu, read_sentences
from .files import Example, LabelledFile, Record
from .marks import LABEL_KEYS, infer_offsets, parse_mark, require_span
from .words import TEXT_COLUMNS, WORD_COLUMNS, Span, find_words, joined, list_at, text_at

OUTSIDE = "O"
CHUNK_TAG = re.compile(r"O|[BIESLUM](-.+)?")
# A space may stand within an entity's type, as in B-FIRST NAME.
_SEVERAL_TAGS = re.compile(r"(?![BIESLUM]-).* |.* (O|[BIESLUM]-\S+)( |$)")
_TAGS = ("tags", "ner_tags", "labels", "ner", "upos", "pos_tags", "tag", "label")
_SENTENCES = ("sentence_id", "sent_id", "sentence #", "sentence")
_SPANS = ("spans", "entities", "ents", "labels", "label")


def read_tags(file: LabelledFile) -> Iterator[Example]:
    has_records = file.is_json or (file.is_table and not re.search(r"(?i)\.t(sv|ab)\b", file.path))
    header = 0 if has_records else _header(file)
    has_records |= header > 0 and any(" " in row.strip() for row in file.lines[header:][:200])
    examples = [*(_of_records(file) if has_records else _of_columns(file, header))]
    lines = [example.pop("line", 0) for example in examples]
    tags = {tag for example in examples for tag in example.get("tags", ())}
    if not (odd := {tag for tag in tags if not CHUNK_TAG.fullmatch(tag)}):
        for example in (example for example in examples if "tags" in example):
            example["spans"] = spans_of(example.pop("tags"), example["words"])
    elif OUTSIDE in tags and any(tag.startswith(("B-", "I-")) for tag in tags):
        found = zip(lines, examples, strict=True)
        file.line, tag = next((n, tag) for n, own in found for tag in own["tags"] if tag in odd)
        raise ValueError(f"the tag {tag!r} is neither O nor like B-PER. Mend it, or set relabel.")
    elif OUTSIDE in tags or all(map(str.isdecimal, tags)):
        file.note(
            "The tags are not like B-PER, so they are scored by accuracy. If they stand for "
            f"entities, name them with relabel, as in {{{min(odd)}: I-PER}}."
        )
    return iter(examples)


def _header(file: LabelledFile) -> int:
    """The number of the line that names the columns, or 0."""
    if file.settings.header is not None:
        return file.settings.header
    names = {*map(fold, "".join(file.lines[:1]).split("\t"))}
    known = {*map(fold, ("id", *_TAGS, *_SPANS))}
    return int(bool(names & {*WORD_COLUMNS, *TEXT_COLUMNS}) and bool(names & known))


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


def _tag(file: LabelledFile, value: Any) -> str:
    """`relabel` may name a whole tag, or the PER of B-PER and I-PER."""
    tag, relabel = file.label(value), file.settings.relabel
    if (
        stringify(value).strip() in relabel
        or not CHUNK_TAG.fullmatch(tag)
        or tag[2:] not in relabel
    ):
        return tag
    return OUTSIDE if relabel[tag[2:]] == OUTSIDE else tag[:2] + relabel[tag[2:]]


def _tagged(file: LabelledFile, words: list[Any], tags: list[Any]) -> Example:
    example = joined([*map(stringify, words)])
    if not file.labelled:
        return example
    if len(words) != len(tags) or not all(own := [_tag(file, tag) for tag in tags]):
        raise ValueError(f"there are {len(words)} words, and not a tag for each.")
    if spaced := [tag for tag in map(stringify, tags) if _SEVERAL_TAGS.match(file.label(tag))]:
        raise ValueError(f"{spaced[0][:50]!r} is no single tag. Check columns, or set relabel.")
    return example | {"tags": own, "line": file.line}


def _of_columns(file: LabelledFile, header: int) -> Iterator[Example]:
    if not (sentences := [*read_sentences(file, header)]):
        return
    if has_ids := all(re.fullmatch(r"1|1-\d+|0\.\d+", own.rows[0][0]) for own in sentences):
        sentences = [own.words() for own in sentences]
    word = _told(file, "words", int(has_ids and len(sentences[0].rows[0]) > 1 + file.labelled))
    tag = _told(file, "tags", _tag_column(sentences, word)) if file.labelled else word
    if file.labelled and len(sentences[0].rows[0]) > 2 and "tags" not in file.settings.columns:
        file.note(f"The words are in column {word + 1}, and the tags in {tag + 1} (columns).")
    for own in sentences:
        file.line = own.lines[0]
        yield _tagged(file, column_cells(file, own, word), column_cells(file, own, tag))


def _told(file: LabelledFile, ours: str, otherwise: int) -> int:
    if (told := file.settings.columns.get(ours, "").lower()) in CONLLU_COLUMNS:
        return CONLLU_COLUMNS.index(told)
    if told and not (told.isdecimal() and int(told)):
        raise ValueError(f"columns.{ours} must be a number from 1, or a name such as xpos.")
    return int(told) - 1 if told else otherwise


def _tag_column(sentences: list[Sentence], word: int) -> int:
    """Parts of speech in CoNLL-U. Otherwise the last column that has chunks, or else the last."""
    if is_conllu(sentences[0]):
        return CONLLU_COLUMNS.index("upos")
    rows = [row for sentence in sentences[:500] for row in sentence.rows]
    columns = range(word + 1, max(word + 2, min(map(len, rows))))
    shares = {n: sum(bool(CHUNK_TAG.fullmatch(r[n])) for r in rows if r[n:]) for n in columns}
    return max((n for n in columns if shares[n] > 0.9 * len(rows)), default=columns[-1])


def _of_records(file: LabelledFile) -> Iterator[Example]:
    words = (
        None
        if {"spans", "text"} & {*file.settings.columns}
        else file.column("words", WORD_COLUMNS, False)
    )
    has_spans = file.column("text", TEXT_COLUMNS, False) and file.column("spans", _SPANS[:3], False)
    if words and not has_spans:
        tags = file.column("tags", _TAGS, file.labelled)
        if len(file.records) > 1 and all(_is_word(value_at(r.fields, words)) for r in file.records):
            yield from _of_words(file, words, tags)
        else:
            yield from _of_lists(file, words, tags)
        return
    text, spans = file.column("text", TEXT_COLUMNS), file.column("spans", _SPANS, file.labelled)
    listed = [_marked(file, fields, text, spans) for fields in file.iter_fields()]
    offsets = infer_offsets(file, [mark for marks in listed for mark, _ in marks])
    for fields, marks in zip(file.iter_fields(), listed, strict=True):
        example: Example = {"text": (own := text_at(fields, text)), "words": find_words(own)}
        if file.labelled:
            example["spans"] = [*_spans(file, marks, offsets)]
            if cuts := _edges_within_words(example):
                example["cuts"] = cuts
            if any(a[1] > b[0] for a, b in pairwise(sorted(example["spans"]))):
                file.count_flaw("Texts with a span that meets another, and is never found")
        yield example


def _edges_within_words(example: Example) -> list[int]:
    edges = {edge for span in example["spans"] for edge in span[:2]}
    return sorted(at for at in edges if any(start < at < end for start, end in example["words"]))


def _of_lists(file: LabelledFile, words: str, tags: str | None) -> Iterator[Example]:
    """The hub's test sets have -1 for each tag, which their ClassLabel makes None."""
    for fields in file.iter_fields():
        given = list_at(fields, tags) if file.labelled else []
        if given and all(tag is None for tag in given):
            file.count_flaw("Left out, with no label")
        else:
            yield _tagged(file, list_at(fields, words), given)


def _is_word(value: Any) -> bool:
    return not isinstance(value, list) and " " not in stringify(value).strip()


def _of_words(file: LabelledFile, word: str, tag: str | None) -> Iterator[Example]:
    """A record for each word. A sentence's number may stand only at its first."""
    if not (column := file.column("sentence", _SENTENCES, False)):
        raise ValueError("each record has one word, and no field sentence_id says whose it is.")
    sentences, current = list[list[Record]](), None
    for record in file.records:
        if (number := text_at(record.fields, column) or current) != current or not sentences:
            sentences.append([])
        sentences[-1].append(record)
        current = number
    for own in sentences:
        file.line = own[0].line
        words, tags = ([text_at(record.fields, name) for record in own] for name in (word, tag))
        yield _tagged(file, words, tags)


def _marked(
    file: LabelledFile, fields: dict[str, Any], text: str | None, spans: str | None
) -> list[tuple[Mark, Any]]:
    """Each span of a record, with each of its labels."""
    marks = []
    for span in list_at(fields, spans) if file.labelled else ():
        mark = parse_mark(file, span, text_at(fields, text))
        if isinstance(span, dict):
            label = next((span[k] for k in LABEL_KEYS if k in span), None)
        else:
            label = span[2] if len(span) > 2 else None
        marks += [
            (mark, each) for each in (label if label and isinstance(label, list) else [label])
        ]
    return marks


def _spans(
    file: LabelledFile, marks: list[tuple[Mark, Any]], offsets: Offsets
) -> Iterator[list[Any]]:
    for mark, label in marks:
        text, (start, end) = mark.text, require_span(file, offsets, mark)
        part = text[start:end]  # white space at its ends is no part of it
        start, end = end - len(part.lstrip()), start + len(part.rstrip())
        if not file.label(label):
            file.count_flaw("Spans with no label, which are called entity")
        if (label := file.label(label) or "entity") != OUTSIDE:
            yield [start, end, label]
