"""The result of `compare`: means and deviations over the seeds."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from spikeenv._compare.encoders.budget import is_near
from spikeenv._compare.table import Row, Table, label, mean_and_sd
from spikeenv._compare.table_text import Block, decimals_for, printable
from spikeenv._core.arguments import one_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each block's columns, with their headings.
_BLOCKS = {
    "Input recovered by one fitted decoder (1 is all, 0 is nothing)": {
        "spikes": "spikes a frame",
        "r2_input": "input R²",
        "r2_input_dropped": "input R², dropped",
        "r2_input_jittered": "input R², jittered",
    },
    "Labels read by a linear probe from unseen play (1 is best)": {
        "r2_counts": "R², counts only",
        "r2": "R², with times",
        "r2_se": "standard error",
    },
    "Cost": {"rate": "rate (Hz)", "sparsity": "sparsity", "encode_us": "encoding (µs)"},
    "Timing": {"fano": "Fano factor", "cv": "interval CV", "first_spike": "first spike (ms)"},
    "RMS error of each encoder's own decoder (lower is better)": {
        "rmse": "error",
        "rmse_dropped": "error, dropped",
        "rmse_jittered": "error, jittered",
    },
    "Structural similarity of each encoder's own decoder (1 is best)": {
        "ssim": "SSIM",
        "ssim_dropped": "SSIM, dropped",
        "ssim_jittered": "SSIM, jittered",
    },
}
_HEADINGS = {column: text for block in _BLOCKS.values() for column, text in block.items()}
_MOST_LABELS_SHOWN = 4


class Comparison(Table):
    """What `compare` found. It shows as a table in a terminal and in a notebook.

    `table["Poisson"]`, `table["gray84", "Poisson"]` among several pipelines, or
    `table["Poisson", 100]` among several budgets, is one of `rows`.

    Attributes:
        columns: The names of the figures.
        rows: A dict for each pipeline and encoder, with each column's mean over the seeds, and its
            standard deviation under the column's name plus "_sd". A figure that any seed leaves
            undefined is NaN. With budgets, a row has its `budget`, the `setting` that spends it,
            and whether it was `reached`.
        runs: A dict for each pipeline, seed and encoder, with each column's figure.
        settings: The source, the steps for each seed, the seeds, the noise, the encoders, the
            pipelines under `carry`, and notes on columns.
    """

    _command = "spikeenv compare"
    _beginnings: ClassVar = {
        "csv": (b'"pipeline","encoder","r2_input",', b'"pipeline","encoder","budget","r2_input",'),
        "json": b'{\n  "settings": {\n    "source": "',
    }

    def __init__(self, runs: list[Row], settings: dict[str, Any]) -> None:
        self.runs, self.settings, self._has_budgets = runs, settings, "budget" in runs[0]
        self._naming = ("pipeline", "encoder", *["budget"] * self._has_budgets)
        names = (*self._naming, "seed", "setting", "reached")
        self.columns = tuple(dict.fromkeys(k for run in runs for k in run if k not in names))
        self.rows = self._empty_rows()
        for row in self.rows:
            group = self._runs_of(row)
            for column in self.columns:
                values = [run.get(column, math.nan) for run in group]
                row[column], row[f"{column}_sd"] = mean_and_sd(values)
            if self._has_budgets:
                row["setting"] = group[0]["setting"]
                reached = group[0]["reached"] or is_near(row["spikes"], row["budget"])
                for each in (row, *group):
                    each["reached"] = reached

    def plot(self, y: str = "r2_input", *, x: str = "spikes", ax: "Axes | None" = None) -> "Axes":
        """One column against another, with bars of one sd, and a curve through the budgets.

        The colour is the encoder, and the shape the pipeline if there are several.
        """
        from spikeenv._compare import chart  # Matplotlib takes a second to load
        from spikeenv.plot._frames import axes_or_new

        x, y = one_of("x", x, self.columns), one_of("y", y, self.columns)
        shown, axes = chart.with_figures(self.rows, x, y), axes_or_new(ax, (6.4, 3.8))
        pipelines, encoders = (list(dict.fromkeys(r[k] for r in shown)) for k in self._naming[:2])
        by_pipeline = len(pipelines) > 1
        for pipeline, encoder in dict.fromkeys(self._key(row)[:2] for row in shown):
            rows = [row for row in shown if self._key(row)[:2] == (pipeline, encoder)]
            across, heights = ([(row[c], row[f"{c}_sd"]) for row in rows] for c in (x, y))
            shape = pipelines.index(pipeline) if by_pipeline else None
            chart.draw_points(axes, across, heights, chart.style(encoders.index(encoder), shape))
        looks = [(e, chart.style(at, 0 if by_pipeline else None)) for at, e in enumerate(encoders)]
        shapes = [
            (p, chart.style(0, at) | {"color": "k", "ls": ""}) for at, p in enumerate(pipelines)
        ]
        chart.add_legend([axes], looks + shapes * by_pipeline)
        if x in ("spikes", "rate", "encode_us") and all(row[x] > 0 for row in shown):
            chart.log_across(axes)
        axes.set_xlabel(heading(x), parse_math=False)
        axes.set_ylabel("reconstruction " * y.startswith("rmse") + heading(y), parse_math=False)
        return axes

    def _summary(self) -> list[str]:
        seeds, frames = len(self.settings["seeds"]), f"{self.settings['steps']:,} frames"
        size = (
            f"mean ± sd over {seeds} seeds of {frames} each" if seeds > 1 else f"1 seed of {frames}"
        )
        carry = ", with carry" if self.settings.get("carry") == [""] else ""
        return [f"{printable(self.settings['source'])}{carry}: {size}."]

    def _blocks(self) -> Iterator[Block]:
        if self._has_budgets:
            yield self._budget_block()
        labels = {column: heading(column) for column in self.columns if column not in _HEADINGS}
        for title, headings in _BLOCKS.items():
            notes = [note for column in headings for note in self.settings["notes"].get(column, ())]
            yield from self._block(title, self.rows, headings, notes)
            if "r2" in headings and len(labels) <= _MOST_LABELS_SHOWN:
                yield from self._block("Each label, with times", self.rows, labels)

    def _budget_block(self) -> Block:
        """The setting with which each row meets its budget, or comes nearest to it."""
        cells = [("", "setting", "budget")]
        for row in self.rows:
            missed = "met on average" if row["reached"] else "out of reach"
            outcome = "met" if is_near(row["spikes"], row["budget"]) else missed
            cells.append((label(row), row["setting"] or "has none", outcome))
        note = "* Out of the code's reach, and measured at the nearest that it can spend."
        return Block("Spike budgets", cells, [note] * (not all(r["reached"] for r in self.rows)))

    def _written(self, row: Row, column: str) -> tuple[str, str]:
        mean, sd = row[column], math.nan if column == "r2_se" else row[f"{column}_sd"]
        if math.isnan(mean):
            return "-", ""
        decimals = decimals_for(mean)
        return f"{mean:z,.{decimals}f}", "" if math.isnan(sd) else f" ± {sd:,.{decimals}f}"


def heading(column: str) -> str:
    """A column's name for readers, with its unit."""
    return _HEADINGS.get(column) or "R², " + printable(column.removeprefix("r2(")[:-1])
