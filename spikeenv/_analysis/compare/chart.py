"""One column of a comparison against another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from spikeenv._analysis.compare.display import ResultRow, heading, printable
from spikeenv.plot._frames import axes_or_new

_MARKERS = "osD^vP*X"


def draw(rows: Sequence[ResultRow], x: str, y: str, ax: Any) -> Axes:
    """A point a row: its colour is the encoder, and its shape the pipeline if there are several."""
    shown = [row for row in rows if np.isfinite([row[x], row[y]]).all()]
    if not shown:
        raise ValueError(f"No row has figures for both {x!r} and {y!r}. Plot other columns.")
    axes = axes_or_new(ax, (6.4, 3.8))
    encoders, pipelines = (
        list(dict.fromkeys(r[k] for r in shown)) for k in ("encoder", "pipeline")
    )
    by_pipeline = len(pipelines) > 1

    def marker(place: int) -> str:
        return _MARKERS[place % len(_MARKERS)]

    for row in shown:
        place = encoders.index(row["encoder"])
        shape = marker(pipelines.index(row["pipeline"]) if by_pipeline else place)
        spread = np.nan_to_num([row[f"{y}_sd"], row[f"{x}_sd"]])
        axes.errorbar(row[x], row[y], *spread, marker=shape, color=f"C{place}", alpha=0.8)
    keys = [
        Line2D([], [], linestyle="", color=f"C{place}", marker=marker(0 if by_pipeline else place))
        for place in range(len(encoders))
    ]
    names = encoders + pipelines if by_pipeline else encoders
    for place in range(len(names) - len(encoders)):
        keys.append(
            Line2D([], [], linestyle="", color="black", fillstyle="none", marker=marker(place))
        )
    # The names go in afterwards, since a legend would hide one that starts with an underscore.
    legend = axes.legend(
        keys, ["-"] * len(keys), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=printable(name), parse_math=False)
    if x in ("spikes", "rate", "encode_us") and all(row[x] > 0 for row in shown):
        axes.set_xscale("log")
    axes.set_xlabel(heading(x), parse_math=False)
    axes.set_ylabel("reconstruction " * y.startswith("rmse") + heading(y), parse_math=False)
    return axes
