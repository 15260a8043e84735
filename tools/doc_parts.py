"""Writes the pictures and tables that tools make for the docs."""

import io
import re
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).parents[1] / "docs"


def save(figure, name):
    png = io.BytesIO()
    figure.savefig(png, dpi=90)
    Image.open(png).convert("RGB").quantize(200).save(DOCS / "images" / name, optimize=True)


def markdown(lines):
    """A table of figures, from its headings and rows."""
    head, *rows = lines
    rule = ["---", *["---:"] * (len(head) - 1)]
    return "".join(f"| {' | '.join(line)} |\n" for line in (head, rule, *rows))


def replace_tables(page, mark, tables):
    """Put each of `tables` after the page's next `<!-- mark -->`."""
    path, tables = DOCS / page, iter(tables)
    text = path.read_text(encoding="utf-8")
    text = re.sub(rf"(<!-- {mark} -->\n)(\|.*\n)*", lambda found: found[1] + next(tables), text)
    path.write_text(text, encoding="utf-8")
