"""What the built-in encoders share: they write straight into the output, on any device."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import torch

from spikeenv.encoders import _cpu, _devices, _inputs, _threads
from spikeenv.encoders._encoder import Encoder
from spikeenv.encoders._inputs import CPU, STORAGE, Array, ArrayOrTensor, Keys
from spikeenv.encoders._law import Law


def kernel_settings(
    law: Law, steps: range, dtype: torch.dtype, time_first: bool
) -> tuple[Any, ...]:
    """What a CPU kernel takes after its arrays."""
    return (
        STORAGE[dtype][1],
        time_first,
        steps.start,
        len(steps),
        law.input_scale,
        law.pause_steps,
        law.spread_steps,
    )


def stored_as(out: Array, dtype: torch.dtype) -> torch.Tensor:
    """A kernel's output as the spikes, in the same memory."""
    spikes = torch.from_numpy(out)
    return spikes if spikes.dtype is dtype else spikes.view(dtype)


class BuiltinEncoder(Encoder):
    """An encoder whose `_direct` writes the output in its final dtype and layout."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        spikes: Any = cls._direct
        if cls.fire is not BuiltinEncoder.fire:  # a user's subclass, whose own law must be used
            spikes, cls._checks_as_it_writes = Encoder._spikes, False
        cls._spikes = spikes  # type: ignore[method-assign]

    def fire(self, frames: torch.Tensor, keys: torch.Tensor, steps: range) -> torch.Tensor:
        """Float32 spikes `(B, len(steps), ...)` for `frames`, `(B, ...)`, and `keys`, `(B,)`."""
        values, device = _inputs.as_frames(frames), _inputs.as_device(frames.device)
        # A subclass may pass anything here, and the kernels trust what they are given.
        checked_keys = _inputs.as_keys(keys)
        if values.shape[:1] != checked_keys.shape:
            raise _inputs.batch_error(values, checked_keys)
        if not self.any_range:
            _inputs.check_range(values, self)
        steps = _inputs.as_stretch(steps.start, steps.stop, self.steps)
        return self._direct(values, checked_keys, steps, torch.float32, False, device)

    @abstractmethod
    def _direct(
        self,
        frames: ArrayOrTensor,
        keys: Keys,
        steps: range,
        dtype: torch.dtype,
        time_first: bool,
        device: torch.device,
    ) -> torch.Tensor: ...

    def __getstate__(self) -> dict[str, Any]:
        # Without the cached tables and laws, which are internals that a pickle must outlive.
        cached = vars(self).keys() & {"_law", "_table"}
        return {name: value for name, value in vars(self).items() if name not in cached}


class LawEncoder(BuiltinEncoder):
    """An encoder whose spikes come from one of the rules that the kernels know."""

    _checks_as_it_writes = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._is_bare_rule = cls._spikes is LawEncoder._direct and cls.encode is Encoder.encode

    @cached_property
    @abstractmethod
    def _law(self) -> Law: ...

    def _direct(
        self,
        frames: ArrayOrTensor,
        keys: Keys,
        steps: range,
        dtype: torch.dtype,
        time_first: bool,
        device: torch.device,
    ) -> torch.Tensor:
        shape, batch, length = frames.shape, len(keys), len(steps)
        shape = ((length, batch) if time_first else (batch, length)) + shape[1:]
        if device is not CPU:
            spikes = torch.empty(shape, dtype=dtype, device=device)
            if spikes.numel():
                rows = _inputs.to_device(frames, device).view(batch, -1)
                trains = spikes.view(*shape[:2], -1)
                trains = trains.transpose(0, 1) if time_first else trains
                _devices.write(self._law, rows, _inputs.to_device(keys, device), steps, trains)
            return spikes
        return self._on_cpu(frames, keys, steps, dtype, time_first, shape)

    def _alone(self, frame: ArrayOrTensor, key: int, dtype: torch.dtype) -> torch.Tensor:
        # For a small frame, `encode`'s checks and taking row 0 would cost a quarter of the call.
        small = isinstance(frame, np.ndarray) and frame.size * self.steps < _threads.WORTH_SHARING
        if not (small and self._is_bare_rule and dtype is torch.float32):
            return super()._alone(frame, key, dtype)
        keys, shape = np.array([key], np.int64), (self.steps, *frame.shape)
        return self._on_cpu(frame, keys, range(self.steps), dtype, False, shape)

    def _on_cpu(
        self,
        frames: ArrayOrTensor,
        keys: Keys,
        steps: range,
        dtype: torch.dtype,
        time_first: bool,
        shape: tuple[int, ...],
    ) -> torch.Tensor:
        out, law = np.empty(shape, STORAGE[dtype][0]), self._law
        if out.size:
            values = frames.ravel()
            job = (values, keys, out.ravel(), *kernel_settings(law, steps, dtype, time_first))
            if not _threads.share(_cpu.WRITERS[law.rule], range(len(values)), len(steps), job):
                raise _inputs.range_error(frames, self)
        return stored_as(out, dtype)


class DelayEncoder(LawEncoder):
    """An encoder that turns each value into a delay, for the rule "delay"."""

    _checks_as_it_writes = False

    @abstractmethod
    def _delays(self, rows: ArrayOrTensor) -> ArrayOrTensor:
        """For float32 `(B, N)`, the steps up to and including each first spike; 0 for never."""

    def _direct(
        self,
        frames: ArrayOrTensor,
        keys: Keys,
        steps: range,
        dtype: torch.dtype,
        time_first: bool,
        device: torch.device,
    ) -> torch.Tensor:
        if 0 not in frames.shape:
            rows = frames.reshape(len(keys), -1)
            rows = rows if device is CPU else _inputs.to_device(rows, device)
            frames = self._delays(rows).reshape(frames.shape)
        return super()._direct(frames, keys, steps, dtype, time_first, device)
