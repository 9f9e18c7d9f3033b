"""The result of an experiment, and its export as a CSV file and a greyscale-safe figure."""

import csv
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

import prl_jax as prl
from prl_jax.game import plots

_STYLES = [("#0b3c7a", "o"), ("#d95f02", "s"), ("#1b9e77", "^"), ("#8c6bb1", "D"), ("#666666", "v")]
"""The colour and the marker of each data curve in a panel."""

_REFERENCE_LINE_STYLES = ["--", ":", "-."]


@dataclasses.dataclass(frozen=True)
class Curve:
    """A series of n points.

    Attributes:
        label: The legend entry.
        x: The x coordinates, numbers or category names, with shape [n].
        mean: The y coordinates, with shape [n].
        band: The lower and upper confidence limits of `mean`, or None for exact values.
        is_reference: Whether it is a bound or another line for comparison, which is drawn in black.
    """

    label: str
    x: np.ndarray
    mean: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None = None
    is_reference: bool = False

    @property
    def exponent(self) -> float:
        """The exponent a of the least-squares fit ln(mean) = a·ln(x) + b."""
        return float(np.polyfit(np.log(self.x), np.log(self.mean), 1)[0])

    def is_bounded_by(self, bound: "Curve") -> bool:
        """Returns whether `mean` is at most `bound.mean` at every x."""
        return bool((self.mean <= bound.mean).all())


def make_sample_curve(label: str, x: Any, samples: Sequence[Any]) -> Curve:
    """Returns means with 95% intervals. `samples[i]` has one value per seed at `x[i]`."""
    mean, low, high = np.transpose([prl.mean_interval(values) for values in samples])
    return Curve(label, np.asarray(x), mean, (low, high))


def make_exact_curve(label: str, x: Any, values: Any) -> Curve:
    """Returns a curve of computed values, which have no sampling error."""
    return Curve(label, np.asarray(x), np.asarray(values, float))


def make_reference_curve(label: str, x: Any, values: Any) -> Curve:
    """Returns a proved bound, or another line for comparison."""
    return Curve(label, np.asarray(x), np.asarray(values, float), is_reference=True)


@dataclasses.dataclass(frozen=True)
class Panel:
    """One subplot. `log` lists its logarithmic axes: "", "x", "y" or "xy"."""

    title: str
    xlabel: str
    ylabel: str
    curves: list[Curve]
    log: str = ""


@dataclasses.dataclass(frozen=True)
class Result:
    """An experiment's panels, and a mapping from each of its claims to whether it holds."""

    panels: list[Panel]
    claims: dict[str, bool]


def write_csv(result: Result, path: Path) -> None:
    """Writes one row for each point of each curve. `low` and `high` are empty for exact values."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["panel", "curve", "x", "mean", "low", "high"])
        for panel in result.panels:
            for curve in panel.curves:
                for x, *values in zip(curve.x, curve.mean, *curve.band or (), strict=True):
                    cells = [f"{value:.6g}" for value in values] + [""] * (3 - len(values))
                    writer.writerow([panel.title, curve.label, x, *cells])


def write_figure(result: Result, path: Path) -> None:
    """Plots the panels in one row, each with its legend below, and saves the image."""
    num_panels = len(result.panels)
    figure = Figure(figsize=(max(6.4, 4.3 * num_panels), 4.4), dpi=130, layout="constrained")
    subplots = figure.subplots(1, num_panels, squeeze=False)[0]
    for axes, panel in zip(subplots, result.panels, strict=True):
        _plot_panel(axes, panel)
    figure.savefig(path)


def _plot_panel(axes: Any, panel: Panel) -> None:
    styles, line_styles = iter(_STYLES), iter(_REFERENCE_LINE_STYLES)
    is_categorical = panel.curves[0].x.dtype.kind == "U"
    for index, curve in enumerate(panel.curves):
        if curve.is_reference:
            plots.draw_reference(axes, curve.x, curve.mean, curve.label, next(line_styles))
            continue
        colour, marker = next(styles)
        style = {"color": colour, "marker": marker, "ms": 5, "label": curve.label}
        if is_categorical and curve.band:
            errors = curve.mean - curve.band[0], curve.band[1] - curve.mean
            positions = np.arange(len(curve.x)) + 0.15 * (index - 1.5)
            axes.errorbar(positions, curve.mean, errors, ls="", **style)
            continue
        min_low = curve.mean / 4 if "y" in panel.log else 0
        band = curve.band and (np.maximum(curve.band[0], min_low), curve.band[1])
        marker_spacing = max(1, len(curve.x) // 10)
        plots.draw_mean(axes, curve.x, curve.mean, band, markevery=marker_spacing, lw=1.4, **style)
    axes.set(title=panel.title, **{f"{axis}scale": "log" for axis in panel.log})
    plots.style_axes(axes, panel.xlabel, panel.ylabel)
    if is_categorical:
        axes.tick_params("x", labelrotation=25, labelsize=8)
    xs = panel.curves[0].x
    if "x" in panel.log and xs.max() < 100 * xs.min():  # Too few powers of 10 would be labelled.
        axes.set_xticks(xs, [f"{x:g}" for x in xs])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_formatter(ticker.NullFormatter())
    axes.grid(alpha=0.25)
    anchor = (0.5, -0.32 if is_categorical else -0.2)
    num_columns = 2 if max(len(curve.label) for curve in panel.curves) < 30 else 1
    if is_categorical:  # The rotated tick labels leave space for only two legend rows.
        num_columns = math.ceil(len(panel.curves) / 2)
    plots.draw_legend(
        axes, loc="upper center", bbox_to_anchor=anchor, ncols=num_columns, fontsize=9
    )
