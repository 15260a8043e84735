"""The plots of one spike train."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from spikeenv import stats
from spikeenv._core.aliases import Array
from spikeenv._core.arguments import real_number
from spikeenv._spikes.layouts import Layout, one_train
from spikeenv.plot._frames import axes_or_new, draw_frame, mosaic, shown_range
from spikeenv.plot._neurons import Neurons
from spikeenv.plot._sheet import averaged

# Where many neurons share a row of pixels, marks soon run together and hide the rate.
_MOST_MARKS, _MOST_CROWDED_MARKS = 10_000, 2_000
_CROWD = 256  # neurons
_MOST_BINS = 100
_LABEL_POINTS = 8


def raster(
    spikes: Any,
    layout: Layout,
    *,
    row: int = 0,
    dt: float = 1.0,
    ax: Axes | None = None,
    region: Sequence[int | None] | None = None,
) -> Axes:
    """A mark for each spike: time in ms to the right, and neurons downwards in flat order.

    Where there are too many to tell apart, neighbouring neurons are pooled and shaded by their
    rate. Analog values are shaded too.

    Args:
        spikes, layout: `(B, T, ...)` for "BT", `(T, B, ...)` for "TB", or `(T, ...)` for "T".
        row: The row of the batch to draw.
        dt: The time step in ms.
        ax: Where to draw; by default on a new pyplot figure. It is returned.
        region: Draw only these neurons, labelled by their places: `(top, bottom, left, right)` in
            each channel of an image, as for `Crop`, or `(start, stop)` in a vector.
    """
    train, dt = one_train(spikes, layout, row), real_number("dt", dt, above=0)
    neurons = Neurons(train.shape[1:])
    numbers = neurons.inside(None if region is None else neurons.checked(region))
    _draw_spikes(ax := axes_or_new(ax), train.reshape(len(train), -1).take(numbers, 1), dt)
    if region is not None:
        most = max(int(ax.bbox.height * 72 / ax.figure.dpi / _LABEL_POINTS / 1.2), 1)
        rows, labels = zip(*neurons.labels(numbers, most), strict=True)
        ax.set_yticks(rows, labels, size=_LABEL_POINTS)
        ax.set_ylabel(neurons.caption(numbers, most))
    return ax


def rate_map(
    spikes: Any, layout: Layout, *, row: int = 0, dt: float = 1.0, ax: Axes | None = None
) -> Axes:
    """Each neuron's rate in Hz: an image with its channels in a grid, or bars for a vector.

    The arguments are those of `raster`.
    """
    rates = stats.rate(one_train(spikes, layout, row), "T", dt=dt)[0]
    low, high = shown_range(rates)
    if rates.ndim < 2:
        draw_frame(ax := axes_or_new(ax), np.asarray(rates), low, 1.05 * high)
        ax.set(xlabel="neuron", ylabel="rate (Hz)")
        return ax
    ax = axes_or_new(ax, (4.4, 3.4))
    _colour_bar(ax, ax.imshow(mosaic(rates), cmap="magma", vmin=low, vmax=high), "rate (Hz)")
    ax.set(xlabel="column (pixels)", ylabel="row (pixels)")
    if rates.size > math.prod(rates.shape[-2:]):  # the numbers would run on across the channels
        ax.set(xticks=[], yticks=[], xlabel="channels, row by row", ylabel="")
    return ax


def population_rate(
    spikes: Any, layout: Layout, *, row: int = 0, dt: float = 1.0, ax: Axes | None = None
) -> Axes:
    """The mean rate of all neurons in Hz, over time in ms. The arguments are those of `raster`."""
    rates = stats.population_rate(one_train(spikes, layout, row), "T", dt=dt)[0]
    ax = axes_or_new(ax)
    times, style = np.arange(len(rates)) * float(dt), "." if len(rates) == 1 else "-"
    (line,) = ax.plot(times, rates, style, ds="steps-mid", zorder=3)
    ax.update_datalim([(0, 0), (0, 0 if rates.any() else 1)])
    line.sticky_edges.y.append(0)  # no margin below 0 Hz
    ax.autoscale_view()
    ax.set(xlabel="time (ms)", ylabel="population rate (Hz)")
    return ax


def interval_histogram(
    spikes: Any, layout: Layout, *, row: int = 0, dt: float = 1.0, ax: Axes | None = None
) -> Axes:
    """How often each time between a neuron's spikes occurs. The arguments are those of `raster`."""
    dt = real_number("dt", dt, above=0)
    gaps = stats.intervals(one_train(spikes, layout, row), "T").astype(np.int64)
    ax = axes_or_new(ax)
    if gaps.size:
        width = math.ceil(gaps.max() / _MOST_BINS)  # in whole steps, so that all bins are equal
        counts = np.bincount((gaps - 1) // width)
        edges = (0.5 + width * np.arange(len(counts) + 1)) * dt
        ax.stairs(counts, edges, fill=True)
        ax.update_datalim([(0, 0), (edges[-1] + dt, 0)])
        ax.autoscale_view()
    else:
        ax.text(0.5, 0.5, "no neuron fires twice", ha="center", transform=ax.transAxes)
        ax.update_datalim([(0, 0), (dt, 1)])
        ax.margins(0)  # nothing below 0
    ax.locator_params(axis="y", integer=True)
    ax.set(xlabel="interval (ms)", ylabel="number of intervals")
    return ax


def _draw_spikes(ax: Axes, train: Array, dt: float) -> None:
    """A mark for each spike of `(T, N)`. Too many to tell apart, or analog values, are shaded."""
    steps, neurons = train.shape
    fired = train != 0
    is_analog = not np.array_equal(fired, train)
    most = _MOST_MARKS if neurons <= _CROWD else _MOST_CROWDED_MARKS
    if np.count_nonzero(fired) <= most and not is_analog:
        step, neuron = np.divmod(np.flatnonzero(fired), neurons)
        size = np.clip(0.7 * ax.bbox.height * 72 / ax.figure.dpi / neurons, 2, 14)
        ax.plot(step * dt, neuron, "|", color="black", markersize=size)
    else:
        # Fewer cells than pixels, even once the layout has taken its margins: none is lost.
        columns, rows = (max(int(0.8 * side), 1) for side in ax.bbox.size)
        shade = averaged(averaged(train, rows, 1), columns, 0).T
        norm = PowerNorm(1 if is_analog else 0.5, min(shade.min(), 0))  # lone spikes stay visible
        extent = -dt / 2, (steps - 0.5) * dt, neurons - 0.5, -0.5
        image = ax.imshow(
            shade, "gray_r", norm, aspect="auto", interpolation="nearest", extent=extent
        )
        _colour_bar(ax, image, "mean value" if is_analog else "spikes a neuron and step")
    margin, slack = max(0.5, neurons / 100), max(0.5, steps / 100)  # clear of the axes' lines
    ax.set(xlabel="time (ms)", xlim=(-slack * dt, (steps - 1 + slack) * dt))
    ax.set(ylabel="neuron", ylim=(neurons - 1 + margin, -margin))
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def _colour_bar(ax: Axes, image: AxesImage, label: str) -> None:
    # An inset takes no room from the caller's other axes.
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.035, 1)), label=label)
