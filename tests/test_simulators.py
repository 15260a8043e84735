"""The closed loop on the real Brian2. tests/test_docs.py runs the other simulators."""

import gc
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np

from tests import peers

ROOT = Path(__file__).parents[1]


class Watched(gymnasium.Wrapper):
    """Keeps the spikes that each action was chosen on, and the actions."""

    def __init__(self, env):
        super().__init__(env)
        self.windows, self.actions = [], []

    def reset(self, **arguments):
        self.spikes, info = self.env.reset(**arguments)
        return self.spikes, info

    def step(self, action):
        self.windows.append(self.spikes[0].numpy())
        self.actions.append(int(action))
        self.spikes, *rest = self.env.step(action)
        return self.spikes, *rest


def on_grid(monitor, steps):
    """A monitor's spikes as `(windows, T, neurons)`."""
    grid = np.zeros((steps * 20, len(monitor.source)))
    np.add.at(grid, (np.rint(monitor.t_[:] * 1000).astype(int), monitor.i[:]), 1)
    return grid.reshape(steps, 20, -1)


def check_closed_loop():
    peers.load("brian2")
    from examples import brian2_closed_loop as example

    def played(env, steps):
        env, network = Watched(env), example.make_network()
        gc.freeze()
        lengths = example.play(env, network, steps)
        assert np.array_equal(on_grid(network["senses_spikes"], steps), env.windows)
        rewards = on_grid(network["reward_spikes"], steps).sum((1, 2))
        assert rewards.tolist() == [0] + [2] * (steps - 1)
        votes = on_grid(network["motor_spikes"], steps).sum(1)
        assert np.array_equal(votes[range(steps), env.actions], votes.max(1))
        assert (votes[:, 0] != votes[:, 1]).mean() > 0.5
        assert (network["reflex"].w[:] > 0.6).any()
        return lengths

    assert played(example.make_env(), 45) == [45]
    # With left and right swapped the pole falls, and the clock runs on across the reset.
    swapped = gymnasium.wrappers.TransformAction(example.make_env(), lambda a: 1 - a, None)
    assert len(played(swapped, 15)) > 1


def test_brian2_balances_the_pole_on_one_clock():
    # In a process of its own: importing Brian2 takes over warnings and uncaught exceptions.
    program = f"import {__name__} as tests; tests.check_closed_loop()"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)
