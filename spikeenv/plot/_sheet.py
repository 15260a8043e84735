"""A picture drawn straight in pixels, for views that are redrawn many times a second.

Matplotlib takes longer over one set of axes than this does over a whole view.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from spikeenv._core.aliases import Array
from spikeenv.plot._neurons import Neurons

Colour: TypeAlias = tuple[int, int, int]
Point: TypeAlias = tuple[float, float]

INK, FAINT_INK = (20, 20, 20), (95, 95, 95)
ROW_HEIGHT = 10  # of a label
_SMALLEST_TEXT = 8


class Area(NamedTuple):
    """A rectangle of pixels."""

    left: int
    top: int
    width: int
    height: int

    @property
    def right(self) -> int:
        return self.left + self.width

    @property
    def bottom(self) -> int:
        return self.top + self.height

    def holds(self, point: Point, slack: int = 0) -> bool:
        """Whether `point` is inside, or at most `slack` pixels outside."""
        x, y = point
        is_across = self.left - slack <= x < self.right + slack
        return is_across and self.top - slack <= y < self.bottom + slack

    def cells_between(self, start: Point, end: Point, cells: str, count: int) -> tuple[int, int]:
        """The slice of `count` equal "rows" or "columns" that a drag touches.

        Where a pixel pools many, it has them all.
        """
        axis = int(cells == "rows")
        pixels, ends = self[2 + axis], sorted((start[axis], end[axis]))
        first, last = (min(max(int(at - self[axis]), 0), pixels - 1) for at in ends)
        stop = max(last * count // pixels + 1, (last + 1) * count // pixels)
        return first * count // pixels, stop


class Sheet:
    """A white `image`, and a `pen` that draws on it."""

    def __init__(self, width: int, height: int) -> None:
        self.image = Image.new("RGB", (width, height), "white")
        self.pen = ImageDraw.Draw(self.image)

    def paste(self, area: Area, pixels: Array) -> None:
        """Fill `area` with `(height, width, 3)` values from 0 to 255."""
        self.image.paste(Image.fromarray(pixels.astype(np.uint8)), (area.left, area.top))

    def outline(self, area: Area, colour: Colour = INK, width: int = 1) -> None:
        """A line just outside `area`."""
        near, far = width, width - 1
        corners = area.left - near, area.top - near, area.right + far, area.bottom + far
        self.pen.rectangle(corners, outline=colour, width=width)

    def title(self, area: Area, text: str) -> None:
        """A line above `area`."""
        self.write((area.left + area.width / 2, area.top - 10), text, area.width)

    def label_rows(self, area: Area, neurons: Neurons, numbers: Array, room: int) -> None:
        """Name the neurons that run down `area`, in the `room` pixels to its left."""
        for row, label in neurons.labels(numbers, area.height // ROW_HEIGHT):
            y = area.top + (row + 0.5) * area.height / len(numbers)
            self.write((area.left - 6, y), label, room - 6, "rm", 10)

    def write(
        self,
        at: Point,
        text: str,
        room: float,
        anchor: str = "mm",
        size: int = 12,
        colour: Colour = INK,
    ) -> None:
        """One line that is at most `room` pixels wide. `anchor` is Pillow's, such as "rm".

        It is set smaller if need be, and only then loses its middle.
        """
        text = " ".join(text.split())
        while size > _SMALLEST_TEXT and _font(size).getlength(text) > room:
            size -= 1
        shown, kept = text, min(len(text), int(room)) // 2
        while kept > 1 and _font(size).getlength(shown) > room:
            kept -= 1
            shown = f"{text[:kept]}…{text[-kept:]}"
        x, y = at
        if anchor[0] == "m":  # the last number of an axis may be wider than the margin
            x = min(x, self.image.width - 1 - _font(size).getlength(shown) / 2)
        self.pen.text((round(x), round(y)), shown, colour, _font(size), anchor)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    path = str(font_manager.findfont("DejaVu Sans"))  # it comes with Matplotlib
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def first_pixel(cell: int, count: int, pixels: int) -> int:
    """The first of `pixels` that shows `cell` or a later one."""
    return -(-cell * pixels // count)


def stretched(values: Array, pixels: int, axis: int) -> Array:
    """`values` with `axis` that many pixels long. Shrinking keeps the largest: no spike is lost."""
    starts = np.arange(pixels) * values.shape[axis] // pixels
    is_shrunk = pixels < values.shape[axis]
    pick: Callable[..., Array] = np.maximum.reduceat if is_shrunk else np.take
    return pick(values, starts, axis)


def averaged(values: Array, pixels: int, axis: int) -> Array:
    """As `stretched` for a table, but shrinking keeps the mean."""
    count = values.shape[axis]
    if pixels >= count:
        return values
    starts = np.arange(pixels) * count // pixels
    sums = np.add.reduceat(values, starts, axis, np.float32)
    means: Array = sums / np.expand_dims(np.diff(starts, append=count), 1 - axis)
    return means
