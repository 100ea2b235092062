"""Charts as SVG data URIs, for the report and for Prefect's UI."""

import base64
import io
from collections.abc import Sequence
from statistics import median
from typing import Any

from ...schemas.errors import TextmillError
from ...schemas.storage.atomic import atomic
from ...schemas.storage.paths import locate
from ...trainers.methods import stored_method
from .formatting import LOSSES


def draw_curves(history: list[dict[str, float]], settings: dict[str, Any]) -> str:
    from matplotlib.ticker import MaxNLocator

    axes = _axes(stored_method(settings).settings.unit, "loss")
    labels = {"loss": "loss"} | LOSSES
    terms = [term for term in labels if any(f"train/{term}" in record for record in history)]
    for colour, term in enumerate(terms):
        for split, style in (("train", "-" if len(history) > 30 else ".-"), ("validation", "o")):
            name = f"{split}/{term}"
            if points := [(record["step"], record[name]) for record in history if name in record]:
                label = labels[term] if split == "train" else "held out" * (term == terms[-1])
                axes.plot(*zip(*points, strict=True), style, c=f"C{colour}", label=label or None)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return _picture(axes)


def draw_lengths(counts: Sequence[int]) -> str:
    """`counts[n]` documents have from 2^n up to 2^(n + 1) bytes."""
    axes = _axes("bytes in a document", "documents")
    used = [power for power, count in enumerate(counts) if count]
    powers = range(used[0], used[-1] + 2)
    axes.stairs([counts[n] for n in powers[:-1]], [2**n for n in powers], fill=True)
    _logarithmic(axes.set_xscale, axes.xaxis)
    return _picture(axes)


def draw_zipf(ranks: Sequence[int], counts: Sequence[int]) -> str:
    axes = _axes("rank of a word", "occurrences")
    axes.plot(ranks, counts, label="this corpus")
    scale = median(rank * count for rank, count in zip(ranks, counts, strict=True))
    axes.plot(ranks, [scale / rank for rank in ranks], "--", c="0.5", label="Zipf's law: 1 / rank")
    _logarithmic(axes.set_xscale, axes.xaxis)
    _logarithmic(axes.set_yscale, axes.yaxis)
    axes.legend(frameon=False)
    return _picture(axes)


def draw_scores(tables: Sequence[Any]) -> Any:
    """A figure with each model's seeds, their mean, and its interval."""
    from matplotlib.figure import Figure

    heights = [0.9 + 0.35 * len(table.scored) for table in tables]
    figure = Figure((6, sum(heights)), layout="constrained")
    rows = figure.subplots(len(tables), squeeze=False, height_ratios=heights)
    for [axes], table in zip(rows, tables, strict=True):
        for row, (name, (value, _, low, high)) in enumerate(table.estimates.items()):
            axes.plot([100 * low, 100 * high], [row, row], c="C0")
            axes.plot(100 * value, row, "o", c="C0")
            axes.plot(
                100 * (seeds := table.scored[name].by_seed), [row] * len(seeds), "|", c="C1", ms=12
            )
        axes.set_yticks(range(len(table.scored)), [*table.scored], parse_math=False)
        axes.set(xlabel=f"{table.title}, in %", ylim=(len(table.scored) - 0.5, -0.5))
        _plain(axes)
    return figure


def save_scores(tables: Sequence[Any], path: str) -> None:
    if (kind := path.rpartition(".")[2].lower()) not in ("svg", "png", "pdf"):
        raise TextmillError(f"{path} must end in .svg, .png or .pdf.")
    with atomic(locate(path)) as temporary:
        draw_scores(tables).savefig(temporary, format=kind, dpi=150)


def _axes(x: str, y: str) -> Any:
    from matplotlib.figure import Figure

    return Figure((6, 3.2)).add_axes((0.13, 0.15, 0.84, 0.82), xlabel=x, ylabel=y)


def _logarithmic(set_scale: Any, axis: Any) -> None:
    """Minor ticks and labels in TeX would take a second to lay out."""
    from matplotlib.ticker import EngFormatter, NullLocator

    set_scale("log")
    axis.set_major_formatter(EngFormatter(sep=""))
    axis.set_minor_locator(NullLocator())


def _plain(axes: Any) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _picture(axes: Any) -> str:
    _plain(axes)
    return as_uri(axes.figure)


def as_uri(figure: Any) -> str:
    figure.savefig(picture := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
