"""Rewrites the tables of recipe.md and methods.md from the code: python docs/reference.py"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from textmill.schemas import Recipe
from textmill.schemas.methods.language import RECURRENT_SIZES
from textmill.schemas.methods.neural import CONTINUING, SIZES
from textmill.trainers.methods import METHODS
from textmill.trainers.tasks.kinds import TASK_KINDS

MARK = "<!-- reference.py writes the rest of this page. -->\n"


def rows(settings: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in settings.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from rows(field.annotation, f"{prefix}{name}.")
        elif name not in ("method", "kind"):
            default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
            default = "unset" if field.default is None else default
            yield f"| `{prefix}{name}` | {default} | {field.description} |"


def table(title: str, listed: Iterable[str]) -> list[str]:
    return ["", f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *listed]


def grouped(methods: dict[str, Any], every: str) -> Iterator[str]:
    """A table for each set of these that share some keys."""
    listed: dict[str, dict[str, None]] = {}  # by row, those that have it
    for name, method in methods.items():
        for row in rows(method.settings):
            listed.setdefault(row, {})[name] = None
    for group in dict.fromkeys(tuple(names) for names in listed.values()):
        title = every if len(group) == len(methods) else ", ".join(f"`{n}`" for n in group)
        own = (row for row, names in listed.items() if (*names,) == group)
        yield from table(f"Keys of {title}", own)


def recipe_tables() -> list[str]:
    lines = table("Keys", rows(Recipe))
    lines += [*grouped(METHODS, "every method"), *grouped(TASK_KINDS, "every task")]
    columns = ["size", "layers", "width", "heads", "tokenizer.size", *SIZES["tiny"].defaults]
    lines += ["", "## Sizes", "", f"| {' | '.join(columns)} |", "|---" * len(columns) + "|"]
    for name, size in SIZES.items():
        lines.append(f"| {' | '.join(map(str, [name, *size[:-1], *size.defaults.values()]))} |")
    lines.append(f"| With `init` | | | | | {' | '.join(map(str, CONTINUING.values()))} |")
    columns = ["size", *RECURRENT_SIZES["tiny"]]
    lines += ["", "Of the language models that are no transformers:", ""]
    lines += [f"| {' | '.join(columns)} |", "|---" * len(columns) + "|"]
    for name, own in RECURRENT_SIZES.items():
        lines.append(f"| {' | '.join(map(str, [name, *own.values()]))} |")
    lines += ["", "Only `tiny` has been trained to the end with its defaults."]
    return lines


def methods_table() -> list[str]:
    lines = ["", "| Method | Is | Manual | GPU | Several workers |", "|---" * 5 + "|"]
    for name, method in METHODS.items():
        page, about = str(method.train).split(".")[1], method.settings.__doc__ or ""
        able = ["Yes" * method.uses_gpu, "Yes" * method.distributed]
        cells = [
            f"`{name}`",
            about.removesuffix("."),
            f"[{page.title()}](../how-to/{page}.md)",
            *able,
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def pages() -> dict[Path, str]:
    tables = {"recipe.md": recipe_tables(), "methods.md": methods_table()}
    paths = {Path(__file__).parent / "reference" / name: lines for name, lines in tables.items()}
    return {
        path: path.read_text("utf-8").partition(MARK)[0] + MARK + "\n".join(lines) + "\n"
        for path, lines in paths.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
