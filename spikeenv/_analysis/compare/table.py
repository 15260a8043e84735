"""The result of a comparison, and its exports."""

import csv
import io
import json
import math
import statistics
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spikeenv._analysis.compare import display
from spikeenv.encoders._arguments import did_you_mean, one_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMING = ("pipeline", "encoder", "seed")


class Comparison:
    """What `compare` found. It shows as a table in a terminal and in a notebook.

    `table["Poisson"]`, or `table["gray84", "Poisson"]` among several pipelines, is one of `rows`.

    Attributes:
        columns: The names of the figures.
        rows: A dict for each pipeline and encoder, with each column's mean over the seeds, and its
            standard deviation under the column's name plus "_sd". Undefined figures are NaN.
        runs: A dict for each pipeline, seed and encoder, with each column's figure.
        settings: The source, the steps for each seed, the seeds, the noise and the encoders.
    """

    def __init__(self, runs: list[dict[str, Any]], settings: dict[str, Any]) -> None:
        self.runs, self.settings = runs, settings
        self.columns = tuple(dict.fromkeys(k for run in runs for k in run if k not in _NAMING))
        groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for run in runs:
            groups.setdefault((run["pipeline"], run["encoder"]), []).append(run)
        self.rows: list[dict[str, Any]] = []
        for (pipeline, encoder), group in groups.items():
            row: dict[str, Any] = {"pipeline": pipeline, "encoder": encoder}
            for column in self.columns:
                values = [run[column] for run in group if math.isfinite(run.get(column, math.nan))]
                row[column] = statistics.mean(values) if values else math.nan
                row[f"{column}_sd"] = statistics.stdev(values) if len(values) > 1 else math.nan
            self.rows.append(row)

    def __contains__(self, name: object) -> bool:
        return any(name in (r["encoder"], (r["pipeline"], r["encoder"])) for r in self.rows)

    def __getitem__(self, name: str | tuple[str, str]) -> dict[str, Any]:
        found = [r for r in self.rows if name in (r["encoder"], (r["pipeline"], r["encoder"]))]
        if len(found) > 1:
            raise KeyError(f"Name the pipeline too: table[{found[0]['pipeline']!r}, {name!r}].")
        if not found:
            names = [display.row_name(row) for row in self.rows]
            raise KeyError(f"No row is named {name!r}.{did_you_mean(name, names)}")
        return found[0]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return display.as_text(self.rows, self.columns, self.settings)

    def _repr_html_(self) -> str:
        return display.as_html(self.rows, self.columns, self.settings)

    def to_csv(self, path: str | PathLike[str] | None = None) -> str:
        """`rows` as CSV, also written to `path` if given. Undefined figures are empty.

        A name that a spreadsheet would run as a formula gets an apostrophe before it.
        """
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerow(self.rows[0])
        writer.writerows(map(_cell, row.values()) for row in self.rows)
        return _written(text.getvalue(), path)

    def to_json(self, path: str | PathLike[str] | None = None) -> str:
        """`settings`, `rows` and `runs` as JSON, with null for NaN; also written to `path`."""
        whole = {"settings": self.settings, "rows": self.rows, "runs": self.runs}
        strict = json.loads(json.dumps(whole), parse_constant=lambda _: None)
        return _written(json.dumps(strict, indent=2) + "\n", path)

    def plot(self, y: str = "rmse", *, x: str = "spikes", ax: "Axes | None" = None) -> "Axes":
        """Fidelity against spike cost, or any column against another, with bars of one sd."""
        from spikeenv._analysis.compare.chart import draw  # Matplotlib takes a second to load

        return draw(self.rows, one_of("x", x, self.columns), one_of("y", y, self.columns), ax)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        text = display.printable(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return "" if math.isnan(value) else value


def _written(text: str, path: str | PathLike[str] | None) -> str:
    if path is not None:
        Path(path).expanduser().write_text(text, encoding="utf-8")
    return text
