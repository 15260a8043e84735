"""Times bursts of the jobs that bench_release.py names, with the spikeenv of the current folder.

Two versions of one package need a process each. Only public names are used here.
"""

import itertools
import sys
import time
from functools import partial

import gymnasium
import numpy as np
import torch

import spikeenv
from spikeenv import encoders, temporal
from spikeenv.preprocess import Population

BREAKOUT, HISTORY = "ALE/Breakout-v5", {"history_length": 2, "delta": 2}
FIELDS = {"encoder": encoders.BernoulliEncoder(8), "preprocess": ["auto", Population(10)]}


def player(env):
    """Plays one step of a fixed game, and holds its result as a training loop would."""
    shape = (997, env.num_envs) if hasattr(env, "num_envs") else 997
    actions = itertools.cycle(np.random.default_rng(0).integers(2, size=shape))
    held = [env.reset(seed=0)]

    def step():
        held[0] = result = env.step(next(actions))
        if shape == 997 and (result[2] or result[3]):
            env.reset()

    for _ in range(110):  # past the checks of the first observations
        step()
    return step


def breakout(steps=100, **options):
    return player(spikeenv.GymEnvironment(BREAKOUT, encoders.PoissonEncoder(steps), **options))


def poles(env="CartPole-v1", rows=None, **options):
    return player(spikeenv.BatchedEnvironment(env, rows, **FIELDS | options))


def encoding(encoder):
    frames = np.random.default_rng(0).random((1, 84, 84), np.float32)
    return partial(encoder.encode, frames, [0])


JOBS = {
    "Breakout, history, Poisson, T=100": lambda: breakout(**HISTORY),
    "16 Breakouts in two workers": lambda: player(
        spikeenv.BatchedEnvironment(
            BREAKOUT, 16, encoders.PoissonEncoder(16), parallel=2, **HISTORY
        )
    ),
    "Poisson, one dense frame, T=100": lambda: encoding(encoders.PoissonEncoder(100)),
    "Poisson, one dense frame, T=8": lambda: encoding(encoders.PoissonEncoder(8)),
    "Regular, one dense frame, T=100": lambda: encoding(encoders.RegularEncoder(100)),
    "LIF, one dense frame, T=100": lambda: encoding(encoders.LIFEncoder(100)),
    "1,024 native CartPoles": lambda: poles(gymnasium.make_vec("CartPole-v1", 1024)),
    "One CartPole with fields": lambda: player(spikeenv.GymEnvironment("CartPole-v1", **FIELDS)),
    "256 CartPoles by id": lambda: poles(rows=256),
    "Breakout, gray84": lambda: breakout(8, preprocess="gray84"),
    "Breakout, gray84, EventCamera": lambda: breakout(
        8, preprocess="gray84", temporal=temporal.EventCamera()
    ),
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    current = None
    for line in sys.stdin:
        name, calls = line.rstrip().rsplit(" ", 1)
        if name != current:
            current, job = name, JOBS[name]()
            job()
        # Workers' time is not this process's.
        clock = time.perf_counter if "workers" in name else time.process_time
        began = clock()
        for _ in range(int(calls)):
            job()
        print((clock() - began) / int(calls), flush=True)
