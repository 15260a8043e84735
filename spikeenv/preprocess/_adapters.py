"""Stages that the pipeline adds by itself, to make observations and plain functions fit."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.spaces import (
    FrameSpace,
    as_box,
    dtype_space,
    float_frames,
    levels_of,
    require_box,
)
from spikeenv.preprocess._stage import Stage


@dataclass(frozen=True)
class ChannelsFirst(Stage):
    """An array in its env's layout as `(L,)` or `(C, H, W)`, with its values untouched.

    Of three axes the last is the channels if it has 3 entries, or no more than the first has. Four
    axes are a stack of images, whose channels are joined.
    """

    def apply(self, frame: Any) -> Array:
        array = np.asarray(frame)
        if array.ndim == 1:
            return array
        if array.ndim < 3:
            return array[None]
        if array.shape[-1] == 3 or array.shape[-1] <= array.shape[-3]:
            array = array.swapaxes(-1, -2).swapaxes(-2, -3)
        return array.reshape(-1, *array.shape[-2:])

    def output_space(self, space: Space[Any]) -> Box:
        box = require_box(self, as_box(space))
        low, high = self.apply(box.low), self.apply(box.high)
        return FrameSpace(low, high, low.shape, box.dtype, levels_of(box))


@dataclass(frozen=True)
class Flatten(Stage):
    """An observation from `space` as one vector `(L,)`, in Gymnasium's order of parts."""

    space: Space[Any] = field(repr=False)
    one_hot: bool

    def __post_init__(self) -> None:
        if not self.space.is_np_flattenable:
            raise ValueError(
                f"Observations from {self.space} have no fixed size. Give preprocess a function "
                "that turns one into an array of fixed shape."
            )

    @cached_property
    def _layout(self) -> Space[Any]:
        return self.space if self.one_hot else _with_boxes(self.space)

    def apply(self, frame: Any) -> Array:
        return np.asarray(spaces.flatten(self._layout, frame))

    def output_space(self, space: Space[Any]) -> Box:
        return require_box(self, spaces.flatten_space(self._layout))


def _with_boxes(space: Space[Any]) -> Space[Any]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _with_boxes(part)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_with_boxes, space.spaces))
    return as_box(space)


@dataclass(frozen=True)
class Function(Stage):
    """A plain function as a stage. One call on a sample shows its output's shape and dtype."""

    function: Callable[[Any], Any]
    result: Box | None = field(default=None, repr=False)
    from_image: bool = field(default=False, repr=False)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def bind(self, space: Space[Any]) -> Stage:
        sampler = copy.deepcopy(space)
        sampler.seed(0)
        probing = replace(self, from_image=len(space.shape or ()) == 3)
        try:
            return replace(probing, result=dtype_space(probing._laid_out(sampler.sample())))
        except Exception as error:
            error.add_note(f"preprocess tried {self} on a sample of {space}; images are (C, H, W).")
            raise

    def _laid_out(self, frame: Any) -> Array:
        result = np.asarray(self.function(copy.deepcopy(frame)))  # it may work in place
        # An image picked out of a Dict is still in its env's layout; one made from a frame is not.
        return result if self.from_image and result.ndim == 3 else ChannelsFirst().apply(result)

    def apply(self, frame: Any) -> Array:
        result = self._laid_out(frame)
        assert self.result is not None
        if result.shape != self.result.shape or not np.can_cast(
            result.dtype, self.result.dtype, "same_kind"
        ):
            raise ValueError(
                f"The preprocess function {self} first gave {self.result.dtype} of shape "
                f"{self.result.shape}, and now {result.dtype} of shape {result.shape}. It must "
                "always give the same."
            )
        return result

    def output_space(self, space: Space[Any]) -> Box:
        assert self.result is not None
        return self.result


@dataclass(frozen=True)
class CheckWhole(Stage):
    """A user's stage that declares whole numbers, by which later stages would scale and pack."""

    stage: Stage

    def apply(self, frame: Any) -> Array:
        result = np.asarray(self.stage.apply(frame))
        if result.dtype.kind == "f":
            raise ValueError(
                f"{self.stage} gave {result.dtype}, but its output_space declares whole numbers. "
                "Return a Box of the real range and dtype there, such as Box(0, 1, shape)."
            )
        return result

    def output_space(self, space: Space[Any]) -> Box:
        return self.stage.output_space(space)


@dataclass(frozen=True)
class AsFloat(Stage):
    """A mask as float32 for users' code, where bytes would wrap around and pass for 0 to 255."""

    def apply(self, frame: Array) -> Array:
        return frame.astype(np.float32)

    def output_space(self, space: Space[Any]) -> Box:
        return float_frames(require_box(self, space))


@dataclass(frozen=True)
class CheckUnit(Stage):
    """Declares [0, 1] for what a plain function made, and checks each frame to keep that true."""

    def apply(self, frame: Array) -> Array:
        if not (frame.min() >= 0 and frame.max() <= 1):
            raise ValueError(
                f"preprocess gave values from {frame.min():g} to {frame.max():g}, where [0, 1] is "
                "needed. Put Rescale(low, high) after your function."
            )
        return frame

    def output_space(self, space: Space[Any]) -> Box:
        box = require_box(self, space)
        return FrameSpace(0, 1, box.shape, box.dtype)
