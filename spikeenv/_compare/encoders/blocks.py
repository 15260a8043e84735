"""A comparison's columns in blocks, and their headings."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from spikeenv._compare.encoders.budget import is_near
from spikeenv._compare.table_text import Block, decimals_for, lined_up, printable

ResultRow: TypeAlias = Mapping[str, Any]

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


def heading(column: str) -> str:
    """A column's name for readers, with its unit."""
    return _HEADINGS.get(column) or "R², " + printable(column.removeprefix("r2(")[:-1])


def row_name(row: ResultRow) -> str:
    """The encoder's name, after the pipeline's and before the budget, where there are those."""
    name = printable(" / ".join(name for name in (row["pipeline"], row["encoder"]) if name))
    if "budget" not in row:
        return name
    return f"{name} at {row['budget']:,.10g}" + ("" if row["reached"] else " *")


def blocks(
    rows: Sequence[ResultRow], columns: Sequence[str], notes: Mapping[str, Sequence[str]]
) -> Iterator[Block]:
    """Each block in which any figure is defined, with the `notes` on its columns."""
    for title, block in _BLOCKS.items():
        if shown := [c for c in block if c in columns]:
            yield from _block(title, rows, shown, [n for c in shown for n in notes.get(c, ())])
        each_label = [c for c in columns if c not in _HEADINGS]
        if "r2" in block and 0 < len(each_label) <= _MOST_LABELS_SHOWN:
            yield from _block("Each label, with times", rows, each_label, [])


def budget_block(rows: Sequence[ResultRow]) -> Block:
    """The setting with which each row meets its budget, or comes nearest to it."""
    table = [("", "setting", "budget")]
    for row in rows:
        missed = "met on average" if row["reached"] else "out of reach"
        outcome = "met" if is_near(row["spikes"], row["budget"]) else missed
        table.append((row_name(row), row["setting"] or "has none", outcome))
    note = "* Out of the code's reach, and measured at the nearest that it can spend."
    return Block("Spike budgets", table, [note] * (not all(row["reached"] for row in rows)))


def _block(
    title: str, rows: Sequence[ResultRow], columns: Sequence[str], notes: Sequence[str]
) -> Iterator[Block]:
    if any(math.isfinite(row[c]) for row in rows for c in columns):
        names = ["", *map(row_name, rows)]
        figures = [[heading(c), *lined_up([written_figure(r, c) for r in rows])] for c in columns]
        yield Block(title, list(zip(names, *figures, strict=True)), notes)


def written_figure(row: ResultRow, column: str) -> tuple[str, str]:
    """A mean, and the " ± sd" that follows it if there is one."""
    mean, sd = row[column], math.nan if column == "r2_se" else row[f"{column}_sd"]
    if math.isnan(mean):
        return "-", ""
    decimals = decimals_for(mean)
    return f"{mean:z,.{decimals}f}", "" if math.isnan(sd) else f" ± {sd:,.{decimals}f}"
