"""A Brian2 network balances CartPole, in a closed loop on one running clock.

Each env step is a window of 20 ms, as long as a step of CartPole's physics. The env's spikes drive
two motor neurons, and the one that fires more picks the push. Reward arrives as a spike train, and
strengthens the synapses that were active just before it.

It shows the wiring. The reflex is built in, and is not learnt.
"""

import argparse
import gc

import brian2
import numpy as np
import torch
from brian2 import ms

import spikeenv
from spikeenv.encoders import RegularEncoder
from spikeenv.events import to_times
from spikeenv.preprocess import Rescale, SplitSign

WINDOW = 20  # ms, in steps of 1 ms
# The cart's place and speed, and the pole's angle and speed, that give a spike at every step.
FULL_SCALE = [2.4, 2.0, 0.05, 0.5]
LEFT, RIGHT = 0, 1


def make_env():
    """Inputs 0 to 3 fire for values to the right, and 4 to 7 for values to the left."""
    return spikeenv.GymEnvironment(
        "CartPole-v1",
        RegularEncoder(WINDOW),
        preprocess=[SplitSign(), Rescale(0, FULL_SCALE * 2)],
        carry=True,  # so that a slight tilt fires too, if seldom
    )


def make_network():
    """Its parts are found by name, as in `network["motor"]`."""
    brian2.prefs.codegen.target = "numpy"  # needs no compiler
    brian2.defaultclock.dt = 1 * ms
    senses = brian2.SpikeGeneratorGroup(8, [], [] * ms, name="senses")
    reward = brian2.SpikeGeneratorGroup(1, [], [] * ms, name="reward")
    leak = "dv/dt = -v / (50*ms) : 1"
    motor = brian2.NeuronGroup(2, leak, "exact", threshold="v > 1", reset="v = 0", name="motor")
    reflex = brian2.Synapses(
        senses,
        motor,
        "w : 1\ndactivity/dt = -activity / (40*ms) : 1 (clock-driven)",
        on_pre="v_post += w; activity += 1",
        method="exact",
        name="reflex",
    )
    reflex.connect(i=[2, 3, 6, 7], j=[RIGHT, RIGHT, LEFT, LEFT])  # push the way the pole falls
    reflex.w = 0.6
    dopamine = brian2.Synapses(reward, reflex, on_pre="w_post += 0.0002 * activity_post")
    dopamine.connect()
    monitors = [
        brian2.SpikeMonitor(group, name=f"{group.name}_spikes") for group in (senses, reward, motor)
    ]
    return brian2.Network(senses, reward, motor, reflex, dopamine, monitors)


def run_window(network, spikes, reward_spikes):
    """Feed one window of input and of reward, `(T, N)` each. Gives the motor spikes' counts."""
    for name, train in (("senses", spikes), ("reward", reward_spikes)):
        indices, times = to_times(train, "T", start_ms=network.t / ms)
        network[name].set_spikes(indices, times * ms)
    before = np.array(network["motor_spikes"].count)
    network.run(WINDOW * ms, namespace={})
    return network["motor_spikes"].count[:] - before


def play(env, network, steps, seed=0):
    """Gives the length of each episode. The clock runs on from one to the next."""
    reward_code, ties = RegularEncoder(WINDOW, max_prob=0.1), torch.Generator().manual_seed(seed)
    spikes, reward, lengths = env.reset(seed=seed)[0], 0.0, [0]
    for _ in range(steps):
        counts = run_window(network, spikes[0], reward_code([reward]))
        action = spikeenv.actions.greedy(counts[None], "T", seed=ties)
        spikes, reward, terminated, truncated, _ = env.step(action)
        lengths[-1] += 1
        if terminated or truncated:
            spikes = env.reset()[0]  # the last reward is still to be delivered
            network["motor"].v = 0
            lengths.append(0)
    return lengths


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    network = make_network()
    gc.freeze()  # Brian2 collects garbage at every run, which would go through all of torch
    with make_env() as env:
        lengths = play(env, network, arguments.steps, arguments.seed)
    gc.unfreeze()
    print(f"episode lengths {lengths}, in {network.t / ms:.0f} ms of the network's time")
    print(f"weights, from 0.6: {network['reflex'].w[:].round(3)}")


if __name__ == "__main__":
    main()
