"""A table as text and as HTML, in blocks that are narrow enough to read."""

import html
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Block(NamedTuple):
    """`cells` has the headings as its first row, and the rows' names as its first column."""

    title: str
    cells: Sequence[Sequence[str]]
    notes: Sequence[str] = ()


def printable(text: str) -> str:
    """`text` with line breaks and other control characters spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def as_text(summary: Sequence[str], blocks: Iterable[Block]) -> str:
    """Aligned plain text."""
    lines = list(summary)
    for title, table, notes in blocks:
        widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
        lines += ["", title]
        for name, *cells in table:
            lines.append("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
        lines += notes
    return "\n".join(lines)


def as_html(summary: Sequence[str], blocks: Iterable[Block]) -> str:
    """Tables in which all text is escaped, and which MathJax leaves alone."""
    parts = [_tags("p", [" ".join(summary)])]
    for title, (head, *body), notes in blocks:
        parts += [
            '<table style="margin: 0 0 1em; white-space: nowrap">',
            f'<caption style="text-align: left; font-weight: bold">{html.escape(title)}</caption>',
            f"<thead><tr>{_tags('th', head)}</tr></thead><tbody>",
            *(f"<tr>{_tags('th', row[:1])}{_tags('td', row[1:])}</tr>" for row in body),
            f"</tbody></table>{_tags('p', notes)}",
        ]
    return '<div class="tex2jax_ignore mathjax_ignore">' + "\n".join(parts) + "</div>"


def _tags(tag: str, cells: Sequence[str]) -> str:
    return "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)


def decimals_for(value: float) -> int:
    """As many as give about three digits."""
    return 3 if abs(value) < 10 else 1 if abs(value) < 100 else 0
