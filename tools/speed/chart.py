"""The chart of the benchmark's step times."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

_BARS = [("decomps", 'backend="decomps"', "#1f6fb2", -0.2), ("inductor", "stock", "#b0b0b0", 0.2)]


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    scales = sorted({row["scale"] for row in rows})
    figure = Figure(figsize=(9, 1.4 + 0.36 * len(rows) / len(scales)), layout="constrained")
    panels = figure.subplots(1, len(scales), sharex=True, sharey=True, squeeze=False)[0]
    for scale, axes in zip(scales, panels, strict=True):
        shown = [row for row in rows if row["scale"] == scale]
        for backend, label, colour, shift in _BARS:
            gains = [row["step_ms"]["eager"] / row["step_ms"][backend] for row in shown]
            places = [i + shift for i in range(len(shown))]
            bars = axes.barh(places, gains, 0.4, color=colour, label=label)
            axes.bar_label(bars, fmt="%.1f", fontsize=7, padding=2)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_yticks(range(len(shown)), [row["step"] for row in shown])
        axes.set(title=f"Size {scale}", xlabel="Speed, as a multiple of eager's")
        axes.set_ylim(len(shown) - 0.5, -0.5)
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].legend(loc="lower right", frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
