"""The result of `compare_agents`: interquartile means, their intervals, and what they show."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.stats

from spikeenv._compare.table import Table
from spikeenv._compare.table_text import Block, decimals_for, lined_up, printable
from spikeenv._core.arguments import one_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SCORES = {
    "score": "final score",
    "area": "area under the curve",
    "score_dropped": "score, dropped",
    "score_jittered": "score, jittered",
}
COSTS = {
    "input_spikes": "input spikes",
    "accumulates": "accumulates",
    "multiply_accumulates": "multiply-accumulates",
    "energy": "energy (nJ)",
}
SHOWN_TIMES = {"energy": 1e9}
# Two rows of equal agents have no score in common by chance alone: 1 time in 10 with 3 seeds each,
# and 1 in 35 with 4.
_FEWEST_SEEDS = 4


class AgentComparison(Table):
    """What `compare_agents` found. It shows as a table in a terminal and in a notebook.

    `table["Poisson"]`, or `table["CartPole-v1", "Poisson"]` among several envs, is one of `rows`.

    Attributes:
        columns: The names of the figures.
        rows: A dict for each env and encoder, the best score first: its number of `seeds`, each
            column's interquartile mean over them, and the ends of its 95% bootstrap interval under
            the column's name plus "_low" and "_high". Undefined figures are NaN.
        runs: A dict for each finished run, with its figures, learning `curve` and `folder`.
        failures: A dict for each failed run, with its `error` and `folder`.
        settings: The steps, seeds, games, noise, encoders and options.
    """

    _naming = ("env", "encoder")

    def __init__(
        self,
        runs: list[dict[str, Any]],
        settings: dict[str, Any],
        failures: Sequence[dict[str, Any]] = (),
    ) -> None:
        self.runs, self.settings, self.failures = runs, settings, list(failures)
        self.columns, self.rows = (*SCORES, "random_score", *COSTS), []
        for row, group in self._grouped_runs():
            row["seeds"] = len(group)
            for column in self.columns:
                names = column, f"{column}_low", f"{column}_high"
                row.update(zip(names, _summed_up([run[column] for run in group]), strict=True))
            self.rows.append(row)
        envs = list(settings["steps"])
        self.rows.sort(key=lambda r: (envs.index(r["env"]), -r["score"], -r["area"]))

    def told_apart(self, first: Any, second: Any, column: str = "score") -> bool:
        """Whether two rows, by name, have four or more seeds and intervals that do not meet."""
        one, other, column = self[first], self[second], one_of("column", column, self.columns)
        return _beats(one, other, column) or _beats(other, one, column)

    def plot(self, y: str = "score", *, x: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """A panel for each env, with `y` for each encoder, or against the column `x`.

        `y="curve"` draws the learning curves. It returns the first panel.
        """
        from spikeenv._compare.agents.chart import draw  # Matplotlib takes a second to load

        y = one_of("y", y, (*self.columns, "curve"))
        if x is not None and y == "curve":
            raise ValueError("The curves are drawn against env steps. Leave x out.")
        return draw(self, None if x is None else one_of("x", x, self.columns), y, ax)

    def _whole(self) -> dict[str, Any]:
        return super()._whole() | {"failures": self.failures}

    def _summary(self) -> list[str]:
        settings, seeds = self.settings, len(self.settings["seeds"])
        means = f"Interquartile means over {seeds} seeds, with 95% intervals"
        return [
            f"{means if seeds > 1 else 'One seed'}. Games in a score: {settings['games']}.",
            f"Dropped: {100 * settings['drop']:g}% of input spikes lost. "
            f"Jittered: spikes moved by an sd of {settings['jitter']:g} ms.",
            *(
                printable("Failed: {env} with {encoder}, seed {seed}. {error}".format(**failure))
                for failure in self.failures
            ),
        ]

    def _blocks(self) -> Iterator[Block]:
        for env, steps in self.settings["steps"].items():
            if rows := [row for row in self.rows if row["env"] == env]:
                names, baseline = ["", *map(self._row_name, rows)], rows[0]["random_score"]
                title = f"{env} after {steps:,} steps (random play: {_written(baseline)})"
                notes = [_verdict(rows, c) for c in ("score", "area") if _is_known(rows, c)]
                scores = [_cells(rows, c, SCORES[c]) for c in SCORES if _is_known(rows, c)]
                costs = [_cells(rows, c, COSTS[c]) for c in COSTS if _is_known(rows, c)]
                notes = list(dict.fromkeys(notes)) if len(rows) > 1 else []
                yield Block(printable(title), list(zip(names, *scores, strict=True)), notes)
                yield Block("The cost of a decision", list(zip(names, *costs, strict=True)))

    def _row_name(self, row: dict[str, Any]) -> str:
        is_whole = row["seeds"] == len(self.settings["seeds"])
        return printable(row["encoder"]) + ("" if is_whole else f" (seeds: {row['seeds']})")


def interquartile_mean(values: Any, axis: int = 0) -> Any:
    """The mean without the lowest and highest quarter, rounded down: of five, the middle three."""
    return scipy.stats.trim_mean(values, 0.25, axis)


def _summed_up(figures: list[float]) -> tuple[float, float, float]:
    """The interquartile mean, and the ends of its interval."""
    values = np.sort([value for value in figures if math.isfinite(value)])
    if len(values) < 2:
        return float(values[0]) if len(values) else math.nan, math.nan, math.nan
    found = scipy.stats.bootstrap((values,), interquartile_mean, method="percentile", rng=0)
    low, high = found.confidence_interval
    return float(interquartile_mean(values)), float(low), float(high)


def _beats(row: dict[str, Any], other: dict[str, Any], column: str) -> bool:
    has_enough = min(row["seeds"], other["seeds"]) >= _FEWEST_SEEDS
    return bool(has_enough and row[f"{column}_low"] > other[f"{column}_high"])


def _verdict(rows: list[dict[str, Any]], column: str) -> str:
    if max(row["seeds"] for row in rows) < _FEWEST_SEEDS:
        return f"With fewer than {_FEWEST_SEEDS} seeds, rows cannot be told apart."
    wins = [
        f"{row['encoder']} beats {', '.join(beaten)}"
        for row in rows
        if (beaten := [other["encoder"] for other in rows if _beats(row, other, column)])
    ]
    if not wins:
        return f"By {SCORES[column]}, these rows cannot be told apart."
    pairs = sum(_beats(row, other, column) for row in rows for other in rows)
    rest = " The other pairs cannot be told apart." * (pairs < math.comb(len(rows), 2))
    return printable(f"By {SCORES[column]}, {'; '.join(wins)}.{rest}")


def _is_known(rows: list[dict[str, Any]], column: str) -> bool:
    return any(math.isfinite(row[column]) for row in rows)


def _cells(rows: list[dict[str, Any]], column: str, heading: str) -> list[str]:
    """A column's heading and figures. Costs hardly vary, so their intervals are not shown."""
    if column in COSTS:
        return [heading, *(_written(SHOWN_TIMES.get(column, 1) * row[column]) for row in rows)]
    return [heading, *lined_up([written_interval(row, column) for row in rows])]


def written_interval(row: dict[str, Any], column: str) -> tuple[str, str]:
    """A figure, and the " [low, high]" that follows it if there is one."""
    middle, low, high = (row[column + end] for end in ("", "_low", "_high"))
    interval = "" if math.isnan(low) else f" [{_written(low, middle)}, {_written(high, middle)}]"
    return _written(middle), interval


def _written(value: float, like: float | None = None) -> str:
    decimals = min(decimals_for(value if like is None else like), 2) if value else 0
    return "-" if math.isnan(value) else f"{value:z,.{decimals}f}"
