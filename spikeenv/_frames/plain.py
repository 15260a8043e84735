"""For envs that are not Atari: the frame skip and the frame callback that the emulator has."""

from collections.abc import Callable
from typing import Any

import numpy as np

from spikeenv._core.aliases import Array, Env, Info, Step
from spikeenv._frames.wrappers import InnerWrapper


class RepeatAction(InnerWrapper):
    """Plays each action `times` times, or until the episode ends, and adds up the rewards."""

    def __init__(self, env: Env, times: int) -> None:
        super().__init__(env)
        self._times = times

    def step(self, action: Any) -> Step:
        total = 0.0
        for _ in range(self._times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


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
