"""Temporal stages that show what changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import one_of, real_number, set_fields, whole_number
from spikeenv._core.jit import kernel
from spikeenv._core.spaces import BINARY, FrameSpace, is_binary, value_range
from spikeenv.preprocess._value_map import InPlace, ValueMap
from spikeenv.temporal._stage import BatchStage, State, check_buffer, flat, require_unit
from spikeenv.temporal._window import push

_CHANNELS = ("on", "off", "frame")


@dataclass(frozen=True)
class FrameDifference(BatchStage):
    """Change against the frame `lag` steps back: `(C, ...)` to `(len(channels)*C, ...)`.

    "on" is max(x - earlier, 0), "off" is max(earlier - x, 0) and "frame" is x. Before an episode
    is `lag` steps old, its first frame stands in for the earlier one.
    """

    lag: int = 1
    channels: Sequence[str] = ("on", "off")

    def __post_init__(self) -> None:
        given: Any = (self.channels,) if isinstance(self.channels, str | bool) else self.channels
        # YAML reads the bare words on and off as booleans.
        names = tuple("on" if name is True else "off" if name is False else name for name in given)
        if not names:
            raise ValueError("channels must name at least one of 'on', 'off' and 'frame'.")
        names = tuple(one_of("channels", name, _CHANNELS) for name in names)
        set_fields(self, lag=whole_number("lag", self.lag, 1), channels=names)

    def _new_state(self, count: int, shape: tuple[int, ...]) -> State:
        return (np.zeros((count, self.lag, *shape), np.float32),)

    def _advance(self, frames: Array, first: Array, state: State) -> Array:
        outputs = np.empty((len(frames), len(self.channels), *frames.shape[1:]), np.float32)
        kinds = tuple(map(_CHANNELS.index, self.channels))
        _differences(flat(frames), flat(push(state[0], frames, first)), kinds, flat(outputs, 2))
        return outputs.reshape(len(frames), -1, *frames.shape[2:])

    def output_space(self, space: Box) -> Box:
        check_buffer(self, self.lag, space)
        low, high = value_range(space)
        ends = [(low, high) if name == "frame" else (0, high - low) for name in self.channels]
        shape = (len(self.channels) * space.shape[0], *space.shape[1:])
        levels = BINARY if is_binary(space) else None
        return FrameSpace(np.min(ends), np.max(ends), shape, levels=levels)

    def value_map(self, space: Box) -> ValueMap:
        return ValueMap(labels=[n if n == "frame" else n.upper() for n in self.channels])


@kernel
def _differences(frames: Array, earlier: Array, kinds: tuple[int, ...], outputs: Array) -> None:
    """Fill `outputs`, `(B, channels, N)`. `kinds` are places in `_CHANNELS`."""
    for env in range(len(frames)):
        for channel, kind in enumerate(kinds):
            for i in range(frames.shape[1]):
                rise = frames[env, i] - earlier[env, i]
                on = np.float32(0) if rise < 0 else rise
                outputs[env, channel, i] = (
                    on if kind == 0 else on - rise if kind == 1 else frames[env, i]
                )


@dataclass(frozen=True)
class Trail(InPlace, BatchStage):
    """A weighted sum of the last ON differences, oldest first, clamped to 1. Keeps the shape.

    The default weights are those of the Breakout agent of Patel et al. 2019 (arXiv:1903.11012).
    """

    weights: Sequence[float] = (0.25, 0.5, 0.75, 1.0)

    def __post_init__(self) -> None:
        if np.ndim(self.weights) != 1 or not len(self.weights):
            raise ValueError(f"weights must be a list of numbers, got {self.weights!r}.")
        set_fields(self, weights=tuple(real_number("weights", w, minimum=0) for w in self.weights))

    def _new_state(self, count: int, shape: tuple[int, ...]) -> State:
        last = np.zeros((count, *shape), np.float32)
        return last, np.zeros((count, len(self.weights), *shape), np.float32)

    def _advance(self, frames: Array, first: Array, state: State) -> Array:
        last, rises = state
        push(rises, (frames - push(last[:, None], frames, first)).clip(0, None), first)
        weighted: Any = sum(weight * rises[:, age] for age, weight in enumerate(self.weights))
        trail: Array = weighted.clip(0, 1)
        return trail

    def output_space(self, space: Box) -> Box:
        require_unit("Trail", space)
        check_buffer(self, len(self.weights) + 1, space)
        return FrameSpace(0, 1, space.shape)
