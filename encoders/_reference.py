"""The random stream and the rules in plain torch: the definition, and the path for any device.

The numba and Triton kernels equal this bit for bit. 32-bit words are held in int64 tensors.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from spikeenv.encoders._law import Law

_WORD = 2**32 - 1
_ONE = 2**24  # draws are integers below this


def _mix(h: Tensor) -> Tensor:
    """A bijection of 32-bit words, in which every input bit reaches every output bit.

    The constants are those of the widely used splitmix32.
    """
    h = h & _WORD
    h = (h ^ h >> 16) * 0x21F0AAAD & _WORD
    h = (h ^ h >> 15) * 0x735A2D97 & _WORD
    return h ^ h >> 15


def draws(keys: Tensor, steps: range, neurons: int) -> Iterator[Tensor]:
    """For each of `steps`, integers `(B, neurons)` uniform below 2**24, from `keys`, `(B,)`."""
    # Three Feistel rounds: different keys give different pairs of words.
    k0, k1 = keys[:, None] & _WORD, keys[:, None] >> 32
    k1 = k1 ^ _mix(k0 + 0x9E3779B9)
    k0 = k0 ^ _mix(k1 + 0x3C6EF372)
    k1 = k1 ^ _mix(k0 + 0xDAA66D2B)
    # Bijections again: no two neurons of a frame, and no two steps, get the same word.
    neuron_words = _mix(_mix(torch.arange(neurons, device=keys.device) ^ k0) + k1)
    for block in range(steps.start, steps.stop, 1024):
        times = torch.arange(block, min(block + 1024, steps.stop), device=keys.device)
        step_words = _mix(_mix(times + k1) ^ k0)
        # With a fixed last multiplier, words that differ only in high bits would stay related.
        multipliers = _mix(step_words + k1) | 1
        for word, multiplier in zip(step_words.T[..., None], multipliers.T[..., None], strict=True):
            h = (neuron_words ^ word) * 0x9E3779B1 & _WORD
            yield ((h ^ h >> 16) * multiplier & _WORD) >> 8


def _random(law: Law, x: Tensor, keys: Tensor, steps: range) -> Iterator[Tensor]:
    chance = (x * law.input_scale * _ONE).ceil().long()
    return (draw < chance for draw in draws(keys, steps, x.shape[1]))


def _refractory(law: Law, x: Tensor, keys: Tensor, steps: range) -> Iterator[Tensor]:
    chance, dead = (x * law.input_scale * _ONE).ceil().long(), law.pause_steps
    # A neuron is awake for 1 - p * dead of the time, and must make up for the rest then.
    hazard = chance * _ONE // torch.maximum(_ONE - chance * dead, chance)
    # The draw of step -1 puts a spike on each of the steps -1, ..., -dead with chance p.
    stream = draws(keys, range(-1, steps.stop), x.shape[1])
    ready = dead - next(stream) // chance.clamp(min=1)
    for t, draw in enumerate(stream):
        fired = (draw < hazard) & (ready <= t)
        ready = ready.masked_fill(fired, t + dead + 1)
        if t >= steps.start:
            yield fired


def _regular(law: Law, x: Tensor, keys: Tensor, steps: range) -> Iterator[Tensor]:
    charge = (x * law.input_scale * 2**30).long()
    # Rounded up by float32's error: 0.01 is stored a little low, and must still fire at step 100.
    charge = (charge + (charge >> 23) + 2).clamp(max=2**30)
    return ((t + 1) * charge >> 30 > t * charge >> 30 for t in steps)


def _phase(law: Law, x: Tensor, keys: Tensor, steps: range) -> Iterator[Tensor]:
    level = (x * law.input_scale).long().clamp(max=2**law.spread_steps - 1)
    return (level >> (law.spread_steps - 1 - t % law.spread_steps) & 1 == 1 for t in steps)


def _burst(law: Law, x: Tensor, keys: Tensor, steps: range) -> Iterator[Tensor]:
    interval = law.pause_steps + law.spread_steps - (x * law.spread_steps).long()
    end = (x * law.input_scale).ceil().long() * interval
    return ((t % interval == 0) & (t < end) for t in steps)


def _delay(law: Law, x: Tensor, keys: Tensor, steps: range) -> Iterator[Tensor]:
    delay = x.long()
    interval = delay.clamp(min=1) + law.pause_steps
    return (t % interval == delay - 1 for t in steps)


_RULES = {
    "random": _random,
    "refractory": _refractory,
    "regular": _regular,
    "phase": _phase,
    "burst": _burst,
    "delay": _delay,
}


def write(law: Law, values: Tensor, keys: Tensor, steps: range, out: Tensor) -> None:
    """Fill `out`, `(B, len(steps), N)`, from float32 `values`, `(B, N)`, and `keys`, `(B,)`."""
    for row, fired in enumerate(_RULES[law.rule](law, values, keys, steps)):
        out[:, row] = fired
