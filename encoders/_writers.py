"""Writers turn checked frames and keys into one kind of output. `pick_writer` says which does."""

import math
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import torch

from spikeenv.encoders import _cpu, _devices, _inputs, _threads
from spikeenv.encoders._inputs import CPU, STORAGE, Array, ArrayOrTensor, Keys

# Makes a new output from B keys and contiguous float frames `(B, ...)`, whose range is not yet
# checked. They are a NumPy array, or a tensor on a device if the output is on one too.
Writer: TypeAlias = Callable[[ArrayOrTensor, Keys], torch.Tensor]


class Output(NamedTuple):
    """The tensor to write. `shape` is `(B, T, ...)` or `(T, B, ...)`, less any axes of size 1."""

    shape: tuple[int, ...]
    steps: range
    dtype: torch.dtype
    time_first: bool
    device: torch.device
    memory: Literal["fresh", "recycled"] = "fresh"  # on the CPU; see RecyclingWriter
    checked: bool = True  # whether the frames' range is checked, for which a device is waited for


def pick_writer(encoder: Any, output: Output) -> Writer:
    """The writer that makes `encoder`'s spikes as `output`, any number of times."""
    if type(encoder).fire is not fire_built_in:
        return partial(_write_own_law, encoder, output)
    return _built_in_writer(encoder, output)


def _built_in_writer(encoder: Any, output: Output) -> Writer:
    if encoder._law is None:
        return partial(_write_copies, encoder, output)
    if output.device != CPU:
        return partial(_write_on_device, encoder, output)
    return (RecyclingWriter if output.memory == "recycled" else KernelWriter)(encoder, output).write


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
    return _built_in_writer(self, output)(values, checked_keys)


class KernelWriter:
    """A built-in law on the CPU, by its numba kernel."""

    def __init__(self, encoder: Any, output: Output) -> None:
        self._encoder, self._output = encoder, output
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
            _check_range(self._encoder, self._output, frames)
            if not self._size:
                return spikes
            inputs = self._encoder._delays(frames.reshape(len(frames), -1))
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


def _write_on_device(
    encoder: Any, output: Output, frames: ArrayOrTensor, keys: Keys
) -> torch.Tensor:
    """A built-in law on any device."""
    _check_range(encoder, output, frames)
    shape, steps, dtype, time_first, device, *_ = output
    spikes = torch.empty(shape, dtype=dtype, device=device)
    if spikes.numel():
        rows, size = _inputs.to_device(frames, device).view(len(keys), -1), (len(keys), len(steps))
        values = encoder._delays(rows) if encoder._law.rule == "delay" else rows
        out = spikes.view(*size[::-1], -1).swapaxes(0, 1) if time_first else spikes.view(*size, -1)
        _devices.write(encoder._law, values, _inputs.to_device(keys, device), steps, out)
    return spikes


def _write_copies(encoder: Any, output: Output, frames: Any, keys: Keys) -> torch.Tensor:
    """The frame's own values at every time step."""
    _check_range(encoder, output, frames)
    shape, steps, dtype, time_first, device, _, _ = output
    is_on_cpu, (storage, _) = device == CPU, STORAGE[dtype]
    if dtype is not torch.float32:  # cast where they are, so that checking waits for no device
        frames = frames if isinstance(frames, torch.Tensor) else _inputs.to_device(frames, CPU)
        frames = _inputs.cast_without_loss(frames, dtype, type(encoder).__name__)
        frames = frames.view(getattr(torch, storage.name)).numpy() if is_on_cpu else frames
    if is_on_cpu:  # NumPy allocates and copies faster than torch
        out: Any = np.empty(shape, storage)
        spikes = _as_tensor(out, dtype)
    else:
        out = spikes = torch.empty(shape, dtype=dtype, device=device)
        frames = _inputs.to_device(frames, device)
    if 0 not in shape:
        blocks = 1 if time_first else len(keys)  # each is repeated whole
        out.reshape(blocks, len(steps), -1)[...] = frames.reshape(blocks, 1, -1)
    return spikes


def _write_own_law(encoder: Any, output: Output, frames: ArrayOrTensor, keys: Keys) -> torch.Tensor:
    """A user's own `fire`."""
    _check_range(encoder, output, frames)
    shape, steps, dtype, time_first, device, *_ = output
    name, fires_on = type(encoder).__name__, CPU if encoder._fires_on_cpu else device
    private = _inputs.to_device(frames, fires_on)
    private = private.clone() if private is frames else private
    spikes = torch.as_tensor(encoder.fire(private, _inputs.to_device(keys, fires_on), steps))
    batch, *neurons = frames.shape
    if spikes.shape == (batch, encoder.steps, *neurons):
        spikes = spikes[:, steps.start : steps.stop]
    elif spikes.shape != (wanted := (batch, len(steps), *neurons)):
        raise ValueError(
            f"{name}.fire must return (B, len(steps), ...) = {wanted}, got {tuple(spikes.shape)}."
        )
    if encoder.analog or spikes.is_cpu:  # 0 and 1 fit any dtype: not worth waiting for a device
        spikes = _inputs.cast_without_loss(spikes, dtype, name)
    spikes = spikes.detach().transpose(0, 1) if time_first else spikes.detach()
    # Always a copy: `fire` may have returned a view, or a tensor that it keeps.
    spikes = spikes.to(fires_on, dtype, copy=True, memory_format=torch.contiguous_format)
    return _inputs.to_device(spikes, device).view(shape)


def _check_range(encoder: Any, output: Output, frames: ArrayOrTensor) -> None:
    """Refuse NaN and values outside [0, 1]. For frames on a device, this waits for the device."""
    if encoder.any_range or not output.checked:
        return
    if isinstance(frames, np.ndarray):
        is_within = _cpu.all_within_unit_range(frames.ravel())
    else:
        is_within = frames.is_meta or bool(((frames >= 0) & (frames <= 1)).all())
    if not is_within:
        raise _inputs.range_error(frames, encoder)


def _as_tensor(out: Array, dtype: torch.dtype) -> torch.Tensor:
    spikes = torch.from_numpy(out)
    return spikes if spikes.dtype is dtype else spikes.view(dtype)
