"""The spikes that an env would give for some frames, a few frames at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._frames.carry import Carry
from spikeenv._spikes.codec import SpikeCodec, carrying
from spikeenv._spikes.windows import neurons_of
from spikeenv.encoders import Encoder

_CHUNK_VALUES = 2**21  # spikes are made this many at a time, which keeps them in the cache


def windows(
    encoder: Encoder,
    frames: Array,
    keys: Array,
    carried: Array | None = None,
    size: int | None = None,
    **options: Any,
) -> Iterator[tuple[slice, torch.Tensor]]:
    """The places of `size` frames at a time, and their spikes `(size, T, ...)`.

    With `carried`, `(N,)`, the neurons live on from frame to frame but where that marks an
    episode's start. The `options` may name a `dtype`.
    """
    size = size or max(_CHUNK_VALUES // (frames[0].size * encoder.steps), 1)
    chunks = (slice(start, start + size) for start in range(0, len(frames), size))
    if carried is None or not (neurons := neurons_of(encoder, 1)):
        yield from ((at, encoder.encode(frames[at], keys[at], **options)) for at in chunks)
        return
    space, first = Box(0, 1, frames.shape[1:]), np.r_[True, carried[1:]]
    state = (carry := Carry(neurons, [], space)).new_state(1)
    codec = carrying(SpikeCodec(space, encoder, **options), carry.space)
    for at in chunks:
        yield at, codec.encode(carry.run(frames[at], first[at], keys[at], state), keys[at])
