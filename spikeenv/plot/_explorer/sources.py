"""What the explorer opens: an id, an env with or without spikes, or a recording."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TimeLimit

from spikeenv._core.aliases import Array, Env, Info, Step
from spikeenv._core.limits import check_size
from spikeenv._envs.rollout import SpikingEnv, frames_of
from spikeenv._envs.single import GymEnvironment
from spikeenv._frames.presets import PRESETS
from spikeenv._frames.temporal_parts import each_part_auto
from spikeenv._inspect.fit import fit_stages
from spikeenv._recording.dataset import Recording
from spikeenv._recording.description import _AbsentEncoder
from spikeenv._spikes.codec import SpikeCodec
from spikeenv._spikes.part_encoders import PartEncoders
from spikeenv._wrappers.base import InnerWrapper, wrappers_of
from spikeenv._wrappers.ids import make_env
from spikeenv._wrappers.stack import tuned_for
from spikeenv.encoders import Encoder, NullEncoder
from spikeenv.plot._clip import Clip, played, stored
from spikeenv.preprocess import Axes, Rescale
from spikeenv.temporal._chain import Temporal

OWN, TUNED, FIT = "its own", "tuned", "fit"
SIGNED_PRESETS = ("rgb80", "ram")  # Rescale follows these, since most encoders need [0, 1]
# The options of a user's env that the controls replace, and those that change no spike.
_CONTROLLED = ("encoder", "preprocess", "temporal", "history_length", "delta", "carry")
_OF_OUTPUT = ("dtype", "device", "time_first", "add_channel_dim", "keep_raw", "on_frame")
_UNDIAGNOSED = "the recording holds only {}, so nothing is diagnosed. Open the env for that."
_LAST_FRAMES = "what its encoder got, which is also what the input R² is of"


class Source:
    """An id or a plain env. It gives clips of `steps` steps, by the name of their preprocessing.

    Attributes:
        given, name: What the user gave, and what the picture calls it.
        encoder, temporal, carry, options: Its own, if it has them. The options are the others that
            shape play or spikes.
        hides_input: Whether it holds spikes alone.
        undiagnosed: Why nothing can be diagnosed, if that is so.
        repeats: Whether the last clip came out the same when it was played again.
    """

    encoder: Encoder | None = None
    temporal: Temporal = None
    undiagnosed: str | None = None
    carry, hides_input, repeats, first_episode = False, False, True, 0

    def __init__(self, given: Any, steps: int, seed: int) -> None:
        self.given, self.steps, self.seed = given, steps, seed
        self.options: Info = {}
        self._env: Env = make_env(given, None, {}) if isinstance(given, str) else given
        self.name = getattr(self._env.unwrapped.spec, "id", type(self._env.unwrapped).__name__)

    def at(self, origin: Any) -> "Source":
        """The like source for another id, or for another episode of a recording."""
        if isinstance(self.given, Recording):
            return RecordingSource(self.given, self.steps, self.seed, origin)
        return self if origin == self.given else Source(origin, self.steps, self.seed)

    @cached_property
    def choices(self) -> list[str]:
        """The preprocessing that can work."""
        working = []
        for name in dict.fromkeys([TUNED, *PRESETS]):
            with suppress(ValueError), self.env_with(name):
                working.append(name)
        return [*working, FIT]

    @cached_property
    def _fitted(self) -> Any:
        with _rewired_afterwards(self._env):
            return fit_stages(self._env, seed=self.seed, progress=False)

    def preprocess(self, choice: str) -> Any:
        """The value of `preprocess` that `choice` stands for, whatever the encoder."""
        if choice in (TUNED, FIT):
            return self._fitted if choice == FIT else tuned_for(self._env)
        return [choice, Rescale()] if choice in SIGNED_PRESETS else choice

    @contextmanager
    def env_with(self, choice: str, **options: Any) -> Iterator[SpikingEnv]:
        """An env that gives those frames, for a `with` block."""
        options = {**self.options, "preprocess": self.preprocess(choice), **options}
        with _rewired_afterwards(self._env):
            yield GymEnvironment(self._env, **options)

    def as_option(self, encoder: Encoder) -> Any:
        """The value of `encoder=` that gives this one."""
        return encoder

    def coded(self, choice: str, clip: Clip, **options: Any) -> tuple[SpikeCodec, Array]:
        """The codec of an env with these `options`, and its `delta_obs` in the clip's play."""
        with self.env_with(choice, **options) as env:
            if (carry := frames_of(env).observer.carry) is None:
                return env.codec, clip.frames.values
        check_size("The spikes", {"steps": len(clip.keys), "values": carry.space.low.size}, 4)
        return env.codec, carry.run(clip.frames.values, clip.first, clip.keys)

    def clip(self, choice: str) -> Clip:
        """Random play."""
        with self.env_with(choice) as env:
            return self._played_twice(env)

    def _played_twice(self, env: SpikingEnv) -> Clip:
        clip, again = (played(env, self.steps + 1, self.seed) for _ in range(2))
        self.repeats = np.array_equal(clip.frames.values, again.frames.values, equal_nan=True)
        return clip


class SpikingSource(Source):
    """An env that gives spikes. Other choices are tried on the env beneath it.

    Attributes:
        time_limits: Those of the wrappers beneath, innermost first; None if there are others,
            which no line of code could make again, so that only its own preprocessing is offered.
    """

    def __init__(self, given: SpikingEnv, steps: int, seed: int) -> None:
        super().__init__(given, steps, seed)
        given._alarm.is_on = False  # the explorer shows the faults that it would refuse
        frames, kept = frames_of(given), given._saved_kwargs
        self.encoder = None if isinstance(given.encoder, NullEncoder) else given.encoder
        self.temporal, self.carry = frames.given_temporal, given._frame_options.carry
        self.options = {name: kept[name] for name in kept if name not in _CONTROLLED + _OF_OUTPUT}
        others = [w for w in wrappers_of(frames) if not isinstance(w, InnerWrapper)]
        self._env = others[0] if others else given.unwrapped
        limits = [w._max_episode_steps for w in reversed(others) if isinstance(w, TimeLimit)]
        self.time_limits = limits if len(limits) == len(frames.config["wrappers"]) else None

    @cached_property
    def choices(self) -> list[str]:
        return [OWN] if self.time_limits is None else [OWN, *super().choices]

    def preprocess(self, choice: str) -> Any:
        if choice != OWN:
            return super().preprocess(choice)
        items = frames_of(self.given).observer.items
        is_by_part = isinstance(self.temporal, dict) and items == ("auto",)
        return each_part_auto(self._env.observation_space) if is_by_part else items

    def as_option(self, encoder: Encoder) -> Any:
        is_by_part = encoder is self.encoder and isinstance(encoder, PartEncoders)
        return self.given._saved_kwargs["encoder"] if is_by_part else encoder

    @contextmanager
    def env_with(self, choice: str, **options: Any) -> Iterator[SpikingEnv]:
        try:
            with super().env_with(choice, **options) as env:
                yield env
        finally:
            self.given.reset()  # its game has moved without it

    def clip(self, choice: str) -> Clip:
        return self._played_twice(self.given) if choice == OWN else super().clip(choice)


class RecordingSource(Source):
    """A recording, from the first step of one episode on."""

    def __init__(self, given: Recording, steps: int, seed: int, episode: int = 0) -> None:
        self.start = int(given.episode_lengths[:episode].sum())
        self._clip = stored(given, self.start, steps + 1)
        super().__init__(_Replay(self._clip), steps, seed)
        self.given, self.name, self.first_episode = given, given.path.name, episode
        self.choices, self.options = [OWN], {"max_prob": given.codec.max_prob}
        self.carry = self.hides_input = bool(given.codec._carried)
        if self.carry or given.config["temporal"] or isinstance(given.codec.encoder, PartEncoders):
            self.undiagnosed = _UNDIAGNOSED.format("spikes" if self.carry else _LAST_FRAMES)
        if not isinstance(given.codec.encoder, NullEncoder | _AbsentEncoder):
            self.encoder = given.codec.encoder

    def preprocess(self, choice: str) -> Any:
        axes = len(self._clip.frames.space.shape)
        return Axes("SCHW"[-axes:]) if axes > 1 else None

    def coded(self, choice: str, clip: Clip, **options: Any) -> tuple[SpikeCodec, Array]:
        codec, encoder = self.given.codec, options["encoder"]
        # Under carry, the codec refuses any other encoder.
        if self.carry or (encoder is self.encoder and not clip.temporal):
            return replace(codec, encoder=encoder), clip.coded
        if isinstance(encoder, PartEncoders):  # a replay has no parts
            return replace(codec, frame_space=clip.frames.space), clip.frames.values
        return super().coded(choice, clip, **options)

    def clip(self, choice: str) -> Clip:
        return self._clip


class _Replay(gymnasium.Env[Array, Any]):
    """Stored frames as an env, round and round."""

    def __init__(self, clip: Clip) -> None:
        self.observation_space, self.action_space = clip.frames.space, Discrete(1)
        self._frames, self._first, self._at = clip.frames.values, clip.first, -1

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        self._at = self._at if seed is None else -1
        return self.step(0)[0], {}

    def step(self, action: Any) -> Step:
        self._at = (self._at + 1) % len(self._frames)
        is_last = bool(self._first[(self._at + 1) % len(self._frames)])
        return self._frames[self._at], 0.0, False, is_last, {}


def source_for(env: object, steps: int, seed: int) -> Source:
    """The source for what a user gave."""
    if isinstance(env, Recording):
        return RecordingSource(env, steps, seed)
    if isinstance(env, SpikingEnv):
        return SpikingSource(env, steps, seed)
    if isinstance(env, str | gymnasium.Env):
        return Source(env, steps, seed)
    raise TypeError(
        "env must be an id such as 'ALE/Pong-v5', one Gymnasium env, or a spikeenv.Recording, "
        f"got {env!r}."
    )


@contextmanager
def _rewired_afterwards(env: Env) -> Iterator[None]:
    """An env that wraps an Atari game puts its emulator inside, in place of any earlier one's."""
    links = [(wrapper, wrapper.env) for wrapper in wrappers_of(env)]
    try:
        yield
    finally:
        for wrapper, inner in links:
            wrapper.env = inner
