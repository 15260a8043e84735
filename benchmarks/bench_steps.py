"""Whole env steps against the bare `gymnasium.make` step, and the time to the first spike."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

import ale_py
import gymnasium

from benchmarks.timing import Figure, duration, interleaved
from spikeenv import GymEnvironment
from spikeenv.encoders import PoissonEncoder, RegularEncoder
from spikeenv.preprocess import Population
from tests import peers

gymnasium.register_envs(ale_py)
BREAKOUT = "ALE/Breakout-v5"
HISTORY = {"history_length": 2, "delta": 2}


def against_bare(work, env, bare, at_most=None, steps=40, rounds=40) -> Figure:
    """Both play the very same games in alternating bursts. Resets are not timed."""
    bare.action_space.seed(0)
    actions = [[bare.action_space.sample() for _ in range(steps)] for _ in range(rounds)]
    players = [Player(env), Player(bare)]
    bursts = [[player.seconds_a_step(burst) for player in players] for burst in actions]
    ratio = statistics.median(ours / theirs for ours, theirs in bursts)
    ours, theirs = (duration(statistics.median(column)) for column in zip(*bursts, strict=True))
    return Figure(f"{work} / bare step", ratio, f"{ours} against {theirs}", at_most=at_most)


class Player:
    """Holds each result until the next has come, as a training loop does."""

    def __init__(self, env):
        self.env, self.result = env, env.reset(seed=0)

    def seconds_a_step(self, actions) -> float:
        seconds = 0.0
        for action in actions:
            start = time.perf_counter()
            self.result = self.env.step(action)
            seconds += time.perf_counter() - start
            if not hasattr(self.env, "num_envs") and any(self.result[2:-1]):
                self.env.reset()
        return seconds / len(actions)


def first_spike() -> Figure:
    programs = {
        "ours": f"""
import spikeenv
env = spikeenv.GymEnvironment("{BREAKOUT}", spikeenv.encoders.PoissonEncoder(100), **{HISTORY})
env.reset()
""",
        "bare": f"import torch, ale_py, gymnasium; gymnasium.make('{BREAKOUT}').reset()",
    }
    run = partial(subprocess.run, check=True, capture_output=True)
    work = {name: partial(run, [sys.executable, "-c", code]) for name, code in programs.items()}
    seconds = interleaved(work, rounds=5)
    return Figure(
        "Import to first spike / importing torch and making the bare env",
        seconds["ours"] / seconds["bare"],
        f"{duration(seconds['ours'])} against {duration(seconds['bare'])}",
        at_most=1.8,
    )


def figures() -> Iterator[Figure]:
    bare = gymnasium.make(BREAKOUT)
    env = GymEnvironment(BREAKOUT, PoissonEncoder(100), **HISTORY)
    yield against_bare("Breakout, history, Poisson, T=100", env, bare, 1.3, rounds=80)

    encoder = peers.load("bindsnet.encoding").PoissonEncoder(time=100)
    bindsnet = peers.bindsnet_environment("BreakoutDeterministic-v4", encoder=encoder, **HISTORY)
    deterministic = gymnasium.make(BREAKOUT, repeat_action_probability=0.0)
    yield against_bare("The same in BindsNET", bindsnet, deterministic, steps=10, rounds=15)

    for preset in ("binary", "bindsnet", "gray84", "crop84", "crop42", "rgb80", "ram", None):
        env = GymEnvironment(BREAKOUT, preprocess=preset)
        yield against_bare(f"Breakout, `{preset!r}`, no encoder", env, bare, 1.35)

    for encoder in (PoissonEncoder(8), RegularEncoder(8)):
        env = GymEnvironment("CartPole-v1", encoder, preprocess=["auto", Population(10)])
        work = f"CartPole, `Population(10)`, {type(encoder).__name__}, T=8"
        yield against_bare(work, env, gymnasium.make("CartPole-v1"), 4.5, steps=500)

    yield first_spike()
