"""Encoders that hand on the frame's own values."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from spikeenv.encoders import _inputs
from spikeenv.encoders._builtin import BuiltinEncoder, stored_as
from spikeenv.encoders._inputs import CPU, STORAGE, ArrayOrTensor, Keys


class _AnalogEncoder(BuiltinEncoder):
    analog = True
    any_range = True

    def _direct(
        self,
        frames: ArrayOrTensor,
        keys: Keys,
        steps: range,
        dtype: torch.dtype,
        time_first: bool,
        device: torch.device,
    ) -> torch.Tensor:
        batch, length = len(keys), len(steps)
        shape = ((length, batch) if time_first else (batch, length)) + frames.shape[1:]
        if dtype is not torch.float32:
            # Cast where the frames are, so that checking host frames waits for no device.
            values = frames if isinstance(frames, torch.Tensor) else _inputs.to_device(frames, CPU)
            frames = _inputs.cast_without_loss(values, dtype, type(self).__name__)
        if device is not CPU:
            values = _inputs.to_device(frames, device)
            spikes = torch.empty(shape, dtype=dtype, device=device)
            return spikes.copy_(values if time_first else values[:, None])
        out = np.empty(shape, STORAGE[dtype][0])
        if isinstance(frames, torch.Tensor):
            frames = frames.view(getattr(torch, out.dtype.name)).numpy()
        out[...] = frames if time_first else frames[:, None]
        return stored_as(out, dtype)


@dataclass(frozen=True, init=False)
class NullEncoder(_AnalogEncoder):
    """No encoding: one time step that holds the frame itself, in any range and unit.

        s[0] = x

    It is what an env uses when given no encoder. `decode` returns the frame.
    """

    time: ClassVar[float] = 1.0  # type: ignore[misc]
    dt: ClassVar[float] = 1.0  # type: ignore[misc]
    steps = 1

    def __init__(self) -> None:
        """Takes no arguments, which type checkers see only if it is written out."""


@dataclass(frozen=True)
class RepeatEncoder(_AnalogEncoder):
    """Direct input: the analog frame at each of the T = time/dt steps (ms), in any range.

        s[t] = x

    The network's first layer then makes the spikes, as in the deep spiking Q-network of Chen et
    al. 2022 (arXiv:2201.09754). `decode` is the mean over time.
    """
