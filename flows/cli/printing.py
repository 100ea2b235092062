"""Prints tables, results and the state of a workspace."""

import json
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.table import Column, Table
from rich.text import Text

from ...schemas.storage.atomic import read_json
from ...schemas.workspace.workspace import Workspace
from ..engine.runner import Result
from ..incremental.freshness import describe_freshness
from ..report.assessment import Standing, assess_models, leading_names
from ..report.formatting import (
    counters_line,
    drops_line,
    duration,
    metric_lines,
    printable,
    record_line,
    size,
)
from ..report.freshness_formatting import Freshness, backlog_rows, drift_line, version_rows
from ..terminal import new_console

if TYPE_CHECKING:
    from ..commands.rollback_clean import CleanResult
    from ..report.task_comparison import Comparison

REFUSED_STATUS = 3
_MAX_IDS_SHOWN = 5
_STANDING_STYLES = {
    Standing.BETTER: "bold green",
    Standing.SAME: "bold yellow",
    Standing.WORSE: "bold red",
    Standing.UNKNOWN: "bold",
}


def print_table(rows: Iterable[Sequence[object]], headers: Sequence[str] = ()) -> None:
    table = Table(
        *(Column(Text(printable(header))) for header in headers),
        box=None,
        show_header=bool(headers),
        pad_edge=False,
    )
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else printable(str(cell)) for cell in row))
    for column in table.columns:
        column.overflow = "fold"

    console = new_console()
    if not console.is_terminal:
        console.width = 10_000  # in a pipe or a file, a row is one line
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text)


def print_nearest(title: str, nearest: list[tuple[str, float]]) -> None:
    print_table(((word, f"{cosine:.3f}") for word, cosine in nearest), headers=(title, "cosine"))


def print_result(result: Result, only: Sequence[str], verdicts_last: bool = False) -> None:
    """Prints the verdicts and scores of the models in `only`, unless the gate refused them."""
    console = new_console()
    shown = [name for name in result.models if name in only and name not in result.refused]
    if not verdicts_last:
        _print_verdicts(result, shown)
    for name in shown:
        folder = result.models[name]
        console.print(Text.assemble("\n", (name, "bold"), f"  {folder}"))
        lines = metric_lines(result.metrics[name])
        if (folder / "neighbors.json").exists():
            for word, nearest in read_json(folder / "neighbors.json").items():
                lines.append((f"near {word}", ", ".join(other for other, _ in nearest)))
        print_table((f"  {label}", value) for label, value in lines)
    console.print(f"\nReport: {result.report}")
    workspace = Workspace(result.report.parent)
    if "documents" in result.built and (drops := _drops_with_command(workspace)):
        console.print(drops)
    if verdicts_last:
        _print_verdicts(result, shown)
    if result.refused:
        print_remarks(f"Refused: {name}: {reason}." for name, reason in result.refused.items())
        print_remarks(["Mend the data, or publish the new version with --force."])


def _drops_with_command(workspace: Workspace) -> str | None:
    documents = workspace.read_state().stages.get("documents")
    if not documents or not (drops := drops_line(documents.counters)):
        return None
    command = shlex.join(["textmill", "show", str(workspace.root), "dropped"])
    return printable(f"{drops} To read them: {command}")


def _print_verdicts(result: Result, names: Sequence[str]) -> None:
    console = new_console()
    records = Workspace(result.report.parent).read_state().stages
    # A refused model's record has the inputs of the version that was not published.
    records = {name: record for name, record in records.items() if name not in result.refused}
    metrics = {name: result.metrics[name] for name in names}
    assessments = assess_models(result.metrics, records)
    for name in leading_names(metrics, records):
        for assessment in assessments[name]:
            headline, *details = map(printable, assessment.sentences)
            style = _STANDING_STYLES[assessment.standing]
            console.print(Text.assemble("\n", (f"{name}: ", "bold"), (headline, style)))
            print_table(("", line) for line in details)


def end_run(result: Result, verdicts_last: bool = False) -> None:
    """Prints the result. A refusal exits with its own status, so that scripts notice it."""
    print_result(result, list(result.models), verdicts_last)
    if result.refused:
        sys.exit(REFUSED_STATUS)


def print_remarks(remarks: Iterable[str]) -> None:
    """Prints to the standard error, since the standard output may be going to a file."""
    sys.stderr.writelines(f"{printable(remark)}\n" for remark in remarks)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1))


def print_comparisons(comparisons: "Sequence[Comparison]", as_json: bool) -> None:
    if as_json:
        print_json([comparison.as_json() for comparison in comparisons])
        return
    console = new_console()
    for number, comparison in enumerate(comparisons):
        if number:
            console.print()
        console.print(comparison.title, style="bold")
        print_table(comparison.rows(), comparison.headers)
        console.print()
        print_table(comparison.bars())
        console.print(*map(printable, comparison.remarks()), sep="\n")
    if len(comparisons) > 1:
        console.print(
            "\nEach table has its own examples, so only models within one are comparable."
        )


def print_status(workspace: Workspace, as_json: bool) -> None:
    state = workspace.read_state()
    freshness = describe_freshness(workspace)
    generation = state.generation.number
    are_ids_kept = state.generation.kept is not None
    if as_json:
        stages = {
            name: record.model_dump(exclude={"input_paths"})
            | {"path": str(workspace.root / record.path)}
            for name, record in state.stages.items()
        }
        print_json({"stages": stages, "generation": generation, "kept": are_ids_kept} | freshness)
        return

    rows = [
        (name, record.key[:8], duration(record.seconds), record_line(record))
        for name, record in state.stages.items()
    ]
    print_table(rows, headers=("stage", "key", "time", "counters"))
    _print_data_status(workspace, freshness)
    _print_versions(freshness)
    kept = ", whose ids are kept" if are_ids_kept else ""
    new_console().print(f"\nGeneration {generation}{kept}. Report: {workspace.report}")


def _print_data_status(workspace: Workspace, freshness: Freshness) -> None:
    console = new_console()
    lines = [_drops_with_command(workspace), drift_line(freshness["drift"])]
    lines += [f"Set aside: {printable(error)}" for error in freshness["set_aside"].values()]
    if any(lines):
        console.print("", *filter(None, lines), sep="\n")
    if rows := backlog_rows(freshness):
        console.print()
        print_table(rows, headers=("", "backlog", "lag"))


def _print_versions(freshness: Freshness) -> None:
    console = new_console()
    for name, model in freshness["models"].items():
        if len(model["versions"]) > 1 or model["refusal"]:
            rows, headers = version_rows(model)
            console.print()
            print_table(rows, headers=(name, *headers[1:]))
        if model["refusal"]:
            console.print(f"Its last new version was not published: {model['refusal']}.")


def print_cleaned(cleaned: "CleanResult") -> None:
    console = new_console()
    files = counters_line({"files": cleaned.freed.files})
    console.print(f"Removed {files}, {size(cleaned.freed.bytes)}.")
    if cleaned.excluded is None:
        return
    excluded = counters_line({"documents": cleaned.excluded})
    console.print(f"Excluded: {excluded}. No data artifact holds the excluded text.")
    for remark in cleaned.remarks:
        console.print(printable(remark))
    if not cleaned.learned:
        console.print("No version of a model has learned from those documents.")
        return
    console.print("These versions have learned from those documents:")
    for version, ids in cleaned.learned.items():
        outcome = "is published, and stays" if version in cleaned.published else "is removed"
        listed = ", ".join(ids[:_MAX_IDS_SHOWN])
        if len(ids) > _MAX_IDS_SHOWN:
            listed += f" and {len(ids) - _MAX_IDS_SHOWN:,} more"
        console.print(printable(f"  {version} {outcome}: {listed}"))
    if cleaned.published:
        console.print(
            "Run or refresh the recipe to replace what is published, and then clean again.",
            style="yellow",
        )
