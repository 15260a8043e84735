"""The numba kernels. `_reference` is the readable form of the same arithmetic.

A kernel and all that it calls stay in one file: numba's cache does not notice edits to others.

A rule is two scalar functions. `setup` turns a neuron's value into three int32 registers, and
`step` reads them and returns (fired, the new third register). `_kernel_for` puts the loops around
them, and gives `step` the `words` that `shared` works out once a time step for all neurons.
numba widens every result to 64 bits: the casts back to 32 are what lets the loops use SIMD.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from spikeenv._core.jit import kernel

f32, i32, u32, i64, index = np.float32, np.int32, np.uint32, np.int64, np.uint64
_inlined: Callable[[Callable[..., Any]], Callable[..., Any]] = register_jitable(
    forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)

_LINE = ir.VectorType(ir.IntType(64), 8)
_SPARSE = 40  # with under one value in this many lit, it pays to zero the output and skip the rest
# Zeroing this much output through the caches would evict the emulator, and slow its next step.
_STREAMED_BYTES = 2**20
# Dense output is staged before it is streamed, which pays only where the caches cannot hold it.
_STREAMED_DENSE_BYTES = 2**24
_STAGED = 256  # values at a time: few enough that the next are computed while these drain
_LEAST_STREAMED_RUN = 1024  # values; the ragged ends of a run go through the caches


@_inlined
def _mix(word: Any) -> Any:
    h = u32(word)
    h = u32(u32(h ^ (h >> u32(16))) * u32(0x21F0AAAD))
    h = u32(u32(h ^ (h >> u32(15))) * u32(0x735A2D97))
    return u32(h ^ (h >> u32(15)))


@_inlined
def _key_words(key: Any) -> Any:
    low, high = u32(key), u32(key >> 32)
    high = u32(high ^ _mix(low + u32(0x9E3779B9)))
    low = u32(low ^ _mix(high + u32(0x3C6EF372)))
    return low, u32(high ^ _mix(low + u32(0xDAA66D2B)))


@_inlined
def _neuron_words(words: Any, count: int, k0: Any, k1: Any) -> None:
    """Replace the first `count` neuron numbers in `words` by their words."""
    # As one loop, LLVM would do this in 64-bit lanes, at a third of the speed.
    for i in range(index(count)):
        words[i] ^= k0
    for i in range(index(count)):
        words[i] = _mix(words[i]) + k1
    for i in range(index(count)):
        words[i] = _mix(words[i])


@_inlined
def _step_words(t: Any, k0: Any, k1: Any) -> Any:
    word = _mix(_mix(u32(t) + k1) ^ k0)
    return word, u32(_mix(word + k1) | u32(1))


@_inlined
def _draw(neuron_word: Any, step_words: Any) -> Any:
    h = u32(u32(u32(neuron_word) ^ step_words[0]) * u32(0x9E3779B1))
    return i32(u32(u32(h ^ (h >> u32(16))) * step_words[1]) >> u32(8))


@_inlined
def _stream_words(t: int, k0: Any, k1: Any, law: Any) -> Any:
    return _step_words(t, k0, k1)


@_inlined
def _random_setup(x: Any, word: Any, before: Any, start: int, law: Any) -> Any:
    return i32(word), i32(np.ceil(x * law[0] * f32(2**24))), i32(0)


@_inlined
def _random_step(word: Any, threshold: Any, unused: Any, t: Any, words: Any, law: Any) -> Any:
    return _draw(word, words) < threshold, unused


@_inlined
def _refractory_setup(x: Any, word: Any, before: Any, start: int, law: Any) -> Any:
    # SIMD has no integer division; in float64 these quotients truncate to the same integers.
    chance, dead = np.float64(np.ceil(x * law[0] * f32(2**24))), np.float64(law[1])
    hazard = i32(chance * 2.0**24 / max(2.0**24 - chance * dead, chance))
    age = i32(np.float64(_draw(word, before)) / max(chance, 1.0))
    return i32(word), hazard, i32(law[1] - age)


@_inlined
def _refractory_step(word: Any, hazard: Any, rest: Any, t: Any, words: Any, law: Any) -> Any:
    fired = (_draw(word, words) < hazard) & (rest <= i32(0))
    return fired, law[1] if fired else i32(rest - 1)


@_inlined
def _regular_setup(x: Any, word: Any, before: Any, start: int, law: Any) -> Any:
    charge = i32(x * law[0] * f32(2**30))
    return min(i32(charge + (charge >> 23) + 2), i32(2**30)), i32(0), i32(0)


@_inlined
def _regular_step(charge: Any, _: Any, unused: Any, t: Any, words: Any, law: Any) -> Any:
    return i32(i32(i32(charge * t) & (2**30 - 1)) + charge) >= i32(2**30), unused


@_inlined
def _phase_setup(x: Any, word: Any, before: Any, start: int, law: Any) -> Any:
    return min(i32(x * law[0]), i32(i32(law[0]) - 1)), i32(0), i32(0)


@_inlined
def _phase_bit(t: int, k0: Any, k1: Any, law: Any) -> Any:
    # Not in `_phase_step`, where LLVM may divide once a neuron and give up SIMD.
    return i32(1 << (law[2] - 1 - t % law[2]))


@_inlined
def _phase_step(level: Any, _: Any, unused: Any, t: Any, bit: Any, law: Any) -> Any:
    return i32(level & bit) != i32(0), unused


@_inlined
def _first_due(first: Any, interval: Any, start: int) -> Any:
    """The earliest of first, first + interval, ... that is not before `start`."""
    passed = i32(np.ceil(np.float64(max(i32(start - first), i32(0))) / np.float64(interval)))
    return i32(first + passed * interval)


@_inlined
def _burst_setup(x: Any, word: Any, before: Any, start: int, law: Any) -> Any:
    interval = i32(law[1] + law[2] - i32(x * f32(law[2])))
    end = i32(i32(np.ceil(x * law[0])) * interval)
    return interval, end, _first_due(0, interval, start)


@_inlined
def _delay_setup(x: Any, word: Any, before: Any, start: int, law: Any) -> Any:
    interval = i32(max(i32(x), i32(1)) + law[1])
    return interval, i32(2**30 if x > 0 else 0), _first_due(i32(i32(x) - 1), interval, start)


@_inlined
def _clock_step(interval: Any, end: Any, due: Any, t: Any, words: Any, law: Any) -> Any:
    fired = (due == t) & (t < end)
    return fired, i32(due + (interval if fired else i32(0)))


@_inlined
def _within_unit_range(values: Any, first: int, last: int) -> Any:
    within = True
    for i in range(index(first), index(last)):
        within &= (values[i] >= f32(0)) & (values[i] <= f32(1))
    return within


@_inlined
def _count_lit(values: Any, first: int, last: int) -> Any:
    lit = i32(0)
    for i in range(index(first), index(last)):
        lit = i32(lit + i32(values[i] != f32(0)))
    return lit


@_inlined
def _gather_lit(values: Any, first: int, last: int, places: Any) -> Any:
    """Fill `places` with lit values' offsets from `first`. Returns their count and the end."""
    count, at = 0, first
    while at < last and count + min(32, last - at) <= len(places):
        end = min(at + 32, last)
        if end < at + 32 or _count_lit(values, at, at + 32):
            for i in range(at, end):
                places[index(count)] = i - first
                count += values[index(i)] != 0
        at = end
    return count, at


def _store_past_caches(builder: Any, line: Any, address: Any) -> None:
    store = builder.store(line, builder.inttoptr(address, _LINE.as_pointer()), 64)
    store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))


def _zero_line(context: Any, address: Any) -> Any:
    """Zero the 64 bytes at an aligned address without bringing them into the caches."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _store_past_caches(builder, _LINE(None), arguments[0])

    return types.void(types.intp), generate


def _copy_line(context: Any, address: Any, source: Any) -> Any:
    """The same with the 64 bytes at `source`, which need not be aligned."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = builder.load(builder.inttoptr(arguments[1], _LINE.as_pointer()), align=1)
        _store_past_caches(builder, line, arguments[0])

    return types.void(types.intp, types.intp), generate


def _fence(context: Any) -> Any:
    """Streamed stores are unordered; this puts them before all later ones."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


zero_line, copy_line, fence = intrinsic(_zero_line), intrinsic(_copy_line), intrinsic(_fence)


@_inlined
def _address(array: Any, at: Any) -> Any:
    return i64(array.ctypes.data) + i64(at) * array.itemsize


@_inlined
def _aligned_middle(out: Any, at: Any, count: int, block: int) -> Any:
    """Offsets from `at` that start on a cache line and hold as many whole `block`s as fit."""
    head = min(-_address(out, at) % 64 // out.itemsize, count)
    return head, head + (count - head) // block * block


@_inlined
def _zero(out: Any, first: int, width: int, rows: int, stride: int) -> None:
    if width == stride:  # one long run is faster than many
        width, rows = width * rows, 1
    for row in range(rows):
        base, head, tail = first + row * stride, width, width
        if out.nbytes >= _STREAMED_BYTES and width >= _LEAST_STREAMED_RUN:
            head, tail = _aligned_middle(out, base, width, 64 // out.itemsize)
            for address in range(_address(out, base + head), _address(out, base + tail), 64):
                zero_line(address)
        for i in range(index(base), index(base + head)):
            out[i] = 0
        for i in range(index(base + tail), index(base + width)):
            out[i] = 0
    fence()


def _kernel_for(
    rule: str, setup: Any, step: Any, shared: Any = _stream_words
) -> Callable[..., bool]:
    """The kernel for one rule."""
    random = rule in ("random", "refractory")
    replays = rule == "refractory"  # its state at `start` is known only by running from step 0
    checks = rule != "delay"  # whose values are not intensities

    def write(
        first: int,
        last: int,
        values: Any,
        keys: Any,
        out: Any,
        one: int,
        time_first: bool,
        start: int,
        length: int,
        input_scale: float,
        pause_steps: int,
        spread_steps: int,
    ) -> bool:
        """Write the spikes of `values[first:last]`, for flat `values` (B, N) and `out`.

        Gives up and returns False at an intensity outside [0, 1].
        """
        law = (f32(input_scale), i32(pause_steps), i32(spread_steps))
        high, low = out.dtype.type(one), out.dtype.type(0)
        neurons = len(values) // len(keys)
        stride = len(values) if time_first else neurons
        # Neurons are done a tile at a time. Wide tiles write longer runs of memory, which is
        # faster, but their registers must stay small beside the output.
        tile = min(neurons, 8192, max(1024, 32 * length * out.itemsize))
        registers = np.empty((4, tile), np.int32)
        a, b, c, places = registers[0], registers[1], registers[2], registers[3]
        x, staged = np.empty(len(a), np.float32), np.empty(_STAGED, out.dtype)

        for frame in range(first // neurons, (last - 1) // neurons + 1):
            k0, k1 = _key_words(keys[frame])
            before = _step_words(-1, k0, k1)
            origin = frame * neurons
            at, end = max(first, origin), min(last, origin + neurons)
            if checks and not _within_unit_range(values, at, end):
                return False
            shift = 0 if time_first else origin * (length - 1)  # from a value to its first output
            sparse = i64(_count_lit(values, at, end)) * _SPARSE < end - at
            if sparse:
                _zero(out, shift + at, end - at, length, stride)

            while at < end:
                if sparse:
                    count, after = _gather_lit(values, at, end, places)
                    for i in range(index(count)):
                        a[i], x[i] = at - origin + places[i], values[index(at + places[i])]
                else:
                    count, after = min(tile, end - at), min(at + tile, end)
                    for i in range(index(count)):
                        a[i], x[i] = i32(at - origin) + i32(i), values[index(at) + i]
                if random:
                    _neuron_words(a, count, k0, k1)
                for i in range(index(count)):
                    a[i], b[i], c[i] = setup(x[i], a[i], before, start, law)

                if replays:
                    for t in range(start):
                        words = shared(t, k0, k1, law)
                        for i in range(index(count)):
                            c[i] = step(a[i], b[i], c[i], i32(t), words, law)[1]
                for t in range(start, start + length):
                    words = shared(t, k0, k1, law)
                    base = index(shift + at + (t - start) * stride)
                    if sparse:
                        for i in range(index(count)):
                            fired, c[i] = step(a[i], b[i], c[i], i32(t), words, law)
                            if fired:
                                out[base + index(places[i])] = high
                        continue
                    head, tail = count, count
                    if out.nbytes >= _STREAMED_DENSE_BYTES and count >= _LEAST_STREAMED_RUN:
                        head, tail = _aligned_middle(out, base, count, _STAGED)
                    for begin, stop in ((0, head), (tail, count)):
                        for i in range(index(begin), index(stop)):
                            fired, c[i] = step(a[i], b[i], c[i], i32(t), words, law)
                            out[base + i] = high if fired else low
                    for begin in range(head, tail, _STAGED):
                        for j in range(index(_STAGED)):
                            n = index(begin) + j
                            fired, c[n] = step(a[n], b[n], c[n], i32(t), words, law)
                            staged[j] = high if fired else low
                        target = _address(out, base + index(begin))
                        for byte in range(0, _STAGED * out.itemsize, 64):
                            copy_line(target + byte, _address(staged, 0) + byte)
                at = after
        fence()
        return True

    write.__qualname__ = f"write_{rule}"  # gives each rule cache files of its own
    return kernel(write)


KERNELS = {
    "random": _kernel_for("random", _random_setup, _random_step),
    "refractory": _kernel_for("refractory", _refractory_setup, _refractory_step),
    "regular": _kernel_for("regular", _regular_setup, _regular_step),
    "phase": _kernel_for("phase", _phase_setup, _phase_step, _phase_bit),
    "burst": _kernel_for("burst", _burst_setup, _clock_step),
    "delay": _kernel_for("delay", _delay_setup, _clock_step),
}


@kernel
def write_uniform(keys: Any, start: int, out: Any) -> None:
    """Fill `out`, float32 (B, T, N), with the stream from step `start` on."""
    words = np.empty(out.shape[2], np.uint32)
    for frame in range(len(keys)):
        k0, k1 = _key_words(keys[frame])
        for i in range(len(words)):
            words[i] = i
        _neuron_words(words, len(words), k0, k1)
        for row in range(out.shape[1]):
            step_words = _step_words(start + row, k0, k1)
            for i in range(len(words)):
                out[frame, row, i] = f32(_draw(words[i], step_words)) * f32(2**-24)


@kernel
def all_within_unit_range(values: Any) -> bool:
    """Whether all of the flat `values` lie in [0, 1], which NaN does not."""
    return bool(_within_unit_range(values, 0, len(values)))
