"""The reference agent's settings. They follow from the task, and `train`'s arguments."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gymnasium import Space, spaces
from torch import nn

from spikeenv._core.arguments import flag, is_list, one_of, real_number, whole_number

SMALL_SIDE = 12  # of a picture that convolutions need not shrink
CHOICES = ("network", "hidden", "memory", "learning_rate", "spike_penalty")
TRAINING_SEEDS = 1_000_000  # and up; evaluation counts from 0


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All that differs between tasks, or that the user may choose."""

    network: Any = "dense"
    field_sigma: float
    hidden: tuple[int, ...]
    num_envs: int
    rollout_steps: int = 64
    epochs: int
    minibatch: int = 256
    learning_rate: float
    filter_pace: float = 5  # times that rate, for the first convolution's few and large weights
    reach: float = 0.5  # of the surrogate gradient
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
# A body that can fall must see that coming, and keeps the longer view.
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


# The critic teaches the convolutions, and a low lambda keeps the noise out of its targets.
_LARGE_PICTURES = replace(
    _DISCRETE,
    hidden=(512,),  # with one spike or none from each, fewer neurons miss small details
    num_envs=32,
    rollout_steps=32,
    epochs=2,
    learning_rate=7e-4,
    reach=1.0,
    gamma=0.99,
    gae_lambda=0.9,
    entropy_bonus=0.03,  # or play settles on the first rewards that it finds
)
_SMALL_PICTURES = replace(
    _LARGE_PICTURES,
    num_envs=64,
    filter_pace=10,
    gamma=0.98,
    gae_lambda=0.6,
    entropy_bonus=0.05,
)


def settings_for(
    action_space: Space[Any], picture: tuple[int, ...] = (), can_fail: Callable[[], bool] = bool
) -> Settings:
    """Those for a `picture` of this shape, for discrete actions, or for a Box."""
    if picture:
        settings = _LARGE_PICTURES if max(picture[-2:]) > SMALL_SIDE else _SMALL_PICTURES
        # A Gaussian's entropy has no bound, so a bonus would widen it without end.
        return (
            replace(settings, entropy_bonus=0.0)
            if isinstance(action_space, spaces.Box)
            else settings
        )
    if not isinstance(action_space, spaces.Box):
        return _DISCRETE
    return (
        _CONTINUOUS if math.prod(action_space.shape) <= _FEW_JOINTS or can_fail() else _MANY_JOINTS
    )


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
    if callable(network) and (hidden is not None or memory):
        raise ValueError(
            "hidden and memory are for the built-in network. Yours has the sizes that you give "
            "it, and a memory if it has forward(spikes, state)."
        )
    if not (network is None or callable(network)):
        one_of("network", network, ("dense", "conv"))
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
