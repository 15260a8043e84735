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
from spikeenv.encoders import _cpu

f32, i32, u32 = np.float32, np.int32, np.uint32
_TILE = 512  # neurons at a time, whose state stays in the cache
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
        counters = np.zeros((count, size), np.int32)
        return (counters, np.zeros((count, size))) if self.rule == "lif" else (counters,)

    def advance(self, values: Array, first: Array, keys: Array, state: tuple[Array, ...]) -> Array:
        """The planes `(B, planes, N)` of one window, for `values` `(B, N)`. Moves `state` on."""
        planes, bits = bit_planes(self.steps)
        values = values if self.gain == 1 else values * self.gain
        words = np.zeros((planes, *values.shape), i32)  # each time step shifts its spikes in
        if self.rule == "regular":
            _integrate(values, first, self.steps, words, f32(self.rate), *state)
        elif self.rule == "lif":
            constants = (self.decay, self.threshold, self.refractory)
            _leak(values, first, self.steps, words, *constants, *state)
        else:
            _toss(values, first, self.steps, words, keys, f32(self.rate), self.refractory, *state)
        if unused := planes * bits - self.steps:
            words[-1] <<= unused
        shares: Array = np.divide(words.swapaxes(0, 1), 2**bits - 1, dtype=f32, order="C")
        return shares


@kernel
def _integrate(
    values: Array, first: Array, steps: int, words: Array, rate: np.float32, remainders: Array
) -> None:
    for env in np.flatnonzero(first):
        remainders[env] = 0
    x, sums, charges = values.ravel(), remainders.ravel(), np.empty(values.size, i32)
    for i in range(len(x)):
        charge = i32(x[i] * rate * f32(2**30))
        charges[i] = min(i32(charge + (charge >> 23) + 2), i32(2**30)) if x[i] > 0 else i32(0)
    for t in range(steps):
        word = words[t // 8].ravel()
        for i in range(len(x)):
            total = u32(u32(sums[i]) + u32(charges[i]))
            word[i], sums[i] = u32(word[i] * 2) + u32(total >> u32(30)), total & u32(2**30 - 1)


@kernel
def _leak(
    values: Array,
    first: Array,
    steps: int,
    words: Array,
    decay: float,
    threshold: float,
    refractory: int,
    ages: Array,
    membranes: Array,
) -> None:
    """`ages` count the steps of charging, from below 0 in a refractory period.

    A constant input x charges a membrane to `x * (1 - decay**age)`. Within rounding of the
    threshold, that x is put to the encoder's own test, so that the two never differ.
    """
    for env in np.flatnonzero(first):
        ages[env], membranes[env] = 0, 0
    x, age, v, gain = values.ravel(), ages.ravel(), membranes.ravel(), 1 - decay
    close, sure = threshold * (1 - 3e-7), threshold * (1 + 3e-7)
    least, after_spike = np.nextafter(f32(threshold), f32(1)), i32(-refractory)
    for start in range(0, len(x), _TILE):
        tile = range(np.uint64(start), np.uint64(min(start + _TILE, len(x))))
        for t in range(steps):
            word, in_doubt = words[t // 8].ravel(), i32(0)
            for i in tile:
                now = v[i] * decay + (x[i] if age[i] >= 0 else f32(0)) * gain
                fired = now >= sure
                v[i] = 0.0 if fired | (now < _NEGLIGIBLE) else now
                age[i] = after_spike if fired else min(i32(age[i] + 1), i32(2**30))
                word[i], in_doubt = i32(word[i] * 2) + i32(fired), i32(in_doubt | i32(v[i] > close))
            for i in tile if in_doubt else range(np.uint64(0), np.uint64(0)):
                share = 1 - decay ** float(age[i]) if v[i] > close else 1.0
                if v[i] > close and f32(v[i] / share) >= max(f32(threshold / share), least):
                    v[i], age[i], word[i] = 0, after_spike, word[i] + 1


@kernel
def _toss(
    values: Array,
    first: Array,
    steps: int,
    words: Array,
    keys: Array,
    rate: np.float32,
    refractory: int,
    rests: Array,
) -> None:
    """The encoder's own rule and stream, but an episode's later windows begin from `rests`.

    numba's cache does not notice edits to `_cpu`. What is called there is the pinned stream.
    """
    size, law = values.shape[1], (rate, i32(refractory), i32(0))
    own, hazards = np.empty(size, i32), np.empty(size, i32)
    for env in range(len(values)):
        k0, k1 = _cpu._key_words(keys[env])
        for i in range(size):
            own[i] = i
        _cpu._neuron_words(own, size, k0, k1)
        before, is_first = _cpu._step_words(-1, k0, k1), first[env]
        for i in range(size):
            _, hazards[i], rest = _cpu._refractory_setup(values[env, i], own[i], before, 0, law)
            rests[env, i] = max(rest if is_first else rests[env, i], i32(0))
        for t in range(steps):
            shared, plane = _cpu._step_words(t, k0, k1), np.uint64(t // 8)
            for i in range(size):
                fired, rests[env, i] = _cpu._refractory_step(
                    own[i], hazards[i], rests[env, i], t, shared, law
                )
                words[plane, env, i] = i32(words[plane, env, i] * 2) + i32(fired)
