"""Input neurons that live on from one observation to the next: the last stage under `carry`.

An encoder holds no state, so these run before it and put their spikes into the frame, as bits:

    time step   0 1 2 3 4 5 6 7 | 8 9
    spikes      1 0 0 1 0 0 1 0 | 0 1
    planes      0b10010010/255  | 0b01000000/255      (T up to 8: one plane, over 2**T - 1)

Each rule does its encoder's own arithmetic, so a constant input gives the very same spikes.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from spikeenv._core.aliases import Array
from spikeenv._core.jit import kernel
from spikeenv.encoders._cpu import write_uniform

f32, i32 = np.float32, np.int32
_NEGLIGIBLE = 1e-30  # far above the numbers whose arithmetic is slow


def bit_planes(steps: int) -> tuple[int, int]:
    """The number of planes that hold a window, and the time steps in each."""
    return math.ceil(steps / 8), min(steps, 8)


@dataclass(frozen=True)
class InputNeurons:
    """The neurons of an encoder over `steps` time steps. Their input is first scaled by `gain`.

    Attributes:
        rate: The spikes a time step for an input of 1, under "regular" and "poisson".
        decay, threshold: The share of the membrane that a step leaves, and its limit, under "lif".
        refractory: The refractory period, in time steps.
    """

    rule: Literal["regular", "poisson", "lif"]
    steps: int
    gain: float = 1.0
    rate: float = 1.0
    decay: float = 0.0
    threshold: float = 0.0
    refractory: int = 0

    def new_state(self, count: int, size: int) -> tuple[Array, ...]:
        """Room for `size` neurons in each of `count` envs."""
        membranes = np.zeros((2 if self.rule == "lif" else 0, count, size))
        return np.zeros((count, size), np.int32), *membranes

    def advance(self, values: Array, first: Array, keys: Array, state: tuple[Array, ...]) -> Array:
        """The planes `(B, planes, N)` of one window, for `values` `(B, N)`. Moves `state` on."""
        planes, bits = bit_planes(self.steps)
        values = values if self.gain == 1 else values * self.gain
        out = np.empty((len(values), planes, values.shape[1]), np.float32)
        window = (values, first, self.steps, bits, out)
        if self.rule == "regular":
            _integrate(*window, f32(self.rate), *state)
        elif self.rule == "lif":
            _leak(*window, self.decay, self.threshold, self.refractory, *state)
        else:
            draws = np.empty((len(values), 1 + self.steps, values.shape[1]), np.float32)
            write_uniform(keys, -1, draws)
            _draw(*window, draws, f32(self.rate), self.refractory, *state)
        return out


@kernel
def _store(words: Array, t: int, steps: int, bits: int, out: Array, env: int) -> None:
    """After time step `t`, move the spikes in `words` to their plane if it is full or the last."""
    if t % bits == bits - 1 or t == steps - 1:
        unused, plane = i32(bits - 1 - t % bits), t // bits
        for i in range(len(words)):
            out[env, plane, i], words[i] = f32(i32(words[i] << unused)) / f32(2**bits - 1), 0


@kernel
def _integrate(
    values: Array, first: Array, steps: int, bits: int, out: Array, rate: float, remainders: Array
) -> None:
    size = values.shape[1]
    words, charges, sums = np.zeros(size, i32), np.empty(size, i32), np.empty(size, i32)
    for env in range(len(values)):
        kept = i32(not first[env])
        for i in range(size):
            charge = i32(values[env, i] * rate * f32(2**30))
            rounded_up = min(i32(charge + (charge >> 23) + 2), i32(2**30))
            charges[i] = rounded_up if values[env, i] > 0 else i32(0)
            sums[i] = remainders[env, i] * kept
        for t in range(steps):
            for i in range(size):
                total = i32(sums[i] + charges[i])
                words[i], sums[i] = i32(words[i] * 2) + (total >> 30), total & (2**30 - 1)
            _store(words, t, steps, bits, out, env)
        for i in range(size):
            remainders[env, i] = sums[i]


@kernel
def _leak(
    values: Array,
    first: Array,
    steps: int,
    bits: int,
    out: Array,
    decay: float,
    threshold: float,
    refractory: int,
    rests: Array,
    means: Array,
    lacks: Array,
) -> None:
    """The membrane is `mean * (1 - lack)`: the weighted mean of the input since the last spike,
    times how far it has charged. A constant input is its own mean, with no rounding."""
    size, least = values.shape[1], np.float64(np.nextafter(f32(threshold), f32(1)))
    words = np.zeros(size, i32)
    for env in range(len(values)):
        x, rest, mean, lack = values[env], rests[env], means[env], lacks[env]
        for i in range(size):
            if first[env] or mean[i] < _NEGLIGIBLE:
                mean[i] = 0
            if first[env]:
                rest[i], lack[i] = 0, 1
        for t in range(steps):
            for i in range(size):
                left = max(lack[i] * decay, _NEGLIGIBLE)
                inverse = 1 / (1 - left)
                weight = 1.0 if lack[i] == 1 else (1 - decay) * inverse
                now = mean[i] + (x[i] - mean[i]) * weight
                is_awake = rest[i] == 0
                fired = is_awake & (now >= max(np.float64(f32(threshold * inverse)), least))
                charges = is_awake & (not fired)
                mean[i], lack[i] = now if charges else 0.0, left if charges else 1.0
                rest[i] = refractory if fired else max(rest[i] - 1, 0)
                words[i] = words[i] * 2 + fired
            _store(words, t, steps, bits, out, env)


@kernel
def _draw(
    values: Array,
    first: Array,
    steps: int,
    bits: int,
    out: Array,
    draws: Array,
    rate: float,
    refractory: int,
    rests: Array,
) -> None:
    """`draws`, `(B, 1 + T, N)`, begin with one that sets where an episode finds each neuron."""
    size = values.shape[1]
    words, hazards = np.zeros(size, i32), np.empty(size, f32)
    for env in range(len(values)):
        rest = rests[env]
        for i in range(size):
            chance = np.float64(np.ceil(values[env, i] * rate * f32(2**24)))
            # A neuron is awake for 1 - p * refractory of the time, and makes up for the rest then.
            hazard = i32(chance * 2.0**24 / max(2.0**24 - chance * refractory, chance))
            hazards[i] = f32(hazard) * f32(2**-24)
            if first[env]:
                rest[i] = max(refractory - i32(draws[env, 0, i] * 2.0**24 / max(chance, 1.0)), 0)
        for t in range(steps):
            for i in range(size):
                fired = (draws[env, 1 + t, i] < hazards[i]) & (rest[i] == 0)
                rest[i] = i32(refractory) if fired else max(i32(rest[i] - 1), i32(0))
                words[i] = i32(words[i] * 2) + i32(fired)
            _store(words, t, steps, bits, out, env)
