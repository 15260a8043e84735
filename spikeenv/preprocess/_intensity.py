"""Stages that change what a pixel's value means."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import one_of, real_number, set_fields
from spikeenv._core.jit import kernel
from spikeenv._core.spaces import (
    FrameSpace,
    bounds_of,
    image_shape,
    require_box,
    reshaped,
    value_range,
)
from spikeenv.preprocess._filters import blurred
from spikeenv.preprocess._stage import Stage
from spikeenv.preprocess._value_map import InPlace, Mixing, ValueMap

_WIDEST_BLUR = 1e4  # pixels
_GRAY_WEIGHTS = {
    "rec601": np.array([0.299, 0.587, 0.114], np.float32),
    "rec709": np.array([0.2126, 0.7152, 0.0722], np.float32),
    "mean": np.full(3, 1 / 3, np.float32),
}


@dataclass(frozen=True)
class Grayscale(Mixing, Stage):
    """RGB `(3, H, W)` to `(1, H, W)`; a gray frame passes. 8 bits stay 8 bits, the rest is float32.

    `method` is "rec601" (OpenCV's gray), "rec709" or "mean".
    """

    method: str = "rec601"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("method", self.method, _GRAY_WEIGHTS)

    def apply(self, frame: Array) -> Array:
        *leading, channels, height, width = frame.shape
        if channels == 1:
            return frame
        pixels = frame.swapaxes(-3, -2).swapaxes(-2, -1)
        shape, weights = (*leading, 1, height, width), _GRAY_WEIGHTS[self.method]
        if frame.dtype != np.uint8:
            gray: Array = (pixels @ weights).clip(frame.min(-3), frame.max(-3))
            return gray.astype(np.float32).reshape(shape)
        rgb = np.ascontiguousarray(pixels).reshape(-1)
        return _weighted_gray(rgb, weights, self.method == "rec601").reshape(shape)

    def output_space(self, space: Space[Any]) -> Box:
        box = require_box(self, space)
        channels, height, width = image_shape(self, box.shape)
        if channels not in (1, 3):
            raise ValueError(
                f"Grayscale needs 1 or 3 channels, but its input has shape {box.shape}. "
                "Put it before the stages that add channels."
            )
        if channels == 1 or box.dtype == np.uint8:
            return reshaped(box, (1, height, width))
        return FrameSpace(*value_range(box), (1, height, width))


@kernel
def _weighted_gray(rgb: Array, weights: Array, fixed_point: bool) -> Array:
    gray, (red, green, blue) = np.empty(len(rgb) // 3, np.uint8), weights
    for i in range(len(gray)):
        r, g, b = rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2]
        if fixed_point:  # OpenCV's rec601, in 15 bits
            gray[i] = np.int32(9798 * r + 19235 * g + 3735 * b + 2**14) >> 15
        else:
            gray[i] = np.int32(red * r + green * g + blue * b + np.float32(0.5))
    return gray


class _OfAnyShape(Stage):
    """A stage for vectors and images alike, which only `bind` can tell from a batch of them."""

    _axes: ClassVar[int | None] = None

    def bind(self, space: Space[Any]) -> Self:
        super().bind(space)
        return self._with(_axes=len(require_box(self, space).shape))

    def _first_axis(self, frames: Array) -> int:
        return 0 if self._axes is None else frames.ndim - self._axes


@dataclass(frozen=True)
class Binarize(InPlace, _OfAnyShape):
    """1 where the value is above `threshold`, else 0, in the same shape.

    With `threshold="otsu"` each frame gets the threshold that best splits its own histogram.
    """

    threshold: float | str = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.threshold, str):
            one_of("threshold, if not a number,", self.threshold, ("otsu",))
        else:
            set_fields(self, threshold=real_number("threshold", self.threshold))

    def apply(self, frame: Array) -> Array:
        threshold: Any = self.threshold
        if threshold == "otsu":
            from skimage.filters import threshold_otsu  # slow to import, and seldom needed

            leading = frame.shape[: self._first_axis(frame)]
            each = [threshold_otsu(values) for values in frame.reshape(math.prod(leading), -1)]
            threshold = np.reshape(each, leading + (1,) * (frame.ndim - len(leading)))
        elif frame.dtype == np.uint8:
            threshold = int(threshold // 1)  # a float would have every pixel converted
        lit: Array = np.greater(frame, threshold).view(np.uint8)
        return lit

    def output_space(self, space: Space[Any]) -> Box:
        box = require_box(self, space)
        low, high = value_range(box)
        if not isinstance(self.threshold, str) and not low <= self.threshold < high:
            raise ValueError(
                f"Binarize's threshold {self.threshold:g} does not split its input, which lies in "
                f"[{low:g}, {high:g}]. Give a threshold in those units."
            )
        return FrameSpace(0, 1, box.shape, np.uint8)


@dataclass(frozen=True)
class SplitSign(_OfAnyShape):
    """The positive parts, then the negative parts' sizes: `(C, ...)` to `(2C, ...)`, float32."""

    def apply(self, frame: Array) -> Array:
        return _split_sign(frame.astype(np.float32, copy=False), self._first_axis(frame))

    def output_space(self, space: Space[Any]) -> Box:
        box = require_box(self, space)
        low, high = (np.broadcast_to(bound, box.shape) for bound in bounds_of(box))
        highest = np.concatenate([high, -low]).clip(0)
        return FrameSpace(0, highest, highest.shape)

    def value_map(self, space: Space[Any]) -> ValueMap:
        return ValueMap(labels=("positive", "negative"))


@dataclass(frozen=True)
class CenterSurround(Stage):
    """Retinal ON and OFF cells: `(C, H, W)` to `(2C, H, W)`, the ON channels first, float32.

    ON is the positive part of a difference of Gaussians, OFF the negative part's size. `center`
    and `surround` are their standard deviations in pixels.
    """

    center: float = 1.0
    surround: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        center = real_number("center", self.center, above=0, maximum=_WIDEST_BLUR)
        surround = real_number("surround", self.surround, above=center, maximum=_WIDEST_BLUR)
        set_fields(self, center=center, surround=surround)

    def apply(self, frame: Array) -> Array:
        planes = frame.astype(np.float32, order="C").reshape(-1, *frame.shape[-2:])
        contrast = blurred(planes, self.center) - blurred(planes, self.surround)
        # Rounding leaves traces on flat ground, and the latency codes fire for any non-zero input.
        contrast[np.abs(contrast) <= 1e-6 * np.abs(planes)] = 0
        return _split_sign(contrast.reshape(frame.shape), -3)

    def output_space(self, space: Space[Any]) -> Box:
        box = require_box(self, space)
        channels, height, width = image_shape(self, box.shape)
        low, high = value_range(box)
        return FrameSpace(0, high - low, (2 * channels, height, width))

    def value_map(self, space: Space[Any]) -> ValueMap:
        return ValueMap(labels=("ON", "OFF"), mixes=True)


def _split_sign(values: Array, axis: int) -> Array:
    """max(x, 0) and then max(-x, 0), joined on `axis`."""
    parts = np.concatenate([values, -values], axis)
    np.maximum(parts, 0, out=parts)
    return parts
