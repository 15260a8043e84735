"""A stretch of play, kept to be drawn."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.limits import check_size
from spikeenv._envs.policies import Policy
from spikeenv._envs.rollout import SpikingEnv, frames_of, play, screen_of
from spikeenv._recording.dataset import Recording
from spikeenv.plot._frames import shown_range
from spikeenv.plot._meaning import after_temporal, of_inputs, of_pipeline, of_recording
from spikeenv.plot._neurons import Neurons
from spikeenv.temporal._chain import Temporal


@dataclass(frozen=True, eq=False)
class Frames:
    """`values`, `(N, ...)`, from `space`, and the `neurons` that they drive."""

    values: Array
    space: Box
    neurons: Neurons

    @cached_property
    def value_range(self) -> tuple[float, float]:
        """The values for black and white."""
        return shown_range(self.values, self.space)

    def after(self, stage: Temporal, outputs: Array, space: Box) -> "Frames":
        """The `outputs`, from `space`, that `stage` has made of these frames."""
        meanings = after_temporal(stage, self.space, list(self.neurons.meanings))
        return Frames(outputs, space, Neurons(space.shape, meanings))


@dataclass(frozen=True, eq=False)
class Clip:
    """N observations in a row, without their spikes, which their keys give again.

    Attributes:
        preprocessed, frames: What the `temporal` stage read and gave. Without one, the same.
        keys, first: `(N,)`: the spikes' keys, and where episodes begin.
        screens: What a player saw, each `(3, H, W)` or None.
    """

    preprocessed: Frames
    temporal: Temporal
    frames: Frames
    keys: Array
    first: Array
    screens: list[Array | None]

    @cached_property
    def motion(self) -> Array:
        """`(N,)`: how far each preprocessed frame is from the last; 0 at a reset."""
        changes = [np.abs(b - a).sum() for a, b in itertools.pairwise(self.preprocessed.values)]
        return np.where(self.first, 0, np.nan_to_num([0, *changes], posinf=0))

    def lively_step(self) -> int:
        """A step at which many rows of the frame change: the ball's too, not the paddle's alone."""
        values, moving = self.preprocessed.values, np.flatnonzero(self.motion).tolist()
        by_rows = sorted(moving, key=lambda step: (values[step] != values[step - 1]).any(-1).sum())
        return int(by_rows[len(by_rows) * 9 // 10]) if moving else 0  # the very most is a flash


def played(
    env: SpikingEnv, count: int, seed: int, policy: Policy | None = None, start: int = 0
) -> Clip:
    """Reset and play `env`, and keep `count` observations from the `start`-th on."""
    pipeline, temporal = frames_of(env).pipeline, frames_of(env).given_temporal
    check_size("The frames", {"steps": count, "values": math.prod(env.frame_space.shape)}, 4)
    names, screens = ("gym_obs", "delta_obs", "spike_key", "first"), list[Array | None]()
    kept = []
    for info in itertools.islice(play(env, start + count, seed, policy), start, None):
        kept.append([info[name] for name in names])
        screen = screen_of(env)
        screens.append(None if screen is None else screen.copy())  # an env may reuse its buffer
    inputs, outputs, keys, first = map(np.array, zip(*kept, strict=True))
    before = Frames(inputs, pipeline.space, Neurons(pipeline.space.shape, of_pipeline(pipeline)))
    neurons = Neurons(env.frame_space.shape, of_inputs(frames_of(env).observer))
    after = Frames(outputs, env.frame_space, neurons) if temporal else before
    return Clip(before, temporal, after, keys, first, screens)


def stored(recording: Recording, start: int, count: int) -> Clip:
    """Up to `count` observations of a recording, which holds no screens."""
    if start >= recording.steps:
        raise ValueError(f"There is no step {start}: the recording has {recording.steps} steps.")
    data, space = recording.read(start, start + count), recording.codec.frame_space
    meanings = of_recording(space.shape, recording.config["temporal"])
    frames = Frames(data["frames"], space, Neurons(space.shape, meanings))
    return Clip(frames, None, frames, data["keys"], data["first"], [None] * len(data["keys"]))
