"""Stages that put an observation's axes in order: as stated, or by a guess."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import set_fields
from spikeenv._core.spaces import FrameSpace, as_box, dtype_space, levels_of, require_box
from spikeenv.preprocess._stage import Stage
from spikeenv.preprocess._value_map import Mixing


@dataclass(frozen=True)
class Axes(Mixing, Stage):
    """As the first stage, states the observation's axes in place of a guess. Gives `(C, H, W)`.

    `order` has a letter for each axis: H and W, and perhaps C, and S for a stack of frames. A stack
    is joined into the channels, with each frame's channels together.

    >>> Axes("HWC")(np.zeros((8, 8, 20))).shape
    (20, 8, 8)
    """

    order: str

    def __post_init__(self) -> None:
        super().__post_init__()
        letters = self.order.upper() if isinstance(self.order, str) else ""
        if "".join(sorted(letters)) not in ("HW", "CHW", "HSW", "CHSW"):
            raise ValueError(
                "order must have H and W, and may have C and S, each once, as in 'HWC' or 'SCHW'; "
                f"got {self.order!r}."
            )
        set_fields(self, order=letters)

    def __call__(self, frame: Any) -> Array:
        array = np.asarray(frame)
        self.bind(dtype_space(array)).output_space(dtype_space(array))
        return self.apply(array)

    def apply(self, frame: Any) -> Array:
        array = np.asarray(frame)
        leading = array.ndim - len(self.order)
        places = [leading + self.order.index(axis) for axis in "SCHW" if axis in self.order]
        array = array.transpose(*range(leading), *places)
        return array.reshape(*array.shape[:leading], -1, *array.shape[-2:])

    def output_space(self, space: Space[Any]) -> Box:
        box = require_box(self, as_box(space))
        if len(box.shape) != len(self.order):
            raise ValueError(
                f"{self} names {len(self.order)} axes, but the observation has shape {box.shape}. "
                "Give a letter for each axis; a vector needs no Axes."
            )
        return _rearranged(self, box)


@dataclass(frozen=True)
class ChannelsFirst(Mixing, Stage):
    """An array in its env's layout as `(L,)` or `(C, H, W)`, with its values untouched.

    Axes before the last three are a stack of images, whose channels are joined.
    """

    _axes: ClassVar[int | None] = None  # of one observation; set by `bind`

    def bind(self, space: Space[Any]) -> Stage:
        return self._with(_axes=len(space.shape or ()))

    def apply(self, frame: Any) -> Array:
        array = np.asarray(frame)
        axes = array.ndim if self._axes is None else self._axes
        leading = array.shape[: array.ndim - axes]
        if axes < 2:
            return array.reshape(*leading, -1)
        if axes > 2 and has_channels_last(array.shape):
            array = array.swapaxes(-1, -2).swapaxes(-2, -3)
        return array.reshape(*leading, -1, *array.shape[-2:])

    def output_space(self, space: Space[Any]) -> Box:
        return _rearranged(ChannelsFirst(), require_box(self, as_box(space)))


def _rearranged(stage: Stage, box: Box) -> Box:
    low, high = stage.apply(box.low), stage.apply(box.high)
    return FrameSpace(low, high, low.shape, box.dtype, levels_of(box))


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """The guess for an image: if the last axis has 3 entries, or no more than the third last."""
    return shape[-1] == 3 or shape[-1] <= shape[-3]


def likeliest_order(shape: tuple[int, ...]) -> str:
    """For two to four axes: H and W are the neighbours that make a square, or else the largest."""
    orders = {2: ["HW"], 3: ["HWC", "CHW"], 4: ["SHWC", "SCHW", "HWCS"]}[len(shape)]

    def likelihood(order: str) -> tuple[bool, int]:
        height, width = shape[order.index("H")], shape[order.index("W")]
        return height == width > 4 or (height == width and len(shape) == 3), height * width

    return max(orders, key=likelihood)


def guessed_order(shape: tuple[int, ...]) -> str:
    """How `ChannelsFirst` reads three or four axes."""
    return "S" * (len(shape) - 3) + ("HWC" if has_channels_last(shape) else "CHW")


def is_doubtful(shape: tuple[int, ...]) -> bool:
    """Whether another reading of an image's axes is about as likely as that of `ChannelsFirst`."""
    if len(shape) not in (3, 4):
        return False
    order = guessed_order(shape)
    channels, height, width = (shape[order.index(axis)] for axis in "CHW")
    if len(shape) == 3 and order == "HWC" and channels in (1, 3) and height > 4:
        return False
    could_be_a_side = channels > 4 and 2 * channels > min(height, width)
    return (
        order != likeliest_order(shape)
        or channels == height == width
        or (could_be_a_side and height != width)
    )
