"""Training curves as SVG."""

import base64
import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

Row = Mapping[str, float]


def curve_url(history: Sequence[Row], lines: Mapping[str, str], chosen_epoch: float, percent: bool = False) -> str:
    """A chart of the columns in `lines` (column: legend) by epoch, as a data URL."""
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
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
