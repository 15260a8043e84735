"""What all encoders are measured on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spikeenv._core.aliases import Array
from spikeenv._envs.rollout import SpikingEnv, frames_of
from spikeenv._frames.parts import keeps_places
from spikeenv._measure.fidelity import lines_up


def signal_shape(env: SpikingEnv) -> tuple[int, ...] | None:
    """The shape of what enters the env's temporal stage, if its frames keep that in place."""
    observed = frames_of(env)
    stage, shape = observed.given_temporal, observed.pipeline.space.shape
    in_place = stage is not None and keeps_places(stage) and lines_up(env.frame_space.shape, shape)
    return shape if in_place else None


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


@dataclass(frozen=True)
class Sample:
    """Frames `(N, ...)`, with each one's episode, whether it begins that, and labels `(N,)`."""

    frames: Array
    first: Array
    episode_ids: Array
    labels: dict[str, Array]
    changes: Changes | None = None

    @property
    def labelled(self) -> Array:
        """Whether each frame has labels, all of them known."""
        known = [~np.isnan(values) for values in self.labels.values()]
        return np.all(known, 0) if known else np.zeros(len(self.frames), bool)

    @property
    def labelled_episodes(self) -> int:
        """The number of episodes with a labelled frame."""
        return len(np.unique(self.episode_ids[self.labelled]))
