"""A panel for each env: a column for each encoder, one column against another, or the curves."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from spikeenv._compare.agents.table import (
    COSTS,
    SCORES,
    SHOWN_TIMES,
    AgentComparison,
    interquartile_mean,
)
from spikeenv._compare.legend import add_legend, marker
from spikeenv._compare.table_text import printable
from spikeenv.plot._frames import axes_or_new

_HEADINGS = {**SCORES, **COSTS, "random_score": "score of random play", "curve": "training score"}
_ACROSS = 2


def size_for(table: AgentComparison) -> tuple[float, float]:
    """The figure's, in inches."""
    count = len({row["env"] for row in table})
    return 1.6 + 4 * min(count, _ACROSS), 3 * math.ceil(count / _ACROSS)


def draw(table: AgentComparison, x: str | None, y: str, ax: Any) -> Axes:
    """An encoder has one colour in all panels, which take the place of `ax`."""
    needed = ["area" if y == "curve" else y, x or "score"]
    if not any(np.isfinite([row[column] for column in needed]).all() for row in table):
        raise ValueError(f"No row has figures for {y!r}{f' and {x!r}' if x else ''}. Plot another.")
    envs = list(dict.fromkeys(row["env"] for row in table))
    encoders = list(table.settings["encoders"])
    panels = _panels(axes_or_new(ax, size_for(table)), len(envs))
    for env, panel in zip(envs, panels, strict=True):
        rows = [row for row in table if row["env"] == env]
        for row in rows:
            place = encoders.index(row["encoder"])
            if y == "curve":
                _draw_curve(panel, table, row, f"C{place}")
            else:
                across, x_bars = (place, None) if x is None else _with_bars(row, x)
                height, y_bars = _with_bars(row, y)
                panel.errorbar(across, height, y_bars, x_bars, marker=marker(place), c=f"C{place}")
        if y == "curve" or y in SCORES:
            panel.axhline(rows[0]["random_score"], color="gray", ls=":")
        panel.set_title(printable(env), parse_math=False)
        panel.set_ylabel(_HEADINGS[y])
        _label_across(panel, x, y, encoders)
    keys = [
        (name, Line2D([], [], ls="", c=f"C{place}", marker=marker(place)))
        for place, name in enumerate(encoders)
    ]
    baseline = [("random play", Line2D([], [], c="gray", ls=":"))] * (y == "curve" or y in SCORES)
    add_legend(panels[min(len(panels), _ACROSS) - 1], keys + baseline)
    return panels[0]


def _panels(whole: Axes, count: int) -> list[Axes]:
    if count == 1:
        return [whole]
    figure, place = whole.figure, whole.get_subplotspec()
    if place is None:
        raise ValueError("Several envs need an ax that is a subplot, as from pyplot.subplots().")
    grid = place.subgridspec(math.ceil(count / _ACROSS), _ACROSS)
    whole.remove()
    return [figure.add_subplot(grid[index]) for index in range(count)]


def _with_bars(row: dict[str, Any], column: str) -> tuple[float, Any]:
    """A figure, and how far its interval reaches below and above it."""
    middle, low, high = (
        SHOWN_TIMES.get(column, 1) * row[column + end] for end in ("", "_low", "_high")
    )
    return middle, np.nan_to_num([[middle - low], [high - middle]]).clip(0)


def _draw_curve(panel: Axes, table: AgentComparison, row: dict[str, Any], colour: str) -> None:
    """The interquartile mean over the seeds, in a band from their lower to their upper quartile."""
    names = row["env"], row["encoder"]
    curves = np.array([run["curve"] for run in table.runs if (run["env"], run["encoder"]) == names])
    curves = curves[np.isfinite(curves).all(1)]
    if len(curves):
        ends = np.linspace(0, table.settings["steps"][row["env"]], curves.shape[1] + 1)[1:]
        panel.plot(ends, interquartile_mean(curves), c=colour)
        panel.fill_between(
            ends, *np.percentile(curves, [25, 75], 0), color=colour, alpha=0.15, lw=0
        )


def _label_across(panel: Axes, x: str | None, y: str, encoders: Sequence[str]) -> None:
    if y == "curve":
        panel.set_xlabel("env steps")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    elif x is None:
        names = list(map(printable, encoders))
        panel.set_xticks(range(len(names)), names, rotation=20, ha="right", parse_math=False)
        panel.set_xlim(-0.5, len(names) - 0.5)
    else:
        panel.set_xlabel(_HEADINGS[x])
