"""For envs that are not Atari: the frame skip and the frame callback that the emulator has."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, MultiBinary

from spikeenv._core.aliases import Array, Env, Info, Step
from spikeenv._core.nested import children, joined
from spikeenv._wrappers.base import InnerWrapper


class RepeatAction(InnerWrapper):
    """Plays each action `times` times, or until the episode ends, and adds up the rewards."""

    def __init__(self, env: Env, times: int, max_pool: bool) -> None:
        super().__init__(env)
        self._times, self._max_pool = times, max_pool

    def step(self, action: Any) -> Step:
        total, observation, earlier = 0.0, None, None
        for _ in range(self._times):
            if self._max_pool:
                earlier = copy.deepcopy(observation)  # the env may draw into the same array
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        if earlier is not None:
            observation = _pooled(self.observation_space, earlier, observation, is_whole=True)
        return observation, total, terminated, truncated, info


def _pooled(space: Space[Any], earlier: Any, later: Any, is_whole: bool = False) -> Any:
    """The maximum of two observations. Of a Dict or Tuple, only the pictures are pooled."""
    if parts := children(space):
        return joined(
            space, [_pooled(part, earlier[key], later[key]) for key, part in parts.items()]
        )
    is_pooled = isinstance(space, Box | MultiBinary) and (is_whole or len(space.shape) > 1)
    return np.maximum(earlier, later) if is_pooled else later


class ShowFrames(InnerWrapper):
    """Calls `on_frame` with each rendered frame, or with each observation if they are images."""

    def __init__(self, env: Env, on_frame: Callable[[Array], object]) -> None:
        super().__init__(env)
        if env.render_mode != "rgb_array" and len(env.observation_space.shape or ()) < 2:
            raise ValueError("on_frame needs pictures of this env. Give render_mode='rgb_array'.")
        self._on_frame = on_frame

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        result = self.env.reset(seed=seed, options=options)
        self._show(result[0])
        return result

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        self._show(result[0])
        return result

    def _show(self, observation: Any) -> None:
        rendered = self.env.render_mode == "rgb_array"
        self._on_frame(np.array(self.env.render() if rendered else observation))
