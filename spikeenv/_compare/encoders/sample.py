"""What all encoders are measured on."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.limits import check_size
from spikeenv._envs.rollout import SpikingEnv, frames_of
from spikeenv._frames.parts import keeps_places
from spikeenv._measure.fidelity import lines_up
from spikeenv._spikes.layouts import as_numbers


class Changes(NamedTuple):
    """Consecutive frames of a temporal stage, the `signal` that went in, and episodes' starts."""

    frames: Array
    signal: Array
    first: Array

    def part(self, count: int, seed: int) -> "Changes":
        """`count` frames in a row. Of several episodes, they begin with one, so that all add up."""
        may_begin = self.first | (not self.first[1:].any())
        starts = np.flatnonzero(may_begin[: len(self.first) - count + 1])
        start = np.random.default_rng(seed).choice(starts)
        return Changes(*(values[start : start + count] for values in self))


class Sample(NamedTuple):
    """Frames `(N, ...)`, with each one's episode, whether it begins that, and labels `(N,)`.

    With `carry` they are consecutive, and the input neurons live on from each to the next.
    """

    frames: Array
    first: Array
    episode_ids: Array
    labels: dict[str, Array]
    changes: Changes | None
    carry: bool

    def carried(self, part: Array | slice = slice(None)) -> Array | None:
        """Under `carry`, `first` for these frames; else None."""
        return self.first[part] if self.carry else None

    @property
    def labelled(self) -> Array:
        """Whether each frame has all of the labels, of which there must be some."""
        return np.asarray(~np.isnan(list(self.labels.values())).any(0))


class Source(NamedTuple):
    """The frames of one pipeline.

    Attributes:
        space, gain: Their space, and the `max_prob` by which those of a sample are scaled.
        carry: Whether input neurons live on.
        hides_signal: Whether they come from a temporal stage whose input cannot be set beside them.
        sample: From a number of frames and a seed to that seed's sample.
    """

    name: str
    space: Box
    gain: float
    carry: bool
    hides_signal: bool
    sample: Callable[[int, int], Sample]


def signal_shape(env: SpikingEnv) -> tuple[int, ...] | None:
    """The shape of what enters the env's temporal stage, if its frames keep that in place."""
    observed = frames_of(env)
    stage, space = observed.temporal, observed.pipeline.space
    shape = observed.observer.input_space.shape
    in_place = stage is not None and keeps_places(stage, space)
    return space.shape if in_place and lines_up(shape, space.shape) else None


def named_columns(labels: Any, count: int) -> dict[str, Array]:
    """Labels `(N,)`, `(N, K)` or a dict of those, as named float columns `(N,)`."""
    columns = {}
    for name, values in labels.items() if isinstance(labels, Mapping) else [("label", labels)]:
        array = as_numbers("labels", values).astype(np.float64)
        if array.shape[:1] != (count,) or not array.size:
            raise ValueError(
                f"labels must have a row for each of the {count} frames, got shape {array.shape}."
            )
        for place, column in enumerate(array.reshape(count, -1).T):
            columns[f"{name}_{place}" if array.size > count else str(name)] = column
    return columns


def room_for(count: int, shape: tuple[int, ...]) -> Array:
    """An empty array for `count` frames, if that is within the size limit."""
    check_size("The compared frames", {"frames (steps)": count, "values": math.prod(shape)}, 4)
    return np.empty((count, *shape), np.float32)
