"""Reads CoNLL-style files, which have a word on each line and a blank line after each sentence."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..files import LabelledFile

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_COMMENT = re.compile(r"#\s*(new(doc|par)\b|(begin|end) document|[\w.:-]+( id)?\s+=(\s|$))")
_NON_WORD_ID = re.compile(r"\d+[-.]\d+")


class Sentence(NamedTuple):
    comments: list[str]
    rows: list[list[str]]
    lines: list[int]  # These are the line numbers of the rows.

    def only_words(self) -> "Sentence":
        """Drops CoNLL-U's rows for multiword tokens and empty nodes."""
        kept = [index for index, row in enumerate(self.rows) if not _NON_WORD_ID.fullmatch(row[0])]
        rows = [self.rows[index] for index in kept]
        lines = [self.lines[index] for index in kept]
        return Sentence(self.comments, rows, lines)


def read_sentences(file: LabelledFile, skip_lines: int = 0) -> Iterator[Sentence]:
    """The comment that ends a document is attached to the sentence after it."""
    sample = [line for line in file.lines[:1000] if not line.startswith("#")]
    has_tabs = any("\t" in line.strip() for line in sample)
    row_widths = {len(line.split()) for line in sample}

    def is_comment_line(line: str) -> bool:
        """A word may be `#` or a hashtag, so a line that is shaped like a row is taken as one."""
        if not line.startswith("#"):
            return False
        is_like_a_row = "\t" in line or (not has_tabs and len(line.split()) in row_widths)
        return not is_like_a_row or bool(_COMMENT.match(line))

    sentence = Sentence(comments=[], rows=[], lines=[])
    for number, line in enumerate([*file.lines[skip_lines:], ""], 1 + skip_lines):
        line = line.removeprefix("\ufeff")
        is_comment = is_comment_line(line)
        is_break = not line.strip() or line.startswith("-DOCSTART-")
        is_document_edge = is_comment and "document" in line[:16]
        if sentence.rows and (is_break or is_document_edge):
            file.line = sentence.lines[0]
            yield sentence
            sentence = Sentence(comments=[], rows=[], lines=[])
        if is_comment:
            sentence.comments.append(line)
        elif not is_break:
            cells = line.split("\t") if "\t" in line else _split_at_spaces(line)
            sentence.rows.append([cell.strip(" ") or cell for cell in cells])
            sentence.lines.append(number)


def _split_at_spaces(line: str) -> list[str]:
    """Label Studio does not escape the spaces in an entity type: `Ada -X- _ B-FIRST NAME`."""
    cells = re.findall("[^ ]+", line)
    if cells[1:3] == ["-X-", "_"] and len(cells) > 4:
        return [*cells[:3], " ".join(cells[3:])]
    return cells


def column_cells(file: LabelledFile, sentence: Sentence, column: int) -> list[str]:
    for row, line in zip(sentence.rows, sentence.lines, strict=True):
        if column >= len(row):
            file.line = line
            raise ValueError(f"this row ends after column {len(row)}, and {column + 1} is needed.")
    return [row[column] for row in sentence.rows]


def is_conllu(sentence: Sentence) -> bool:
    return len(sentence.rows[0]) == len(CONLLU_COLUMNS) and sentence.rows[0][0][:1] in ("0", "1")
