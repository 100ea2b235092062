"""Reads the sheets of a workbook as CSV, so that titles and headers are found in the same way."""

import csv
import datetime
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar
from zipfile import is_zipfile

from .....schemas.config.corpus import TableOptions
from .....schemas.storage.paths import Location
from ..decoding import UnreadableError, check_zip_size, unpacked_copy
from ..isolation import isolated
from ..stream import Stream
from ..values import fold
from .rows import DelimitedTable, TableHints

Options = TypeVar("Options", bound=TableOptions)


class Sheet(NamedTuple):
    name: str
    csv: bytes  # It has a row for each of the sheet's, also for those that are empty.

    def rows(self) -> list[list[str]]:
        return list(csv.reader(io.StringIO(self.csv.decode())))

    def row_numbers(self) -> dict[int, int]:
        """The row that starts on each line of the CSV. A cell may hold several lines."""
        numbers, line = {}, 1
        for number, cells in enumerate(self.rows(), 1):
            numbers[line] = number
            line += 1 + sum(cell.count("\n") for cell in cells)
        return numbers


def csv_options(options: Options) -> Options:
    dialect = {"delimiter": ",", "quotes": True, "comments": options.comments or False}
    return options.model_copy(update=dialect)


def read_sheets(path: Location, options: TableOptions) -> list[Sheet]:
    """The one that `sheet` names, or else all that are visible and hold anything."""
    with unpacked_copy(path) as copy:
        return isolated(_sheets, copy, options.sheet, size=copy.stat().st_size)


def only_table(sheets: list[Sheet], options: TableOptions, expected: TableHints) -> Sheet:
    """The sheet whose header has the most of the expected names, if there is just one."""
    names = set(map(fold, expected.names))

    def known_names(sheet: Sheet) -> int:
        try:
            table, _ = DelimitedTable.detect(Stream([sheet.csv]), options, expected, notes=[])
        except UnreadableError:
            return 0
        return len(names.intersection(map(fold, table.header or ())))

    # Two names tell a table from a cover sheet. A third does not tell it from another table.
    counts = [min(2, known_names(sheet)) for sheet in sheets]
    best = [sheet for sheet, count in zip(sheets, counts, strict=True) if count == max(counts)]
    if len(best) > 1:
        listed = ", ".join(sheet.name for sheet in best)
        raise UnreadableError(f"several sheets could be meant. Set corpus.sheet to one: {listed}.")
    return best[0] if best else Sheet("", b"")


def _sheets(path: Path, wanted: str | None) -> list[Sheet]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    if is_zipfile(path):
        check_zip_size(path)
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    entries = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    names = [each.name for each in entries if each.visible == SheetVisibleEnum.Visible]
    if wanted:
        names = [each.name for each in entries if fold(each.name) == fold(wanted)]
        if not names:
            listed = ", ".join(each.name for each in entries)
            raise UnreadableError(f"there is no sheet {wanted!r} (corpus.sheet), but {listed}.")
    tables = ((name, book.get_sheet_by_name(name).to_python(False)) for name in names)
    sheets = [Sheet(name, _as_csv(rows)) for name, rows in tables]
    return [sheet for sheet in sheets if sheet.csv.strip()]


def _as_csv(rows: Sequence[Sequence[object]]) -> bytes:
    """Columns that are empty throughout are left out."""
    columns = [column for column in zip(*rows, strict=True) if any(cell != "" for cell in column)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in zip(*columns, strict=True):
        cells = list(map(_as_text, row))
        writer.writerow(cells if any(cells) else [])
    return text.getvalue().encode()


def _as_text(cell: object) -> str:
    """A workbook stores every number as a float, and shows 15 digits of it."""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    text = str(cell).upper() if isinstance(cell, bool) else str(cell)
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
