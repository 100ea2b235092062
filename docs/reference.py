"""Rewrites the tables in recipe.md from the settings' own descriptions: python docs/reference.py"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import BaseModel

from textmill.schemas import Recipe
from textmill.schemas.language import RECURRENT_SIZES
from textmill.schemas.neural import CONTINUING, SIZES
from textmill.trainers.methods import METHODS

PAGE = Path(__file__).with_name("recipe.md")
MARK = "<!-- reference.py writes the rest of this page. -->\n"


def rows(settings: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in settings.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from rows(field.annotation, f"{prefix}{name}.")
        elif name != "method":
            default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
            default = "unset" if field.default is None else default
            yield f"| `{prefix}{name}` | {default} | {field.description} |"


def table(title: str, listed: Iterable[str]) -> list[str]:
    return ["", f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *listed]


def page() -> str:
    lines = table("Keys", rows(Recipe))
    listed: dict[str, dict[str, None]] = {}  # by row, the methods that have it
    for name, method in METHODS.items():
        for row in rows(method.settings):
            listed.setdefault(row, {})[name] = None
    for group in dict.fromkeys(tuple(names) for names in listed.values()):
        title = "every method" if len(group) == len(METHODS) else ", ".join(f"`{n}`" for n in group)
        lines += table(f"Keys of {title}", (r for r, names in listed.items() if (*names,) == group))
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
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
