"""Stages that the pipeline adds by itself, around users' functions and stages."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.nested import children, joined, unstacked
from spikeenv._core.spaces import (
    FrameSpace,
    dtype_space,
    float_frames,
    is_built_in,
    output_of,
    require_box,
)
from spikeenv.preprocess._axes import ChannelsFirst
from spikeenv.preprocess._stage import Stage
from spikeenv.preprocess._value_map import InPlace, ValueMap, users_map


def bound_for_batches(
    stage: Stage, space: Space[Any], *, in_temporal: bool = False
) -> tuple[Stage, Box]:
    """`stage` bound to `space`, with an `apply` that takes a batch; and the space of its output."""
    bound = stage.bind(space)
    output = output_of(bound, space)
    if is_built_in(bound):
        return bound, output
    return EachFrame(bound, is_whole=output.dtype.kind != "f" and not in_temporal), output


@dataclass(frozen=True)
class EachFrame(Stage):
    """A user's bound stage, run on each frame of a batch in turn.

    Where it `is_whole`, later stages scale and pack by its declared whole numbers.
    """

    stage: Stage
    is_whole: bool

    def apply(self, frame: Any) -> Array:
        results = np.array([np.array(self.stage.apply(one)) for one in frame])  # it may reuse one
        if self.is_whole and results.dtype.kind == "f":
            raise ValueError(
                f"{self.stage} gave {results.dtype}, but its output_space declares whole numbers. "
                "Return a Box of the real range and dtype there, such as Box(0, 1, shape)."
            )
        return results

    def output_space(self, space: Space[Any]) -> Box:
        return output_of(self.stage, space)

    def value_map(self, space: Space[Any]) -> ValueMap | None:
        return users_map(self.stage, space)


@dataclass(frozen=True)
class Function(Stage):
    """A plain function, run on each frame of a batch. A call on a sample shows what it gives."""

    function: Callable[[Any], Any]
    in_temporal: bool = False
    # Set by `bind`. The last is the shape of a result whose axes are a guess.
    _input_space: ClassVar[Any] = None
    _result: ClassVar[Any] = None
    guessed_shape: ClassVar[tuple[int, ...]] = ()

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def bind(self, space: Space[Any]) -> Stage:
        bound = self._with(_input_space=space)
        try:
            result = np.asarray(self.function(_sample(space)))
            if result.dtype.kind not in "biuf":
                raise TypeError(f"{self} must return an array of numbers, got {result!r:.60}.")
            declared = dtype_space(bound._laid_out(result))
        except Exception as error:
            option = "temporal" if self.in_temporal else "preprocess"
            error.add_note(f"{option} tried {self} on a sample of {space}; images are (C, H, W).")
            raise
        guessed = () if bound._is_laid_out(result) else result.shape
        return bound._with(_result=declared, guessed_shape=guessed)

    def _is_laid_out(self, result: Array) -> bool:
        given = len(self._input_space.shape or ())
        if self.in_temporal:
            return not (result.ndim == 0 or result.ndim == 2 < given)
        # An image picked out of a Dict is still in its env's layout; one made from a frame is not.
        return given == result.ndim == 3

    def _laid_out(self, result: Array) -> Array:
        if self.in_temporal and result.dtype.kind in "biu":
            result = result.astype(np.float32)
        return result if self._is_laid_out(result) else ChannelsFirst().apply(result)

    def apply(self, frame: Any) -> Array:
        return np.array([self._call(one) for one in unstacked(self._input_space, frame)])

    def _call(self, frame: Any) -> Array:
        # Copies both ways: it may work in place, and may write to its result again.
        result, first = self._laid_out(np.array(self.function(copy.deepcopy(frame)))), self._result
        if result.shape != first.shape or not np.can_cast(result.dtype, first.dtype, "same_kind"):
            raise ValueError(
                f"The function {self} first gave {first.dtype} of shape {first.shape}, and now "
                f"{result.dtype} of shape {result.shape}. It must always give the same."
            )
        return result

    def output_space(self, space: Space[Any]) -> Box:
        result: Box = self._result
        return result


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
class AsFloat(InPlace, Stage):
    """A mask as float32 for users' code, where bytes would wrap around and pass for 0 to 255."""

    def apply(self, frame: Array) -> Array:
        return frame.astype(np.float32)

    def output_space(self, space: Space[Any]) -> Box:
        return float_frames(require_box(self, space))


@dataclass(frozen=True)
class CheckUnit(InPlace, Stage):
    """Declares [0, 1] for what a plain function made, and checks each frame to keep that true."""

    in_temporal: bool = False

    def apply(self, frame: Array) -> Array:
        if not (frame.min() >= 0 and frame.max() <= 1):
            source = "The temporal list" if self.in_temporal else "preprocess"
            raise ValueError(
                f"{source} gave values from {frame.min():g} to {frame.max():g}, where [0, 1] is "
                "needed. Put Rescale(low, high) after your function."
            )
        return frame

    def output_space(self, space: Space[Any]) -> Box:
        box = require_box(self, space)
        return FrameSpace(0, 1, box.shape, box.dtype)
