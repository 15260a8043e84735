"""Writers turn checked frames and keys into one kind of output. `pick_writer` says which does."""

import math
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from spikeenv.encoders import _cpu, _devices, _inputs, _threads
from spikeenv.encoders._inputs import CPU, STORAGE, Array, ArrayOrTensor, Keys


class Output(NamedTuple):
    """The tensor to write. `shape` is `(B, T, ...)` or `(T, B, ...)`, less any axes of size 1."""

    shape: tuple[int, ...]
    steps: range
    dtype: torch.dtype
    time_first: bool
    device: torch.device
    memory: Literal["fresh", "recycled"] = "fresh"  # on the CPU; see RecyclingWriter
    checked: bool = True  # whether the frames' range is checked, for which a device is waited for


class Writer(ABC):
    """Writes one encoder's spikes, any number of times, into outputs of one kind."""

    def __init__(self, encoder: Any, output: Output) -> None:
        self._encoder, self._output = encoder, output

    @abstractmethod
    def write(self, frames: ArrayOrTensor, keys: Keys) -> torch.Tensor:
        """A new output from contiguous float `frames`, `(B, ...)`, whose range is not yet checked.

        They are a NumPy array, or a tensor on a device if the output is on one too.
        """

    def _check_range(self, frames: ArrayOrTensor) -> None:
        if self._output.checked and not self._encoder.any_range:
            _inputs.check_range(frames, self._encoder)


def pick_writer(encoder: Any, output: Output) -> Writer:
    """The writer that makes `encoder`'s spikes as `output`."""
    if type(encoder).fire is not fire_built_in:
        return FireWriter(encoder, output)
    return _built_in_writer(encoder, output)


def _built_in_writer(encoder: Any, output: Output) -> Writer:
    if encoder._law is None:
        return CopyWriter(encoder, output)
    if output.device != CPU:
        return DeviceWriter(encoder, output)
    return (RecyclingWriter if output.memory == "recycled" else KernelWriter)(encoder, output)


def fire_built_in(
    self: Any, frames: torch.Tensor, keys: torch.Tensor, steps: range
) -> torch.Tensor:
    """Float32 spikes `(B, len(steps), ...)` for `frames`, `(B, ...)`, and `keys`, `(B,)`."""
    # A subclass may pass anything here, and the kernels trust what they are given.
    values, checked_keys = _inputs.as_frames(frames), _inputs.as_keys(keys)
    if values.shape[:1] != checked_keys.shape:
        raise _inputs.batch_error(values, checked_keys)
    steps = _inputs.as_stretch(steps.start, steps.stop, self.steps)
    shape = (len(values), len(steps), *values.shape[1:])
    output = Output(shape, steps, torch.float32, False, _inputs.as_device(frames.device))
    return _built_in_writer(self, output).write(values, checked_keys)


class KernelWriter(Writer):
    """A built-in law on the CPU, by its numba kernel."""

    def __init__(self, encoder: Any, output: Output) -> None:
        super().__init__(encoder, output)
        self._rule, *constants = encoder._law
        (self._storage, one), steps = STORAGE[output.dtype], output.steps
        self._settings = (one, output.time_first, steps.start, len(steps), *constants)
        self._size = math.prod(output.shape)
        # Delays are no intensities, and of an empty output the kernel reads nothing.
        self._kernel_checks_range = self._rule != "delay" and self._size > 0

    def write(self, frames: ArrayOrTensor, keys: Keys) -> torch.Tensor:
        memory, kernel, inputs = self._empty(), _cpu.KERNELS[self._rule], frames
        out, spikes = memory.ravel(), _as_tensor(memory, self._output.dtype)
        if not self._kernel_checks_range:
            self._check_range(frames)
            if not self._size:
                return spikes
            inputs = self._encoder._law_input(frames)
        values = inputs.ravel()
        if self._size < _threads.WORTH_SHARING:
            in_range = kernel(0, len(values), values, keys, out, *self._settings)
        else:
            job = (values, keys, out, *self._settings)
            in_range = _threads.share(kernel, len(values), len(self._output.steps), job)
        if not in_range:
            raise _inputs.range_error(frames, self._encoder)
        return spikes

    def _empty(self) -> Array:
        return np.empty(self._output.shape, self._storage)


class RecyclingWriter(KernelWriter):
    """Fills the memory of an output that nobody holds any more.

    From 32 MiB on, malloc maps new pages for each output, which costs more than the emulators.
    """

    def __init__(self, encoder: Any, output: Output) -> None:
        super().__init__(encoder, output)
        self._spare: deque[Array] = deque(maxlen=1)

    def _empty(self) -> Array:
        memory = self._spare.pop() if self._spare else super()._empty()
        # Through the buffer, so that views keep `out` alive as tensors do: after Ctrl-C, a helper
        # thread may still be writing to one.
        out = np.asarray(memory.data)
        weakref.finalize(out, self._spare.append, memory)
        return out


class DeviceWriter(Writer):
    """A built-in law on any device, by `fill`: Triton's kernel or the torch reference."""

    def __init__(
        self, encoder: Any, output: Output, fill: Callable[..., None] = _devices.write
    ) -> None:
        super().__init__(encoder, output)
        self._fill = fill

    def write(self, frames: ArrayOrTensor, keys: Keys) -> torch.Tensor:
        self._check_range(frames)
        shape, steps, dtype, time_first, device, *_ = self._output
        spikes = torch.empty(shape, dtype=dtype, device=device)
        if spikes.numel():
            inputs = self._encoder._law_input(_inputs.to_device(frames, device))
            rows, sizes = inputs.view(len(keys), -1), (len(keys), len(steps))
            trains = (
                spikes.view(*sizes[::-1], -1).transpose(0, 1)
                if time_first
                else spikes.view(*sizes, -1)
            )
            self._fill(self._encoder._law, rows, _inputs.to_device(keys, device), steps, trains)
        return spikes


class CopyWriter(Writer):
    """The frame's own values at every time step."""

    def __init__(self, encoder: Any, output: Output) -> None:
        super().__init__(encoder, output)
        self._is_empty, self._is_on_cpu = 0 in output.shape, output.device == CPU

    def write(self, frames: ArrayOrTensor, keys: Keys) -> torch.Tensor:
        self._check_range(frames)
        shape, steps, dtype, time_first, device, *_ = self._output
        values: Any = frames if dtype is torch.float32 else self._cast(frames)
        if self._is_on_cpu:  # NumPy allocates and copies faster than torch
            out: Any = np.empty(shape, STORAGE[dtype][0])
            spikes = _as_tensor(out, dtype)
        else:
            out = spikes = torch.empty(shape, dtype=dtype, device=device)
            values = _inputs.to_device(values, device)
        if not self._is_empty:
            blocks = 1 if time_first else len(keys)  # each is repeated whole
            out.reshape(blocks, len(steps), -1)[...] = values.reshape(blocks, 1, -1)
        return spikes

    def _cast(self, frames: ArrayOrTensor) -> ArrayOrTensor:
        # Cast where the frames are, so that checking host frames waits for no device.
        values = frames if isinstance(frames, torch.Tensor) else _inputs.to_device(frames, CPU)
        cast = _inputs.cast_without_loss(values, self._output.dtype, type(self._encoder).__name__)
        stored = getattr(torch, STORAGE[cast.dtype][0].name)
        return cast.view(stored).numpy() if self._is_on_cpu else cast


class FireWriter(Writer):
    """A user's own `fire`."""

    def write(self, frames: ArrayOrTensor, keys: Keys) -> torch.Tensor:
        self._check_range(frames)
        encoder, name = self._encoder, type(self._encoder).__name__
        shape, steps, dtype, time_first, device, *_ = self._output
        fires_on = CPU if encoder._fires_on_cpu else device
        private = _inputs.to_device(frames, fires_on)
        private = private.clone() if private is frames else private
        spikes = torch.as_tensor(encoder.fire(private, _inputs.to_device(keys, fires_on), steps))
        batch, *neurons = frames.shape
        if spikes.shape == (batch, encoder.steps, *neurons):
            spikes = spikes[:, steps.start : steps.stop]
        elif spikes.shape != (wanted := (batch, len(steps), *neurons)):
            raise ValueError(
                f"{name}.fire must return (B, len(steps), ...) = {wanted}, "
                f"got {tuple(spikes.shape)}."
            )
        if encoder.analog or spikes.is_cpu:  # 0 and 1 fit any dtype: not worth waiting for a device
            spikes = _inputs.cast_without_loss(spikes, dtype, name)
        spikes = spikes.detach().transpose(0, 1) if time_first else spikes.detach()
        # Always a copy: `fire` may have returned a view, or a tensor that it keeps.
        spikes = spikes.to(fires_on, dtype, copy=True, memory_format=torch.contiguous_format)
        return _inputs.to_device(spikes, device).view(shape)


def _as_tensor(out: Array, dtype: torch.dtype) -> torch.Tensor:
    spikes = torch.from_numpy(out)
    return spikes if spikes.dtype is dtype else spikes.view(dtype)
