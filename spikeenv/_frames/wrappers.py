"""The base of spikeenv's inner wrappers, and a view of any chain of wrappers."""

from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from spikeenv._core.aliases import Env


class InnerWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A wrapper that stays out of `spec`, since the public class above it builds it again."""

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        return self.env.spec


def wrappers_of(env: Env) -> Iterator[gymnasium.Wrapper[Any, Any, Any, Any]]:
    """The wrappers around an env, outermost first."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
