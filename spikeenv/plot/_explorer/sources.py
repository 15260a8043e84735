"""What the explorer opens: an id or a plain env, an env that gives spikes, or a recording."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit

from spikeenv._core.aliases import Array, Env, Info, Step
from spikeenv._core.limits import check_size
from spikeenv._envs.rollout import SpikingEnv, frames_of, play, screen_of
from spikeenv._envs.single import GymEnvironment
from spikeenv._frames.options import FrameOptions
from spikeenv._frames.presets import PRESETS, Context
from spikeenv._inspect.fit import fit_stages
from spikeenv._recording.dataset import Recording
from spikeenv._recording.description import _AbsentEncoder
from spikeenv._wrappers.base import InnerWrapper, wrappers_of
from spikeenv.encoders import Encoder, NullEncoder
from spikeenv.plot._explorer.clip import Clip
from spikeenv.plot._meaning import of_pipeline, of_recording
from spikeenv.preprocess import Axes, Rescale
from spikeenv.temporal import TemporalStage

OWN, FIT = "its own", "fit"
SIGNED_PRESETS = ("rgb80", "ram")  # Rescale follows these, since most encoders need [0, 1]


class Source(ABC):
    """Gives clips of `steps` steps, by the name of their preprocessing.

    Attributes:
        given: What the user gave.
        encoder, temporal, max_prob: Its own, if it has them.
        hides_signal: Whether its frames come from a temporal stage whose input is gone.
    """

    hides_signal = False
    encoder: Encoder | None = None
    temporal: TemporalStage | None = None
    max_prob = 1.0

    def __init__(self, given: Any, steps: int, seed: int) -> None:
        self.given, self.steps, self.seed = given, steps, seed

    @abstractmethod
    def choices(self) -> dict[str, Box | None]:
        """The preprocessing that can work, with the space of its frames; None until fitted."""

    @abstractmethod
    def clip(self, choice: str) -> Clip:
        """The frames before any temporal stage."""

    @abstractmethod
    def env_with(
        self, choice: str, temporal: TemporalStage | None, encoder: Encoder | None
    ) -> AbstractContextManager[SpikingEnv]:
        """An env that gives those frames, for a `with` block."""


class PlainSource(Source):
    """An id, or an env that gives no spikes."""

    def __init__(self, given: Any, steps: int, seed: int) -> None:
        super().__init__(given, steps, seed)
        self._context = self._read_context()

    def _read_context(self) -> Context:
        with self.env_with("auto", None, None) as env:
            return frames_of(env).pipeline.context

    def choices(self) -> dict[str, Box | None]:
        spaces: dict[str, Box | None] = {}
        for name in PRESETS:
            with suppress(ValueError):
                options = FrameOptions(preprocess=self._preprocess(name))
                spaces[name] = options.pipeline(self._context, need_unit=False).space
        return spaces | {FIT: None}

    @cached_property
    def _fitted(self) -> Any:
        with _rewired_afterwards(self.given):
            return fit_stages(self.given, seed=self.seed, progress=False)

    def _preprocess(self, choice: str) -> Any:
        if choice == FIT:
            return self._fitted
        return [choice, Rescale()] if choice in SIGNED_PRESETS else choice

    def clip(self, choice: str) -> Clip:
        with self.env_with(choice, None, None) as env:
            return _played(env, self.steps, self.seed)

    @contextmanager
    def env_with(
        self, choice: str, temporal: TemporalStage | None, encoder: Encoder | None
    ) -> Iterator[SpikingEnv]:
        options = {"preprocess": self._preprocess(choice), "temporal": temporal}
        if isinstance(self.given, str):
            with GymEnvironment(self.given, encoder, **options) as env:
                yield env
        else:
            with _rewired_afterwards(self.given):
                yield GymEnvironment(self.given, encoder, **options)


class SpikingSource(PlainSource):
    """An env that gives spikes. Other choices are tried on the env beneath it.

    Attributes:
        time_limits: Those of the wrappers beneath, innermost first; None if there are others,
            which no line of code could make again, so that only its own preprocessing is offered.
    """

    def __init__(self, given: SpikingEnv, steps: int, seed: int) -> None:
        super().__init__(given, steps, seed)
        frames, self.options = frames_of(given), given._frame_options
        self.encoder = None if isinstance(given.encoder, NullEncoder) else given.encoder
        self.temporal, self.max_prob = frames.given_temporal, given.codec.max_prob
        others = [w for w in wrappers_of(frames) if not isinstance(w, InnerWrapper)]
        self._beneath = others[0] if others else given.unwrapped
        limits = [w._max_episode_steps for w in reversed(others) if isinstance(w, TimeLimit)]
        self.time_limits = limits if len(limits) == len(frames.config["wrappers"]) else None

    def _read_context(self) -> Context:
        return frames_of(self.given).pipeline.context

    def choices(self) -> dict[str, Box | None]:
        others = {} if self.time_limits is None else super().choices()
        return {OWN: frames_of(self.given).pipeline.space, **others}

    def clip(self, choice: str) -> Clip:
        return _played(self.given, self.steps, self.seed) if choice == OWN else super().clip(choice)

    @contextmanager
    def env_with(
        self, choice: str, temporal: TemporalStage | None, encoder: Encoder | None
    ) -> Iterator[SpikingEnv]:
        preprocess = self.options.preprocess if choice == OWN else self._preprocess(choice)
        kept: Info = {"episode": self.options.episode, "max_prob": self.max_prob}
        try:
            with _rewired_afterwards(self._beneath):
                yield GymEnvironment(
                    self._beneath, encoder, preprocess=preprocess, temporal=temporal, **kept
                )
        finally:
            self.given.reset(seed=self.seed)  # its game has moved without it


class RecordingSource(Source):
    """A recording, from the first step of one `episode` on."""

    def __init__(self, given: Recording, steps: int, seed: int, episode: int = 0) -> None:
        super().__init__(given, steps, seed)
        if not given.steps:
            raise ValueError(f"{given.path} holds no step yet. Record a game first.")
        self.episode, self.start = episode, int(given.episode_lengths[:episode].sum())
        self.max_prob = given.codec.max_prob
        self.hides_signal = given.config["temporal"] is not None
        if not isinstance(given.codec.encoder, NullEncoder | _AbsentEncoder):
            self.encoder = given.codec.encoder

    def choices(self) -> dict[str, Box | None]:
        return {OWN: self.given.codec.frame_space}

    def clip(self, choice: str) -> Clip:
        data, space = self._read(), self.given.codec.frame_space
        return Clip(
            data["frames"],
            space,
            of_recording(space.shape, self.given.config["temporal"]),
            data["keys"],
            data["first"],
            screens=[None] * len(data["keys"]),
            first_episode=self.episode,
            temporal_name=(self.given.config["temporal"] or {}).get("type"),
        )

    def _read(self) -> dict[str, Array]:
        data: dict[str, Array] = self.given.read(self.start, self.start + self.steps + 1)
        return data

    def env_with(
        self, choice: str, temporal: TemporalStage | None, encoder: Encoder | None
    ) -> AbstractContextManager[SpikingEnv]:
        replay = _Replay(self._read(), self.given.codec.frame_space)
        axes = len(self.given.codec.frame_space.shape)
        layout = Axes("SCHW"[-axes:]) if axes > 1 else None
        return GymEnvironment(
            replay, encoder, preprocess=layout, temporal=temporal, max_prob=self.max_prob
        )


class _Replay(gymnasium.Env[Array, Any]):
    """Stored frames as an env, round and round."""

    def __init__(self, data: dict[str, Array], space: Box) -> None:
        self.observation_space, self.action_space = space, Discrete(1)
        self._frames, self._first, self._at = data["frames"], data["first"], -1

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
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
        return PlainSource(env, steps, seed)
    raise TypeError(
        "env must be an id such as 'ALE/Pong-v5', one Gymnasium env, or a spikeenv.Recording, "
        f"got {env!r}."
    )


def _played(env: SpikingEnv, steps: int, seed: int) -> Clip:
    pipeline = frames_of(env).pipeline
    check_size("The frames", {"steps": steps + 1, "values": math.prod(pipeline.space.shape)}, 4)
    seen = [
        (info["gym_obs"], info["spike_key"], info["first"], _screen(env))
        for info in play(env, steps + 1, seed)
    ]
    frames, keys, first, screens = zip(*seen, strict=True)
    meanings = of_pipeline(pipeline)
    return Clip(
        np.array(frames), pipeline.space, meanings, np.array(keys), np.array(first), list(screens)
    )


def _screen(env: SpikingEnv) -> Array | None:
    screen = screen_of(env)
    return None if screen is None else screen.copy()  # an env may draw on one buffer


@contextmanager
def _rewired_afterwards(env: Env) -> Iterator[None]:
    """An env that wraps an Atari game puts its emulator inside, in place of any earlier one's."""
    links = [(wrapper, wrapper.env) for wrapper in wrappers_of(env)]
    try:
        yield
    finally:
        for wrapper, inner in links:
            wrapper.env = inner
