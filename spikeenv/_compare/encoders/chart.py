"""One column of a comparison against another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from spikeenv._compare.encoders.blocks import ResultRow, heading
from spikeenv._compare.legend import add_legend, marker
from spikeenv.plot._frames import axes_or_new


def draw(rows: Sequence[ResultRow], x: str, y: str, ax: Any) -> Axes:
    """A point a row, and a curve through an encoder's budgets.

    The colour is the encoder, and the shape the pipeline if there are several.
    """
    shown = [row for row in rows if np.isfinite([row[x], row[y]]).all()]
    if not shown:
        raise ValueError(f"No row has figures for both {x!r} and {y!r}. Plot other columns.")
    axes = axes_or_new(ax, (6.4, 3.8))
    encoders, pipelines = (
        list(dict.fromkeys(r[k] for r in shown)) for k in ("encoder", "pipeline")
    )
    by_pipeline = len(pipelines) > 1
    curves: dict[tuple[int, int], list[ResultRow]] = {}
    for row in shown:
        places = encoders.index(row["encoder"]), pipelines.index(row["pipeline"])
        curves.setdefault(places, []).append(row)
    for (encoder, pipeline), points in curves.items():
        figures = [[row[c] for row in points] for c in (x, y, f"{y}_sd", f"{x}_sd")]
        shape = marker(pipeline if by_pipeline else encoder)
        axes.errorbar(*np.nan_to_num(figures), marker=shape, color=f"C{encoder}", alpha=0.8)
    keys = [
        (name, Line2D([], [], ls="", color=f"C{place}", marker=marker(0 if by_pipeline else place)))
        for place, name in enumerate(encoders)
    ]
    for place, name in enumerate(pipelines if by_pipeline else ()):
        keys.append(
            (name, Line2D([], [], ls="", color="k", fillstyle="none", marker=marker(place)))
        )
    add_legend(axes, keys)
    if x in ("spikes", "rate", "encode_us") and all(row[x] > 0 for row in shown):
        axes.set_xscale("log")
    axes.set_xlabel(heading(x), parse_math=False)
    axes.set_ylabel("reconstruction " * y.startswith("rmse") + heading(y), parse_math=False)
    return axes
