"""A table or a JSON file as records with our column names, whatever the file calls them."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ....schemas.corpus import EVERY_STRING, Reading
from ....schemas.errors import TextmillError
from ....schemas.knowledge import COLUMNS, Table
from ..readers import suffix_of
from ..readers.decoding import Decoder, Unreadable
from ..readers.delimited import HEADER_ROWS, Row, find_dialect
from ..readers.encodings import is_text, why_not_text
from ..readers.fields import SAMPLE_RECORDS, field_names, fold, value_at
from ..readers.json_files import Json
from ..readers.stream import SAMPLE_BYTES, Block, Stream

# The line, and a value for each of our columns. Those that the file lacks are None.
Record = tuple[int, list[Any]]
# Of each kind of file, how many of the first columns it cannot do without.
_REQUIRED = {"entities": 2, "triples": 3, "mentions": 4}
_JSON = re.compile(rb'\s*(\{\s*"|\[\s*[{\[\]])')
# A table that was copied from Markdown stands between two of these.
_FENCE = re.compile(r"(?m)^[ \t]*(`{3,}|~{3,})[\w-]*[ \t,;|]*$")
_LIST = re.compile(rb'\s*\[\s*("|\d+\s*,)')


class Fault(Exception):
    """In one line of a file."""

    def __init__(self, line: int, why: object):
        super().__init__(f"line {line}: {why}")


class Opened:
    """A file's text. What is raised within `with` comes out with the file's name."""

    def __init__(self, key: str, table: Table):
        self.key, self.table, self.notes = key, table, list[str]()
        self.stream = Stream(Decoder(table.path, table.encoding, self.notes))

    def __enter__(self) -> "Opened":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.notes[:] = [note.replace("corpus.encoding", "its encoding") for note in self.notes]
        if isinstance(error, Fault):
            raise TextmillError(f"{self.table.path}, {error}") from None
        if isinstance(error, Unreadable):
            why = str(error).replace("corpus.encoding", f"its encoding in knowledge.{self.key}")
            raise TextmillError(f"{self.table.path}: {why}") from None

    @property
    def head(self) -> bytes:
        return self.stream.peek(SAMPLE_BYTES)

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """All but the blank ones."""
        for block in self._blocks(lambda data: data.rfind(b"\n") + 1):
            lines = enumerate(block.data.split(b"\n"), block.line)
            yield from ((number, line) for number, line in lines if line.strip())

    def records(self) -> Iterator[Record]:
        if b"\0" in self.head or self.head.startswith((b"PAR1", b"PK\3\4")):
            raise Unreadable("this is no text file. Export it as CSV, TSV or JSON lines.")
        if self.key == "triples" and _LIST.match(self.head):
            return self._of_lists()
        return self._of_json() if _JSON.match(self.head) else self._of_table()

    def _blocks(self, cut: Any) -> Iterator[Block]:
        for block in self.stream.blocks(cut):
            if not is_text(block.data):
                lines = enumerate(block.data.split(b"\n"), block.line)
                number, line = next(each for each in lines if not is_text(each[1]))
                raise Fault(number, f"{why_not_text(line)} Save the file as UTF-8.")
            yield block

    def _wanted(self) -> dict[str, tuple[str, ...]]:
        mapped = self.table.columns
        return {
            ours: (mapped[ours],) if ours in mapped else usual
            for ours, usual in COLUMNS[self.key].items()
        }

    def _choose(self, names: list[str]) -> list[str | None]:
        """The file's name for each of our columns."""
        theirs = {fold(name): name for name in reversed(names)}
        chosen = {
            ours: next((theirs[fold(name)] for name in usual if fold(name) in theirs), None)
            for ours, usual in self._wanted().items()
        }
        needed = [*self.table.columns, *list(chosen)[: _REQUIRED[self.key]]]
        if lacking := [ours for ours in needed if chosen[ours] is None]:
            raise Unreadable(
                f"there is no column {self._wanted()[lacking[0]][0]!r}. The file has: "
                f"{', '.join(names[:30]) or 'none'}. Say which is which, as in knowledge."
                f"{self.key}: {{path: ..., columns: {{{lacking[0]}: ...}}}}. A table with no "
                "header has the columns 1, 2 and so on."
            )
        if unread := [name for name in names if name and name not in chosen.values()]:
            self.notes.append(f"{self.table.path}: not read: {', '.join(unread[:12])} (columns).")
        return [*chosen.values()]

    def _of_lists(self) -> Iterator[Record]:
        for number, line in self.lines():
            try:
                head, relation, tail = json.loads(line)
            except (ValueError, TypeError):
                raise Fault(number, "expected a JSON list of head, relation and tail.") from None
            yield number, [head, relation, tail]

    def _of_json(self) -> Iterator[Record]:
        layout, chosen = Json.detect(self.stream, Reading(text_field=[EVERY_STRING]), []), None
        for block in self._blocks(layout.cut):
            values = layout.values(block, Fault)
            first = list(islice(values, SAMPLE_RECORDS))
            for line, value in (each for some in (first, values) for each in some):
                if isinstance(value, list) and self.key == "triples" and len(value) == 3:
                    yield line, value
                    continue
                if not isinstance(value, dict):
                    raise Fault(line, "not a JSON object. Each record must be one.")
                if chosen is None:  # a column that is seldom filled may first come much later
                    found = self._choose(field_names([record for _, record in first]))
                    usual = self._wanted().values()
                    chosen = [
                        (name,) if name else own for name, own in zip(found, usual, strict=True)
                    ]
                yield (
                    line,
                    [
                        value_at(value, own[0])
                        if len(own) == 1
                        else next((value[n] for n in own if n in value), None)
                        for own in chosen
                    ],
                )

    def _of_table(self) -> Iterator[Record]:
        known = {fold(name) for names in self._wanted().values() for name in names}
        reading = Reading(text_field=sorted(known), delimiter=self.table.delimiter)
        usual = "," if suffix_of(self.table.path) == ".csv" else "\t"
        whole = len(self.head) < SAMPLE_BYTES
        head = re.sub(_FENCE.pattern.encode(), b"", self.head)
        dialect = find_dialect(head, whole, reading, usual)
        top = [row for row in dialect.sample(head, whole)[:HEADER_ROWS] if row.cells]
        spaced = all(len(row.cells or ()) == 1 and len(row.lines[0].split()) == 3 for row in top)
        if self.key == "triples" and spaced:
            dialect.delimiter = " "
            top = dialect.sample(head, whole)[:HEADER_ROWS]
        if not top:
            return
        header, names = self._header(top, known)
        places = [None if name is None else names.index(name) for name in self._choose(names)]
        first_line, closing_line = (header or top[0]).line, 0
        for block in self._blocks(dialect.cut):
            for line, texts, cells in dialect.rows(block.data, block.line):
                if _FENCE.fullmatch(texts[0]):
                    closing_line = line if line > first_line else 0
                    continue
                if closing_line:
                    raise Fault(
                        line,
                        f"the table ends at the Markdown fence on line {closing_line}, and this "
                        "follows it. Take out this text, or the fences.",
                    )
                if cells is None:
                    raise Fault(line, "a quote is not closed, or one inside a cell not doubled.")
                if header and (line <= header.line or cells == header.cells):
                    continue
                if len(cells) != len(names):
                    if any(map(str.strip, cells[len(names) :])):
                        raise Fault(
                            line,
                            f"this row has {len(cells)} cells, and the table {len(names)} columns. "
                            f"Quote the text that holds {dialect.delimiter!r}.",
                        )
                    cells += [""] * (len(names) - len(cells))
                yield line, [None if at is None else cells[at] for at in places]

    def _header(self, top: list[Row], known: set[str]) -> tuple[Row | None, list[str]]:
        """Triples need none. Nor does a table whose columns are mapped by their numbers."""

        def named(row: Row) -> int:
            return len({fold(cell) for cell in row.cells or () if not cell.isdigit()} & known)

        header, mapped = max(top, key=named), self.table.columns.values()
        numbers = [str(at + 1) for at in range(max(len(row.cells or ()) for row in top))]
        if mapped and all(map(str.isdigit, mapped)):
            return None, numbers
        if self.key == "triples" and named(header) < 2 and not mapped:
            header = top[0]
            if not {fold(cell) for cell in header.cells or ()} & {"relation", "predicate"}:
                if len(header.cells or ()) != len(COLUMNS["triples"]):
                    raise Fault(header.line, "expected triples: a head, a relation and a tail.")
                return None, [*COLUMNS["triples"]]
        return header, [cell.strip() for cell in header.cells or ()]
