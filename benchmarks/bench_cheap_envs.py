"""Cheap envs, where our Python could cost more than the env does."""

import itertools
from collections.abc import Iterator
from functools import partial
from timeit import timeit

import gymnasium
import numpy as np
import torch

from benchmarks.bench_steps import against_bare
from benchmarks.timing import Figure, duration, interleaved
from spikeenv import BatchedEnvironment, GymEnvironment, diagnose, fit_stages
from spikeenv.encoders import BernoulliEncoder, RegularEncoder
from spikeenv.preprocess import Population, Rescale
from spikeenv.temporal import DeltaHistory, FrameDifference, SigmaDelta, StepForward

CARTPOLE = "CartPole-v1"
OPTIONS = {"encoder": BernoulliEncoder(8), "preprocess": ["auto", Population(10)]}


def player(envs, then=lambda result: result):
    """A function that plays one random step, and holds its result as a training loop would."""
    actions = itertools.cycle(np.random.default_rng(0).integers(2, size=(256, envs.num_envs)))
    held = [envs.reset(seed=0)]

    def step():
        held[0] = then(envs.step(next(actions)))

    for _ in range(
        120
    ):  # until episodes end at a steady rate, and the checks of the first ones are over
        step()
    return step


def native(rows, **options):
    return player(BatchedEnvironment(gymnasium.make_vec(CARTPOLE, rows), **OPTIONS | options))


def by_hand(rows):
    """The same job in three lines of torch."""
    limits, centres = torch.tensor([2.4, 2, 0.21, 2]), torch.linspace(0, 1, 10)

    def to_spikes(result):
        x = (torch.from_numpy(result[0]) / limits / 2 + 0.5).clamp(0, 1)
        p = torch.exp(-40.5 * (x[..., None] - centres) ** 2).flatten(1)
        return (torch.rand(rows, 8, 40) < p[:, None]).float()

    return player(gymnasium.make_vec(CARTPOLE, rows), to_spikes)


def compared(work, ours, theirs, at_most, scale=1, **timing) -> Figure:
    seconds = interleaved({"ours": ours, "theirs": theirs}, **{"rounds": 30, **timing})
    detail = f"{duration(seconds['ours'])} against {duration(seconds['theirs'])}"
    return Figure(work, scale * seconds["ours"] / seconds["theirs"], detail, at_most=at_most)


def play(env, steps):
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(steps - 1):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()


def temporal_stages() -> Iterator[Figure]:
    regular = {"encoder": RegularEncoder(8)}  # which the change codes are made for
    for stage in (DeltaHistory(2, 2), SigmaDelta(8), FrameDifference(), StepForward(0.05)):
        work = f"1,024 native CartPoles with `{type(stage).__name__}` / without"
        yield compared(work, native(1024, temporal=stage, **regular), native(1024, **regular), 1.5)


def by_id() -> Iterator[Figure]:
    ours = BatchedEnvironment(CARTPOLE, 256, **OPTIONS)
    bare = gymnasium.make_vec(CARTPOLE, 256, vectorization_mode="sync")
    work = "256 CartPoles by id / `SyncVectorEnv` with no spikes"
    yield compared(work, player(ours), player(bare), 1.5)
    actions, ratios = np.random.default_rng(0).integers(2, size=(99, 256)), []
    for _ in range(3):
        both = BatchedEnvironment(CARTPOLE, 256, **OPTIONS), bare
        for envs in both:
            envs.reset(seed=0)
        seconds = [[timeit(partial(e.step, own), number=1) for e in both] for own in actions]
        ratios.append(np.divide(*np.sum(seconds, 0)))
    yield Figure(
        "The same over a new batch's first 100 observations", np.median(ratios), at_most=1.5
    )


def figures() -> Iterator[Figure]:
    for rows, target in ((1024, 0.6), (16, 1)):
        work = f"{rows:,} native CartPoles / the same by hand in torch"
        yield compared(work, native(rows), by_hand(rows), target)
    yield compared("Time a row, 10,240 rows / 1,024", native(10_240), native(1024), 1.1, scale=0.1)

    function = {"preprocess": ["auto", lambda x: x, Rescale(0, 1), Population(10)]}
    work = "1,024 native CartPoles with a function / without"
    yield compared(work, native(1024, **function), native(1024), None, rounds=10)
    yield from temporal_stages()
    yield from by_id()
    hopper = GymEnvironment("Hopper-v5", RegularEncoder(5), preprocess=Population(10, -3, 3))
    work = "Hopper, `Population(10, -3, 3)`, Regular, T=5"
    yield against_bare(work, hopper, gymnasium.make("Hopper-v5"), 1.3, steps=200)

    for name in (CARTPOLE, "LunarLander-v3", "minigrid:MiniGrid-Empty-5x5-v0"):
        plain = gymnasium.make(name)
        fit = partial(fit_stages, plain, steps=2000, progress=False)
        yield compared(
            f"`fit_stages` / its play, {name}", fit, partial(play, plain, 2000), 2, rounds=3
        )
        env = GymEnvironment(name, RegularEncoder(8), preprocess=fit())
        check = partial(diagnose, env, progress=False)
        yield compared(
            f"`diagnose` / its play, {name}", check, partial(play, env, 500), 2, rounds=5
        )
    env = GymEnvironment("ALE/Pong-v5", BernoulliEncoder(100))
    check = partial(diagnose, env, progress=False)
    yield compared(
        "`diagnose` / its play, Pong, T=100", check, partial(play, env, 500), 2, rounds=3
    )
