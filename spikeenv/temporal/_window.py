"""Temporal stages over the last n frames."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import one_of, set_fields, whole_number
from spikeenv._core.jit import kernel
from spikeenv._core.spaces import FrameSpace, reshaped, value_range
from spikeenv.preprocess._value_map import InPlace, ValueMap
from spikeenv.temporal._stage import BatchStage, State, check_buffer, flat


@dataclass(frozen=True)
class _Window(BatchStage):
    n: int

    def __post_init__(self) -> None:
        set_fields(self, n=whole_number("n", self.n, 1))

    def _new_state(self, count: int, shape: tuple[int, ...]) -> State:
        return (np.zeros((count, self.n, *shape), np.float32),)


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

    def _advance(self, frames: Array, first: Array, state: State) -> Array:
        push(state[0], frames, first)
        window: Array = state[0].copy()
        return window if self.axis == "new" else window.reshape(len(frames), -1, *frames.shape[2:])

    def output_space(self, space: Box) -> Box:
        check_buffer(self, self.n, space)
        channels, *rest = space.shape
        leading = (self.n, channels) if self.axis == "new" else (self.n * channels,)
        return reshaped(space, (*leading, *rest))

    def value_map(self, space: Box) -> ValueMap:
        return ValueMap(labels=[f"{age} ago" if age else "now" for age in range(self.n)[::-1]])


@dataclass(frozen=True)
class FramePool(InPlace, _Window):
    """The "max" or "mean" of the last `n` frames, filled at a reset with the first frame.

    `reduce` may be a function from the stack `(n, ...)`, oldest first, to one frame `(...)`,
    whose values must stay within the declared range of the frames.
    """

    reduce: Any = "max"  # OmegaConf refuses a dataclass that has a union with Callable

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.reduce):
            one_of("reduce, if not a function,", self.reduce, ("max", "mean"))

    def _advance(self, frames: Array, first: Array, state: State) -> Array:
        push(state[0], frames, first)
        if callable(self.reduce):
            return np.array([np.array(self.reduce(stack)) for stack in state[0].copy()], np.float32)
        pooled: Array = state[0].max(1) if self.reduce == "max" else state[0].mean(1, np.float64)
        return pooled.astype(np.float32, copy=False)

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


def push(window: Array, frames: Array, first: Array) -> Array:
    """Add `frames`, `(B, ...)`, to `window`, `(B, n, ...)`, and give the oldest, which drop out.

    Where `first` is set, the frame fills the whole window before that.
    """
    return _push(flat(window, 2), flat(frames), first).reshape(frames.shape)


@kernel
def _push(old: Array, new: Array, first: Array) -> Array:
    (envs, n, size), dropped = old.shape, np.empty_like(new)
    for env in range(envs):
        for age in range(n if first[env] else 0):
            for i in range(size):
                old[env, age, i] = new[env, i]
        for i in range(size):
            dropped[env, i] = old[env, 0, i]
        for age in range(n):
            later, earlier = new[env] if age == n - 1 else old[env, age + 1], old[env, age]
            for i in range(size):
                earlier[i] = later[i]
    return dropped
