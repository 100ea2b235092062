"""Reads PubTator: `ID|t|title`, `ID|a|abstract`, and then a line for each mention or relation.

A mention's cells are the document's id, a start, an end, the quoted text, a type, and perhaps the
entity's id. A further cell spells out the parts of a composite mention, and is not needed.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ...offsets import Mark, Offsets
from ...readers.registry import suffix_of
from ..files import LabelledFile
from ..marks import infer_offsets, trim_mention
from .documents import AnnotatedDocument, AnnotatedMention, place_quoted

_PASSAGE = re.compile(r"([^|\t]+)\|([ta])\|(.*)")
_TITLE = re.compile(r"\s*[^|\s]+\|t\|")
_ID_SEPARATOR = re.compile(r"[|+]")


class _MentionLine(NamedTuple):
    start: int
    end: int
    quote: str
    entity_type: str
    ids: list[str]
    line: int


@dataclass
class _Article:
    id: str
    line: int
    title: str
    abstract: str | None = None
    mentions: list[_MentionLine] = field(default_factory=list)

    @property
    def text(self) -> str:
        """The offsets count one character between the title and the abstract."""
        return f"{self.title} {self.abstract}" if self.abstract else self.title


def recognises(file: LabelledFile) -> bool:
    if file.is_columnar or file.is_json:
        return False
    if suffix_of(file.path) == ".pubtator":
        return True
    first_line = next((line for line in file.lines if line.strip()), "")
    return bool(_TITLE.match(first_line))


def read_documents(file: LabelledFile) -> list[AnnotatedDocument]:
    articles = _parse_articles(file)
    marks_by_article = [_marks_of(article) for article in articles]
    offsets = infer_offsets(file, [mark for marks in marks_by_article for mark in marks])
    return [
        _place_mentions(file, article, marks, offsets)
        for article, marks in zip(articles, marks_by_article, strict=True)
    ]


def _parse_articles(file: LabelledFile) -> list[_Article]:
    articles: list[_Article] = []
    seen_ids: set[str] = set()
    for line in file.iter_lines():
        if not line.strip():
            continue
        # A spreadsheet pads short lines with tabs. Spaces stay, since the offsets count them.
        passage = _PASSAGE.fullmatch(line.rstrip("\t"))
        if not passage:
            if file.labelled or "\t" not in line:
                _add_annotation(file, articles, line)
            continue
        document_id, part, text = passage[1].strip(), passage[2], passage[3]
        if part == "t":
            if document_id in seen_ids:
                file.count_flaw("Documents that have the id of an earlier one, and are kept")
            seen_ids.add(document_id)
            articles.append(_Article(document_id, file.line, title=text))
            continue
        article = _current_article(articles, document_id)
        if article.abstract is not None:
            raise ValueError(f"document {document_id} has a second abstract. Join the two.")
        article.abstract = text
    return articles


def _current_article(articles: list[_Article], document_id: str) -> _Article:
    if not articles or articles[-1].id != document_id:
        raise ValueError(
            f"this line of document {document_id[:50]} does not follow that document's title. "
            f"Put it after the line that starts with {document_id[:50]}|t|."
        )
    return articles[-1]


def _add_annotation(file: LabelledFile, articles: list[_Article], line: str) -> None:
    match [cell.strip() for cell in line.rstrip().split("\t")]:
        case [document_id, start, end, quote, *rest] if start.isdecimal() and end.isdecimal():
            entity_type, ids, *_ = [*rest, "", ""]
            mention = _MentionLine(
                int(start), int(end), quote, entity_type, _split_ids(file, ids), file.line
            )
            _current_article(articles, document_id).mentions.append(mention)
        case [_, relation, _, _] | [_, relation, _, _, _] if relation[:1].isalpha():
            file.count_flaw("Left out, relations")
        case _:
            raise ValueError(
                f"{line[:50]!r} is not a line of PubTator. Write ID|t|title, ID|a|abstract, or a "
                "mention's document id, start, end, text, type and entity id with tabs between."
            )


def _split_ids(file: LabelledFile, cell: str) -> list[str]:
    """A cell is one id if `relabel` names it, or if a + in it joins nothing, as in C++."""
    ids = [part.strip() for part in _ID_SEPARATOR.split(cell)]
    is_one_id = cell in file.settings.relabel or ("+" in cell and not all(ids))
    return [cell] if is_one_id else ids


def _marks_of(article: _Article) -> list[Mark]:
    text = article.text
    return [
        Mark(text, mention.start, mention.end, mention.quote or None, mention.line)
        for mention in article.mentions
    ]


def _place_mentions(
    file: LabelledFile, article: _Article, marks: list[Mark], offsets: Offsets
) -> AnnotatedDocument:
    mentions = []
    for mention, mark in zip(article.mentions, marks, strict=True):
        start, end = trim_mention(mark.text, place_quoted(file, offsets, mark))
        mentions.append(AnnotatedMention(start, end, mention.entity_type, mention.ids))
    return AnnotatedDocument(article.text.rstrip(), mentions, article.line)
