"""A raster on a sheet, with each row's place and a line at the present time."""

from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator

from spikeenv._core.aliases import Array
from spikeenv._spikes.codec import SpikeCodec
from spikeenv._spikes.layouts import as_numbers
from spikeenv.plot._neurons import Neurons, Region
from spikeenv.plot._sheet import FAINT_INK, INK, ROW_HEIGHT, Area, Point, Sheet, averaged, stretched

AXIS_HEIGHT = 38  # of the times and their caption, below the raster
_BAND, _PRESENT = (232, 238, 246), (240, 130, 0)
_FAINTEST = 0.25  # a lone spike among many pooled neurons stays visible
_WIDEST_MARK, _FEW_SPIKES = 4, 2000


@dataclass(frozen=True)
class RasterPanel:
    """Time runs right, and the neurons with these `numbers` run down."""

    neurons: Neurons
    numbers: Array
    area: Area

    def draw(self, sheet: Sheet, train: Array, dt: float, tick: int) -> None:
        """These neurons' spikes, of a train `(T, N)` that is bool unless it is analog."""
        area, steps = self.area, len(train)
        background = self._bands()[:, None].repeat(area.width, 1)
        if tick < steps:
            middle = int((tick + 0.5) * area.width / steps)
            background[:, max(middle - 1, 0) : middle + 1] = _PRESENT
            x, y = area.left + middle, area.top - 2
            sheet.pen.polygon([(x - 5, y - 6), (x + 4, y - 6), (x, y)], _PRESENT)
        darkness = self._darkness(train)
        sheet.paste(area, background * (1 - darkness[..., None]))
        sheet.outline(area)

        for step in MaxNLocator(area.width // 55, integer=True).tick_values(0, max(steps - 1, 1)):
            if 0 <= step < steps:
                x = area.left + int((step + 0.5) * area.width / steps)
                sheet.pen.line((x, area.bottom, x, area.bottom + 4), INK)
                sheet.write((x, area.bottom + 13), f"{step * dt:g}", 50, size=11)
        caption = "time (ms)"
        if train.dtype != bool:
            caption += "; darker is a larger value"
        elif (darkness % 1).any():
            caption += "; darker is more spikes"
        sheet.write((area.left + area.width / 2, area.bottom + 28), caption, area.width, size=11)

    def label_rows(self, sheet: Sheet, room: int) -> None:
        """Name the rows in the `room` pixels to the left."""
        area = self.area
        sheet.label_rows(area, self.neurons, self.numbers, room)
        if caption := self.neurons.caption(self.numbers, area.height // ROW_HEIGHT):
            sheet.write((area.left - 6, area.top - 10), caption, room, "rm", 10, FAINT_INK)

    def region_at(self, start: Point, end: Point) -> Region | None:
        """The place of the rows that a drag covers, if it begins here."""
        if not self.area.holds(start):
            return None
        first, stop = self.area.cells_between(start, end, "rows", len(self.numbers))
        return self.neurons.around(self.numbers[first:stop])

    def _bands(self) -> Array:
        """`(height, 3)`: white, with every second group tinted if the groups can be told apart."""
        edges, height = self.neurons.group_edges(self.numbers), self.area.height
        group = edges.searchsorted(np.arange(height) * len(self.numbers) // height, "right")
        is_tinted = (group % 2 == 0) & (len(edges) < height / 5)
        return np.where(is_tinted[:, None], _BAND, 255).astype(np.float32)

    def _darkness(self, train: Array) -> Array:
        """`(height, width)`, from 0 for no spike to 1 where all of a pixel's neurons fire."""
        (_, _, width, height), steps, count = self.area, len(train), len(self.numbers)
        shown = train if count == train.shape[1] else train[:, self.numbers]
        sizes = np.abs(shown, dtype=np.float32)
        shares = averaged(averaged(sizes, height, 1), width, 0).T
        if train.dtype == bool and count > height and np.count_nonzero(shown) <= _FEW_SPIKES:
            shares = shares + np.pad(shares[:-1], ((1, 0), (0, 0))) > 0  # marks two pixels high
        elif train.dtype == bool:
            shares = np.where(shares > 0, _FAINTEST + (1 - _FAINTEST) * np.sqrt(shares), 0)
        else:
            shares = shares / max(np.abs(train).max(), 1e-30)
        darkness = stretched(stretched(shares.astype(np.float32), width, 1), height, 0)
        if train.dtype == bool and width >= (2 if count <= height else 4) * steps:  # room for gaps
            aside = ((np.arange(width) + 0.5) * steps / width % 1 - 0.5) * width / steps
            reach = min(width / steps / 4, _WIDEST_MARK / 2)
            darkness[:, (aside <= -reach) | (aside > reach)] = 0
        if height >= 4 * count:  # and for a gap between rows
            darkness[np.arange(height) * count % height < count] = 0
        return darkness


def train_of(codec: SpikeCodec, frame: Array, key: int) -> Array:
    """The `compact` spikes `(T, N)` of one observation, whatever the codec's layout and dtype."""
    spikes = codec.encode(frame[None], [key]).reshape(codec.encoder.steps, -1)
    return compact(as_numbers("spikes", spikes))


def compact(train: Array) -> Array:
    """A train as bool, unless it is analog."""
    if not np.isfinite(train).all():
        raise ValueError("The spikes hold NaN or infinity, which cannot be drawn.")
    fired: Array = train != 0
    return fired if np.array_equal(fired, train) else train.astype(np.float32)
