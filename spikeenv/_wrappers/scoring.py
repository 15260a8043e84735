"""Envs for scoring an agent in the task's own rewards."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium.wrappers import NormalizeReward

from spikeenv._wrappers.base import wrappers_of


def with_true_rewards(source: Any) -> Any:
    """`source`, an id or a function that makes an env, with any `NormalizeReward` switched off.

    Its statistics start anew in each env, so a score in its units would compare with nothing.
    """
    return partial(_made, source) if callable(source) else source


def _made(source: Any) -> Any:
    env = source()
    for wrapper in wrappers_of(env):
        if isinstance(wrapper, NormalizeReward):
            wrapper.update_running_mean, wrapper.epsilon = False, 0.0
            wrapper.return_rms.var = np.ones(())
    return env
