"""Scores a trained agent, ours or the user's, as it is, and with its spikes lost or moved."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from spikeenv._compare.agents.table import noise_columns
from spikeenv._core.aliases import Array
from spikeenv._envs.batch.environment import BatchedEnvironment
from spikeenv._wrappers.scoring import with_true_rewards
from spikeenv.training._evaluate import NETWORK_COSTS, assess, encoders_in, scores_under_noise
from spikeenv.training._task import ENV_OPTIONS

CURVE_POINTS = 20
_ENV_OPTIONS = (*ENV_OPTIONS, "max_prob", "time_first", "dtype", "device")


@dataclass(frozen=True)
class Evaluation:
    """`games` whole games from the env seeds 0, 1, 2, ..., at each level of noise."""

    games: int
    drop: float | list[float]
    jitter: float | list[float]

    def of(
        self, agent: Any, env: Any, encoder: Any, options: Mapping[str, Any], steps: int
    ) -> dict[str, Any]:
        """Each column's figure, and the learning `curve`, for what a `train` function returned."""
        policy, network, env_options = parts_of(agent, encoder, options)
        curve = learning_curve(getattr(agent, "games", ()), steps)
        with BatchedEnvironment(with_true_rewards(env), self.games, **env_options) as envs:
            found = assess(envs, policy, network)
            averaged = {"score": found["scores"], "random_score": found["random_scores"]}
            codes = [module.encoder for module in encoders_in(network)] or [envs.encoder]
            has_room = any(code.steps > 1 for code in codes)  # for a spike to move in
            under = partial(scores_under_noise, envs, policy, network)
            for column, drop in noise_columns("drop", self.drop).items():
                averaged[column] = under(drop=drop)[0]
            for column, jitter in noise_columns("jitter", self.jitter).items():
                averaged[column] = under(jitter=jitter)[0] if has_room else np.nan
        for name in ("dense", *NETWORK_COSTS):
            del found["costs"][name]
        means = {name: float(np.mean(values)) for name, values in averaged.items()}
        return {**means, "area": float(curve.mean()), **found["costs"], "curve": curve.tolist()}


def parts_of(agent: Any, encoder: Any, options: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    """The policy, the network and the env's options, of what a `train` function returned."""
    policy, network = getattr(agent, "policy", agent), getattr(agent, "network", agent)
    if not callable(policy):
        raise TypeError(
            "train must return a policy, which is a function from a batch's spikes to its "
            f"actions, or an object with one as its `policy`; got {agent!r}."
        )
    given = {name: value for name, value in options.items() if name in _ENV_OPTIONS}
    env_options = {"encoder": None if encoders_in(network) else encoder}
    return policy, network, env_options | getattr(agent, "env_options", given)


def learning_curve(games: Any, steps: int) -> Array:
    """The mean score of the `games`, `(steps, score)`, that ended in each twentieth of training.

    A part in which none ended lies between its neighbours. With no games, all are NaN.
    """
    ends, scores = np.reshape(np.asarray(games, float), (-1, 2)).T
    if not len(scores):
        return np.full(CURVE_POINTS, np.nan)
    part = (np.ceil(ends * CURVE_POINTS / steps) - 1).clip(0, CURVE_POINTS - 1)
    known = np.unique(part)
    means = [scores[part == place].mean() for place in known]
    curve: Array = np.interp(np.arange(CURVE_POINTS), known, means)
    return curve
