"""Reads the files of word similarity ratings and of analogy questions, in their usual forms."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterator
from statistics import mode

from ...schemas.errors import TextmillError
from ...schemas.storage.paths import locate
from ...transforms.text.readers.decoding import read_lines

RatedPair = tuple[str, str, float]

_POS_SUFFIX = re.compile(r"(?i).-[nvj]$")  # as in MEN's `sun-n`


def read_pairs(path: str) -> list[RatedPair]:
    """Reads two words and a rating from each line, under any header.

    They may be separated by tabs, commas, semicolons or spaces, and stand among other columns.
    """
    rows = _read_rows(path)
    word_column, rating_column = _find_columns([fields for _, fields in rows[len(rows) // 2 :]])
    pairs = []
    has_seen_header = False
    for line_number, fields in rows:
        rating = _parse_number(fields[rating_column]) if rating_column < len(fields) else None
        words = fields[word_column : word_column + 2]
        if rating is not None and all(words):
            pairs.append((words[0], words[1], rating))
        elif pairs or has_seen_header:
            raise TextmillError(f"{path}, line {line_number}: expected two words and a rating.")
        elif sum(1 for field in fields if field) >= 3:  # a shorter line is a title above the header
            has_seen_header = True
    if not pairs:
        raise TextmillError(f"{path} has no line with two words and a rating.")
    if all(_POS_SUFFIX.search(word) for pair in pairs for word in pair[:2]):
        return [(a[:-2], b[:-2], rating) for a, b, rating in pairs]
    return pairs


def read_analogies(path: str) -> list[list[str]]:
    questions = []
    for line_number, words in _question_lines(path):
        if len(words) != 4:
            raise TextmillError(f"{path}, line {line_number}: expected four words, or `: section`.")
        questions.append(words)
    if not questions:
        raise TextmillError(f"{path} has no line of four words.")
    return questions


def has_analogies(path: str) -> bool:
    """Whether most of its lines have four words and no number."""
    lines = [words for _, words in _question_lines(path)]
    questions = [
        words
        for words in lines
        if len(words) == 4 and all(_parse_number(word) is None for word in words)
    ]
    return 2 * len(questions) > len(lines)


def _question_lines(path: str) -> Iterator[tuple[int, list[str]]]:
    for line_number, line in _numbered_lines(path):
        if not line.lstrip().startswith((":", "#")):
            yield line_number, line.split()


def _read_rows(path: str) -> list[tuple[int, list[str]]]:
    """The delimiter is taken from the last line, which is no header."""
    lines = [(number, line) for number, line in _numbered_lines(path) if not line.startswith("#")]
    last_line = lines[-1][1] if lines else ""
    delimiter = next((mark for mark in "\t;," if last_line.count(mark) > 1), None)
    rows = [(number, _split_fields(line, delimiter)) for number, line in lines]
    return [(number, fields) for number, fields in rows if any(fields)]


def _split_fields(line: str, delimiter: str | None) -> list[str]:
    """A phrase is joined as a vocabulary has it. A lone quote between delimiters is a word."""
    if delimiter and line.count('"') % 2 == 0:
        fields = next(csv.reader([line], delimiter=delimiter))
    else:
        fields = line.split(delimiter)
    return ["_".join(unicodedata.normalize("NFC", field).split()) for field in fields]


def _find_columns(rows: list[list[str]]) -> tuple[int, int]:
    """Returns the column of the first word, and that of the rating."""
    has_row_numbers = all(len(row) > 3 and row[0].isdigit() for row in rows)
    word_column = 1 if has_row_numbers else 0

    def first_number_column(row: list[str]) -> int:
        for column in range(word_column + 2, len(row)):
            if _parse_number(row[column]) is not None:
                return column
        return word_column + 2

    def distinct_values(column: int) -> int:
        return len({row[column] for row in rows if column < len(row)})

    rating_column = mode(map(first_number_column, rows)) if rows else 2
    # A label may stand before the words or after them. It is whichever column varies less.
    has_label = rating_column == word_column + 3
    if has_label and distinct_values(word_column) < distinct_values(word_column + 2):
        word_column += 1
    return word_column, rating_column


def _numbered_lines(path: str) -> Iterator[tuple[int, str]]:
    if not locate(path).is_file():
        raise TextmillError(f"{path}: no such file.")
    return read_lines(path)


def _parse_number(field: str) -> float | None:
    try:
        value = float(field.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
