"""Scores a trained agent, ours or the user's, in one way: as it is, and with its spikes spoilt."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikeenv import stats
from spikeenv._core.aliases import Array, Info
from spikeenv._envs.batch.environment import BatchedEnvironment
from spikeenv._envs.policies import chooser
from spikeenv._spikes.layouts import Layout
from spikeenv.encoders._callable import with_dt_in_ms
from spikeenv.nn import Spikes, count_operations
from spikeenv.training import evaluate
from spikeenv.training._agent import LONGEST_GAME
from spikeenv.training._task import ENV_OPTIONS

CURVE_POINTS = 20
_ENV_OPTIONS = (*ENV_OPTIONS, "max_prob", "time_first", "dtype", "device")


@dataclass(frozen=True)
class Evaluation:
    """`games` whole games from the env seeds 0, 1, 2, ..., and the noise as in `compare`."""

    games: int
    drop: float
    jitter: float

    def of(
        self, agent: Any, env: Any, encoder: Any, options: Mapping[str, Any], steps: int
    ) -> dict[str, Any]:
        """Each column's figure, and the learning `curve`, for what a `train` function returned."""
        policy, network = getattr(agent, "policy", agent), getattr(agent, "network", agent)
        if not callable(policy):
            raise TypeError(
                "train must return a policy, which is a function from a batch's spikes to its "
                f"actions, or an object with one as its `policy`; got {agent!r}."
            )
        modules = list(network.modules()) if isinstance(network, torch.nn.Module) else []
        coders = [module for module in modules if isinstance(module, Spikes)]
        given = {name: value for name, value in options.items() if name in _ENV_OPTIONS}
        env_options: dict[str, Any] = {"encoder": None if coders else encoder}
        env_options |= getattr(agent, "env_options", given)
        # Finished rows begin new games, so that every decision counted is one from real play.
        with BatchedEnvironment(env, self.games, **env_options) as envs:
            play = _Play(envs, policy, coders, env_options.get("time_first", False))
            with contextlib.ExitStack() as stack:
                operations = None
                with contextlib.suppress(TypeError, ValueError):  # it has no layers to count
                    operations = stack.enter_context(count_operations(network))
                figures = {"score": play.score(lambda spikes, layout, dt: spikes)}
            costs = {"input_spikes": float(play.spikes)}
            for name in ("accumulates", "multiply_accumulates"):
                costs[name] = getattr(operations, name, math.nan)
            costs["energy"] = operations.energy() if operations else math.nan
            costs = {name: total / play.decisions for name, total in costs.items()}
            curve = learning_curve(getattr(agent, "games", ()), steps)
            figures |= {"area": float(curve.mean()), **self._spoilt_scores(play)}
            random_score = float(evaluate(envs, None, max_steps=LONGEST_GAME).mean())
        return {**figures, "random_score": random_score, **costs, "curve": curve.tolist()}

    def _spoilt_scores(self, play: "_Play") -> dict[str, float]:
        def dropped(spikes: Tensor, layout: Layout, dt: float) -> Array:
            return stats.drop_spikes(spikes, layout, self.drop, seed=play.decisions)

        def jittered(spikes: Tensor, layout: Layout, dt: float) -> Array:
            seed = play.decisions
            return stats.jitter_spikes(spikes, layout, self.jitter, dt=dt, seed=seed, merge=False)

        return {"score_dropped": play.score(dropped), "score_jittered": play.score(jittered)}


class _Play:
    """Plays games, with a hand on the input spikes: the network's `coders`, or else the env's."""

    def __init__(
        self,
        envs: BatchedEnvironment,
        policy: Callable[..., Any],
        coders: list[Spikes],
        time_first: bool,
    ) -> None:
        self._envs, self._choose, self._coders = envs, chooser(policy), coders
        self._layout: Layout = "TB" if time_first else "BT"
        self._dt = with_dt_in_ms(envs.encoder).dt
        self.spikes = self.decisions = 0

    def score(self, spoil: Callable[[Tensor, Layout, float], Any]) -> float:
        """The mean score. `spikes` and `decisions` are then the totals of these games."""
        self.spikes = self.decisions = 0

        def spoilt(spikes: Tensor, layout: Layout, dt: float) -> Tensor:
            self.spikes += int(spikes.count_nonzero())
            return torch.as_tensor(spoil(spikes, layout, dt)).to(spikes)

        def policy(spikes: Tensor, info: Info) -> Any:
            self.decisions += self._envs.num_envs
            if self._coders:
                return self._choose(torch.as_tensor(info["delta_obs"]), info)
            return self._choose(spoilt(spikes, self._layout, self._dt), info)

        with _hooked(self._coders, spoilt):
            return float(evaluate(self._envs, policy, max_steps=LONGEST_GAME).mean())


@contextlib.contextmanager
def _hooked(
    coders: list[Spikes], change: Callable[[Tensor, Layout, float], Tensor]
) -> Iterator[None]:
    def hook(coder: Spikes, inputs: object, spikes: Tensor) -> Tensor:
        return change(spikes, "TB" if coder.time_first else "BT", with_dt_in_ms(coder.encoder).dt)

    with contextlib.ExitStack() as hooks:
        for coder in coders:
            hooks.enter_context(coder.register_forward_hook(hook))
        yield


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
