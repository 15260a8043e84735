"""The result of `compare`: means and deviations over the seeds."""

import math
import statistics
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from spikeenv._compare.encoders.blocks import blocks, budget_block
from spikeenv._compare.encoders.budget import is_near
from spikeenv._compare.table import Table
from spikeenv._compare.table_text import Block, printable
from spikeenv._core.arguments import one_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Comparison(Table):
    """What `compare` found. It shows as a table in a terminal and in a notebook.

    `table["Poisson"]`, or `table["gray84", "Poisson"]` among several pipelines, is one of `rows`.

    Attributes:
        columns: The names of the figures.
        rows: A dict for each pipeline and encoder, with each column's mean over the seeds, and its
            standard deviation under the column's name plus "_sd". Undefined figures are NaN.
        runs: A dict for each pipeline, seed and encoder, with each column's figure.
        settings: The source, the steps for each seed, the seeds, the noise, the encoders, and
            notes on columns.
    """

    _naming: tuple[str, ...] = ("pipeline", "encoder")

    def __init__(self, runs: list[dict[str, Any]], settings: dict[str, Any]) -> None:
        self.runs, self.settings, self.rows = runs, settings, []
        names = (*self._naming, "seed", "setting", "reached")
        self.columns = tuple(dict.fromkeys(k for run in runs for k in run if k not in names))
        for row, group in self._grouped_runs():
            for column in self.columns:
                values = [run[column] for run in group if math.isfinite(run.get(column, math.nan))]
                row[column] = statistics.mean(values) if values else math.nan
                row[f"{column}_sd"] = statistics.stdev(values) if len(values) > 1 else math.nan
            self.rows.append(row)

    def plot(self, y: str = "rmse", *, x: str = "spikes", ax: "Axes | None" = None) -> "Axes":
        """One column against another, with bars of one sd. "r2_input" is the fair fidelity."""
        from spikeenv._compare.encoders.chart import draw  # Matplotlib takes a second to load

        return draw(self.rows, one_of("x", x, self.columns), one_of("y", y, self.columns), ax)

    def _summary(self) -> list[str]:
        settings = self.settings
        seeds, frames = len(settings["seeds"]), f"{settings['steps']:,} frames"
        size = f"mean ± sd over {seeds} seeds of {frames} each"
        return [
            f"{printable(settings['source'])}: {size if seeds > 1 else f'1 seed of {frames}'}.",
            f"Dropped: {100 * settings['drop']:g}% of spikes lost. "
            f"Jittered: spikes moved by an sd of {settings['jitter']:g} ms.",
        ]

    def _blocks(self) -> Iterator[Block]:
        return blocks(self.rows, self.columns, self.settings.get("notes", {}))


class BudgetComparison(Comparison):
    """A `Comparison` with a row for each budget too: `table["Poisson", 100]`.

    Each row has its `budget`, the `setting` that spends it, and whether it was `reached`.
    """

    _naming = ("pipeline", "encoder", "budget")

    def __init__(self, runs: list[dict[str, Any]], settings: dict[str, Any]) -> None:
        super().__init__(runs, settings)
        for row, (_, group) in zip(self.rows, self._grouped_runs(), strict=True):
            row["setting"] = group[0]["setting"]
            row["reached"] = group[0]["reached"] or is_near(row["spikes"], row["budget"])
            for run in group:
                run["reached"] = row["reached"]

    def plot(self, y: str = "r2_input", *, x: str = "spikes", ax: "Axes | None" = None) -> "Axes":
        """Fidelity against spikes, or any column against another, as a curve for each encoder."""
        return super().plot(y, x=x, ax=ax)

    def _blocks(self) -> Iterator[Block]:
        yield budget_block(self.rows)
        yield from super()._blocks()
