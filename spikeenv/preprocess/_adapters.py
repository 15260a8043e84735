"""Stages that the pipeline adds by itself, around users' functions and stages."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.nested import children, joined, rows_of
from spikeenv._core.spaces import (
    FrameSpace,
    dtype_space,
    float_frames,
    require_box,
)
from spikeenv.preprocess._axes import ChannelsFirst
from spikeenv.preprocess._stage import Stage


@dataclass(frozen=True)
class Function(Stage):
    """A plain function as a stage. One call on a sample shows its output's shape and dtype."""

    function: Callable[[Any], Any]
    result: Box | None = field(default=None, repr=False)
    input_space: Any = field(default=None, repr=False)
    guessed_shape: tuple[int, ...] = field(
        default=(), repr=False
    )  # a result whose axes are guessed

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def bind(self, space: Space[Any]) -> Stage:
        bound = replace(self, input_space=space)
        try:
            result = np.asarray(self.function(_sample(space)))
            declared = dtype_space(bound._laid_out(result))
        except Exception as error:
            error.add_note(f"preprocess tried {self} on a sample of {space}; images are (C, H, W).")
            raise
        return replace(
            bound, result=declared, guessed_shape=() if bound._is_laid_out(result) else result.shape
        )

    def _is_laid_out(self, result: Array) -> bool:
        # An image picked out of a Dict is still in its env's layout; one made from a frame is not.
        return len(self.input_space.shape or ()) == result.ndim == 3

    def _laid_out(self, result: Array) -> Array:
        return result if self._is_laid_out(result) else ChannelsFirst().apply(result)

    def _apply_to_batch(self, frames: Any, count: int) -> Array:
        return self._apply_to_each(rows_of(self.input_space, frames, row) for row in range(count))

    def apply(self, frame: Any) -> Array:
        result = self._laid_out(
            np.asarray(self.function(copy.deepcopy(frame)))
        )  # it may work in place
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


def _sample(space: Space[Any]) -> Any:
    """The same sample every time, with None for a custom part that cannot give one."""
    sampler = copy.deepcopy(space)
    sampler.seed(0)
    try:
        return sampler.sample()
    except NotImplementedError:
        parts = children(space)
        return joined(space, [_sample(part) for part in parts.values()]) if parts else None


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

    def _apply_to_batch(self, frames: Any, count: int) -> Array:
        return self._apply_to_each(frames)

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
