"""Charts as SVG data URLs."""

import base64
import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

Row = Mapping[str, float]


def curve_url(history: Sequence[Row], lines: Mapping[str, str], chosen_epoch: float, percent: bool = False) -> str:
    """A chart of the columns in `lines` (column: legend) by epoch."""
    figure = Figure(figsize=(4.8, 3), layout="constrained")
    axes = figure.subplots()
    epochs = [row["epoch"] for row in history]
    for column, legend in lines.items():
        axes.plot(epochs, [row[column] for row in history], label=legend, marker="." if len(epochs) < 30 else "")
    axes.axvline(chosen_epoch, color="grey", linestyle=":", label="this checkpoint")
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    return _url(figure)


def box_sizes_url(sides: np.ndarray) -> str:
    """How many boxes have each width and height. `sides` is (boxes, 2)."""
    figure = Figure(figsize=(4.8, 3.9), layout="constrained")
    axes = figure.subplots()
    edges = np.geomspace(max(sides.min(), 0.5) / 1.2, max(sides.max(), 1) * 1.2, 33)
    widths, heights = sides.clip(0.5).T
    shading = axes.hist2d(widths, heights, bins=[edges, edges], cmin=1, cmap="viridis_r")[3]
    figure.colorbar(shading, label="boxes", ticks=MaxNLocator(integer=True))
    axes.loglog(base=2)
    axes.set(xlabel="width in pixels", ylabel="height in pixels")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    return _url(figure)


def _url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
