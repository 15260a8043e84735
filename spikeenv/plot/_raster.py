"""Draws one spike train, in a time that hardly grows with its spikes."""

import math

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator

from spikeenv._core.aliases import Array
from spikeenv._spikes.codec import SpikeCodec
from spikeenv._spikes.layouts import as_numbers

# Where many neurons share a row of pixels, marks soon run together and hide the rate.
_MOST_MARKS, _MOST_CROWDED_MARKS = 10_000, 2_000
_MOST_ROWS, _MOST_COLUMNS = 256, 1024


def train_of(codec: SpikeCodec, frame: Array, key: int) -> Array:
    """The spikes `(T, N)` of one observation, whatever the codec's layout, dtype and device."""
    spikes = codec.encode(frame[None], [key]).reshape(codec.encoder.steps, -1)
    return as_numbers("spikes", spikes)


def label_raster(ax: Axes, steps: int, neurons: int, dt: float) -> None:
    """Time runs right and neurons run down, as the rows of an image do."""
    margin = max(0.5, neurons / 100)
    slack = max(0.5, steps / 100)  # keeps the first and last spikes clear of the axes' lines
    ax.set(xlabel="time (ms)", xlim=(-slack * dt, (steps - 1 + slack) * dt))
    ax.set(ylabel="neuron", ylim=(neurons - 1 + margin, -margin))
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def is_analog(train: Array) -> bool:
    """Whether `train` holds values other than 0 and 1."""
    return bool(((train != 0) & (train != 1)).any())


def draw_spikes(ax: Axes, train: Array, dt: float) -> Artist:
    """A mark for each spike of `(T, N)`. Too many to tell apart, or analog values, are shaded."""
    steps, neurons = train.shape
    fired, analog = train != 0, is_analog(train)
    most = _MOST_MARKS if neurons <= _MOST_ROWS else _MOST_CROWDED_MARKS
    if np.count_nonzero(fired) <= most and not analog:
        step, neuron = np.divmod(np.flatnonzero(fired), neurons)
        points_a_row = ax.bbox.height * 72 / ax.figure.dpi / neurons
        size = np.clip(0.7 * points_a_row, 2, 14)
        return ax.plot(step * dt, neuron, "|", color="black", markersize=size, scaley=False)[0]
    rows, columns = math.ceil(neurons / _MOST_ROWS), math.ceil(steps / _MOST_COLUMNS)
    shade = _block_means(_block_means(train, rows, axis=1), columns, axis=0).T
    return ax.imshow(
        shade,
        cmap="gray_r",
        norm=PowerNorm(1 if analog else 0.5, vmin=min(shade.min(), 0)),  # lone spikes stay visible
        aspect="auto",
        extent=(-dt / 2, (shade.shape[1] * columns - 0.5) * dt, len(shade) * rows - 0.5, -0.5),
    )


def _block_means(values: Array, size: int, axis: int) -> Array:
    starts = np.arange(0, values.shape[axis], size)
    sizes = np.diff(starts, append=values.shape[axis])
    sums = np.add.reduceat(values, starts, axis=axis, dtype=np.float32)
    means: Array = sums / np.expand_dims(sizes, 1 - axis)
    return means
