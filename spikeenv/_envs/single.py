"""One env that gives spikes, as torch tensors or as NumPy arrays."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import RecordConstructorArgs

from spikeenv._core.aliases import Array, Env, Info
from spikeenv._core.arguments import whole_number
from spikeenv._envs.action_reader import ActionReader
from spikeenv._envs.checkpoint import from_checkpoint, to_checkpoint
from spikeenv._envs.shared import EnvOptions, SpikeSource, lists_options
from spikeenv._envs.spec import SpecOfObjects, holds_dataclass
from spikeenv._frames.checks import Report
from spikeenv._spikes.codec import coding_config, spike_space
from spikeenv._wrappers.observe import ObserveFrames
from spikeenv._wrappers.stack import stack_wrappers
from spikeenv.temporal import DeltaHistory


class SpikingWrapper(SpikeSource, gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):  # type: ignore[misc]
    _rows: int | None

    @lists_options
    def __init__(self, env: str | Env, encoder: Any = None, **options: Any) -> None:
        env_options = EnvOptions(type(self), encoder, options)
        # `spec.make()` wraps a ready env, so it must not be handed the arguments for making one.
        again = {k: v for k, v in options.items() if k not in ("render_mode", "env_kwargs")}
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, encoder=encoder, **again)
        stack = stack_wrappers(env, env_options.frame_options, env_options.needs)
        self._frames = ObserveFrames(stack, env_options.frame_options)
        gymnasium.Wrapper.__init__(self, self._frames)
        self._set_up(env_options, stack.observer, None)
        self._keys = np.zeros(1, np.int64)
        self.frame_space = stack.observer.frame_space
        self.observation_space = spike_space(self.codec, self._rows)
        self.action_meanings = stack.env.action_meanings
        self._actions = ActionReader(self.action_space, self.action_meanings)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Begin an episode. One `seed` covers the game, the no-ops, sampled actions and spikes."""
        seed = None if seed is None else whole_number("seed", seed)
        _, info = self._frames.reset(seed=seed, options=options)
        return self._spikes(info), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        """Play an int, array, tensor or one-hot action. A refused one leaves the game as it was."""
        action = self._actions.one(action)
        _, reward, terminated, truncated, info = self._frames.step(action)
        return self._spikes(info), reward, terminated, truncated, info

    def _spikes(self, info: Info) -> Any:
        self._keys[0] = info["spike_key"]
        return self._encode_live(info["delta_obs"][None], self._keys)

    def _reports(self) -> list[Report | None]:
        return [self._observer.checks.report]

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """Gymnasium's description of this env, from which `spec.make()` makes another."""
        spec = super().spec
        if spec is not None and holds_dataclass(self._saved_kwargs):
            spec.__class__ = SpecOfObjects
        return spec

    def render(self) -> Any:
        """What the env renders in its `render_mode`."""
        if self.render_mode is None:
            raise ValueError("To render, make the env with render_mode='rgb_array' or 'human'.")
        return self.env.render()

    @property
    def history(self) -> Mapping[int, torch.Tensor]:
        """The stored frames under the keys 1, 1 + delta, ...; empty tensors until filled."""
        stage, stored = self._frames.given_temporal, {}
        if isinstance(stage, DeltaHistory):
            stored = stage._stored_frames(self._observer.state(0)["temporal"])
        return MappingProxyType({key: torch.from_numpy(frame) for key, frame in stored.items()})

    @property
    def episode_step_count(self) -> int:
        """The number of `step` calls since the last reset."""
        return self._frames.step_count

    @property
    def _config(self) -> dict[str, Any]:
        return {"num_envs": None, **self._frames.config, **coding_config(self.codec)}

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on from here in any process, for `torch.save`."""
        return to_checkpoint(self._config, self._frames.state())

    def load_state_dict(self, state: Mapping[str, Any]) -> tuple[Any, Info]:
        """Go on from a `state_dict`. Returns the spikes and info of the observation it was at."""
        info = self._frames.restore(from_checkpoint(state, self._config))
        return self._spikes(info), info


class GymEnvironment(SpikingWrapper):
    """A Gymnasium env whose observations are spike trains `(1, T, C, H, W)` or `(1, T, L)`.

    Args:
        env: An id, a legacy Atari id, or a ready `gymnasium.Env`.
        encoder: An `Encoder`, a callable from `(C, H, W)` to `(T, C, H, W)`, or None for the frame.
        preprocess: By default "tuned", the input that suits the env. Or a preset's name, a stage, a
            function, a list of these, or None; for a Dict or Tuple also a dict of those by part.
        history_length, delta: Emit what is new against that many frames, stored `delta` apart.
        temporal: A temporal stage, or a list of stages and functions, in place of the history.
            For a Dict or Tuple, this and `encoder` may be a dict with each part's own.
        carry: Let the input neurons live on through an episode, and not begin each window afresh.
        episode: `EpisodeRules`.
        clip_rewards: Return the reward's sign. None means yes for Atari and no for the rest.
        keep_raw: Put the env's own observation in `info["raw_obs"]`.
        on_frame: A function that gets every emulator frame as RGB `(H, W, 3)`.
        render_mode, env_kwargs: Passed to `gymnasium.make`.
        max_prob: A gain in (0, 1] on what the encoder sees.
        add_channel_dim: False drops a channel axis of size 1 from the spikes.
        time_first: True gives `(T, 1, ...)`.
        dtype, device: Those of the spikes.

    `info` has `gym_obs` (the preprocessed frame), `delta_obs` (after the temporal stage),
    `spike_key` and `first`; after a step `raw_reward`; and at game over `game`, the whole game's
    unclipped score and its length.

    >>> env = spikeenv.GymEnvironment("ALE/Pong-v5", spikeenv.encoders.PoissonEncoder(time=16))
    >>> spikes, info = env.reset(seed=0)
    >>> spikes, reward, terminated, truncated, info = env.step(1)
    >>> spikes.shape
    torch.Size([1, 16, 1, 80, 80])
    """

    _rows = 1


class SpikeObservation(SpikingWrapper):
    """GymEnvironment as a plain NumPy wrapper: observations are `(T, C, H, W)` or `(T, L)`.

    It takes the same options, but for `time_first`, `device` and bfloat16.

    >>> env = spikeenv.SpikeObservation("CartPole-v1", spikeenv.encoders.RegularEncoder(time=8))
    >>> env.reset(seed=0)[0].shape
    (8, 4)
    """

    _rows = None

    @lists_options
    def __init__(self, env: str | Env, encoder: Any = None, **options: Any) -> None:
        super().__init__(env, encoder, **options)
        codec = self.codec
        if codec.time_first or codec.device != torch.device("cpu") or codec.dtype == torch.bfloat16:
            raise ValueError(
                "SpikeObservation gives NumPy arrays (T, ...), so time_first, device and bfloat16 "
                "do not apply. Leave them out, or use GymEnvironment."
            )

    def _spikes(self, info: Info) -> Array:
        spikes: Array = super()._spikes(info).numpy()[0]
        return spikes
