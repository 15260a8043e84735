"""A stretch of play, kept to be drawn."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.limits import check_size
from spikeenv._core.spaces import FrameSpace
from spikeenv._envs.policies import Policy
from spikeenv._envs.rollout import SpikingEnv, frames_of, play, screen_of
from spikeenv._recording.dataset import Recording
from spikeenv.plot._frames import shown_range
from spikeenv.plot._meaning import by_stage, numbered, of_inputs
from spikeenv.plot._neurons import Neurons
from spikeenv.temporal._chain import Temporal


@dataclass(frozen=True, eq=False)
class Frames:
    """`values`, `(N, ...)`, from `space`, and the `neurons` that they drive."""

    values: Array
    space: Box
    neurons: Neurons
    title: str = "encoder input"

    @cached_property
    def value_range(self) -> tuple[float, float]:
        """The values for black and white."""
        return shown_range(self.values, self.space)


@dataclass(frozen=True, eq=False)
class Clip:
    """N observations in a row, without their spikes, which their keys give again.

    Attributes:
        preprocessed, frames: What the `temporal` stage read and gave. Without one, the same.
        coded: What the codec reads: the values of `frames`, or under `carry` their spikes as bits.
        keys, first: `(N,)`: the spikes' keys, and where episodes begin.
        screens: What a player saw, each `(3, H, W)` or None.
    """

    preprocessed: Frames
    temporal: Temporal
    frames: Frames
    coded: Array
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
    observer, temporal = frames_of(env).observer, frames_of(env).given_temporal
    pipeline, space = observer.pipeline, observer.input_space
    check_size("The frames", {"steps": count, "values": math.prod(env.frame_space.shape)}, 4)
    names, screens = ("gym_obs", "delta_obs", "spike_key", "first"), list[Array | None]()
    kept = []
    for info in itertools.islice(play(env, start + count, seed, policy), start, None):
        kept.append([observer.inputs[0], *(info[name] for name in names)])
        screen = screen_of(env)
        screens.append(None if screen is None else screen.copy())  # an env may reuse its buffer
    inputs, preprocessed, coded, keys, first = map(np.array, zip(*kept, strict=True))
    neurons = Neurons(pipeline.space.shape, by_stage(pipeline)[-1])
    before = after = Frames(preprocessed, pipeline.space, neurons)
    if temporal:
        after = Frames(inputs, space, Neurons(space.shape, of_inputs(observer)))
    coded = coded if observer.carry else after.values  # one copy of the same values is enough
    return Clip(before, temporal, after, coded, keys, first, screens)


def stored(recording: Recording, start: int, count: int) -> Clip:
    """Up to `count` observations of a recording, which holds no screens."""
    if start >= recording.steps:
        raise ValueError(f"There is no step {start}: the recording has {recording.steps} steps.")
    data, codec = recording.read(start, start + count), recording.codec
    coded, keys, shape = data["frames"], data["keys"], codec._neuron_shape
    # Three planes that a temporal stage has made need not be colours.
    neurons = Neurons(shape, None if recording.config["temporal"] else numbered(shape))
    frames = Frames(coded, codec.frame_space, neurons)
    if codec._carried:  # the inputs are gone
        trains = (codec.encode(frame[None], [0]).float().numpy() for frame in coded)
        rates = np.array([train.mean(1).reshape(shape) for train in trains])
        frames = Frames(rates, FrameSpace(0, 1, shape), neurons, title="spikes a time step")
    return Clip(frames, None, frames, coded, keys, data["first"], [None] * len(keys))


def temporal_name(temporal: object) -> str:
    """What pictures call the option `temporal`."""
    return "temporal by part" if isinstance(temporal, dict) else type(temporal).__name__
