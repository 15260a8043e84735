"""What the tables of `compare` and `compare_agents` share: finding a row, printing, and exports."""

import csv
import io
import json
import math
import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np

from spikeenv._compare.table_text import Block, as_html, as_text, printable
from spikeenv._core.arguments import did_you_mean
from spikeenv._core.outputs import check_output

Row: TypeAlias = dict[str, Any]


class Table(ABC):
    """Each of `rows` sums up those of `runs` that differ only in their seed."""

    columns: tuple[str, ...]
    rows: list[Row]
    runs: list[Row]
    settings: dict[str, Any]
    _naming: tuple[str, ...]  # the keys that tell rows apart
    _command: ClassVar[str]
    _beginnings: ClassVar[Mapping[str, Any]]  # by which it knows its own "csv" and "json" files

    @abstractmethod
    def _summary(self) -> list[str]:
        """The lines above the blocks."""

    @abstractmethod
    def _blocks(self) -> Iterator[Block]: ...

    @abstractmethod
    def _written(self, row: Row, column: str) -> tuple[str, str]:
        """A figure, and the spread that follows it."""

    def _row_name(self, row: Row) -> str:
        return label(row)

    def _block(
        self, title: str, rows: list[Row], headings: Mapping[str, str], notes: Sequence[str] = ()
    ) -> Iterator[Block]:
        """Those of the columns in `headings` that have figures, if any has."""
        columns = []
        for column, heading in headings.items():
            if any(math.isfinite(row.get(column, math.nan)) for row in rows):
                cells = [self._written(row, column) for row in rows]
                width = max(len(spread) for _, spread in cells)
                columns.append([heading, *(mean + spread.ljust(width) for mean, spread in cells)])
        if columns:
            names = ["", *map(self._row_name, rows)]
            yield Block(title, list(zip(names, *columns, strict=True)), notes)

    def _key(self, row: Row) -> tuple[Any, ...]:
        return tuple(row[name] for name in self._naming)

    def _empty_rows(self) -> list[Row]:
        keys = dict.fromkeys(map(self._key, self.runs))
        return [dict(zip(self._naming, key, strict=True)) for key in keys]

    def _runs_of(self, row: Row) -> list[Row]:
        return [run for run in self.runs if self._key(run) == self._key(row)]

    def _named(self, name: object) -> list[Row]:
        """A name is the encoder's, with any of the row's other names that are needed, in order."""
        given = name if isinstance(name, tuple) else (name,)

        def fits(row: Row) -> bool:
            rest = iter(self._key(row))
            return row["encoder"] in given and all(part in rest for part in given)

        return list(filter(fits, self.rows))

    def __contains__(self, name: object) -> bool:
        return bool(self._named(name))

    def __getitem__(self, name: str | tuple[Any, ...]) -> Row:
        found = self._named(name)
        if len(found) > 1:
            differing = [key for key in self._naming if len({row[key] for row in found}) > 1]
            example = [found[0][key] for key in self._naming if key in (*differing, "encoder")]
            raise KeyError(f"Name the {' and '.join(differing)} too: table{example}.")
        if not found:
            names = [row[key] for row in self.rows for key in self._naming if key != "budget"]
            raise KeyError(f"No row is named {name!r}.{did_you_mean(name, names)}")
        return found[0]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return as_text(self._header(), self._blocks())

    def _repr_html_(self) -> str:
        return as_html(self._header(), self._blocks())

    def _header(self) -> list[str]:
        drops = ", ".join(f"{100 * drop:g}%" for drop in np.ravel(self.settings["drop"]))
        jitters = ", ".join(f"{jitter:g}" for jitter in np.ravel(self.settings["jitter"]))
        noise = f"Dropped: {drops} of input spikes lost. "
        noise += f"Jittered: spikes moved by an sd of {jitters} ms."
        return [*self._summary(), noise]

    def to_csv(self, path: str | PathLike[str] | None = None) -> str:
        """`rows` as CSV, also written to `path` if that is new or holds such a table.

        Undefined figures are empty. A name that a spreadsheet would run as a formula gets an
        apostrophe before it.
        """
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerow(self.rows[0])
        writer.writerows(map(_cell, row.values()) for row in self.rows)
        return self._saved(text.getvalue(), path, "csv")

    def to_json(self, path: str | PathLike[str] | None = None) -> str:
        """`settings`, `rows` and `runs` as JSON, with null for NaN; also written as by `to_csv`."""
        names = ("settings", "rows", "runs", "failures")
        parts = {name: getattr(self, name) for name in names if hasattr(self, name)}
        strict = json.loads(json.dumps(parts), parse_constant=lambda _: None)
        return self._saved(json.dumps(strict, indent=2) + "\n", path, "json")

    def _saved(self, text: str, path: str | PathLike[str] | None, kind: str) -> str:
        if path is not None:
            path = Path(path).expanduser()
            check_output(path, self._command, begins=self._beginnings[kind])
            path.write_bytes(text.encode())
        return text


def label(row: Row) -> str:
    """The pipeline, encoder and budget of a row or a run, with a star if that was missed."""
    name = printable(" / ".join(filter(None, (row.get("pipeline"), row["encoder"]))))
    budget = f" at {row['budget']:,.10g}" if row.get("budget") else ""
    return name + budget + ("" if row.get("reached", True) else " *")


def mean_and_sd(values: Sequence[float]) -> tuple[float, float]:
    """Over the seeds. A mean of only those that define a figure would pass for that of all."""
    if not all(map(math.isfinite, values)):
        return math.nan, math.nan
    return float(statistics.mean(values)), statistics.stdev(values) if values[1:] else math.nan


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return "" if math.isnan(value) else value
