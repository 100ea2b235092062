"""A sheet with a column of text has a document in each row. Any other sheet is one document."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from .....schemas.config.corpus import ReadOptions
from .....schemas.storage.paths import Location
from ..decoding import UnreadableError
from ..fields import USUAL_TEXT_FIELDS
from ..formats import Document
from ..stream import Stream
from ..tabular.delimited import Csv
from ..tabular.headers import count_words
from ..tabular.workbooks import Sheet, csv_options, read_sheets
from ..values import fold
from .extracted import Extracted

MAX_LABEL_WORDS = 10


@dataclass
class Spreadsheet(Extracted):
    """The rows are numbered on from one sheet to the next."""

    unit = "row"

    @classmethod
    def documents(
        cls, path: Location, reading: ReadOptions, notes: list[str]
    ) -> Iterator[Document]:
        reading = csv_options(reading)
        asks_for_rows = reading.text_field or reading.id_field or reading.where
        sheets = read_sheets(path, reading)
        errors, rows_before = [], 0
        for sheet in sheets:
            try:
                documents = _rows_as_documents(sheet, reading, notes)
            except UnreadableError as error:
                errors.append(error)
                documents = [] if asks_for_rows else [_as_one_document(sheet)]
                fate = "is not read, as it lacks a field" if asks_for_rows else "is one document"
                notes.append(f"{path}: the sheet {sheet.name!r} {fate} (corpus.text_field).")
            yield from (replace(each, line=rows_before + each.line) for each in documents)
            rows_before += len(sheet.rows())
        if asks_for_rows and errors and len(errors) == len(sheets):
            raise errors[0]


def _rows_as_documents(sheet: Sheet, reading: ReadOptions, notes: list[str]) -> list[Document]:
    stream, sheet_notes = Stream([sheet.csv]), []
    table = Csv.detect(stream, reading, sheet_notes)
    documents = [each for block in stream.blocks(table.cut) for each in table.parse(block)]
    is_named = reading.text_field or fold(table.fields.text[0]) in USUAL_TEXT_FIELDS
    are_prose = [_is_prose(each.text.decode()) for each in documents if each.text]
    if not is_named and 2 * sum(are_prose) <= len(are_prose):
        raise UnreadableError("no column has sentences. Set corpus.text_field.")
    notes += sheet_notes
    numbers = sheet.row_numbers()
    return [replace(document, line=numbers[document.line]) for document in documents]


def _is_prose(cell: str) -> bool:
    """The label of a row of figures is not."""
    return count_words(cell) > MAX_LABEL_WORDS or cell.rstrip().endswith((".", "?", "!", "。"))


def _as_one_document(sheet: Sheet) -> Document:
    lines = (" ".join(" ".join(cells).split()) for cells in sheet.rows())
    return Document(1, None, "\n".join(filter(None, lines)).encode())
