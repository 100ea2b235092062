"""`report.html`: one page about a workspace, which needs no other file."""

import base64
import io
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2

from ..schemas.files import read_json, write_text
from ..schemas.workspace import Record, Workspace
from ..trainers.methods import METHODS
from .rows import read_rows
from .stages import MODEL
from .wording import duration, metric_lines, record_line

MASKED_EXAMPLES = 6
_CURVES = {"loss": ("loss", "C0"), "mlm": ("masked LM", "C0"), "sbo": ("span boundary", "C1")}


def write_report(workspace: Workspace) -> None:
    stages = workspace.read_state().stages
    intact = {name: record for name, record in stages.items() if workspace.is_intact(record)}
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    pages.filters |= {"duration": duration, "summary": record_line}
    template = files(__package__ or "").joinpath("report.html").read_text("utf-8")
    page = pages.from_string(template).render(
        title=workspace.root.name,
        stages=stages,
        longest=max(0.001, *(record.seconds for record in stages.values())),
        models={
            n: _model(workspace.root / r.path, r) for n, r in intact.items() if r.stage == MODEL
        },
        masks={
            name: list(islice(read_rows(workspace, name), MASKED_EXAMPLES))
            for name, record in intact.items()
            if record.stage == "masks"
        },
    )
    write_text(workspace.report, page)


def _model(folder: Path, record: Record) -> dict[str, Any]:
    method = METHODS[record.settings["method"]].settings
    history, nearest = read_json(folder / "history.json"), folder / "neighbors.json"
    return {
        "summary": method.__doc__,
        "version": folder.name,
        "settings": {key: value for key, value in record.settings.items() if key != "words"},
        "metrics": metric_lines(read_json(folder / "metrics.json")),
        "curves": _draw(history, method.duration) if history else None,
        "neighbors": read_json(nearest) if nearest.exists() else {},
    }


def _draw(history: list[dict[str, float]], unit: str) -> str:
    """The loss curves as an SVG data URI."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure((6, 3.2))
    axes = figure.add_axes((0.11, 0.15, 0.87, 0.82), xlabel=unit, ylabel="loss")
    for term, (label, colour) in _CURVES.items():
        for split, style in (("train", "-" if len(history) > 30 else ".-"), ("validation", "o")):
            name = f"{split}/{term}"
            if points := [(record["step"], record[name]) for record in history if name in record]:
                axes.plot(*zip(*points, strict=True), style, c=colour, label=f"{label}, {split}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    figure.savefig(picture := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
