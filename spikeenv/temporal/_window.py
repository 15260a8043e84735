"""Temporal stages over the last n frames."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import one_of, set_fields, whole_number
from spikeenv._core.spaces import FrameSpace, reshaped, value_range
from spikeenv.temporal._stage import TemporalStage, check_buffer


@dataclass(frozen=True)
class _Window(TemporalStage):
    n: int

    def __post_init__(self) -> None:
        set_fields(self, n=whole_number("n", self.n, 1))

    def start(self, frame: Array) -> tuple[Array, Any]:
        return self.step(frame, (frame,) * self.n)


@dataclass(frozen=True)
class FrameStack(_Window):
    """The last `n` frames, oldest first; at a reset, `n` times the first frame.

    `(C, ...)` becomes `(n*C, ...)` with each frame's channels together, or with `axis="new"`
    `(n, C, ...)`.
    """

    axis: str = "channel"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("axis", self.axis, ("channel", "new"))

    def step(self, frame: Array, state: Any) -> tuple[Array, Any]:
        window = (*state[1:], frame)
        return np.stack(window) if self.axis == "new" else np.concatenate(window), window

    def output_space(self, space: Box) -> Box:
        check_buffer(self, self.n, space)
        channels, *rest = space.shape
        leading = (self.n, channels) if self.axis == "new" else (self.n * channels,)
        return reshaped(space, (*leading, *rest))


@dataclass(frozen=True)
class FramePool(_Window):
    """The "max" or "mean" of the last `n` frames, filled at a reset with the first frame.

    `reduce` may be a function from the stack `(n, ...)`, oldest first, to one frame `(...)`,
    whose values must stay within the declared range of the frames.
    """

    reduce: Any = "max"  # OmegaConf refuses a dataclass that has a union with Callable

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.reduce):
            one_of("reduce, if not a function,", self.reduce, ("max", "mean"))

    def step(self, frame: Array, state: Any) -> tuple[Array, Any]:
        window = (*state[1:], frame)
        stack = np.stack(window)
        if callable(self.reduce):
            return np.array(self.reduce(stack), np.float32), window
        if self.reduce == "max":
            return stack.max(0), window
        return stack.mean(0, np.float64).astype(np.float32), window

    def output_space(self, space: Box) -> Box:
        check_buffer(self, self.n, space)
        if self.reduce == "max":
            return reshaped(space, space.shape)
        shape = self.start(np.zeros(space.shape, np.float32))[0].shape
        if shape != space.shape:
            raise ValueError(
                f"FramePool's function must turn {(self.n, *space.shape)} into {space.shape}, but "
                f"gave {shape}. Reduce axis 0 only, as in lambda stack: np.median(stack, axis=0)."
            )
        return FrameSpace(*value_range(space), shape)
