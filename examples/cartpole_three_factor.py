"""Sixteen spiking neurons learn CartPole online, by a three-factor rule.

Two motor neurons inhibit each other, and the one that fires more picks the push. The firing rate
of the other fourteen, the critic, stands for the reward to come. All synapses start at 0, and
follow one rule after each env step:

    weight += LEARNING_RATE * td_error * trace
    trace = TRACE_DECAY * trace + presynaptic rate * postsynaptic rate

The TD error is one number, broadcast to all. There is no backpropagation, batch or replay.
"""

import argparse

import numpy as np

import spikeenv
from spikeenv.encoders import RegularEncoder
from spikeenv.preprocess import Population, Rescale

WINDOW = 20  # ms, in steps of 1 ms: as long as a step of CartPole's physics
LIMITS = np.array([2.4, 2.0, 0.21, 2.0])  # the cart's place and speed, the pole's angle and speed
FIELDS = 4  # for each of these
MOTOR, CRITIC = slice(0, 2), slice(2, None)
# A steady current for each neuron. The critic's makes untried states look good.
BIAS = np.array([0.25] * 2 + [0.55] * 14)
MEMBRANE_DECAY, NOISE = 0.95, 0.1  # each ms; the noise makes the motor neurons explore
DISCOUNT, TRACE_DECAY, LEARNING_RATE = 0.98, 0.8, 0.07  # each env step
MAX_WEIGHT = 0.1  # unbounded Hebbian weights drift, and the skill is lost again


def joint_fields(fields):
    """One input for each combination of fields, since the danger of a tilt depends on the speed."""
    return np.einsum("i,j,k,l->ijkl", *fields.reshape(4, FIELDS)).ravel()


def make_env():
    stages = [Rescale(-LIMITS, LIMITS), Population(FIELDS, sigma=0.2), joint_fields]
    return spikeenv.SpikeObservation("CartPole-v1", RegularEncoder(WINDOW), preprocess=stages)


class Network:
    """One layer of leaky integrate-and-fire neurons, with a threshold of 1."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.weights = np.zeros((FIELDS**4, len(BIAS)))
        self.rest()

    def rest(self):
        self.membranes, self.traces = np.zeros(len(BIAS)), np.zeros_like(self.weights)

    def run(self, inputs):
        """Input spikes `(T, inputs)` to the neurons' spikes `(T, neurons)`."""
        currents = inputs @ self.weights + self.rng.normal(BIAS, NOISE, (WINDOW, len(BIAS)))
        spikes = np.zeros_like(currents)
        for current, fired in zip(currents, spikes, strict=True):
            self.membranes = MEMBRANE_DECAY * self.membranes + current
            fired[:] = self.membranes >= 1
            self.membranes -= fired
            self.membranes[MOTOR] -= fired[MOTOR][::-1]  # each inhibits the other
        return spikes

    def read(self, spikes):
        """The action, and the value: about 1 if the pole will stay up, and 0 once it is down."""
        left, right = spikes[:, MOTOR].sum(0)
        action = self.rng.integers(2) if left == right else right > left
        return int(action), 2 * spikes[:, CRITIC].mean() - 0.1

    def mark(self, inputs, spikes):
        """The two local factors: a synapse becomes eligible when both of its neurons fire."""
        self.traces = TRACE_DECAY * self.traces + np.outer(inputs.mean(0), spikes.mean(0))

    def reinforce(self, td_error):
        """The third factor."""
        self.weights += LEARNING_RATE * td_error * self.traces
        self.weights.clip(-MAX_WEIGHT, MAX_WEIGHT, out=self.weights)


def play(env, network, seed=None):
    """Learns through one game, and gives its score."""
    network.rest()
    inputs, _ = env.reset(seed=seed)
    spikes = network.run(inputs)
    action, value = network.read(spikes)
    score, terminated, truncated = 0, False, False
    while not (terminated or truncated):
        network.mark(inputs, spikes)
        inputs, reward, terminated, truncated, _ = env.step(action)
        spikes = network.run(inputs)
        action, next_value = network.read(spikes)
        future = 0 if terminated else next_value  # the time limit is no failure
        network.reinforce((1 - DISCOUNT) * reward + DISCOUNT * future - value)
        value, score = next_value, score + reward
    return score


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--games", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    network, scores, goals = Network(arguments.seed), [], [195, 400, 500]
    with make_env() as env:
        for game in range(1, arguments.games + 1):
            scores.append(play(env, network, arguments.seed if game == 1 else None))
            mean = np.mean(scores[-100:])
            print(f"game {game}: {scores[-1]:.0f}, mean of the last {min(game, 100)}: {mean:.1f}")
            while game >= 100 and goals and mean >= goals[0]:
                print(f"reached a mean of {goals.pop(0)} over 100 games")


if __name__ == "__main__":
    main()
