"""The reference agent's settings. They follow from the action space, and `train`'s arguments."""

import math
from dataclasses import dataclass, replace
from typing import Any

from gymnasium import Space, spaces
from torch import nn

from spikeenv._core.arguments import flag, is_list, one_of, real_number, whole_number

ROLLOUT_STEPS = 64
CHOICES = ("network", "hidden", "memory", "learning_rate", "spike_penalty")
TRAINING_SEEDS = 1_000_000  # and up; evaluation counts from 0


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All that differs between tasks, or that the user may choose."""

    network: Any = "dense"
    field_sigma: float
    hidden: tuple[int, ...]
    num_envs: int
    epochs: int
    learning_rate: float
    gamma: float
    gae_lambda: float
    entropy_bonus: float
    memory: bool = False
    spike_penalty: float = 0.0


_CONTINUOUS = Settings(
    field_sigma=0.15**0.5,  # PopSAN's
    hidden=(128, 128),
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
    hidden=(128,),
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


def chosen(
    network: Any = None,
    hidden: Any = None,
    memory: object = False,
    learning_rate: object = None,
    spike_penalty: object = 0,
) -> dict[str, Any]:
    """The settings that these arguments of `train` change."""
    changes: dict[str, Any] = {}
    if isinstance(network, nn.Module):
        raise TypeError("network must be a class or function of (shape, outputs), not a module.")
    if callable(network):
        if hidden is not None or memory:
            raise ValueError(
                "hidden and memory are for the built-in network. Yours has the sizes that you give "
                "it, and a memory if it has forward(spikes, state)."
            )
        changes["network"] = network
    elif network is not None and one_of("network", network, ("dense", "conv")) == "conv":
        changes["network"] = "conv"
    if hidden is not None:
        sizes = hidden if is_list(hidden) and len(hidden) else [hidden]
        changes["hidden"] = tuple(whole_number("hidden", size, 1) for size in sizes)
    if flag("memory", memory):
        changes["memory"] = True
    if learning_rate is not None:
        changes["learning_rate"] = real_number("learning_rate", learning_rate, above=0)
    if penalty := real_number("spike_penalty", spike_penalty, minimum=0):
        changes["spike_penalty"] = penalty
    return changes
