"""A drop-in for `bindsnet.environment`: change the import and keep the rest.

docs/migrating.md lists the few differences. New code should use `spikeenv.GymEnvironment`.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from spikeenv._core.arguments import did_you_mean, flag, real_number, whole_number
from spikeenv._envs.action_reader import ActionReader
from spikeenv._frames.observer import KEY_COUNT, Observer, first_key
from spikeenv._frames.options import EncoderNeeds, FrameOptions
from spikeenv._frames.presets import Context
from spikeenv._wrappers.ids import make_env
from spikeenv.encoders import Encoder
from spikeenv.temporal import DeltaHistory

__all__ = ["Environment", "GymEnvironment"]

_PREPROCESSED_GAMES = {"BreakoutDeterministic-v4": "breakout", "SpaceInvaders-v0": "space_invaders"}
_KEYWORDS = ("max_prob", "clip_rewards", "history_length", "delta", "add_channel_dim", "seed")


class Environment(ABC):
    """What BindsNET's pipelines expect of an environment."""

    @abstractmethod
    def step(self, a: int) -> tuple[Any, ...]:
        """Play action `a`, and return the observation, reward, done flag and info."""

    @abstractmethod
    def reset(self) -> Any:
        """Begin an episode."""

    @abstractmethod
    def render(self) -> Any:
        """Show the environment."""

    @abstractmethod
    def close(self) -> None:
        """Free what the environment holds."""

    @abstractmethod
    def preprocess(self) -> None:
        """Replace `self.obs` with its preprocessed form."""


def _unchanged(frame: torch.Tensor) -> torch.Tensor:
    return frame


class GymEnvironment(Environment):
    """BindsNET's `GymEnvironment`, on spikeenv's stages.

    `encoder` is one of spikeenv's, one of BindsNET's or any function of a tensor. The default adds
    no time axis. The keywords are `max_prob` (1.0), `clip_rewards` (True), `history_length` (None),
    `delta` (1), `add_channel_dim` (True) and `seed` (None).
    """

    def __init__(
        self,
        name: str,
        render_mode: str | None = "rgb_array",
        encoder: Callable[[torch.Tensor], torch.Tensor] | None = _unchanged,
        **kwargs: Any,
    ) -> None:
        for unknown in kwargs.keys() - set(_KEYWORDS):  # programs that BindsNET ran must still run
            hint = did_you_mean(unknown, _KEYWORDS)
            warnings.warn(f"GymEnvironment ignores the argument {unknown!r}.{hint}", stacklevel=2)
        if callable(render_mode):
            raise TypeError("The second argument is render_mode. Give the encoder as encoder=.")
        if isinstance(encoder, type) or not (encoder is None or callable(encoder)):
            raise TypeError(
                f"encoder must be an encoder's instance or a function, got {encoder!r}."
            )
        self.name, self.encoder = name, encoder
        self.max_prob = real_number("max_prob", kwargs.get("max_prob", 1.0), above=0, maximum=1)
        self.clip_rewards = flag("clip_rewards", kwargs.get("clip_rewards", True))
        self.add_channel_dim = flag("add_channel_dim", kwargs.get("add_channel_dim", True))
        self.history_length, self.delta = kwargs.get("history_length"), kwargs.get("delta", 1)
        self.seed = None if kwargs.get("seed") is None else whole_number("seed", kwargs["seed"])
        self.history: dict[int, torch.Tensor] = {}
        if self.history_length and self.delta is not None:
            self._history_rule = DeltaHistory(self.history_length, self.delta)
            self.history = {key: torch.empty(0) for key in self._history_rule._stored_frames(None)}
        self.history_index, self.episode_step_count = 1, 0
        self.obs: Any = None
        self.reward: Any = None

        self.env = make_env(name, render_mode, {})
        self.action_space = self.env.action_space
        self._actions = ActionReader(self.action_space)
        self._observer: Observer | None = None
        if name in _PREPROCESSED_GAMES:
            game, screen = _PREPROCESSED_GAMES[name], self.env.unwrapped.ale.getScreenDims()  # type: ignore[attr-defined]
            context = Context(self.env.observation_space, game=game, screen=screen)
            bound = Observer(FrameOptions(), EncoderNeeds(), context, ("bindsnet",))
            self._observer = bound.for_stored(1)
        self._next_key: int | None = None
        self._has_been_reset = False

    def reset(self, seed: int | None = None) -> torch.Tensor:
        """Begin an episode, and return its first frame, preprocessed but not encoded."""
        if seed is None and not self._has_been_reset:
            seed = self.seed
        if seed is not None:
            seed = whole_number("seed", seed)
            self.action_space.seed(seed)
            self._next_key = first_key(seed)
        self.obs, self.info = self.env.reset(seed=seed)
        self._has_been_reset = True
        self.preprocess()
        self.history = {key: torch.empty(0) for key in self.history}
        self.episode_step_count = 0
        frame: torch.Tensor = self.obs
        return frame

    def step(self, a: Any) -> tuple[torch.Tensor, float, bool, dict[str, Any]]:
        """Play `a`. Returns spikes `(1, T, ...)`, the reward, whether it is over, and the info."""
        self.obs, self.reward, terminated, truncated, info = self.env.step(self._action(a))
        self.done = terminated or truncated
        if self.clip_rewards:
            self.reward = np.sign(self.reward)
        self.preprocess()
        info["gym_obs"] = self.obs
        if self.history:
            self.update_history()
            self.update_index()
            info["delta_obs"] = self.obs
        frame = self.obs[None] if self.add_channel_dim and self.obs.dim() == 2 else self.obs
        # A copy, because some of BindsNET's encoders rescale their input in place.
        self.obs = self._encode(frame.clone() if self.max_prob == 1 else frame * self.max_prob)[
            None
        ]
        self.episode_step_count += 1
        return self.obs, self.reward, self.done, info

    def _action(self, a: Any) -> Any:
        # An EnvironmentPipeline with no action function plays -1, which ALE reads as the last one.
        unset = isinstance(a, torch.Tensor) and a.ndim == 0 and a.item() == -1
        if unset and hasattr(self.env.unwrapped, "ale"):
            return self.action_space.n - 1  # type: ignore[attr-defined]
        return self._actions.one(a)

    def _encode(self, frame: torch.Tensor) -> torch.Tensor:
        encoder, key = self.encoder or _unchanged, self._next_key
        if key is None:
            return encoder(frame)
        self._next_key = (key + 1) % KEY_COUNT
        if isinstance(encoder, Encoder):
            return encoder(frame, seed=key)
        if self.seed is None:
            return encoder(frame)
        with torch.random.fork_rng(devices=[]):  # BindsNET's encoders draw from the global one
            torch.default_generator.manual_seed(key)
            return encoder(frame)

    def preprocess(self) -> None:
        """Turn `self.obs` from the env's observation into a float tensor. Override at will."""
        frame = np.asarray(self.obs)
        if self._observer is not None:
            frame = self._observer.observe([frame.transpose(2, 0, 1)], np.ones(1, bool))[0][0, 0]
        self.obs = torch.from_numpy(frame.astype(np.float32))

    def update_history(self) -> None:
        """Replace `self.obs` with its difference frame, and store it if it is due."""
        frame, n = self.obs, self.episode_step_count
        stored = tuple(
            tensor.numpy(force=True) for tensor in self.history.values() if tensor.numel()
        )
        output, _ = self._history_rule.step(frame.numpy(force=True), (n, stored))
        if n % self.delta == 0:
            self.history[self.history_index] = frame.clone()
        self.obs = torch.from_numpy(output).to(frame.device)

    def update_index(self) -> None:
        """Move `history_index` on to the key under which the next frame will be stored."""
        if self.episode_step_count % self.delta == 0:
            following = self.history_index + self.delta
            self.history_index = following if following in self.history else 1

    def render(self) -> Any:
        """What the env renders in its `render_mode`."""
        return self.env.render()

    def close(self) -> None:
        """Close the env."""
        self.env.close()
