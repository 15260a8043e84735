"""Draws one frame of any shape."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from spikeenv._core.aliases import Array
from spikeenv._core.spaces import value_range
from spikeenv._frames.atari.scenery import OBJECT

_BETWEEN_PLANES = np.array([176, 196, 222], np.float32)


def axes_or_new(ax: Any, size: tuple[float, float] = (6, 3.2)) -> Axes:
    """`ax`, or for None the axes of a new pyplot figure, which notebooks and `plt.show` find."""
    if isinstance(ax, Axes):
        return ax
    if ax is not None:
        raise TypeError(f"ax must be one Matplotlib Axes or None, got {type(ax).__name__}.")
    from matplotlib import pyplot  # it picks a backend, so only those who need it load it

    return pyplot.figure(figsize=size, layout="constrained").add_subplot()


def shown_range(frames: Any, space: Box | None = None) -> tuple[float, float]:
    """The values for black and white: those that `space` declares, or else those seen.

    What is seen is never stretched to less than [0, 1], so that a faint frame looks faint.
    """
    if space is not None and np.abs(value_range(space)).max() <= 255:  # wider ones go unused
        low, high = value_range(space)
    else:
        values = np.asarray(frames)
        values = values[np.isfinite(values)]
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        low, high = min(low, -1) if low < 0 else 0, max(high, 1)
        # Bytes are brightness, unless they are a mask or the few codes of a game's layers.
        high = 255 if values.dtype == np.uint8 and high > OBJECT else high
    return low, high if high > low else low + 1


def picture_parts(env: Any, frames: Array) -> dict[str, Array]:
    """The parts of `env`'s frames `(N, L)` that are pictures, such as MiniGrid's view."""
    with suppress(ValueError):  # it has no parts
        return {str(name): part for name, part in env.split(frames).items() if part.ndim > 2}
    return {}


def mosaic(frame: Array) -> Array:
    """The planes of `(..., H, W)` in a grid, row by row, with NaN between them."""
    height, width = frame.shape[-2:]
    planes = frame.reshape(-1, height, width)
    columns, gap = math.ceil(math.sqrt(len(planes))), 1 + width // 40
    rows = math.ceil(len(planes) / columns)
    grid = np.full((rows * columns, height + gap, width + gap), np.nan, np.float32)
    grid[: len(planes), :height, :width] = planes
    joined: Array = np.block([list(row) for row in np.split(grid, rows)])
    return joined[:-gap, :-gap]


def draw_frame(ax: Axes, frame: Array, low: float, high: float) -> None:
    """A vector as bars, `(3, H, W)` in colour, and any other `(..., H, W)` as gray planes."""
    if frame.ndim < 2:
        edges = (np.arange(frame.size)[:, None] + [-0.4, 0.4]).ravel()
        heights = np.zeros(len(edges) - 1)  # every second stair is a gap
        heights[::2] = frame.ravel()
        ax.stairs(heights, edges, fill=True, color="C0")
        ax.set(xlim=(-0.6, frame.size - 0.4), ylim=(low, high), xlabel="element", ylabel="value")
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        return
    picture = frame.transpose(1, 2, 0) if frame.shape[:-2] == (3,) else mosaic(frame)[..., None]
    shades = ((picture.astype(np.float32) - low) * (255 / (high - low))).clip(0, 255).round()
    pixels = np.where(np.isnan(shades), _BETWEEN_PLANES, shades).astype(np.uint8)
    fits = len(pixels) <= ax.bbox.height  # shrinking by "nearest" would lose small objects
    ax.imshow(pixels, interpolation="nearest" if fits else "antialiased")
    ax.set(xticks=[], yticks=[])
