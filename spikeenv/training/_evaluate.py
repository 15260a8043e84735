"""The scores of a policy in whole games, and what its decisions cost."""

import contextlib
import math
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from spikeenv import stats
from spikeenv._core.aliases import Array, Info
from spikeenv._core.arguments import whole_number
from spikeenv._core.seeding import seeded_globals
from spikeenv._envs.batch.environment import BatchedEnvironment
from spikeenv._envs.policies import Policy, checked_policy, chooser
from spikeenv.nn import Spikes, count_operations

# Some envs have no time limit, and a policy that is stuck in one would never finish.
LONGEST_GAME = 10_000
NETWORK_COSTS = ("footprint", "connection_sparsity", "activation_sparsity")  # not a decision's


def evaluate(
    envs: BatchedEnvironment, policy: Policy | None, *, seed: int = 0, max_steps: int | None = None
) -> Array:
    """The unclipped score `(B,)` of one whole game in each sub-environment i, from `seed + i`.

    `policy` maps the batch's spikes to its actions, and also gets `info` if it has a parameter of
    that name. None plays at random. Only first games count, so short games are not favoured.
    `autoreset="hold"` saves the work of stepping the sub-environments that have finished. A game
    that outlasts `max_steps` counts with its score so far.

    The policy's draws from the global generators of torch, NumPy and Python follow from `seed`,
    and those are put back afterwards, so evaluating in mid-run does not change the training.
    """
    require_scores("evaluate", envs)
    policy, seed = checked_policy(policy), whole_number("seed", seed)
    limit = math.inf if max_steps is None else whole_number("max_steps", max_steps, 1)
    choose = chooser((lambda spikes: envs.action_space.sample()) if policy is None else policy)
    scores, steps = np.zeros(envs.num_envs), 0
    playing = np.ones(envs.num_envs, bool)
    paused = np.zeros(envs.num_envs, bool)  # at a lost life, in a batch that does not reset itself
    with seeded_globals(seed):
        spikes, info = envs.reset(seed=seed)
        while playing.any() and steps < limit:
            if paused.any():
                spikes, info = envs.reset(options={"reset_mask": paused})
                paused = np.zeros_like(paused)
            else:
                spikes, _, terminated, truncated, info = envs.step(choose(spikes, info))
                scores[playing] += info["raw_reward"][playing]
                steps += 1
                if envs.autoreset_mode is AutoresetMode.DISABLED:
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
        raise TypeError(f"{user} needs a BatchedEnvironment, if only of one env, got {envs}.")
    if not envs.reports_games:
        raise TypeError(
            f"{user} needs whole games' scores, which a ready vector env does not give. Make the "
            "BatchedEnvironment from an id, or from functions that make the envs."
        )


def encoders_in(network: object) -> list[Spikes]:
    """The modules by which a network makes its own input spikes, of frames."""
    modules = network.modules() if isinstance(network, torch.nn.Module) else ()
    return [module for module in modules if isinstance(module, Spikes)]


def noisy(spikes: Tensor, source: Any, drop: float, jitter: float, key: int) -> Tensor:
    """The `spikes` of `source`, a codec or a `Spikes` module, with some lost and all moved."""
    result: Any = spikes
    layout: Any = "TB" if source.time_first else "BT"
    if drop:
        result = stats.drop_spikes(result, layout, drop, seed=key)
    if jitter:
        dt = source.encoder.dt
        result = stats.jitter_spikes(result, layout, jitter, dt=dt, seed=key, merge=False)
    return torch.as_tensor(result).to(spikes)


def scores_under_noise(
    envs: BatchedEnvironment,
    policy: Policy,
    network: object,
    seed: int = 0,
    drop: float = 0,
    jitter: float = 0,
) -> tuple[Array, int, int]:
    """`evaluate` with input spikes lost and moved. Also gives the spikes sent and the decisions."""
    choose, own_encoders = chooser(policy), encoders_in(network)
    sent = decisions = 0

    def with_noise(source: Any, _: object, spikes: Tensor) -> Tensor:
        nonlocal sent
        sent += int(spikes.count_nonzero())
        return noisy(spikes, source, drop, jitter, (seed << 32) + decisions)

    def play(spikes: Tensor, info: Info) -> Any:
        nonlocal decisions
        decisions += envs.num_envs
        if own_encoders:
            return choose(torch.as_tensor(info["delta_obs"]), info)
        return choose(with_noise(envs.codec, None, spikes), info)

    with contextlib.ExitStack() as hooks:
        for module in own_encoders:
            hooks.enter_context(module.register_forward_hook(with_noise))
        return evaluate(envs, play, seed=seed, max_steps=LONGEST_GAME), sent, decisions


def assess(
    envs: BatchedEnvironment, policy: Policy, network: Any, seed: int = 0, drop: float = 0
) -> dict[str, Any]:
    """An agent's `scores`, `random_scores` and `costs`; NaN for what cannot be counted.

    `envs` must begin new games by themselves, so that each decision counted is one of real play.
    Each input spike is lost with the chance `drop`.
    """
    operations = None
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(TypeError, ValueError):  # it has no weights to count
            operations = stack.enter_context(count_operations(network))
        try:
            scores, spikes, decisions = scores_under_noise(envs, policy, network, seed, drop)
        except NotImplementedError:  # an operator that cannot be counted must not cost the score
            stack.close()
            operations = None
            scores, spikes, decisions = scores_under_noise(envs, policy, network, seed, drop)
    totals: dict[str, float] = {"input_spikes": spikes}
    for name in ("accumulates", "multiply_accumulates", "dense"):
        totals[name] = getattr(operations, name, math.nan)
    totals["energy"] = operations.energy() if operations else math.nan
    return {
        "scores": scores,
        "random_scores": evaluate(envs, None, seed=seed, max_steps=LONGEST_GAME),
        "costs": {name: total / decisions for name, total in totals.items()}
        | {name: getattr(operations, name, math.nan) for name in NETWORK_COSTS},
    }
