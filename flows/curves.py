"""Loss curves, for the report and for Prefect's UI."""

import base64
import io

from ..trainers.methods import METHODS

_CURVES = {"loss": ("loss", "C0"), "mlm": ("masked LM", "C0"), "sbo": ("span boundary", "C1")}


def draw_curves(history: list[dict[str, float]], method: str) -> str:
    """An SVG data URI."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure, unit = Figure((6, 3.2)), METHODS[method].settings.duration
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
