"""The base class of temporal stages."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from spikeenv._core.aliases import Array
from spikeenv._core.limits import check_size
from spikeenv._core.spaces import (
    is_built_in,
    looks_channels_last,
    stacks_on_first_axis,
    value_range,
    within_unit,
)


class TemporalStage(ABC):
    """An immutable rule from a sequence of float32 frames to another, with explicit state.

    To write one, subclass this as a frozen dataclass and define `start` and `step`, and
    `output_space` if the shape or range changes. The state may nest tuples, lists and dicts of
    arrays, numbers, strings and None; an env's `state_dict` saves it. Do not change a given frame.

    >>> FrameDifference()([[0.0], [1.0], [0.25]])  # ON, then OFF
    array([[0.  , 0.  ],
           [1.  , 0.  ],
           [0.  , 0.75]], dtype=float32)
    """

    @abstractmethod
    def start(self, frame: Array) -> tuple[Array, Any]:
        """The output for an episode's first frame, and the first state."""

    @abstractmethod
    def step(self, frame: Array, state: Any) -> tuple[Array, Any]:
        """The output for a later frame, and the next state."""

    def output_space(self, space: Box) -> Box:
        """The space of the outputs for frames from `space`; by default its shape and range."""
        return Box(space.low, space.high)

    def __call__(self, frames: ArrayLike, *, first: ArrayLike | None = None) -> Array:
        """Run on stored frames `(N, ...)`. `first`, `(N,)` bool, marks where episodes begin."""
        stored = np.asarray(frames, np.float32)
        if stored.ndim < 2 or not len(stored):
            mend = " Give a single signal as frames[:, None]." if stored.ndim == 1 else ""
            raise ValueError(
                f"frames must be (N, ...) with N at least 1, got shape {stored.shape}.{mend}"
            )
        if np.isnan(stored).any():
            raise ValueError("frames hold NaN. Fill the gaps first, or leave those frames out.")
        begins = np.zeros(len(stored), bool) if first is None else np.asarray(first, bool)
        if begins.shape != (len(stored),):
            raise ValueError(f"first must have shape ({len(stored)},), got {begins.shape}.")
        shape = stored.shape[1:]
        declared = self.output_space(Box(stored.min(), stored.max(), shape))
        in_doubt = len(shape) == 2 or looks_channels_last(shape)
        if in_doubt and stacks_on_first_axis(self, shape, declared.shape):
            mend = "frames[:, None]" if len(shape) == 2 else "frames.transpose(0, 3, 1, 2)"
            raise ValueError(
                f"{type(self).__name__} takes frames (N, C, H, W) or (N, L), got shape "
                f"{stored.shape}. Give {mend}."
            )
        outputs, state = [], None
        for index, frame in enumerate(stored):
            output, state = (
                self.step(frame, state) if index and not begins[index] else self.start(frame)
            )
            outputs.append(np.array(output, np.float32))
        return np.stack(outputs)


def kept_output(stage: TemporalStage, output: Array) -> Array:
    """A stage's output as float32 that is safe to keep: a user's stage may write to it again."""
    return np.asarray(output, np.float32) if is_built_in(stage) else np.array(output, np.float32)


def check_buffer(stage: TemporalStage, frames: int, space: Box) -> None:
    """Refuse a stage that would keep too many frames."""
    factors = {"stored frames": frames, "values a frame": math.prod(space.shape)}
    check_size(f"The buffer of {type(stage).__name__}", factors, 4)


def require_unit(user: str, space: Box) -> None:
    """Refuse frames that a stage which clamps at 1 would saturate."""
    if not within_unit(space):
        low, high = value_range(space)
        raise ValueError(
            f"{user} needs frames in [0, 1], but these lie in [{low:g}, {high:g}]. "
            "Put Rescale(low, high) before it, or use FrameDifference or StepForward."
        )
