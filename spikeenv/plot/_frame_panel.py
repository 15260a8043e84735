"""A frame on a sheet: its values, its spikes lighting up, and the neurons under the mouse."""

import math

import numpy as np
from PIL import Image, ImageOps

from spikeenv._core.aliases import Array
from spikeenv.plot._clip import Frames
from spikeenv.plot._neurons import Neurons, Region
from spikeenv.plot._sheet import FAINT_INK, Area, Point, Sheet, first_pixel, stretched

FIRING, HAS_FIRED, PICKED = (255, 221, 0), (70, 110, 200), (255, 45, 170)
_CAPTION, _GAP, _MOST_CAPTIONS = 14, 4, 9
_DIMMED = 0.35  # the brightness of a frame behind its spikes
_LINE = (130, 130, 130)
_NAMES = 120  # pixels, for those of a vector's values
_SLACK = 8  # pixels; a drag may begin this far outside
_CLICK = 3  # pixels; a shorter drag is a click


class FramePanel:
    """An image's planes side by side, or a vector as bars with its neurons running down.

    Attributes:
        planes: The area of each plane. A vector or a colour picture has one.
    """

    def __init__(self, neurons: Neurons, room: Area, value_range: tuple[float, float]) -> None:
        self._neurons, self._room, self._range = neurons, room, value_range
        count = len(neurons.meanings) if neurons.is_image and not neurons.is_colour else 1
        self._has_captions = 1 < count <= _MOST_CAPTIONS
        self.planes = [room]
        if neurons.is_image:
            self.planes = _tiles(room, count, neurons.sides, _CAPTION * self._has_captions)

    def draw(self, sheet: Sheet, frame: Array, title: str) -> None:
        """A frame, with the ends of the `value_range` as black and white."""
        self._paste(sheet, self._pictures(frame), title)

    def draw_spikes(self, sheet: Sheet, frame: Array, train: Array, dt: float, tick: int) -> None:
        """Over the dimmed frame, who fires at step `tick` of `(T, N)`, and who has fired before.

        An analog value lights its neuron by its size.
        """
        now = np.abs(train[tick : tick + 1], dtype=np.float32).sum(0)  # nobody, past the window
        now /= max(np.abs(train, dtype=np.float32).max(), 1e-30) if train.dtype != bool else 1
        earlier = train[:tick].any(0) & (now == 0)
        pictures = self._pictures(frame) * _DIMMED
        # A vector's bars stay visible through their light.
        cover = 1.0 if self._neurons.is_image else 0.6 + pictures / 255
        for colour, strength in ((HAS_FIRED, earlier), (FIRING, now)):
            lit = self._spread(strength.astype(np.float32)).max(-1, keepdims=True)
            pictures += lit * (np.array(colour, np.float32) * cover - pictures)
        self._paste(sheet, pictures, moment_of(train, dt, tick))
        x, y = self._room.left + self._room.width / 2, self._room.bottom + 10
        for left, colour, words in ((x - 85, FIRING, "fires now"), (x + 5, HAS_FIRED, "has fired")):
            sheet.pen.rectangle((left, y - 4, left + 8, y + 4), colour, FAINT_INK)
            sheet.write((left + 14, y), words, 80, "lm", 11, FAINT_INK)

    def mark(self, sheet: Sheet, region: Region) -> None:
        """Draw a line around `region`, in each plane."""
        sides = (*self._neurons.sides, 1)[:2]
        top, bottom, left, right = (*region, 0, 1)[:4]
        for plane in self.planes:
            y, y_end = (first_pixel(row, sides[0], plane.height) for row in (top, bottom))
            x, x_end = (first_pixel(column, sides[1], plane.width) for column in (left, right))
            sheet.outline(Area(plane.left + x, plane.top + y, x_end - x, y_end - y), PICKED, 2)

    def region_at(self, start: Point, end: Point) -> Region | None:
        """What a drag picks, if it begins here. On a vector, a click picks a whole value."""
        under = [
            plane for slack in (0, _SLACK) for plane in self.planes if plane.holds(start, slack)
        ]
        if not under:
            return None
        rows = under[0].cells_between(start, end, "rows", self._neurons.sides[0])
        if self._neurons.is_image:
            return *rows, *under[0].cells_between(start, end, "columns", self._neurons.sides[1])
        return self._neurons.group_around(rows[0]) if math.dist(start, end) < _CLICK else rows

    def _spread(self, values: Array) -> Array:
        """One value a neuron as `(planes, height, width or 1, colours or 1)`."""
        neurons, area = self._neurons, self.planes[0]
        if not neurons.is_image:
            return stretched(values.ravel(), area.height, 0)[None, :, None, None]
        planes = values.reshape(-1, *neurons.sides, 1)
        planes = planes.swapaxes(0, 3) if neurons.is_colour else planes
        return stretched(stretched(planes, area.width, 2), area.height, 1)

    def _pictures(self, frame: Array) -> Array:
        """Float32 `(planes, height, width, 3)`, from 0 to 255."""
        low, high = self._range
        shares = np.nan_to_num((frame.astype(np.float32) - low) / (high - low)).clip(0, 1)
        shares = self._spread(shares)
        if not self._neurons.is_image:
            zero = min(max(-low / (high - low), 0), 1)
            across = ((np.arange(self._room.width) + 0.5) / self._room.width)[:, None]
            shares = (across >= np.minimum(shares, zero)) & (across <= np.maximum(shares, zero))
        pictures: Array = (shares * np.float32(255)).repeat(3 // shares.shape[-1], -1)
        return pictures

    def _paste(self, sheet: Sheet, pictures: Array, title: str) -> None:
        sheet.title(self._room, title)
        for plane, picture in zip(self.planes, pictures, strict=True):
            sheet.paste(plane, picture.round())
            sheet.outline(plane, _LINE)  # or a white edge would run into the sheet
        if self._has_captions:
            for plane, meaning in zip(self.planes, self._neurons.meanings, strict=True):
                at = plane.left + plane.width / 2, plane.top - _CAPTION / 2
                sheet.write(at, str(meaning), plane.width, size=11, colour=FAINT_INK)
        if not self._neurons.is_image:
            area, count = self._room, self._neurons.count
            edges = self._neurons.group_edges(np.arange(count))[1:-1]
            for edge in edges if len(edges) < area.height / 5 else ():
                y = area.top + first_pixel(edge, count, area.height)
                sheet.pen.line((area.left, y, area.right - 1, y), _LINE)


def _tiles(room: Area, count: int, sides: tuple[int, ...], caption: int) -> list[Area]:
    """The largest grid of `count` planes that fits, centred along the top of `room`."""
    gap = _GAP if count <= 64 else 1

    def scale(columns: int) -> float:
        across = (room.width + gap) / columns - gap
        down = (room.height + gap) / math.ceil(count / columns) - gap - caption
        return min(down / sides[0], across / sides[1])

    columns = max(range(1, count + 1), key=scale)
    height, width = (max(int(side * scale(columns)), 1) for side in sides)
    left = room.left + (room.width + gap - columns * (width + gap)) // 2
    places = (divmod(place, columns) for place in range(count))
    down = height + gap + caption
    return [
        Area(left + column * (width + gap), room.top + caption + row * down, width, height)
        for row, column in places
    ]


def moment_of(train: Array, dt: float, tick: int) -> str:
    """What happens at step `tick` of `(T, N)`, in words."""
    if tick >= len(train):
        return f"its window ended at {len(train) * dt:g} ms"
    return f"at {tick * dt:g} ms: {np.count_nonzero(train[tick]):,} firing"


def draw_input(sheet: Sheet, area: Area, title: str, frames: Frames, frame: Array) -> FramePanel:
    """A `frame` on the scale of `frames`, with that scale and the names of a vector's values."""
    neurons, scale = frames.neurons, "black is {:.3g}, white is {:.3g}"
    if not neurons.is_image:
        area = area._replace(left=area.left + _NAMES, width=area.width - _NAMES)
        sheet.label_rows(area, neurons, neurons.inside(None), _NAMES)
        scale = "bars from {:.3g} to {:.3g}"
    panel = FramePanel(neurons, area, frames.value_range)
    panel.draw(sheet, frame, title)
    below = area.left + area.width / 2, area.bottom + 10
    sheet.write(below, scale.format(*frames.value_range), area.width, "mm", 11, FAINT_INK)
    return panel


def draw_screen(sheet: Sheet, area: Area, screen: Array) -> None:
    """A uint8 `(3, H, W)`, as large as fits."""
    image = Image.fromarray(screen.transpose(1, 2, 0))
    image = ImageOps.contain(image, (area.width, area.height), Image.Resampling.BOX)
    place = Area(area.left + (area.width - image.width) // 2, area.top, *image.size)
    sheet.image.paste(image, (place.left, place.top))
    sheet.outline(place)
    sheet.title(area, "screen")
