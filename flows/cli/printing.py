"""What the commands print: tables, results, and the state of a workspace."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.table import Column, Table
from rich.text import Text

from ...schemas.storage.atomic import read_json
from ...schemas.workspace.workspace import Workspace
from ..engine.runner import Result
from ..incremental.freshness import describe_freshness
from ..report.formatting import (
    counters_line,
    drops_line,
    duration,
    metric_lines,
    printable,
    record_line,
    size,
)
from ..report.freshness_formatting import backlog_rows, drift_line, version_rows
from ..terminal import new_console

_IDS_SHOWN = 5
REFUSED_STATUS = 3


def print_table(rows: Iterable[Sequence[Any]], headers: Sequence[str] = ()) -> None:
    console = new_console()
    table = Table(
        *(Column(Text(printable(h))) for h in headers),
        box=None,
        show_header=bool(headers),
        pad_edge=False,
    )
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else printable(str(cell)) for cell in row))
    for column in table.columns:
        column.overflow = "fold"
    if not console.is_terminal:
        console.width = 10_000  # in a pipe or a file, a row is a line
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text)


def print_nearest(title: str, nearest: list[tuple[str, float]]) -> None:
    print_table(((word, f"{cosine:.3f}") for word, cosine in nearest), (title, "cosine"))


def print_result(result: Result, only: Sequence[str] | None = None) -> None:
    console = new_console()
    for name, folder in result.models.items():
        if only is not None and name not in only:
            continue
        console.print(Text.assemble("\n", (name, "bold"), f"  {folder}"))
        lines = metric_lines(result.metrics[name])
        if (folder / "neighbors.json").exists():
            nearest = read_json(folder / "neighbors.json").items()
            lines += [(f"near {word}", ", ".join(w for w, _ in near)) for word, near in nearest]
        print_table((f"  {label}", value) for label, value in lines)
    console.print(f"\nReport: {result.report}")


def print_refusals(result: Result) -> None:
    lines = [f"Refused: {name}: {why}." for name, why in result.refused.items()]
    if lines:
        print_remarks([*lines, "Mend the data, or publish the new version with --force."])


def end_run(result: Result) -> None:
    """A script that runs a recipe must not take a refusal for a success."""
    print_result(result, only=[name for name in result.models if name not in result.refused])
    print_refusals(result)
    if result.refused:
        sys.exit(REFUSED_STATUS)


def print_remarks(remarks: Iterable[str]) -> None:
    """Apart from the output, which may go to a file."""
    sys.stderr.writelines(f"{printable(remark)}\n" for remark in remarks)


def print_comparisons(tables: Sequence[Any], as_json: bool) -> None:
    if as_json:
        return print(json.dumps([table.fields() for table in tables], indent=1))
    console = new_console()
    for table in tables:
        console.print("\n" * (table is not tables[0]) + table.title, style="bold")
        print_table(table.rows(), table.headers)
        console.print()
        print_table(table.bars())
        console.print(*map(printable, table.remarks()), sep="\n")
    if len(tables) > 1:
        console.print(
            "\nEach table has its own examples, so only models within one are comparable."
        )


def print_status(workspace: Workspace, as_json: bool) -> None:
    state, freshness, console = workspace.read_state(), describe_freshness(workspace), new_console()
    generation, is_kept = state.generation.number, state.generation.kept is not None
    if as_json:
        stages = {
            name: record.model_dump(exclude={"input_paths"})
            | {"path": str(workspace.root / record.path)}
            for name, record in state.stages.items()
        }
        about = {"stages": stages, "generation": generation, "kept": is_kept}
        print(json.dumps(about | freshness, indent=1))
        return
    print_table(
        (
            (name, r.key[:8], duration(r.seconds), record_line(r))
            for name, r in state.stages.items()
        ),
        ("stage", "key", "time", "counters"),
    )
    read = state.stages.get("documents")
    lines = [drops_line(read.counters) if read else None, drift_line(freshness["drift"])]
    lines += [f"Set aside: {printable(fault)}" for fault in freshness["set_aside"].values()]
    if any(lines):
        console.print("", *filter(None, lines), sep="\n")
    if rows := backlog_rows(freshness):
        console.print()
        print_table(rows, ("", "backlog", "lag"))
    for name, model in freshness["models"].items():
        if len(model["versions"]) > 1 or model["refusal"]:
            rows, headers = version_rows(model)
            console.print()
            print_table(rows, (name, *headers[1:]))
        if model["refusal"]:
            console.print(f"Its last new version was not published: {model['refusal']}.")
    kept = ", whose ids are kept" * is_kept
    console.print(f"\nGeneration {generation}{kept}. Report: {workspace.report}")


def print_cleaned(cleaned: Any) -> None:
    console, freed = new_console(), cleaned.freed
    console.print(f"Removed {counters_line({'files': freed.files})}, {size(freed.bytes)}.")
    if cleaned.excluded is None:
        return
    excluded = counters_line({"documents": cleaned.excluded})
    console.print(f"Excluded: {excluded}, whose text no data artifact has.")
    for remark in cleaned.remarks:
        console.print(printable(remark))
    if not cleaned.learned:
        console.print("No version of a model has learned from those documents.")
        return
    console.print("These versions have learned from those documents:")
    for version, ids in cleaned.learned.items():
        fate = "is published, and stays" if version in cleaned.published else "is removed"
        more = f" and {len(ids) - _IDS_SHOWN:,} more" if len(ids) > _IDS_SHOWN else ""
        console.print(printable(f"  {version} {fate}: {', '.join(ids[:_IDS_SHOWN])}{more}"))
    if cleaned.published:
        console.print(
            "Run or refresh the recipe to replace what is published, and then clean again.",
            style="yellow",
        )
