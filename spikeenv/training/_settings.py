"""The reference agent's settings. They follow from the action space alone."""

import math
from dataclasses import dataclass, replace
from typing import Any

from gymnasium import Space, spaces

ROLLOUT_STEPS = 64
TRAINING_SEEDS = 1_000_000  # and up; evaluation counts from 0


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All that differs between tasks."""

    field_sigma: float
    layers: tuple[int, ...]
    num_envs: int
    epochs: int
    learning_rate: float
    gamma: float
    gae_lambda: float
    entropy_bonus: float


_CONTINUOUS = Settings(
    field_sigma=0.15**0.5,  # PopSAN's
    layers=(128, 128),
    num_envs=32,
    epochs=5,
    learning_rate=5e-4,
    gamma=0.99,
    gae_lambda=0.95,
    entropy_bonus=0.0,
)
# With many joints to credit, each sample is used more often, in smaller steps and a shorter view.
_MANY_JOINTS = replace(_CONTINUOUS, epochs=8, learning_rate=3e-4, gamma=0.98, gae_lambda=0.92)
_FEW_JOINTS = 3
_DISCRETE = Settings(
    field_sigma=2 / 3,  # the fields' spacing
    layers=(128,),
    num_envs=16,
    epochs=4,
    learning_rate=1.5e-3,
    gamma=0.995,
    gae_lambda=0.97,
    entropy_bonus=0.01,
)


def settings_for(action_space: Space[Any]) -> Settings:
    """Those for discrete actions, for a Box of a few values, or for a larger one."""
    if not isinstance(action_space, spaces.Box):
        return _DISCRETE
    return _CONTINUOUS if math.prod(action_space.shape) <= _FEW_JOINTS else _MANY_JOINTS
