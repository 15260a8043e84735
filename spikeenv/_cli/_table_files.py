"""The files that the commands that compare write of their table."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spikeenv._cli._options import check_distinct, check_output, check_picture, typed_path
from spikeenv._compare.table import Table


def add_file_options(parser: argparse.ArgumentParser, picture: str) -> None:
    """--csv, --json and --plot, which draws `picture`."""
    parser.add_argument("--csv", metavar="FILE", help="write the table as CSV")
    parser.add_argument("--json", metavar="FILE", help="write it as JSON, with each seed's figures")
    parser.add_argument("--plot", metavar="FILE", help=f"draw {picture}")


class TableFiles:
    """Checks the paths when it is made, before the work that a bad one would lose."""

    def __init__(self, arguments: argparse.Namespace, inputs: Iterable[Path] = ()) -> None:
        given = {"--csv": arguments.csv, "--json": arguments.json, "--plot": arguments.plot}
        self._paths = {flag: typed_path(text) for flag, text in given.items() if text is not None}
        for flag, path in self._paths.items():
            (check_picture if flag == "--plot" else check_output)(path)
        check_distinct(self._paths, inputs)

    def write(
        self, table: Table, draw: Callable[[Axes], object], size: tuple[float, float]
    ) -> None:
        """Write those that were asked for."""
        table.to_csv(self._paths.get("--csv"))
        table.to_json(self._paths.get("--json"))
        if "--plot" in self._paths:
            figure = Figure(figsize=size, layout="constrained")
            draw(figure.add_subplot())
            figure.savefig(self._paths["--plot"])
