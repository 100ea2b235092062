"""Prints the rows of a stage or of predictions, as a table or as JSON lines."""

import json
import sys
from collections.abc import Iterable
from itertools import islice

from rich.text import Text

from ..report.formatting import edit_label, printable
from ..show.tables import Row
from .printing import print_table

_EDIT_COLOURS = {"random": "magenta", "keep": "cyan", "sample": "green", "swap": "red"}
_MAX_CELL_LENGTH = 300
_PAGE_ROWS = 1000  # so that the rows of a large artifact are never all in memory
_PATH_COLUMNS = ("id", "twin", "source", "twin_source")


def print_rows(rows: Iterable[Row], as_json: bool) -> None:
    if as_json:
        sys.stdout.writelines(json.dumps(row) + "\n" for row in rows)
        return
    formatted = map(_format_row, rows)
    while page := list(islice(formatted, _PAGE_ROWS)):
        headers = list(dict.fromkeys(name for row in page for name in row))
        if "text" in headers and "entity" not in headers:  # a long text reads best at the end
            headers.remove("text")
            headers.append("text")
        print_table(([row.get(name, "") for name in headers] for row in page), headers)


def masked_text(pieces: list[dict[str, str]]) -> Text:
    """Colours the edited spans, and brackets them for terminals that have no colour."""
    text = Text()
    for piece in pieces:
        words = printable(piece["text"])
        edit = piece.get("kind")
        if not edit:
            text.append(words)
        elif edit == "break":
            text.append(" ‖ ", "bold")
        else:
            if words.startswith(" "):
                text.append(" ")
            label = edit_label(piece)
            prefix = f"{label}: " if label else ""
            style = f"black on {_EDIT_COLOURS.get(edit, 'yellow')}"
            text.append(f"[{prefix}{words.removeprefix(' ')}]", style)
    return text


def _format_row(row: Row) -> Row:
    if "pieces" in row:
        return {"row": row["row"], "example": _format_example(row)}
    return {name: _format_cell(value, name) for name, value in row.items() if name != "word_starts"}


def _format_example(row: Row) -> Text:
    example = masked_text(row["pieces"])
    if "answer" in row:
        example.append(f"\n→ {printable(row['answer'])}", "bold")
    for query in row.get("attention", []):
        mask = " ".join("1" if is_visible else "·" for is_visible in query["sees"])
        target = f" → {printable(query['target'])}" if query["target"] else ""
        example.append(f"\n    {mask}{query['position']:>4}  {printable(query['input'])}{target}")
    return example


def _format_cell(value: object, column: str) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, dict):
        text = ", ".join(f"{key} {probability:.2f}" for key, probability in value.items())
    elif isinstance(value, list):
        text = " ".join(map(repr, value[:_MAX_CELL_LENGTH]))
    else:
        text = repr(value) if column == "token" else str(value)
    if column in _PATH_COLUMNS and text.count("/") > 2:
        text = ".../" + "/".join(text.split("/")[-2:])
    return text if len(text) <= _MAX_CELL_LENGTH else f"{text[:_MAX_CELL_LENGTH]}..."
