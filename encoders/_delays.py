"""Turns values into delays: the steps up to and including the first spike, or 0 for never.

`rows` and the results are float32, `(B, N)`. Each function has a torch form for devices, and a
kernel that equals it for the host. Curves with a logarithm are looked up in a table built by
multiplication, because maths libraries differ in a logarithm's last bit.
"""

import decimal
import functools
from typing import Any

import numpy as np
import torch

from spikeenv._core.jit import kernel
from spikeenv.encoders._inputs import Array, ArrayOrTensor

f32, u64 = np.float32, np.uint64
_SORTED_AT_ONCE = 2**13  # values; bounds the temporary array of a batch


def linear(rows: ArrayOrTensor, steps: int) -> ArrayOrTensor:
    """From 1 for input 1, evenly up to `steps` for the faintest."""
    if isinstance(rows, torch.Tensor):
        return (_round_half_to_even((1 - rows) * (steps - 1)) + 1) * (rows > 0)
    delays = np.empty_like(rows)
    _linear(rows.ravel(), steps, delays.ravel())
    return delays


def _round_half_to_even(values: torch.Tensor) -> torch.Tensor:
    """As `np.rint`. Up to torch 2.8, `round` on mps takes halves away from zero instead."""
    whole = values.floor()
    rest = values - whole
    return whole + ((rest > 0.5) | ((rest == 0.5) & (whole % 2 == 1)))


@kernel
def _linear(values: Any, steps: int, delays: Any) -> None:
    for i in range(len(values)):
        delay = np.rint((f32(1) - values[i]) * f32(steps - 1)) + f32(1)
        delays[i] = delay if values[i] > f32(0) else f32(0)


def from_table(rows: ArrayOrTensor, table: Array) -> ArrayOrTensor:
    """1 for a value that reaches all of the rising `table`, and 1 more for each entry it misses."""
    if isinstance(rows, torch.Tensor):
        reached = torch.searchsorted(_kept_on(rows.device, table.tobytes()), rows, right=True)
        return ((len(table) + 1 - reached) * ((reached > 0) & (rows > 0))).float()
    delays = np.empty_like(rows)
    _from_table(rows.ravel(), table, delays.ravel())
    return delays


@functools.lru_cache(maxsize=32)
def _kept_on(device: torch.device, table: bytes) -> torch.Tensor:
    """Uploaded once, so that later calls send only frames and keys."""
    return torch.from_numpy(np.frombuffer(table, f32).copy()).to(device)


@kernel
def _from_table(values: Any, table: Any, delays: Any) -> None:
    # Bisects many values in step: one at a time, each probe would wait for the one before.
    reached = np.empty(256, u64)
    for first in range(0, len(values), len(reached)):
        block, size = values[first : first + len(reached)], u64(len(table))
        reached[:] = 0
        while size > 1:
            half = size >> u64(1)
            for i in range(len(block)):
                reached[i] += half * u64(table[reached[i] + half] <= block[i])
            size -= half
        for i in range(len(block)):
            # The least entry can read as 0, after torch.set_flush_denormal(True).
            fires = (block[i] >= table[0]) & (block[i] > 0)
            delays[u64(first + i)] = (len(table) - np.int64(reached[i])) * fires


def by_rank(rows: ArrayOrTensor, steps: int) -> ArrayOrTensor:
    """1 + floor(k * steps / D) for the value with k greater ones among a row's D distinct ones."""
    if isinstance(rows, torch.Tensor):
        ordered, places = rows.sort(descending=True)
        lit = ordered > 0
        is_new = lit & (ordered.diff(prepend=ordered[:, :1] + 1) != 0)
        rank, distinct = is_new.cumsum(1) - 1, is_new.sum(1, keepdim=True).clamp(min=1)
        in_order = ((rank * steps // distinct + 1) * lit).float()
        return torch.empty_like(rows).scatter_(1, places, in_order)
    delays, chunk = np.zeros(rows.shape, f32), max(1, _SORTED_AT_ONCE // rows.shape[1])
    for first in range(0, len(rows), chunk):
        # Non-negative floats sort as their bits do, and NumPy sorts faster than it argsorts.
        pairs = _pair_with_places(rows[first : first + chunk].view(np.uint32))
        pairs.sort()
        _by_rank(pairs, steps, delays[first : first + chunk])
    return delays


@kernel
def _pair_with_places(bits: Any) -> Any:
    """uint64 with a value's bits above and its place below; 0 for a zero of either sign."""
    pairs = np.empty(bits.shape, u64)
    for row in range(len(bits)):
        for i in range(bits.shape[1]):
            magnitude = u64(bits[row, i]) & u64(2**31 - 1)
            pairs[row, i] = magnitude << u64(32) | u64(i) if magnitude else u64(0)
    return pairs


@kernel
def _by_rank(pairs: Any, steps: int, delays: Any) -> None:
    for row in range(len(pairs)):
        rising = pairs[row]
        distinct = u64(rising[0] != 0)
        for i in range(len(rising) - 1):
            distinct += u64(rising[i] >> u64(32) != rising[i + 1] >> u64(32))
        rank, previous = distinct, u64(0)
        for pair in rising:
            if pair:
                rank -= u64(pair >> u64(32) != previous)
                previous = pair >> u64(32)
                delays[row, np.uint32(pair)] = np.int32(rank * u64(steps) // distinct) + 1


def decay(steps: float) -> float:
    """exp(-steps), the same on every machine."""
    return float(decimal.Context(prec=30, traps=[]).exp(decimal.Decimal(-steps)))


def powers(base: float, count: int) -> Array:
    """base ** 1, ..., base ** count, `(count,)`, by multiplication alone."""
    return np.cumprod(np.full(count, base))


def as_table(least_inputs: Array, above: float = 0.0) -> Array:
    """A table for `from_table`, from the least inputs that fire within 1, 2, ..., T steps.

    An input that is not `above` the given value never fires.
    """
    lowest = np.nextafter(np.float32(above), np.float32(1))
    return np.clip(least_inputs[::-1], float(lowest), 2).astype(np.float32)
