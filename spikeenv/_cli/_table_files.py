"""The files that the commands that compare write of their table."""

import argparse
import itertools
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from spikeenv._cli._options import check_picture, save_figure, typed_path
from spikeenv._compare.table import Table
from spikeenv._core.outputs import check_output


def add_file_options(parser: argparse.ArgumentParser, picture: str) -> None:
    """--csv, --json and --plot, which draws `picture`."""
    parser.add_argument("--csv", metavar="FILE", help="write the table as CSV")
    parser.add_argument("--json", metavar="FILE", help="write it as JSON, with each seed's figures")
    parser.add_argument("--plot", metavar="FILE", help=f"draw {picture}")


def checked_paths(arguments: argparse.Namespace, kind: type[Table]) -> dict[str, Path]:
    """Those given, by their flags. A bad one is refused before the work that it would lose."""
    given = {flag: vars(arguments)[flag] for flag in ("csv", "json", "plot")}
    paths = {flag: typed_path(text) for flag, text in given.items() if text is not None}
    for flag, path in paths.items():
        if flag == "plot":
            check_picture(path, kind._command)
        else:
            check_output(path, kind._command, begins=kind._beginnings[flag])
    for (flag, path), (other_flag, other) in itertools.combinations(paths.items(), 2):
        if path.resolve() == other.resolve() and not path.is_char_device():
            raise ValueError(f"--{flag} and --{other_flag} both name {path}. Give each its own.")
    return paths


def write_files(table: Any, paths: dict[str, Path], size: tuple[float, float], **axes: Any) -> None:
    """Print the table, and write the files that were asked for. The rest is for the picture."""
    print(table)
    table.to_csv(paths.get("csv"))
    table.to_json(paths.get("json"))
    if "plot" in paths:
        figure = Figure(figsize=size, layout="constrained")
        table.plot(ax=figure.add_subplot(), **axes)
        save_figure(figure, paths["plot"], table._command)
