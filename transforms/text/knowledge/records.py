"""Reads a knowledge base's table in a fixed order of columns, whatever the file calls them."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from ....schemas.config.knowledge import KNOWLEDGE_COLUMNS, KnowledgeTable
from ..readers.decoding import UnreadableError
from ..readers.fields import SAMPLE_RECORDS
from ..readers.records import JsonObject, RecordError, RecordFile
from ..readers.tabular.dialects import DELIMITERS, HEADER_ROWS
from ..readers.tabular.rows import TableHints
from ..readers.values import field_names, fold, value_at
from .columns import terminology_columns

# A row is its line, and a value for each role in COLUMNS. A value is None if the file lacks it.
Values = tuple[int, list[Any]]
# In each kind of file, this many of the first roles in COLUMNS are required.
_REQUIRED_COLUMNS = {"entities": 2, "triples": 3, "mentions": 4}
_JSON_LIST = re.compile(rb'\s*\[\s*("|\d+\s*,)')
_COMMENT_FENCE_OR_BLANK = re.compile(rb"\s*(#\s|#$|```|~~~|$)")


class KnowledgeFile(RecordFile):
    """A file of a knowledge base. `key` says what it holds: entities, triples or mentions."""

    def __init__(self, key: str, table: KnowledgeTable):
        super().__init__(table.path, table, owner="the file's ")
        self.key = key
        self.table = table
        self._names_by_role = {
            role: (table.columns[role],) if role in table.columns else usual_names
            for role, usual_names in KNOWLEDGE_COLUMNS[key].items()
        }
        self._names_by_role |= {role: () for role, name in table.columns.items() if not name}
        self._configured = {role: name for role, name in table.columns.items() if name}
        self._known_names = set(map(fold, chain(*self._names_by_role.values())))

    def reopened(self) -> "KnowledgeFile":
        """The same file, for another pass."""
        return KnowledgeFile(self.key, self.table)

    def text_blocks(self) -> Iterator[bytes]:
        """The whole text as UTF-8, in blocks of lines."""
        return (block.data for block in self._blocks(lambda data: data.rfind(b"\n") + 1))

    def has_known_names(self, cells: list[str]) -> bool:
        """Whether two of the cells are names of columns, as in a header."""
        return len(set(map(fold, cells)) & self._known_names) > 1

    def values(self) -> Iterator[Values]:
        if self.key == "triples" and self.format != "columnar":
            if _JSON_LIST.match(self.head):
                yield from self._read_json_lists()
                return
            if not self.table.delimiter and _has_spaced_triples(self.head):
                self.options = self.options.model_copy(update={"delimiter": " "})
        expected = TableHints(self._known_names, is_header=self._is_header, short_rows=True)
        records = self.records(expected)
        sample = list(islice(records, SAMPLE_RECORDS))
        if not sample:
            return
        names = field_names([record.fields for record in sample])
        columns = self._choose_columns(names, sample[0].line)
        if self.format == "delimited":
            for line, cells in chain(sample, records):
                yield line, [cells[name] if name else None for name in columns]
            return
        # In JSON, a field that is seldom filled may first appear after the sample.
        lookups = list(zip(columns, self._names_by_role.values(), strict=True))
        for line, fields in chain(sample, records):
            values = [
                value_at(fields, name) if name else _first_present(fields, usual_names)
                for name, usual_names in lookups
            ]
            yield line, values

    def _is_header(self, cells: list[str]) -> bool:
        """Triples, and tables whose columns are mapped by number, may well have no header."""
        names = {fold(cell).lstrip("# ") for cell in cells if not cell.isdigit()}
        configured = self._configured.values()
        if configured and all(map(str.isdigit, configured)):
            usual_names = set(chain(*KNOWLEDGE_COLUMNS[self.key].values()))
            return len(names & usual_names) > 1
        if self.key == "triples" and not configured:
            return len(names & self._known_names) > 1 or bool(names & {"relation", "predicate"})
        return True

    def _choose_columns(self, names: list[str], line: int) -> list[str | None]:
        """The file's column for each role, given the `names` of all its columns."""
        if self.key == "triples" and not self.table.columns and all(map(str.isdigit, names)):
            if len(names) != len(KNOWLEDGE_COLUMNS["triples"]):
                raise RecordError(line, "expected triples: a head, a relation and a tail.")
            return list(names)

        by_number = {str(number): name for number, name in enumerate(names, 1)}
        by_name = {fold(name): name for name in reversed(names)}  # The first of two names wins.
        available = by_number | by_name
        columns = {
            role: _first_present(available, list(map(fold, candidates)))
            for role, candidates in self._names_by_role.items()
        }
        if self.key == "entities":
            # A column that the recipe gives to one role does not also hold ids for another.
            taken = {columns[role] for role in self._configured}
            for role in {"parents", "alternative_ids"} - self._configured.keys():
                if columns[role] in taken:
                    columns[role] = None
                    self._names_by_role[role] = ()
            found = terminology_columns(names, columns)
            found = {role: name for role, name in found.items() if role not in self.table.columns}
            columns |= found
            if found:
                choices = ", ".join(f"{name} as {role}" for role, name in found.items())
                self.note(f"{self.path}: read {choices} (columns).")
        required = [*self._configured, *list(columns)[: _REQUIRED_COLUMNS[self.key]]]
        if self.table.has_open_spans:
            required.remove("entity")
        for role in required:
            if columns[role] is None:
                raise UnreadableError(
                    f"there is no column {self._configured.get(role, role)!r}. The file has: "
                    f"{', '.join(names[:30]) or 'none'}. Say which is which, as in knowledge."
                    f"{self.key}: {{path: ..., columns: {{{role}: ...}}}}. A table with no "
                    "header has the columns 1, 2 and so on."
                )
        if unread := [name for name in names if name not in columns.values()]:
            self.note(f"{self.path}: not read: {', '.join(unread[:12])} (columns).")
        return list(columns.values())

    def _read_json_lists(self) -> Iterator[Values]:
        for number, line in self.lines():
            try:
                head, relation, tail = json.loads(line)
            except (ValueError, TypeError):
                raise RecordError(
                    number, "expected a JSON list of head, relation and tail."
                ) from None
            yield number, [head, relation, tail]


def _first_present(fields: JsonObject, names: Sequence[str]) -> Any:
    return next((fields[name] for name in names if name in fields), None)


def _has_spaced_triples(head: bytes) -> bool:
    """Whether the first rows have three words each, and no other delimiter makes three cells."""
    whole_lines = head.split(b"\n")[:-1] or [head]
    rows = (line for line in whole_lines if not _COMMENT_FENCE_OR_BLANK.match(line))
    sample = list(islice(rows, HEADER_ROWS))
    has_delimiter = any(
        all(row.count(delimiter) >= 2 for row in sample) for delimiter in DELIMITERS.encode()
    )
    return not has_delimiter and all(len(row.split()) == 3 for row in sample)
