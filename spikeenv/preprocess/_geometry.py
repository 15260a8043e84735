"""Stages that choose which pixels there are."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import one_of, real_number, set_fields, whole_number
from spikeenv._core.jit import kernel
from spikeenv._core.spaces import (
    FrameSpace,
    image_shape,
    is_binary,
    levels_of,
    require_box,
    reshaped,
    value_range,
)
from spikeenv.preprocess._filters import resized
from spikeenv.preprocess._stage import Stage
from spikeenv.preprocess._value_map import Mixing


@dataclass(frozen=True)
class _Region(Mixing, Stage):
    top: int = 0
    bottom: int | None = None
    left: int = 0
    right: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for near, far in (("top", "bottom"), ("left", "right")):
            start, stop = whole_number(near, getattr(self, near)), getattr(self, far)
            if stop is not None and (stop := whole_number(far, stop)) <= start:
                raise ValueError(
                    f"{far} must be above {near}, got {near}={start}, {far}={stop}. "
                    "Both are pixel positions, not margins."
                )
            set_fields(self, **{near: start, far: stop})

    def _checked(self, space: Space[Any]) -> Box:
        box = require_box(self, space)
        _, height, width = image_shape(self, box.shape)
        if (self.bottom or self.top + 1) > height or (self.right or self.left + 1) > width:
            raise ValueError(
                f"{self} reaches outside the frame, which is {height} high and {width} wide."
            )
        return box


@dataclass(frozen=True)
class Crop(_Region):
    """Keep rows `top:bottom` and columns `left:right` of `(C, H, W)`. None is the far edge."""

    def apply(self, frame: Array) -> Array:
        return frame[..., self.top : self.bottom, self.left : self.right]

    def output_space(self, space: Space[Any]) -> Box:
        box = self._checked(space)
        low, high = self.apply(box.low), self.apply(box.high)
        return FrameSpace(low, high, low.shape, box.dtype, levels_of(box))


@dataclass(frozen=True)
class Mask(_Region):
    """Set rows `top:bottom` and columns `left:right` of `(C, H, W)` to `value`."""

    value: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, value=real_number("value", self.value))

    def apply(self, frame: Array) -> Array:
        masked = frame.copy()
        masked[..., self.top : self.bottom, self.left : self.right] = self.value
        return masked

    def output_space(self, space: Space[Any]) -> Box:
        box = self._checked(space)
        low, high = value_range(box)
        whole_only = not np.issubdtype(box.dtype, np.floating)
        if not low <= self.value <= high or (whole_only and self.value % 1):
            raise ValueError(
                f"Mask's value {self.value:g} does not fit its input, which is {box.dtype} in "
                f"[{low:g}, {high:g}]. Choose a value that does."
            )
        levels = levels_of(box)
        fits_levels = levels is not None and np.float32(self.value) in levels
        return FrameSpace(low, high, box.shape, box.dtype, levels if fits_levels else None)


_INTERPOLATIONS = ("area", "bilinear", "bicubic")
_SELECTIONS = ("nearest", "stride", "max")


@dataclass(frozen=True)
class Subsample(Mixing, Stage):
    """Resize `(C, H, W)` to `size`, which is (height, width), or one number for a square.

    "area", "bilinear", "bicubic" and "nearest" give OpenCV's pixels. The first three round 8-bit
    frames to 8 bits, and give float32 for all others, masks included. "stride" keeps every n-th row
    and column. "max" keeps each cell's highest value, so that no small object vanishes.
    """

    size: Any
    method: str = "area"
    # Set by `bind` where the output is float32: the declared range, to which overshoot is clipped.
    _limits: ClassVar[tuple[float, float] | None] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.size
        sides = [given] * 2 if np.ndim(given) == 0 else list(given)
        if len(sides) != 2:
            raise ValueError(f"size must be (height, width), got {self.size!r}.")
        if not isinstance(self.method, str):
            raise TypeError("Subsample takes its size as one pair: Subsample((height, width)).")
        one_of("method", self.method, (*_INTERPOLATIONS, *_SELECTIONS))
        set_fields(self, size=tuple(whole_number("size", side, 1) for side in sides))

    def bind(self, space: Space[Any]) -> Self:
        super().bind(space)
        box = require_box(self, space)
        return self._with(_limits=value_range(box) if self._gives_floats(box) else None)

    def _gives_floats(self, box: Box) -> bool:
        return self.method in _INTERPOLATIONS and (box.dtype != np.uint8 or is_binary(box))

    def apply(self, frame: Array) -> Array:
        (*leading, old_height, old_width), (height, width) = frame.shape, self.size
        if self.method == "max":
            if frame.dtype not in (np.uint8, np.float32):  # not worth a second of compiling
                rows = np.maximum.reduceat(frame, np.arange(height) * old_height // height, -2)
                return np.maximum.reduceat(rows, np.arange(width) * old_width // width, -1)
            cells = np.empty((*leading, height, width), frame.dtype)
            planes = np.ascontiguousarray(frame).reshape(-1, old_height, old_width)
            max_of_cells(planes, cells.reshape(-1, height, width))
            return cells
        if self.method == "stride":
            return frame[..., :: -(-old_height // height), :: -(-old_width // width)]
        if self.method == "nearest":
            rows = frame.take(_nearest_indices(old_height, height), -2)
            return rows.take(_nearest_indices(old_width, width), -1)
        is_8_bit = frame.dtype == np.uint8 and not self._limits
        planes = np.ascontiguousarray(frame, np.uint8 if is_8_bit else np.float32)
        out = resized(planes.reshape(-1, old_height, old_width), height, width, self.method)
        out = out.reshape(*leading, height, width)
        return out.clip(*self._limits, out=out) if self._limits else out

    def output_space(self, space: Space[Any]) -> Box:
        box = require_box(self, space)
        channels, *sides = image_shape(self, box.shape)
        shape = (channels, *self.size)
        self._check_output_size(shape)
        if self.method == "stride" and self.apply(box.low).shape != shape:
            raise ValueError(
                f"No whole stride takes {tuple(sides)} to {self.size}. Crop first, or use "
                "method='nearest'."
            )
        if self._gives_floats(box):
            return FrameSpace(*value_range(box), shape)
        if self.method == "bicubic":  # overshoots, up to the limits of the dtype
            return FrameSpace(0, 255, shape, np.uint8)
        return reshaped(box, shape)


def _nearest_indices(old: int, new: int) -> Array:
    """OpenCV's choice of pixels, rounding included."""
    return np.minimum((np.arange(new) * (1 / (new / old))).astype(np.intp), old - 1)


@kernel
def max_of_cells(frame: Array, cells: Array) -> None:
    """Fill `cells`, `(C, h, w)`, with the highest values of `frame`, `(C, H, W)`."""
    (channels, old_height, old_width), (_, height, width) = frame.shape, cells.shape
    if old_height == 2 * height and old_width == 2 * width:  # common, and one pass does it
        lines, out = frame.reshape(-1, 2 * old_width), cells.reshape(-1, width)
        for row in range(len(out)):
            for x in range(width):
                above = max(lines[row, 2 * x], lines[row, 2 * x + 1])
                below = max(lines[row, 2 * (width + x)], lines[row, 2 * (width + x) + 1])
                out[row, x] = max(above, below)
        return
    band = np.empty(old_width, frame.dtype)
    edges = np.arange(width + 1) * old_width // width
    lefts = edges[:-1].astype(np.uint32)
    rights = np.maximum(edges[1:] - 1, edges[:-1]).astype(np.uint32)
    wide_cells = old_width > 2 * width
    for channel in range(channels):
        for row in range(height):
            top, line = row * old_height // height, cells[channel, row]
            first = frame[channel, top]
            for x in range(old_width):
                band[x] = first[x]
            for y in range(top + 1, (row + 1) * old_height // height):
                lower = frame[channel, y]
                for x in range(old_width):
                    band[x] = max(band[x], lower[x])
            for column in range(width):
                line[column] = max(band[lefts[column]], band[rights[column]])
            for column in range(width if wide_cells else 0):
                highest = band[lefts[column]]
                for x in range(edges[column] + 1, edges[column + 1]):
                    highest = max(highest, band[x])
                line[column] = highest
