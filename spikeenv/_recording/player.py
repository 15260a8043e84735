"""Plays games and yields their rows. A game follows from its seed and the policy alone."""

import contextlib
import math
import zlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import gymnasium
import numpy as np

from spikeenv._core.aliases import Array, Info
from spikeenv._core.seeding import seeded_globals
from spikeenv._envs.action_reader import ActionReader
from spikeenv._envs.policies import chooser
from spikeenv._envs.rollout import SpikingEnv, frames_of
from spikeenv._envs.single import GymEnvironment
from spikeenv._recording.description import description_of, row_type
from spikeenv._spikes.codec import SpikeCodec

# An env looks for faults in the spikes of its first observations. Random play needs no others.
_ENCODED = 101

OnSaved: TypeAlias = Callable[[int, int], object]


@dataclass(frozen=True)
class Job:
    """What to play, in a form that can go to another machine if `env` is an id or a function."""

    env: Any
    encoder: Any
    options: Mapping[str, Any]
    policy: Callable[..., Any] | None
    seeds: range
    max_steps: int | None
    verify: bool

    def to_replay(self, saved: Sequence[Any]) -> Sequence[Any]:
        """Those of the saved games or shards that must come out the same for the run to go on."""
        if not self.verify:
            return []
        # Two policies may agree on any one game. Random play can differ only by the env.
        return saved[-1:] if self.policy is None else saved

    @contextlib.contextmanager
    def player(self) -> Iterator["Player"]:
        """A player of this job. An env that was made for it is closed afterwards."""
        with contextlib.ExitStack() as stack:
            env = self.env
            if callable(env):
                env = env()
                if isinstance(env, gymnasium.Env):
                    stack.callback(env.close)
            if isinstance(env, gymnasium.vector.VectorEnv):
                raise TypeError("record plays one env. Give its id; use ray= to play in parallel.")
            if not isinstance(env, SpikingEnv):
                env = GymEnvironment(env, self.encoder, **self.options)
                if isinstance(self.env, str):
                    stack.callback(env.close)
            elif self.encoder is not None or self.options:
                given = ", ".join(self.options) or "encoder"
                raise TypeError(f"This env gives spikes already. Give {given} where you make it.")
            if (type(env).step, type(env).reset) != (GymEnvironment.step, GymEnvironment.reset):
                raise TypeError(
                    f"record would pass by the step or reset of {type(env).__name__}. Make that "
                    "change in a Gymnasium wrapper beneath GymEnvironment."
                )
            yield Player(env, self)


class Player:
    """An env with a policy. `description` is that of the recording that they make."""

    def __init__(self, env: SpikingEnv, job: Job) -> None:
        self._env, self._max_steps = env, job.max_steps
        self._policy = None if job.policy is None else chooser(job.policy)
        self._played: Any = env
        self._observations = 0
        self._actions = ActionReader(env.action_space, env.action_meanings)
        name = getattr(job.policy, "__name__", type(job.policy).__name__)
        play = {"seed": job.seeds.start, "max_steps": job.max_steps}
        self.description = description_of(
            env, play | {"policy": None if job.policy is None else name}
        )
        self.encoder = env.encoder
        self.row = row_type(self.description)
        if not self.description["spikes"]["built_in"]:
            _require_replay(env.codec)

    def game(self, seed: int) -> Generator[Array, None, None]:
        """The rows of one game: one episode, or one a life under `life_loss="continue"`.

        Close it if you leave it early, which puts the global generators back.
        """
        space, steps = self._env.action_space, 0
        observation, info = self._played.reset(seed=seed)
        with contextlib.nullcontext() if self._policy is None else seeded_globals(seed):
            while True:
                step, ended = 0, False
                while not ended:
                    seen = self._observation(seed, step, info)
                    action = self._action(observation, info)
                    flat = space.shape is None
                    seen["action"] = gymnasium.spaces.flatten(space, action) if flat else action
                    observation, reward, terminated, truncated, info = self._played.step(action)
                    step, steps = step + 1, steps + 1
                    truncated = truncated or (steps == self._max_steps and not terminated)
                    seen["reward"], seen["raw_reward"] = reward, info["raw_reward"]
                    seen["terminated"], seen["truncated"] = terminated, truncated
                    ended = terminated or truncated
                    yield _with_checksum(seen)
                yield _with_checksum(self._observation(seed, step, info))
                if "game" in info or steps == self._max_steps:
                    return
                observation, info = self._played.reset()
                if "game" in info:  # it ended while the next life was being served
                    return

    def _observation(self, seed: int, step: int, info: Info) -> Array:
        self._observations += 1
        if self._observations == _ENCODED and self._policy is None:
            self._played = frames_of(self._env)
        row = np.zeros((), self.row)
        row["seed"], row["step"], row["key"] = seed, step, info["spike_key"]
        row["frame"] = self._env.pack(info["delta_obs"][None])[0]
        return row

    def _action(self, spikes: Any, info: Info) -> Any:
        if self._policy is None:
            return self._env.action_space.sample()
        return self._actions.one(self._policy(spikes, info))


def _require_replay(codec: SpikeCodec) -> None:
    """A file holds frames and keys, so the spikes must follow from those."""
    shape = codec.frame_space.shape
    keys = range(-(-64 // math.prod(shape)))  # enough for two random trains to differ
    frames = np.full((len(keys), *shape), 0.5, np.float32)
    first, second = (codec.encoder.encode(frames, keys).nan_to_num() for _ in range(2))
    if not first.equal(second):
        raise ValueError(
            "The encoder gives other spikes each time for one frame and key, so a recording could "
            "not give them back. Let it keep no state or generator of its own: a function may "
            "draw from the global generators of torch and NumPy, and an Encoder from uniform."
        )


def _with_checksum(row: Array) -> Array:
    row["crc"] = zlib.crc32(row.tobytes()[:-4])
    return row
