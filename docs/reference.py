"""Rewrites the tables of recipe.md and methods.md from the code: python docs/reference.py"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from textmill.schemas import Recipe
from textmill.schemas.config.outputs import Output
from textmill.schemas.methods.language import RECURRENT_SIZES
from textmill.schemas.methods.neural import SIZES, WARM_START_DEFAULTS
from textmill.trainers import Method
from textmill.trainers.methods import METHODS
from textmill.trainers.tasks.kinds import TASK_KINDS

MARK = "<!-- reference.py writes the rest of this page. -->\n"


def table_row(cells: Iterable[object]) -> str:
    # A bar would end the cell, even between backticks.
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"


def table(columns: list[str], body: Iterable[str]) -> list[str]:
    return ["", table_row(columns), "|---" * len(columns) + "|", *body]


def default_of(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return "unset" if field.default is None else f"`{json.dumps(field.default)}`"


def rows(settings: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """Yields a table row for each key, including the keys of nested sections."""
    for name, field in settings.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from rows(field.annotation, f"{prefix}{name}.")
        elif name not in ("method", "kind"):
            yield table_row([f"`{prefix}{name}`", default_of(field), field.description])


def key_section(title: str, key_rows: Iterable[str]) -> list[str]:
    return ["", f"## {title}", *table(["Key", "Default", "Meaning"], key_rows)]


def shared_key_sections(methods: Mapping[str, Method], title_for_all: str) -> Iterator[str]:
    """Yields a section for each set of methods that share keys, so that no row is repeated."""
    methods_by_row: dict[str, list[str]] = defaultdict(list)
    for name, method in methods.items():
        for row in rows(method.settings):
            methods_by_row[row].append(name)
    rows_by_methods: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for row, names in methods_by_row.items():
        rows_by_methods[tuple(names)].append(row)
    for names, key_rows in rows_by_methods.items():
        is_all = len(names) == len(methods)
        title = title_for_all if is_all else ", ".join(f"`{name}`" for name in names)
        yield from key_section(f"Keys of {title}", key_rows)


def sizes_section() -> list[str]:
    dimensions = ["layers", "width", "heads", "tokenizer.size"]
    transformers = [
        table_row(
            [name, size.layers, size.width, size.heads, size.vocabulary, *size.defaults.values()]
        )
        for name, size in SIZES.items()
    ]
    warm_start = table_row(["With `init`", *[""] * len(dimensions), *WARM_START_DEFAULTS.values()])
    recurrent = [table_row([name, *size.values()]) for name, size in RECURRENT_SIZES.items()]
    return [
        "",
        "## Sizes",
        "",
        "A transformer's `size` sets these dimensions and defaults:",
        *table(["size", *dimensions, *SIZES["tiny"].defaults], [*transformers, warm_start]),
        "",
        "With `init`, training ends before those steps if it has read the text three times. "
        "`blink` takes 1,000 steps, and `adapt` has "
        "[defaults of its own](../how-to/adapting.md#how-long-it-trains).",
        "",
        "The language models that are not transformers have these:",
        *table(["size", *RECURRENT_SIZES["tiny"]], recurrent),
        "",
        "Only `tiny` has been trained to the end with its defaults.",
    ]


def recipe_tables() -> list[str]:
    return [
        *key_section("Keys", rows(Recipe)),
        *shared_key_sections(METHODS, title_for_all="every method"),
        *shared_key_sections(TASK_KINDS, title_for_all="every task"),
        *key_section("Keys of an output", rows(Output)),
        *sizes_section(),
    ]


def method_row(name: str, method: Method) -> str:
    # Each folder of trainers has a page of its name.
    page = "adapting" if name == "adapt" else str(method.train).split(".")[1]
    cells = [
        f"`{name}`",
        (method.settings.__doc__ or "").removesuffix("."),
        f"[{page.title()}](../how-to/{page}.md)",
        "Yes" if method.uses_gpu else "",
        "Yes" if method.distributed else "",
    ]
    return table_row(cells)


def methods_table() -> list[str]:
    columns = ["Method", "What it trains", "Manual", "GPU", "Several workers"]
    return table(columns, (method_row(name, method) for name, method in METHODS.items()))


def pages() -> dict[Path, str]:
    """Returns each page's new text, which keeps the hand-written part above the mark."""
    texts = {}
    for name, lines in (("recipe.md", recipe_tables()), ("methods.md", methods_table())):
        path = Path(__file__).parent / "reference" / name
        hand_written = path.read_text("utf-8").partition(MARK)[0]
        texts[path] = hand_written + MARK + "\n".join(lines) + "\n"
    return texts


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
