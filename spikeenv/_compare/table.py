"""What the tables of `compare` and `compare_agents` share: finding a row, printing, and exports."""

import csv
import io
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from spikeenv._compare.table_text import Block, as_html, as_text, printable
from spikeenv._core.arguments import did_you_mean


class Table(ABC):
    """Each of `rows` sums up those of `runs` that differ only in their seed."""

    columns: tuple[str, ...]
    rows: list[dict[str, Any]]
    runs: list[dict[str, Any]]
    settings: dict[str, Any]
    _naming: tuple[str, ...]  # the keys that tell rows apart

    @abstractmethod
    def _summary(self) -> list[str]:
        """The lines above the blocks."""

    @abstractmethod
    def _blocks(self) -> Iterator[Block]: ...

    def _grouped_runs(self) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
        """The names of each row, and its runs."""
        groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
        for run in self.runs:
            groups.setdefault(self._key(run), []).append(run)
        return ((dict(zip(self._naming, key, strict=True)), runs) for key, runs in groups.items())

    def _key(self, row: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(row[name] for name in self._naming)

    def _named(self, name: object) -> list[dict[str, Any]]:
        """A name is the encoder's, with any of the row's other names that are needed, in order."""
        given = name if isinstance(name, tuple) else (name,)

        def fits(row: dict[str, Any]) -> bool:
            rest = iter(self._key(row))
            return row["encoder"] in given and all(part in rest for part in given)

        return list(filter(fits, self.rows))

    def __contains__(self, name: object) -> bool:
        return bool(self._named(name))

    def __getitem__(self, name: str | tuple[Any, ...]) -> dict[str, Any]:
        found = self._named(name)
        if len(found) > 1:
            differing = [key for key in self._naming if len({row[key] for row in found}) > 1]
            example = [found[0][key] for key in self._naming if key in (*differing, "encoder")]
            raise KeyError(f"Name the {' and '.join(differing)} too: table{example}.")
        if not found:
            names = [" / ".join(filter(None, self._key(row)[:2])) for row in self.rows]
            raise KeyError(f"No row is named {name!r}.{did_you_mean(name, names)}")
        return found[0]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return as_text(self._summary(), self._blocks())

    def _repr_html_(self) -> str:
        return as_html(self._summary(), self._blocks())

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
        strict = json.loads(json.dumps(self._whole()), parse_constant=lambda _: None)
        return _written(json.dumps(strict, indent=2) + "\n", path)

    def _whole(self) -> dict[str, Any]:
        return {"settings": self.settings, "rows": self.rows, "runs": self.runs}


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return "" if math.isnan(value) else value


def _written(text: str, path: str | PathLike[str] | None) -> str:
    if path is not None:
        Path(path).expanduser().write_text(text, encoding="utf-8")
    return text
