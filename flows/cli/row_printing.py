"""The rows of a stage or of predictions, as a table or as JSON lines."""

import json
import sys
from collections.abc import Iterable
from typing import Any

from rich.text import Text

from ..report.formatting import edit_label, printable
from .printing import print_table

_EDIT_COLOURS = {"random": "magenta", "keep": "cyan", "sample": "green", "swap": "red"}
_LONGEST_CELL = 300


def print_rows(rows: Iterable[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        sys.stdout.writelines(json.dumps(row) + "\n" for row in rows)
        return
    rows = iter(rows)
    # A page at a time, so that all the rows of a large artifact never stand in memory.
    while page := [_readable(row) for _, row in zip(range(1000), rows, strict=False)]:
        headers = list(dict.fromkeys(name for row in page for name in row))
        headers.sort(key=lambda name: name == "text" and "entity" not in headers)
        print_table(([row.get(name, "") for name in headers] for row in page), headers)


def masked_text(pieces: list[dict[str, str]]) -> Text:
    """Edited spans are coloured, and bracketed for where there is no colour."""
    text = Text()
    for piece in pieces:
        words, kind = printable(piece["text"]), piece.get("kind")
        if kind == "break":
            text.append(" ‖ ", "bold")
        elif kind:
            text.append(" " * words.startswith(" "))
            label = edit_label(piece)
            style = f"black on {_EDIT_COLOURS.get(kind, 'yellow')}"
            text.append(f"[{label and f'{label}: '}{words.removeprefix(' ')}]", style)
        else:
            text.append(words)
    return text


def _readable(row: dict[str, Any]) -> dict[str, Any]:
    if "pieces" in row:
        example = masked_text(row["pieces"])
        if "answer" in row:
            example.append(f"\n→ {printable(row['answer'])}", "bold")
        for line in row.get("attention", []):
            sees, target = " ".join("·1"[bit] for bit in line["sees"]), printable(line["target"])
            shown = f"{line['position']:>4}  {printable(line['input'])}{target and f' → {target}'}"
            example.append(f"\n    {sees}{shown}")
        return {"row": row["row"], "example": example}
    return {name: _cell(value, name) for name, value in row.items() if name != "word_starts"}


def _cell(value: Any, name: str) -> str:
    if value is None:
        return ""
    if isinstance(value, dict):
        value = ", ".join(f"{key} {share:.2f}" for key, share in value.items())
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, list):
        value = " ".join(map(repr, value[:_LONGEST_CELL]))
    if name in ("id", "twin", "source", "twin_source") and str(value).count("/") > 2:
        value = ".../" + "/".join(value.split("/")[-2:])
    text = repr(value) if name == "token" else str(value)
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}..."
