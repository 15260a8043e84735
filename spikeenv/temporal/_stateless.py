"""What lets a preprocessing stage or a plain function stand among temporal stages."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.spaces import FrameSpace, float_frames, output_of
from spikeenv.preprocess import Stage
from spikeenv.temporal._stage import TemporalStage


class _Stateless(TemporalStage):
    @abstractmethod
    def apply(self, frame: Array) -> Array:
        """The output for any frame."""

    def start(self, frame: Array) -> tuple[Array, Any]:
        return self.apply(frame), None

    def step(self, frame: Array, state: Any) -> tuple[Array, Any]:
        return self.apply(frame), None


@dataclass(frozen=True)
class EachFrame(_Stateless):
    """A stage or function that is bound to its input, and gives frames of the space `result`."""

    item: Any
    call: Callable[[Array], Array]
    result: Box

    @classmethod
    def of(cls, item: Any, space: Box) -> "EachFrame":
        """`item` for frames from `space`. One call on a sample shows a function's output shape."""
        frames = float_frames(space)
        if isinstance(item, Stage):
            bound = item.bind(frames)
            return cls(item, bound.apply, float_frames(output_of(bound, frames)))
        call = partial(_call_function, item)
        frames.seed(0)
        try:
            shape = call(frames.sample()).shape
        except Exception as error:
            error.add_note(f"temporal tried {item} on a sample of {frames}.")
            raise
        return cls(item, call, FrameSpace(-np.inf, np.inf, shape))

    @property
    def is_function(self) -> bool:
        """Whether the range of the output is unknown."""
        return not isinstance(self.item, Stage)

    def apply(self, frame: Array) -> Array:
        output = np.array(self.call(frame), np.float32, order="C")
        if output.shape != self.result.shape:
            raise ValueError(
                f"In the temporal list, {self.item} gave shape {output.shape} in place of "
                f"{self.result.shape}. It must always give the same."
            )
        return output

    def output_space(self, space: Box) -> Box:
        return self.result


def _call_function(function: Callable[[Array], Any], frame: Array) -> Array:
    result = np.asarray(function(frame.copy()))  # it may work in place on what a state holds
    if result.dtype.kind not in "biuf":
        raise TypeError(f"{function} must return an array of numbers, got {result!r}.")
    has_lost_channels = result.ndim == 0 or result.ndim == 2 < frame.ndim
    return result[None] if has_lost_channels else result


@dataclass(frozen=True)
class CheckUnit(_Stateless):
    """Declares [0, 1] for what a function made, and checks each frame to keep that true."""

    def apply(self, frame: Array) -> Array:
        if not (frame.min() >= 0 and frame.max() <= 1):
            raise ValueError(
                f"The temporal list gave values from {frame.min():g} to {frame.max():g}, where "
                "[0, 1] is needed. Put Rescale(0, 1) after your function to clip them."
            )
        return frame

    def output_space(self, space: Box) -> Box:
        return FrameSpace(0, 1, space.shape)
