"""The base of spikeenv's inner wrappers, and a view of any chain of wrappers."""

from collections.abc import Iterator
from typing import Any, TypeVar

import gymnasium
from gymnasium.envs.registration import EnvSpec

from spikeenv._core.aliases import Env

Kind = TypeVar("Kind")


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


def find_wrapper(env: Env, kind: type[Kind]) -> Kind:
    """The outermost wrapper of this class."""
    return next(wrapper for wrapper in wrappers_of(env) if isinstance(wrapper, kind))
