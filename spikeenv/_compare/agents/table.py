"""The result of `compare_agents`: means, their intervals, and what they show."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from spikeenv._compare.agents.inference import mean_and_interval, wins
from spikeenv._compare.table import Row, Table
from spikeenv._compare.table_text import Block, decimals_for, printable
from spikeenv._core.arguments import one_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SCORES = {
    "score": "final score",
    "area": "area under the curve",
    "score_dropped": "score, dropped",
    "score_jittered": "score, jittered",
}
_COSTS = {
    "input_spikes": "input spikes",
    "accumulates": "accumulates",
    "multiply_accumulates": "multiply-accumulates",
    "energy": "energy (nJ)",
}
_HEADINGS = {**_SCORES, **_COSTS, "random_score": "score of random play", "curve": "training score"}
_JUDGED = ("score", "area")  # the columns that get a printed verdict


class AgentComparison(Table):
    """What `compare_agents` found. It shows as a table in a terminal and in a notebook.

    `table["Poisson"]`, or `table["CartPole-v1", "Poisson"]` among several envs, is one of `rows`.

    Attributes:
        columns: The names of the figures.
        rows: A dict for each env and encoder, the best score first: its number of `seeds`, each
            column's mean over them, and the ends of its 95% t interval under the column's name plus
            "_low" and "_high". A figure that any of them leaves undefined is NaN.
        runs: A dict for each finished run, with its figures, learning `curve` and `folder`.
        failures: A dict for each failed run, with its `error` and `folder`.
        settings: The steps, seeds, games, noise, encoders and options.
    """

    _naming, _command = ("env", "encoder"), "spikeenv compare-agents"
    _beginnings: ClassVar = {
        "csv": b'"env","encoder","seeds","score","score_low","score_high",',
        "json": b'{\n  "settings": {\n    "steps": {',
    }

    def __init__(
        self, runs: list[Row], settings: dict[str, Any], failures: Sequence[Row] = ()
    ) -> None:
        self.runs, self.settings, self.failures = runs, settings, list(failures)
        self.columns, self.rows = (*_SCORES, "random_score", *_COSTS), self._empty_rows()
        for row in self.rows:
            row["seeds"] = len(group := self._runs_of(row))
            for column in self.columns:
                figures = mean_and_interval([run[column] for run in group])
                row.update(zip((column, f"{column}_low", f"{column}_high"), figures, strict=True))
        envs = list(settings["steps"])
        self.rows.sort(key=lambda r: (envs.index(r["env"]), -r["score"], -r["area"]))

    def told_apart(self, first: Any, second: Any, column: str = "score") -> bool:
        """Whether two rows, by name, differ by more than chance among so many rows would give."""
        pair, column = (self[first], self[second]), one_of("column", column, self.columns)
        rivals = [row for row in self.rows if row["env"] in (pair[0]["env"], pair[1]["env"])]
        found = self._wins(rivals, _JUDGED if column in _JUDGED else (column,))
        return (column, *pair) in found or (column, *pair[::-1]) in found

    def plot(self, y: str = "score", *, x: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """A panel for each env, with `y` for each encoder, or against the column `x`.

        `y="curve"` draws the learning curves. It returns the first panel.
        """
        from spikeenv._compare import chart  # Matplotlib takes a second to load
        from spikeenv.plot._frames import axes_or_new

        y = one_of("y", y, (*self.columns, "curve"))
        if x is not None and y == "curve":
            raise ValueError("The curves are drawn against env steps. Leave x out.")
        across = [] if x is None else [one_of("x", x, self.columns)]
        shown = chart.with_figures(self.rows, "area" if y == "curve" else y, *across)
        envs, encoders = list(dict.fromkeys(r["env"] for r in self)), [*self.settings["encoders"]]
        panels = chart.panels(axes_or_new(ax, chart.size_for(len(envs))), len(envs))
        for row in shown:
            panel, place = panels[envs.index(row["env"])], encoders.index(row["encoder"])
            values, look = [run[y] for run in self._runs_of(row)], chart.style(place)
            if y == "curve":
                chart.draw_curves(panel, values, self.settings["steps"][row["env"]], look)
            else:
                position = _shown(row, x) if x else (place, 0)
                chart.draw_points(panel, [position], [_shown(row, y)], look)
            if y in _SCORES and not x:
                panel.scatter([place + 0.15] * len(values), values, 6, look["color"])
        baseline: dict[str, Any] = {"color": "gray", "ls": ":"} if y in (*_SCORES, "curve") else {}
        for env, panel in zip(envs, panels, strict=True):
            if baseline:
                panel.axhline(self._rows_of(env)[0]["random_score"], **baseline)
            panel.set_title(printable(env), parse_math=False)
            panel.set_ylabel(_HEADINGS[y])
            if x or y == "curve":
                panel.set_xlabel(_HEADINGS[x] if x else "env steps")
            else:
                names = list(map(printable, encoders))
                panel.set_xticks(
                    range(len(names)), names, rotation=20, ha="right", parse_math=False
                )
                panel.set_xlim(-0.5, len(names) - 0.5)
        looks = [(name, chart.style(place)) for place, name in enumerate(encoders)]
        chart.add_legend(panels, looks + [("random play", baseline)] * bool(baseline))
        return panels[0]

    def _rows_of(self, env: str) -> list[Row]:
        return [row for row in self.rows if row["env"] == env]

    def _wins(self, rows: list[Row], columns: Sequence[str]) -> list[tuple[str, Row, Row]]:
        """Each column, winner and loser among `rows`."""
        rows = [row for row in rows if row["seeds"] > 1]
        columns = [c for c in columns if all(math.isfinite(row[c]) for row in rows)]
        if len(rows) < 2 or not columns:
            return []
        groups = [np.array([[run[c] for run in self._runs_of(r)] for c in columns]) for r in rows]
        found = np.argwhere(wins(groups, tests=len(self.settings["steps"])))
        return [(columns[column], rows[winner], rows[loser]) for column, winner, loser in found]

    def _verdicts(self, rows: list[Row]) -> Iterator[str]:
        found = self._wins(rows, _JUDGED)
        for column in (c for c in _JUDGED if all(math.isfinite(row[c]) for row in rows)):
            pairs = [(one["encoder"], other["encoder"]) for c, one, other in found if c == column]
            said = "; ".join(
                f"{name} beats {', '.join(loser for winner, loser in pairs if winner == name)}"
                for name in dict(pairs)
            )
            is_partial = 0 < len(pairs) < math.comb(len(rows), 2)
            rest = " The other pairs cannot be told apart." * is_partial
            said = said or "these rows cannot be told apart"
            yield printable(f"By {_SCORES[column]}, {said}.{rest}")

    def _summary(self) -> list[str]:
        seeds = len(self.settings["seeds"])
        failed = "Failed: {env} with {encoder}, seed {seed}. {error}"
        means = f"Means over {seeds} seeds, with 95% t intervals" if seeds > 1 else "One seed"
        return [
            f"{means}. Games in a score: {self.settings['games']}.",
            *(printable(failed.format(**failure)) for failure in self.failures),
        ]

    def _blocks(self) -> Iterator[Block]:
        for env, steps in self.settings["steps"].items():
            if rows := self._rows_of(env):
                baseline = self._written(rows[0], "random_score")[0]
                title = printable(f"{env} after {steps:,} steps (random play: {baseline})")
                verdicts = list(self._verdicts(rows)) if len(rows) > 1 else []
                yield from self._block(title, rows, _SCORES, verdicts)
                yield from self._block("The cost of a decision", rows, _COSTS)

    def _row_name(self, row: Row) -> str:
        is_whole = row["seeds"] == len(self.settings["seeds"])
        return printable(row["encoder"]) + ("" if is_whole else f" (seeds: {row['seeds']})")

    def _written(self, row: Row, column: str) -> tuple[str, str]:
        """Costs hardly vary, and seeds that all score the same say nothing of the spread."""
        mean, reach = _shown(row, column)
        form = f"z,.{min(decimals_for(mean), 2) if mean else 0}f"
        interval = f" [{mean - reach:{form}}, {mean + reach:{form}}]"
        figure = "-" if math.isnan(mean) else f"{mean:{form}}"
        return figure, interval if column in _SCORES and reach > 0 else ""


def _shown(row: Row, column: str) -> tuple[float, float]:
    """A mean and half of its interval's width, in the unit of the column's heading."""
    unit = 1e-9 if column == "energy" else 1
    return row[column] / unit, (row[f"{column}_high"] - row[column]) / unit
