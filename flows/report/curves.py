"""Draws charts as SVG data URIs, for the report and for Prefect's UI."""

import base64
import io
import pickle
from collections.abc import Callable, Sequence
from functools import wraps
from statistics import median
from typing import TYPE_CHECKING, Any, ParamSpec

import xxhash

from ...schemas.errors import TextmillError
from ...schemas.storage.atomic import atomic_write
from ...schemas.storage.paths import locate
from ...trainers.methods import PLUGIN, stored_method
from ...trainers.metrics_log import DEV_SCORE
from .formatting import LOSS_LABELS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

    from .task_comparison import Comparison

REMEMBERED_PICTURES = 32
Arguments = ParamSpec("Arguments")


def _remembered(draw: Callable[Arguments, str]) -> Callable[Arguments, str]:
    """A chart takes a tenth of a second, and each report of a watcher redraws unchanged ones."""
    pictures: dict[str, str] = {}

    @wraps(draw)
    def remembering(*arguments: Arguments.args, **options: Arguments.kwargs) -> str:
        key = xxhash.xxh3_128_hexdigest(pickle.dumps((arguments, options)))
        if key not in pictures:
            if len(pictures) >= REMEMBERED_PICTURES:
                del pictures[next(iter(pictures))]
            pictures[key] = draw(*arguments, **options)
        return pictures[key]

    return remembering


@_remembered
def draw_curves(history: list[dict[str, float]], settings: dict[str, Any]) -> str:
    """Draws each loss in its own colour, as a line for training and as dots for validation."""
    from matplotlib.ticker import MaxNLocator

    def points(key: str) -> tuple[list[float], list[float]]:
        records = [record for record in history if key in record]
        return [record["step"] for record in records], [record[key] for record in records]

    figure, axes = _new_chart(x_label=stored_method(settings).settings.unit, y_label="loss")
    labels = {"loss": "loss"} | LOSS_LABELS
    if PLUGIN in settings:  # the user's losses go by their own names
        keys = {key for record in history for key in record if key.startswith("train/")}
        names = {key.removeprefix("train/") for key in keys} - {"gradient_norm", "rate"}
        labels |= {name: name for name in sorted(names - labels.keys())}
    terms = [term for term in labels if any(f"train/{term}" in record for record in history)]
    line_style = "-" if len(history) > 30 else ".-"
    for number, term in enumerate(terms):
        colour = f"C{number}"
        axes.plot(*points(f"train/{term}"), line_style, color=colour, label=labels[term])
        steps, losses = points(f"validation/{term}")
        if steps:
            label = "held out" if term == terms[-1] else None  # one entry explains all the dots
            axes.plot(steps, losses, "o", color=colour, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    steps, scores = points(DEV_SCORE)
    if steps:
        right = axes.twinx()
        right.plot(steps, [100 * score for score in scores], "o-", color="C1")
        right.set_ylabel("dev score", color="C1")
    return as_uri(figure)


@_remembered
def draw_lengths(counts: Sequence[int]) -> str:
    """`counts[n]` documents have from 2^n up to 2^(n + 1) bytes."""
    figure, axes = _new_chart(x_label="bytes in a document", y_label="documents")
    used = [power for power, count in enumerate(counts) if count]
    powers = range(used[0], used[-1] + 2)
    axes.stairs([counts[power] for power in powers[:-1]], [2**power for power in powers], fill=True)
    axes.set_xscale("log")
    _simplify_ticks(axes.xaxis)
    return as_uri(figure)


@_remembered
def draw_zipf(ranks: Sequence[int], counts: Sequence[int]) -> str:
    figure, axes = _new_chart(x_label="rank of a word", y_label="occurrences")
    axes.plot(ranks, counts, label="this corpus")
    scale = median(rank * count for rank, count in zip(ranks, counts, strict=True))
    expected = [scale / rank for rank in ranks]
    axes.plot(ranks, expected, "--", color="0.5", label="Zipf's law: 1 / rank")
    axes.set(xscale="log", yscale="log")
    _simplify_ticks(axes.xaxis)
    _simplify_ticks(axes.yaxis)
    axes.legend(frameon=False)
    return as_uri(figure)


def draw_scores(comparisons: "Sequence[Comparison]") -> "Figure":
    """Draws each model's score for each seed, with their mean and its confidence interval."""
    from matplotlib.figure import Figure

    heights = [0.9 + 0.35 * len(comparison.scored) for comparison in comparisons]
    figure = Figure((6, sum(heights)), layout="constrained")
    panels = figure.subplots(len(comparisons), squeeze=False, height_ratios=heights)
    for [axes], comparison in zip(panels, comparisons, strict=True):
        names = list(comparison.scored)
        for row, name in enumerate(names):
            estimate = comparison.estimates[name]
            by_seed = comparison.scored[name].by_seed
            axes.plot([100 * estimate.low, 100 * estimate.high], [row, row], color="C0")
            axes.plot(100 * estimate.value, row, "o", color="C0")
            axes.plot(100 * by_seed, [row] * len(by_seed), "|", color="C1", markersize=12)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        axes.set(xlabel=f"{comparison.title}, in %", ylim=(len(names) - 0.5, -0.5))
        _apply_style(axes)
    return figure


def save_scores(comparisons: "Sequence[Comparison]", path: str) -> None:
    image_format = path.rpartition(".")[2].lower()
    if image_format not in ("svg", "png", "pdf"):
        raise TextmillError(f"{path} must end in .svg, .png or .pdf.")
    with atomic_write(locate(path)) as temporary:
        draw_scores(comparisons).savefig(temporary, format=image_format, dpi=150)


def as_uri(figure: "Figure") -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _new_chart(x_label: str, y_label: str) -> "tuple[Figure, Axes]":
    from matplotlib.figure import Figure

    figure = Figure((6, 3.2))
    axes = figure.add_axes((0.13, 0.15, 0.84, 0.82), xlabel=x_label, ylabel=y_label)
    _apply_style(axes)
    return figure, axes


def _apply_style(axes: "Axes") -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _simplify_ticks(axis: "Axis") -> None:
    """A logarithmic axis's minor ticks and TeX labels would take a second to lay out."""
    from matplotlib.ticker import EngFormatter, NullLocator

    axis.set_major_formatter(EngFormatter(sep=""))
    axis.set_minor_locator(NullLocator())
