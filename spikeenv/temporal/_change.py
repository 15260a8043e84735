"""Temporal stages that show what changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import one_of, real_number, set_fields, whole_number
from spikeenv._core.spaces import BINARY, FrameSpace, is_binary, value_range
from spikeenv.temporal._stage import TemporalStage, check_buffer, require_unit


@dataclass(frozen=True)
class FrameDifference(TemporalStage):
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
        names = tuple(one_of("channels", name, ("on", "off", "frame")) for name in names)
        set_fields(self, lag=whole_number("lag", self.lag, 1), channels=names)

    def start(self, frame: Array) -> tuple[Array, Any]:
        return self.step(frame, (frame,) * self.lag)

    def step(self, frame: Array, state: Any) -> tuple[Array, Any]:
        rise = frame - state[0]
        on = rise.clip(0, None)
        parts = {"on": on, "off": on - rise, "frame": frame}
        return np.concatenate([parts[name] for name in self.channels]), (*state[1:], frame)

    def output_space(self, space: Box) -> Box:
        check_buffer(self, self.lag, space)
        low, high = value_range(space)
        ends = [(low, high) if name == "frame" else (0, high - low) for name in self.channels]
        shape = (len(self.channels) * space.shape[0], *space.shape[1:])
        levels = BINARY if is_binary(space) else None
        return FrameSpace(np.min(ends), np.max(ends), shape, levels=levels)


@dataclass(frozen=True)
class Trail(TemporalStage):
    """A weighted sum of the last ON differences, oldest first, clamped to 1. Keeps the shape.

    The default weights are those of the Breakout agent of Patel et al. 2019 (arXiv:1903.11012).
    """

    weights: Sequence[float] = (0.25, 0.5, 0.75, 1.0)

    def __post_init__(self) -> None:
        if np.ndim(self.weights) != 1 or not len(self.weights):
            raise ValueError(f"weights must be a list of numbers, got {self.weights!r}.")
        set_fields(self, weights=tuple(real_number("weights", w, minimum=0) for w in self.weights))

    def start(self, frame: Array) -> tuple[Array, Any]:
        return self.step(frame, (frame, (np.zeros_like(frame),) * len(self.weights)))

    def step(self, frame: Array, state: Any) -> tuple[Array, Any]:
        earlier, rises = state
        rises = (*rises[1:], (frame - earlier).clip(0, None))
        trail: Any = sum(weight * rise for weight, rise in zip(self.weights, rises, strict=True))
        return trail.clip(0, 1), (frame, rises)

    def output_space(self, space: Box) -> Box:
        require_unit("Trail", space)
        check_buffer(self, len(self.weights) + 1, space)
        return FrameSpace(0, 1, space.shape)
