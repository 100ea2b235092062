"""A file of a knowledge base as records with our column names, whatever the file calls them."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from ....schemas.config.knowledge import COLUMNS, KnowledgeTable
from ..readers.decoding import Unreadable
from ..readers.fields import SAMPLE_RECORDS, field_names, fold, value_at
from ..readers.records import Fault, RecordFile
from ..readers.tabular.dialects import DELIMITERS, HEADER_ROWS
from ..readers.tabular.rows import Expected

# The line, and a value for each of our columns. Those that the file lacks are None.
Values = tuple[int, list[Any]]
# Of each kind of file, how many of the first columns it cannot do without.
_REQUIRED = {"entities": 2, "triples": 3, "mentions": 4}
_LIST = re.compile(rb'\s*\[\s*("|\d+\s*,)')
_NO_ROW = re.compile(rb"\s*(#\s|#$|```|~~~|$)")


class Opened(RecordFile):
    """`key` is the one of `knowledge` that names the file."""

    def __init__(self, key: str, table: KnowledgeTable):
        super().__init__(table.path, table, owner="the file's ")
        self.key, self.table = key, table
        self._wanted = {
            ours: (table.columns[ours],) if ours in table.columns else usual
            for ours, usual in COLUMNS[key].items()
        }
        self._known = {fold(name) for names in self._wanted.values() for name in names}

    def values(self) -> Iterator[Values]:
        if self.key == "triples" and self.format != "columnar":
            if _LIST.match(self.head):
                yield from self._of_lists()
                return
            if not self.table.delimiter and _has_spaced_triples(self.head):
                self.options = self.options.model_copy(update={"delimiter": " "})
        records = self.records(Expected(self._known, is_header=self._is_header, short_rows=True))
        if not (first := list(islice(records, SAMPLE_RECORDS))):
            return
        chosen = self._choose(field_names([record.fields for record in first]), first[0].line)
        if self.format == "delimited":
            for line, cells in chain(first, records):
                yield line, [name and cells[name] for name in chosen]
            return
        # In JSON, a field that is seldom filled may first come much later.
        for line, fields in chain(first, records):
            values = [
                value_at(fields, name)
                if name
                else next((fields[n] for n in usual if n in fields), None)
                for name, usual in zip(chosen, self._wanted.values(), strict=True)
            ]
            yield line, values

    def _is_header(self, cells: list[str]) -> bool:
        """Triples need none. Nor does a table whose columns are mapped by their numbers."""
        names = {fold(cell).lstrip("# ") for cell in cells if not cell.isdigit()}
        mapped = self.table.columns.values()
        if mapped and all(map(str.isdigit, mapped)):
            return len(names & {*chain(*COLUMNS[self.key].values())}) > 1
        if self.key == "triples" and not mapped:
            return len(names & self._known) > 1 or bool(names & {"relation", "predicate"})
        return True

    def _choose(self, names: list[str], line: int) -> list[str | None]:
        """The file's name for each of our columns."""
        if self.key == "triples" and not self.table.columns and all(map(str.isdigit, names)):
            if len(names) != len(COLUMNS["triples"]):
                raise Fault(line, "expected triples: a head, a relation and a tail.")
            return [*names]
        theirs = {str(number): name for number, name in enumerate(names, 1)}
        theirs |= {fold(name): name for name in reversed(names)}
        chosen = {
            ours: next((theirs[fold(name)] for name in usual if fold(name) in theirs), None)
            for ours, usual in self._wanted.items()
        }
        needed = [*self.table.columns, *list(chosen)[: _REQUIRED[self.key]]]
        if lacking := [ours for ours in needed if chosen[ours] is None]:
            raise Unreadable(
                f"there is no column {self._wanted[lacking[0]][0]!r}. The file has: "
                f"{', '.join(names[:30]) or 'none'}. Say which is which, as in knowledge."
                f"{self.key}: {{path: ..., columns: {{{lacking[0]}: ...}}}}. A table with no "
                "header has the columns 1, 2 and so on."
            )
        if unread := [name for name in names if name not in chosen.values()]:
            self.note(f"{self.path}: not read: {', '.join(unread[:12])} (columns).")
        return [*chosen.values()]

    def _of_lists(self) -> Iterator[Values]:
        for number, line in self.lines():
            try:
                head, relation, tail = json.loads(line)
            except (ValueError, TypeError):
                raise Fault(number, "expected a JSON list of head, relation and tail.") from None
            yield number, [head, relation, tail]


def _has_spaced_triples(head: bytes) -> bool:
    lines = (line for line in head.split(b"\n")[:-1] or [head] if not _NO_ROW.match(line))
    top = list(islice(lines, HEADER_ROWS))
    is_divided = any(all(line.count(mark) >= 2 for line in top) for mark in DELIMITERS.encode())
    return not is_divided and all(len(line.split()) == 3 for line in top)
