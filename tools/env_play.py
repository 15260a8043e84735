"""The kinds of play that the table of envs takes its ranges from. Each gives observations."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np

import spikeenv
from spikeenv._core.aliases import Array, Env

# A pilot is made anew for each episode, from the env and a generator.
Pilot = Callable[[Env, np.random.Generator], Callable[[Array], object]]

TRAINING_STEPS = {"LunarLander-v3": 400_000, "Hopper-v5": 1_000_000, "HalfCheetah-v5": 1_000_000}


def played(env: Env, pilot: Pilot, steps: int, seed: int, longest: int = 1000) -> Array:
    """`(steps, L)` observations, from episodes of at most `longest` steps."""
    random, seen = np.random.default_rng(seed), []
    env.action_space.seed(seed)
    while len(seen) < steps:
        observation, _ = env.reset(seed=int(random.integers(2**31)))
        act, over, end = pilot(env, random), False, len(seen) + longest
        seen.append(observation)
        while not over and len(seen) < end:
            observation, _, terminated, truncated, _ = env.step(act(observation))
            seen.append(observation)
            over = terminated or truncated
    return np.array(seen[:steps])


def at_random(env: Env, random: np.random.Generator) -> Callable[[Array], object]:
    return lambda _: env.action_space.sample()


def at_full_force(env: Env, random: np.random.Generator) -> Callable[[Array], object]:
    """Every motor swings between its limits to one beat, which drives the joints hardest."""
    space = env.action_space
    phases, beat = random.random(space.shape), 1 / random.uniform(4, 40)

    def act(_: Array) -> Array:
        phases[...] += beat
        return np.where(phases % 1 < 0.5, space.low, space.high)

    return act


def gymnasiums_pilot(env: Env, random: np.random.Generator) -> Callable[[Array], object]:
    from gymnasium.envs.box2d import bipedal_walker, lunar_lander

    if isinstance(env.unwrapped, lunar_lander.LunarLander):
        return lambda observation: lunar_lander.heuristic(env, observation)
    return bipedal_walker.BipedalWalkerHeuristics().step_heuristic


def posed(env: Env, positions: dict, speeds: dict, count: int, seed: int) -> Array:
    """Observations of a MuJoCo body with its joints anywhere within their limits.

    `positions` and `speeds` give ranges by index, for the joints that have no useful limit.
    """
    random, base, seen = np.random.default_rng(seed), env.unwrapped, []
    limited = base.model.jnt_limited.astype(bool)
    limits = dict(zip(base.model.jnt_qposadr[limited], base.model.jnt_range[limited], strict=True))
    env.reset(seed=seed)
    qpos, qvel = base.data.qpos.copy(), base.data.qvel.copy()
    for _ in range(count):
        for state, ranges in (qpos, limits | positions), (qvel, speeds):
            state[list(ranges)] = [random.uniform(*ends) for ends in ranges.values()]
        base.set_state(qpos, qvel)
        seen.append(base._get_obs())
    return np.array(seen)


def trained(env_id: str, agents: Path, steps: int, seed: int) -> Array:
    """The play of the agent in `agents/env_id`, which is trained first if it is not there."""
    from spikeenv.training import train

    if not (agents / env_id / "checkpoint.pt").exists():
        train(env_id, steps=TRAINING_STEPS[env_id], folder=agents / env_id, gif=False)
    with tempfile.TemporaryDirectory() as copy:  # its training may still be running
        shutil.copy(agents / env_id / "checkpoint.pt", copy)
        agent = train(env_id, steps=0, folder=copy, resume=True, games=1, progress=False)
    seen, scores = [], []
    with spikeenv.GymEnvironment(gymnasium.make(env_id), **agent.env_options, keep_raw=True) as env:
        spikes, info = env.reset(seed=seed)
        while len(seen) < steps:
            seen.append(info["raw_obs"])
            if "game" in info:
                scores.append(round(info["game"]["score"]))
                spikes, info = env.reset()
            else:
                spikes, *_, info = env.step(agent.policy(spikes, info))
    print(f"{env_id}: the agent of {agent.steps:,} steps scores {scores}")
    return np.array(seen)
