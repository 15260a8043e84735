"""The random stream as numbers, for users' own encoders."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from spikeenv._core.arguments import whole_number
from spikeenv._core.limits import check_size
from spikeenv.encoders import _cpu, _inputs, _reference


def uniform(keys: Any, steps: int | range, shape: int | Sequence[int] = ()) -> torch.Tensor:
    """Float32 numbers in [0, 1), `(B, len(steps), *shape)`, on the device of the B `keys`.

    Each is a multiple of 2**-24 that depends only on its key, its time step and its flat place in
    `shape`. `steps` is a range of time steps, or their number. `BernoulliEncoder` is
    `uniform(keys, steps, frames.shape[1:]) < frames[:, None]`. For k independent numbers a neuron,
    ask for the shape `(k, *frames.shape[1:])`.
    """
    if not isinstance(steps, range):
        steps = range(whole_number("steps", steps))
    if steps.step != 1 or steps.start < 0 or steps.stop > _inputs.MAX_STEPS:
        raise ValueError(f"steps must rise by 1 within range(0, 2**24), got {steps}.")
    sizes = [whole_number("shape", n) for n in (shape if isinstance(shape, Sequence) else [shape])]
    # Keys that are on a device go unread, since reading would wait for it.
    on_device = isinstance(keys, torch.Tensor) and not keys.is_cpu
    if not (on_device and keys.dtype is torch.int64 and keys.ndim == 1):
        checked = _inputs.as_keys(keys)
        keys = _inputs.to_device(checked, keys.device) if on_device else checked
    factors = {"keys": len(keys), "time steps": len(steps), "neurons": math.prod(sizes)}
    check_size("The uniform numbers", factors, 4)

    flat = tuple(factors.values())
    if on_device:
        out = torch.empty(flat, dtype=torch.float32, device=keys.device)
        for row, draw in enumerate(_reference.draws(keys, steps, flat[2])):
            out[:, row] = draw.float() * 2**-24
    else:
        out = torch.from_numpy(np.empty(flat, np.float32))
        _cpu.write_uniform(keys, steps.start, out.numpy())
    return out.view(*flat[:2], *sizes)
