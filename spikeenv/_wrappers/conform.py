"""Makes what an env gives ordinary: NumPy for tensors, and a number for a reward."""

import inspect
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import ObservationWrapper
from gymnasium.vector import VectorObservationWrapper

from spikeenv._core.aliases import Env, Info, Step
from spikeenv._core.host import is_tensor, on_host
from spikeenv._core.nested import map_leaves
from spikeenv._wrappers.base import InnerWrapper

OLD_API = (
    "This env follows the API of the old gym package, whose reset takes no seed and gives no info, "
    "and whose step gives four values. Convert it with shimmy.GymV21CompatibilityV0(env=env), or "
    "with GymV26CompatibilityV0 for gym 0.26."
)


class Conform(InnerWrapper):
    """The innermost of our wrappers outside Atari. An env that makes tensors also gets them."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._uses_tensors = self._takes_tensors = False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        try:
            result: Any = self.env.reset(seed=seed, options=options)
        except (TypeError, ValueError) as error:
            takes_nothing = not inspect.signature(self.unwrapped.reset).parameters
            if takes_nothing or _failed_to_unpack(error):
                raise TypeError(OLD_API) from error
            raise
        if not (
            isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping)
        ):
            raise TypeError(OLD_API)
        observation, info = result[0], dict(result[1])
        self._uses_tensors = holds_tensors(observation)
        self._takes_tensors = self._uses_tensors and not converts_observations(self.env)
        return as_arrays(observation) if self._uses_tensors else observation, info

    def step(self, action: Any) -> Step:
        try:
            observation, reward, terminated, truncated, info = self.env.step(
                as_tensors(action) if self._takes_tensors else action
            )
        except ValueError as error:
            if _failed_to_unpack(error):
                raise TypeError(OLD_API) from error
            raise
        if self._uses_tensors:
            observation = as_arrays(observation)
        if not isinstance(reward, float | int):
            reward = _one_number(reward)
        return observation, reward, terminated, truncated, info


def _failed_to_unpack(error: Exception) -> bool:
    """Whether it was a wrapper, and not the env's own code, that got too few or many values."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    in_wrapper = frame.f_globals["__name__"].startswith(
        ("gymnasium.wrappers", "gymnasium.core", __name__)
    )
    return in_wrapper and "values to unpack" in str(error)


def _one_number(reward: Any) -> float:
    values = np.asarray(on_host(reward))
    if values.size != 1 or values.dtype.kind not in "biufO" or reward is None:
        raise ValueError(
            f"The env gave the reward {reward!r}, where one number is needed. Make it one with "
            "gymnasium.wrappers.TransformReward."
        )
    return float(values.item())


def holds_tensors(observation: Any) -> bool:
    """Whether any part of `observation` is a torch tensor."""
    found: list[bool] = []
    map_leaves(lambda part: found.append(is_tensor(part)), observation)
    return any(found)


def converts_observations(env: Any) -> bool:
    """Whether a wrapper makes the observations, so that tensors say nothing of the env beneath."""
    if isinstance(env, ObservationWrapper | VectorObservationWrapper):
        return True
    return env is not env.unwrapped and converts_observations(env.env)


def as_arrays(value: Any) -> Any:
    """`value` with NumPy arrays in place of its tensors, which must be on the CPU."""

    def as_array(part: Any) -> Any:
        if is_tensor(part) and not part.is_cpu:
            raise ValueError(
                f"This env gives tensors on {part.device}, and spikeenv's envs preprocess on the "
                "CPU. To keep everything on the device, play the env as it is, and encode in your "
                "network with spikeenv.nn.GaussianFields and spikeenv.nn.Spikes."
            )
        return on_host(part)

    return map_leaves(as_array, value)


def as_tensors(action: Any) -> Any:
    """`action` with tensors of their own in place of its arrays."""
    import torch  # the env has imported it

    return map_leaves(lambda x: torch.tensor(x) if isinstance(x, np.ndarray) else x, action)
