"""The charts of both tables."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from spikeenv._compare.table import Row
from spikeenv._compare.table_text import printable

_MARKERS = "osD^vP*X"
_DASHES = ("-", (0, (4, 4)), (0, (1, 2)), (0, (5, 3, 1, 3)))
_ACROSS = 2


def style(colour: int, shape: int | None = None) -> dict[str, Any]:
    """Hollow markers and broken lines, so that an encoder shows through another that equals it."""
    marker = _MARKERS[(colour if shape is None else shape) % len(_MARKERS)]
    dashes = _DASHES[colour % len(_DASHES)]
    return {"color": f"C{colour}", "ls": dashes, "marker": marker, "ms": 8, "fillstyle": "none"}


def draw_points(axes: Axes, across: Any, heights: Any, look: dict[str, Any]) -> None:
    """Each of `across` and `heights` is `(N, 2)`: a mean, and how far its bar reaches each way."""
    (x, x_bars), (y, y_bars) = np.nan_to_num(across).T, np.nan_to_num(heights).T
    axes.errorbar(x, y, y_bars, x_bars, **look)


def draw_curves(axes: Axes, curves: Any, steps: int, look: dict[str, Any]) -> None:
    """The mean of the seeds' learning `curves`, in a band from the lowest to the highest."""
    ends = np.linspace(0, steps, len(curves[0]) + 1)[1:]
    axes.plot(ends, np.mean(curves, 0), **look, markevery=[-1])
    band = np.min(curves, 0), np.max(curves, 0)
    axes.fill_between(ends, *band, color=look["color"], alpha=0.12, lw=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def log_across(axes: Axes) -> None:
    """A logarithmic x axis, with labels that are short enough not to collide."""
    axes.set_xscale("log")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def with_figures(rows: list[Row], *columns: str) -> list[Row]:
    """The rows that can be drawn."""
    if not (shown := [row for row in rows if all(math.isfinite(row[c]) for c in columns)]):
        raise ValueError(f"No row has figures for {' and '.join(columns)}. Plot other columns.")
    return shown


def size_for(count: int) -> tuple[float, float]:
    """That of a figure of `count` panels, in inches."""
    return 1.6 + 4 * min(count, _ACROSS), 3 * math.ceil(count / _ACROSS)


def panels(whole: Axes, count: int) -> list[Axes]:
    """`count` axes, which take the place of `whole`."""
    if count == 1:
        return [whole]
    figure, place = whole.figure, whole.get_subplotspec()
    if place is None:
        raise ValueError("Several envs need an ax that is a subplot, as from pyplot.subplots().")
    grid = place.subgridspec(math.ceil(count / _ACROSS), _ACROSS)
    whole.remove()
    return [figure.add_subplot(grid[index]) for index in range(count)]


def add_legend(among: list[Axes], looks: list[tuple[str, dict[str, Any]]]) -> None:
    """Put each name, as plain text, and its look to the right of the first row of panels."""
    marks = [Line2D([], [], **look) for _, look in looks]
    # The names go in afterwards, since a legend would hide one that starts with an underscore.
    legend = among[:_ACROSS][-1].legend(
        marks, ["-"] * len(marks), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for text, (name, _) in zip(legend.get_texts(), looks, strict=True):
        text.set(text=printable(name), parse_math=False)
