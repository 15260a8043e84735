"""The fused CUDA kernel: frames and keys in, spikes out. `_reference` is its readable form."""

# Triton reads annotations as its own types, so its functions carry none of ours.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, allow-untyped-decorators

import numpy as np
import torch
import triton
import triton.language as tl

from spikeenv.encoders._law import Law

BLOCK = 1024  # neurons to a program, which keeps them in registers through all time steps


@triton.jit
def _times(word, factor: tl.constexpr):
    return word * tl.full((), factor, tl.uint32)


@triton.jit
def _mix(h):
    h = _times(h ^ (h >> 16), 0x21F0AAAD)
    h = _times(h ^ (h >> 15), 0x735A2D97)
    return h ^ (h >> 15)


@triton.jit
def _key_words(key):
    k0, k1 = key.to(tl.uint32), (key >> 32).to(tl.uint32)
    k1 = k1 ^ _mix(k0 + tl.full((), 0x9E3779B9, tl.uint32))
    k0 = k0 ^ _mix(k1 + tl.full((), 0x3C6EF372, tl.uint32))
    return k0, k1 ^ _mix(k0 + tl.full((), 0xDAA66D2B, tl.uint32))


@triton.jit
def _draw(neuron_words, t, k0, k1):
    step_word = _mix(_mix(t.to(tl.uint32) + k1) ^ k0)
    h = _times(neuron_words ^ step_word, 0x9E3779B1)
    return (((h ^ (h >> 16)) * (_mix(step_word + k1) | 1)) >> 8).to(tl.int32)


@triton.jit
def _ceil(x):
    """For x >= 0. The card's own ceil may take the tiniest floats for zero."""
    whole = x.to(tl.int32)
    return whole + (whole.to(tl.float32) < x).to(tl.int32)


# Triton would otherwise compile anew, with a constant, whenever one of these is 1.
@triton.jit(do_not_specialize=["start", "stop", "pause_steps", "spread_steps"])
def spike_kernel(
    values,
    keys,
    out,
    neurons,
    frame_stride,
    step_stride,
    start,
    stop,
    input_scale,
    pause_steps,
    spread_steps,
    RULE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    blocks = (neurons - 1) // BLOCK + 1
    frame = (tl.program_id(0) // blocks).to(tl.int64)
    neuron = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    inside = neuron < neurons
    x = tl.load(values + frame * neurons + neuron, mask=inside, other=0.0)
    t = start

    if RULE == "random" or RULE == "refractory":
        k0, k1 = _key_words(tl.load(keys + frame))
        words = _mix(_mix(neuron.to(tl.uint32) ^ k0) + k1)
        chance = _ceil(x * input_scale * 16777216.0)
    if RULE == "refractory":
        wide = chance.to(tl.int64)
        hazard = ((wide << 24) // tl.maximum(16777216 - wide * pause_steps, wide)).to(tl.int32)
        t = tl.full((), 0, tl.int32)  # the state at `start` is known only by running from step 0
        ready = pause_steps - _draw(words, t - 1, k0, k1) // tl.maximum(chance, 1)
    if RULE == "regular":
        charge = (x * input_scale * 1073741824.0).to(tl.int32)
        charge = tl.minimum(charge + (charge >> 23) + 2, 1 << 30)
    if RULE == "phase":
        level = tl.minimum((x * input_scale).to(tl.int32), (1 << spread_steps) - 1)
    if RULE == "burst":
        interval = pause_steps + spread_steps - (x * spread_steps.to(tl.float32)).to(tl.int32)
        end = _ceil(x * input_scale) * interval
        due = (start + interval - 1) // interval * interval
    if RULE == "delay":
        delay = x.to(tl.int32)
        interval = tl.maximum(delay, 1) + pause_steps
        end = tl.where(delay > 0, stop, 0)
        due = delay - 1 + (start - delay + interval) // interval * interval

    row = out + frame * frame_stride
    while t < stop:
        if RULE == "random":
            fired = _draw(words, t, k0, k1) < chance
        elif RULE == "refractory":
            fired = (_draw(words, t, k0, k1) < hazard) & (ready <= t)
            ready = tl.where(fired, t + pause_steps + 1, ready)
        elif RULE == "regular":
            stored = (charge.to(tl.uint32) * t.to(tl.uint32)) & 0x3FFFFFFF
            fired = stored.to(tl.int32) + charge >= (1 << 30)
        elif RULE == "phase":
            fired = ((level >> (spread_steps - 1 - t % spread_steps)) & 1) != 0
        else:
            fired = (due == t) & (t < end)
            due = tl.where(fired, due + interval, due)
        if t >= start:
            # Through float32, the one type that converts to all the others.
            spikes = tl.where(fired, 1.0, 0.0).to(out.dtype.element_ty)
            tl.store(row + (t - start).to(tl.int64) * step_stride + neuron, spikes, mask=inside)
        t += 1


def write(
    law: Law, values: torch.Tensor, keys: torch.Tensor, steps: range, out: torch.Tensor
) -> None:
    """Fill `out`, `(B, len(steps), N)`, from float32 `values`, `(B, N)`, and `keys`, `(B,)`."""
    batch, neurons = values.shape
    spike_kernel[(batch * triton.cdiv(neurons, BLOCK),)](
        values,
        keys,
        out.view(torch.uint8) if out.dtype is torch.bool else out,
        neurons,
        out.stride(0),
        out.stride(1),
        steps.start,
        steps.stop,
        float(np.float32(law.input_scale)),
        law.pause_steps,
        law.spread_steps,
        RULE=law.rule,
        BLOCK=BLOCK,
        enable_fp_fusion=False,
    )
