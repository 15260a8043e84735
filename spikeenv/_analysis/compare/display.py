"""A comparison as text and as HTML, in blocks that are narrow enough to read."""

import html
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

ResultRow: TypeAlias = Mapping[str, Any]

# Each block's columns, with their headings.
_BLOCKS = {
    "Cost": {
        "spikes": "spikes a frame",
        "rate": "rate (Hz)",
        "sparsity": "sparsity",
        "encode_us": "encoding (µs)",
    },
    "Timing": {"fano": "Fano factor", "cv": "interval CV", "first_spike": "first spike (ms)"},
    "Reconstruction error (RMS, lower is better)": {
        "rmse": "error",
        "rmse_dropped": "error, dropped",
        "rmse_jittered": "error, jittered",
    },
    "Structural similarity (1 is best)": {
        "ssim": "SSIM",
        "ssim_dropped": "SSIM, dropped",
        "ssim_jittered": "SSIM, jittered",
    },
    "Linear probe on unseen episodes (1 is best)": {
        "r2_counts": "R², counts only",
        "r2": "R², with times",
    },
}
_HEADINGS = {column: text for block in _BLOCKS.values() for column, text in block.items()}


def printable(text: str) -> str:
    """`text` with line breaks and other control characters spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def heading(column: str) -> str:
    """A column's name for readers, with its unit."""
    return _HEADINGS.get(column) or "R², " + printable(column.removeprefix("r2(")[:-1])


def row_name(row: ResultRow) -> str:
    """The encoder's name, after the pipeline's if there is one."""
    return printable(" / ".join(name for name in (row["pipeline"], row["encoder"]) if name))


def as_text(rows: Sequence[ResultRow], columns: Sequence[str], settings: ResultRow) -> str:
    """Aligned plain text."""
    lines = _summary(settings)
    for title, table in _blocks(rows, columns):
        widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
        lines += ["", title]
        for name, *cells in table:
            lines.append("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
    return "\n".join(lines)


def as_html(rows: Sequence[ResultRow], columns: Sequence[str], settings: ResultRow) -> str:
    """Tables in which all text is escaped, and which MathJax leaves alone."""
    parts = [f"<p>{html.escape(' '.join(_summary(settings)))}</p>"]
    for title, (head, *body) in _blocks(rows, columns):
        parts += [
            '<table style="margin: 0 0 1em; white-space: nowrap">',
            f'<caption style="text-align: left; font-weight: bold">{title}</caption>',
            f"<thead><tr>{_tags('th', head)}</tr></thead><tbody>",
            *(f"<tr>{_tags('th', row[:1])}{_tags('td', row[1:])}</tr>" for row in body),
            "</tbody></table>",
        ]
    return '<div class="tex2jax_ignore mathjax_ignore">' + "\n".join(parts) + "</div>"


def _tags(tag: str, cells: Sequence[str]) -> str:
    return "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)


def _summary(settings: ResultRow) -> list[str]:
    seeds, frames = len(settings["seeds"]), f"{settings['steps']:,} frames"
    size = f"mean ± sd over {seeds} seeds of {frames} each" if seeds > 1 else f"1 seed of {frames}"
    return [
        f"{printable(settings['source'])}: {size}.",
        f"Dropped: {100 * settings['drop']:g}% of spikes lost. "
        f"Jittered: spikes moved by an sd of {settings['jitter']:g} ms.",
    ]


def _blocks(
    rows: Sequence[ResultRow], columns: Sequence[str]
) -> Iterator[tuple[str, list[list[str]]]]:
    """The title and cells of each block in which any figure is defined."""
    for title, block in _BLOCKS.items():
        each_label = [c for c in columns if c not in _HEADINGS and "r2" in block]
        shown = [c for c in (*block, *each_label) if c in columns]
        if any(math.isfinite(row[c]) for row in rows for c in shown):
            cells = [_cells(rows, column) for column in shown]
            names = ["", *map(row_name, rows)]
            yield title, [list(line) for line in zip(names, *cells, strict=True)]


def _cells(rows: Sequence[ResultRow], column: str) -> list[str]:
    """A column's heading and figures, padded so that the ± signs line up."""
    pairs = [written_figure(row[column], row[f"{column}_sd"]) for row in rows]
    width = max(len(spread) for _, spread in pairs)
    return [heading(column), *(mean + spread.ljust(width) for mean, spread in pairs)]


def written_figure(mean: float, sd: float) -> tuple[str, str]:
    """A mean, and the " ± sd" that follows it if there is one."""
    if math.isnan(mean):
        return "-", ""
    decimals = 3 if abs(mean) < 10 else 1 if abs(mean) < 100 else 0
    return f"{mean:z,.{decimals}f}", "" if math.isnan(sd) else f" ± {sd:,.{decimals}f}"
