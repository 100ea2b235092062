"""Files with a word on each line, and a blank line after each sentence."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .files import LabelledFile

# The columns of CoNLL-U.
CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_COMMENT = re.compile(r"#\s*(new(doc|par)\b|(begin|end) document|[\w.:-]+( id)?\s+=(\s|$))")
_NO_WORD = re.compile(r"\d+[-.]\d+")


class Sentence(NamedTuple):
    comments: list[str]
    rows: list[list[str]]
    lines: list[int]

    def words(self) -> "Sentence":
        """Without the rows of CoNLL-U for contractions and for words that are left unsaid."""
        kept = [at for at, row in enumerate(self.rows) if not _NO_WORD.fullmatch(row[0])]
        return Sentence(self.comments, [self.rows[n] for n in kept], [self.lines[n] for n in kept])


def read_sentences(file: LabelledFile, skipped: int = 0) -> Iterator[Sentence]:
    """The comments of one that follows a document's end may be that document's."""
    lines, found = file.lines, Sentence([], [], [])
    has_tabs = any("\t" in line.strip() for line in lines[:1000] if not line.startswith("#"))
    widths = {len(line.split()) for line in lines[:1000] if not line.startswith("#")}
    for number, line in enumerate([*lines[skipped:], ""], 1 + skipped):
        line = line.removeprefix("\ufeff")
        is_bare = "\t" not in line and (has_tabs or len(line.split()) not in widths)
        is_comment = line.startswith("#") and (is_bare or _COMMENT.match(line))
        is_break = not line.strip() or line.startswith("-DOCSTART-")
        if found.rows and (is_break or (is_comment and "document" in line[:16])):
            file.line = found.lines[0]
            yield found
            found = Sentence([], [], [])
        if is_comment:
            found.comments.append(line)
        elif not is_break:
            cells = line.split("\t") if "\t" in line else _between_spaces(line)
            found.rows.append([cell.strip(" ") or cell for cell in cells])
            found.lines.append(number)


def _between_spaces(line: str) -> list[str]:
    """Label Studio writes a type of several words as it is: `Ada -X- _ B-FIRST NAME`."""
    cells = re.findall("[^ ]+", line)
    return [*cells[:3], " ".join(cells[3:])] if cells[1:3] == ["-X-", "_"] and cells[4:] else cells


def column_cells(file: LabelledFile, sentence: Sentence, column: int) -> list[str]:
    for row, line in zip(sentence.rows, sentence.lines, strict=True):
        if column >= len(row):
            file.line = line
            raise ValueError(f"this row ends after column {len(row)}, and {column + 1} is needed.")
    return [row[column] for row in sentence.rows]


def is_conllu(sentence: Sentence) -> bool:
    return len(sentence.rows[0]) == len(CONLLU_COLUMNS) and sentence.rows[0][0][:1] in ("0", "1")
