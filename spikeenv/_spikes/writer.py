"""The writer that an env holds: `codec.encode` for frames and keys that need no checks."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from spikeenv._core.aliases import Array
from spikeenv._spikes.codec import SpikeCodec, spike_space
from spikeenv.encoders import Encoder
from spikeenv.encoders._writers import Output, pick_writer

WriteSpikes: TypeAlias = Callable[[Array, Array], torch.Tensor]

_WORTH_RECYCLING = 2**14  # values; malloc serves smaller outputs sooner than the bookkeeping


def env_writer(codec: SpikeCodec, rows: int, *, recycle: bool = False) -> WriteSpikes:
    """A function from an env's own frames `(rows, ...)` and int64 keys `(rows,)` to its spikes."""
    if codec.max_prob != 1 or type(codec.encoder).encode is not Encoder.encode:
        return codec.encode  # which does more than write
    shape, steps = spike_space(codec, rows).shape, range(codec.encoder.steps)
    device: Any = codec.device
    recycle = recycle and math.prod(shape) >= _WORTH_RECYCLING
    output = Output(shape, steps, codec.dtype, codec.time_first, device, recycle)
    return pick_writer(codec.encoder, output).write
