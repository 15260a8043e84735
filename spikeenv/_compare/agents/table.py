"""The result of `compare_agents`: means, their intervals, and what they show."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from spikeenv._compare.agents.inference import mean_and_interval, wins
from spikeenv._compare.encoders.budget import is_near
from spikeenv._compare.table import Row, Table, label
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
NOISES = {"drop": "share of input spikes lost", "jitter": "sd of spike times (ms)"}
_HEADINGS = _SCORES | _COSTS | NOISES
_HEADINGS |= {"random_score": "score of random play", "curve": "training score"}
_JUDGED = ("score", "area")  # the columns that get a printed verdict
_BUDGET_TOLERANCE = 0.15


def noise_columns(noise: str, levels: float | list[float]) -> dict[str, float]:
    """The columns of "drop" or "jitter", with their levels. Those of a list name the level."""
    name = "score_dropped" if noise == "drop" else "score_jittered"
    return {f"{name}({at:g})": at for at in levels} if isinstance(levels, list) else {name: levels}


def run_name(run: Row) -> str:
    """A run in words."""
    return f"{run['env']} with {label(run)}, seed {run['seed']}"


class AgentComparison(Table):
    """What `compare_agents` found. It shows as a table in a terminal and in a notebook.

    `table["Poisson"]` is one of `rows`. Among several envs, pipelines or budgets, name those too,
    in the order of `table["CartPole-v1", "plain", "Poisson", 20]`.

    Attributes:
        columns: The names of the figures.
        rows: A dict for each of those, the best score first: its number of `seeds`, each column's
            mean over them, and the ends of its 95% t interval under the column's name plus "_low"
            and "_high". A figure that any of them leaves undefined is NaN. With budgets, a row has
            its `setting`, and whether its `input_spikes` `reached` its `budget`, within 15%.
        runs: A dict for each finished run, with its figures, learning `curve` and `folder`.
        failures: A dict for each failed run, with its `error` and `folder`.
        settings: The steps, seeds, games, noise, encoders, options and pipelines.
    """

    _command = "spikeenv compare-agents"
    _beginnings: ClassVar = {
        "csv": tuple(
            b'"env",%b"encoder",%b"seeds","score","score_low","score_high",' % names
            for names in itertools.product((b"", b'"pipeline",'), (b"", b'"budget",'))
        ),
        "json": b'{\n  "settings": {\n    "steps": {',
    }

    def __init__(
        self, runs: list[Row], settings: dict[str, Any], failures: Sequence[Row] = ()
    ) -> None:
        self.runs, self.settings, self.failures = runs, settings, list(failures)
        self._naming = tuple(k for k in ("env", "pipeline", "encoder", "budget") if k in runs[0])
        self._levels = {noise: noise_columns(noise, settings[noise]) for noise in NOISES}
        noisy = itertools.chain(*self._levels.values())
        self.columns, self.rows = (*_JUDGED, *noisy, "random_score", *_COSTS), self._empty_rows()
        for row in self.rows:
            row["seeds"] = len(group := self._runs_of(row))
            for column in self.columns:
                figures = mean_and_interval([run[column] for run in group])
                row.update(zip((column, f"{column}_low", f"{column}_high"), figures, strict=True))
            if row.get("budget"):
                row["setting"] = ", ".join(sorted({run.get("setting", "") for run in group}))
                row["reached"] = is_near(row["input_spikes"], row["budget"], _BUDGET_TOLERANCE)
        envs, self._in_order = list(settings["steps"]), list(self.rows)
        self.rows.sort(key=lambda r: (envs.index(r["env"]), -r["score"], -r["area"]))

    def told_apart(self, first: Any, second: Any, column: str = "score") -> bool:
        """Whether two rows, by name, differ by more than chance among so many rows would give."""
        pair, column = (self[first], self[second]), one_of("column", column, self.columns)
        rivals = [row for row in self.rows if row["env"] in (pair[0]["env"], pair[1]["env"])]
        found = self._wins(rivals, _JUDGED if column in _JUDGED else (column,))
        return (column, *pair) in found or (column, *pair[::-1]) in found

    def plot(self, y: str = "score", *, x: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """A panel for each env, with `y` for each row, or against the column `x`.

        `y="curve"` draws the learning curves, and `x="drop"` or `"jitter"` the score against that
        noise. It returns the first panel.
        """
        from spikeenv._compare import chart  # Matplotlib takes a second to load
        from spikeenv.plot._frames import axes_or_new

        y = one_of("y", y, ("score",) if x in NOISES else (*self.columns, "curve"))
        if x is not None and y == "curve":
            raise ValueError("The curves are drawn against env steps. Leave x out.")
        across = [] if x is None else [one_of("x", x, (*self.columns, *NOISES))]
        levels = self._levels.get(x or "", {})
        shown = chart.with_figures(self.rows, "area" if y == "curve" else y, *(levels or across))
        envs = list(dict.fromkeys(row["env"] for row in self))
        panels = chart.panels(axes_or_new(ax, chart.size_for(len(envs))), len(envs))

        def series(row: Row) -> str:
            """Against a column, one line joins an encoder's budgets."""
            return label(row | {"budget": None, "reached": True} if x in self.columns else row)

        names = list(dict.fromkeys(map(series, self._in_order)))
        is_score = y.startswith((*_JUDGED, "curve"))
        for env, name in dict.fromkeys((row["env"], series(row)) for row in shown):
            rows = [row for row in self._in_order if (row["env"], series(row)) == (env, name)]
            panel, place = panels[envs.index(env)], names.index(name)
            values, look = [run[y] for run in self._runs_of(rows[0])], chart.style(place)
            if y == "curve":
                chart.draw_curves(panel, values, self.settings["steps"][env], look)
            elif levels:
                heights = [_shown(rows[0], column) for column in (y, *levels)]
                chart.draw_points(panel, [(at, 0) for at in (0, *levels.values())], heights, look)
            else:
                places = [_shown(row, x) if x else (place, 0) for row in rows]
                chart.draw_points(panel, places, [_shown(row, y) for row in rows], look)
                if is_score and not x:
                    panel.scatter([place + 0.15] * len(values), values, 6, look["color"])
        baseline: dict[str, Any] = {"color": "gray", "ls": ":"} if is_score else {}
        for env, panel in zip(envs, panels, strict=True):
            if baseline:
                panel.axhline(self._rows_of(env)[0]["random_score"], **baseline)
            panel.set_title(printable(env), parse_math=False)
            panel.set_ylabel(_HEADINGS.get(y, y))
            if x or y == "curve":
                panel.set_xlabel(_HEADINGS.get(x, x) if x else "env steps")
            else:
                panel.set_xticks(
                    range(len(names)), names, rotation=20, ha="right", parse_math=False
                )
                panel.set_xlim(-0.5, len(names) - 0.5)
        looks = [(name, chart.style(place)) for place, name in enumerate(names)]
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
            pairs = [(label(one), label(other)) for c, one, other in found if c == column]
            said = "; ".join(
                f"{name} beats {', '.join(loser for winner, loser in pairs if winner == name)}"
                for name in dict(pairs)
            )
            is_partial = 0 < len(pairs) < math.comb(len(rows), 2)
            rest = " The other pairs cannot be told apart." * is_partial
            said = said or "these rows cannot be told apart"
            yield f"By {_SCORES[column]}, {said}.{rest}"

    def _summary(self) -> list[str]:
        seeds = len(self.settings["seeds"])
        means = f"Means over {seeds} seeds, with 95% t intervals" if seeds > 1 else "One seed"
        return [
            f"{means}. Games in a score: {self.settings['games']}.",
            *(printable(f"Failed: {run_name(run)}. {run['error']}") for run in self.failures),
        ]

    def _blocks(self) -> Iterator[Block]:
        for env, steps in self.settings["steps"].items():
            if rows := self._rows_of(env):
                baseline = self._written(rows[0], "random_score")[0]
                title = printable(f"{env} after {steps:,} steps (random play: {baseline})")
                verdicts = list(self._verdicts(rows)) if len(rows) > 1 else []
                yield from self._block(title, rows, _SCORES, verdicts)
                for noise, levels in self._levels.items():
                    headings = {c: f"{at:g}" for c, at in levels.items() if c not in _SCORES}
                    yield from self._block(f"Mean score by {NOISES[noise]}", rows, headings)
                yield from self._block("The cost of a decision", rows, _COSTS)
                if cells := [self._spending(row) for row in rows if row.get("budget")]:
                    note = f"* Missed its budget in play by more than {_BUDGET_TOLERANCE:.0%}."
                    notes = [note] * any(not row.get("reached", True) for row in rows)
                    yield Block("Spike budgets", [("", "setting", "share spent"), *cells], notes)

    def _spending(self, row: Row) -> tuple[str, str, str]:
        share = row["input_spikes"] / row["budget"]
        return self._row_name(row), row["setting"] or "has none", f"{share:.0%}"

    def _row_name(self, row: Row) -> str:
        is_whole = row["seeds"] == len(self.settings["seeds"])
        return label(row) + ("" if is_whole else f" (seeds: {row['seeds']})")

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
