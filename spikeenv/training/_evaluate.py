"""The scores of a policy in whole games."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import torch
from gymnasium.vector import AutoresetMode

from spikeenv._core.aliases import Info
from spikeenv._core.arguments import whole_number
from spikeenv._core.seeding import seeded_globals
from spikeenv._envs.batch.environment import BatchedEnvironment
from spikeenv._envs.policies import Policy, checked_policy, chooser

Chooser: TypeAlias = Callable[[torch.Tensor, Info, npt.NDArray[np.bool_]], Any]


def evaluate(
    envs: BatchedEnvironment, policy: Policy | None, *, seed: int = 0, max_steps: int | None = None
) -> npt.NDArray[np.float64]:
    """The unclipped score `(B,)` of one whole game in each row, from the seeds `seed + row`.

    `policy` maps the batch's spikes to its actions, and also gets `info` if it has a parameter of
    that name. None plays at random. Only a row's first game counts, so short games are not
    favoured. `autoreset="hold"` saves the work of stepping the rows that have finished. A game
    that outlasts `max_steps` counts with its score so far.

    The policy's draws from the global generators of torch, NumPy and Python follow from `seed`,
    and those are put back afterwards, so evaluating in mid-run does not change the training.
    """
    require_scores("evaluate", envs)
    policy, seed = checked_policy(policy), whole_number("seed", seed)
    limit = math.inf if max_steps is None else whole_number("max_steps", max_steps, 1)
    choose = chooser((lambda spikes: envs.action_space.sample()) if policy is None else policy)
    with seeded_globals(seed):
        return first_scores(envs, lambda spikes, info, playing: choose(spikes, info), seed, limit)


def first_scores(
    envs: BatchedEnvironment, choose: Chooser, seed: int, max_steps: float
) -> npt.NDArray[np.float64]:
    """`evaluate`, where `choose` also learns which rows are still in their first game."""
    scores, steps = np.zeros(envs.num_envs), 0
    playing = np.ones(envs.num_envs, bool)
    paused = np.zeros(envs.num_envs, bool)  # at a lost life, in a batch that does not reset itself
    spikes, info = envs.reset(seed=seed)
    while playing.any() and steps < max_steps:
        if paused.any():
            spikes, info = envs.reset(options={"reset_mask": paused})
            paused = np.zeros_like(paused)
        else:
            spikes, _, terminated, truncated, info = envs.step(choose(spikes, info, playing))
            scores[playing] += info["raw_reward"][playing]
            steps += 1
            if envs.metadata["autoreset_mode"] is AutoresetMode.DISABLED:
                paused = (terminated | truncated).numpy(force=True)
        if "game" in info:
            finished = playing & info["_game"]
            scores[finished] = info["game"]["score"][finished]
            playing &= ~finished
        if envs.autoreset == "hold":
            paused &= playing
    return scores


def require_scores(user: str, envs: object) -> None:
    if not isinstance(envs, BatchedEnvironment):
        raise TypeError(f"{user} needs a BatchedEnvironment, if only of one row, got {envs}.")
    if not envs.reports_games:
        raise TypeError(
            f"{user} needs whole games' scores, which a ready vector env does not give. Make the "
            "BatchedEnvironment from an id, or from functions that make the envs."
        )
