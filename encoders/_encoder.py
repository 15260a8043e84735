"""The base class of encoders: the checks, stretch of time, layout and dtype that all share."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch

from spikeenv.encoders import _inputs
from spikeenv.encoders._arguments import flag, real_number, set_fields
from spikeenv.encoders._inputs import CPU, FLOAT32, MAX_STEPS, STORAGE, ArrayOrTensor, Keys
from spikeenv.encoders._limits import DEFAULT_LIMIT_BYTES, check_size


def whole_steps(name: str, duration: float, dt: float) -> int:
    """`duration / dt`, both in ms, which must be a whole number up to float32 rounding."""
    ratio = duration / dt
    if ratio > MAX_STEPS:
        raise ValueError(f"{name}/dt must be at most {MAX_STEPS:,} steps, got {ratio:g}.")
    steps = round(ratio)
    if abs(ratio - steps) > min(2e-7 * ratio, 0.01) or (duration and not steps):
        raise ValueError(
            f"{name} must be a whole number of steps of dt, but {name}={duration:.10g} ms and "
            f"dt={dt:.10g} ms give {ratio:.10g}. Try {name}={max(steps, 1) * dt:.10g}."
        )
    return steps


@dataclass(frozen=True)
class Encoder(ABC):
    """An immutable, pure function from a frame and a key to `steps` time steps of spikes.

    `time` is the length of the window and `dt` that of one step, both in ms. To write an encoder,
    subclass this as a frozen dataclass and define `fire`.
    """

    time: float
    dt: float = 1.0

    analog: ClassVar[bool] = False
    """Whether it emits values other than 0 and 1."""
    any_range: ClassVar[bool] = False
    """Whether it accepts input outside [0, 1]."""
    _checks_as_it_writes: ClassVar[bool] = False  # the range, on the CPU, in all its threads
    _is_bare_rule: ClassVar[bool] = False  # whether a kernel alone makes all that `encode` gives

    def __post_init__(self) -> None:
        time, dt = real_number("time", self.time, above=0), real_number("dt", self.dt, above=0)
        set_fields(self, time=time, dt=dt, steps=whole_steps("time", time, dt))

    @cached_property
    def steps(self) -> int:
        """T, the number of time steps: `time / dt`."""
        return whole_steps("time", self.time, self.dt)

    @abstractmethod
    def fire(self, frames: torch.Tensor, keys: torch.Tensor, steps: range) -> torch.Tensor:
        """The law itself: spikes `(B, len(steps), ...)` for the time steps in `steps`.

        `frames` is a checked float32 copy, `(B, ...)`, and `keys` is int64, `(B,)`; both are on
        the device that the spikes are for. Take any random numbers from `uniform`. A law that
        cannot start mid-window may ignore `steps` and return all of `(B, T, ...)`.
        """

    def __call__(
        self, x: Any, seed: int | None = None, *, dtype: torch.dtype = torch.float32
    ) -> torch.Tensor:
        """Spikes `(T, *x.shape)` for one tensor or array, on its device.

        `seed` is the key. Without one, a key is drawn from torch's global generator.
        """
        if seed is None:
            seed = _inputs.drawn_key()
        elif type(seed) is not int or seed >> 63:
            seed = _inputs.as_key("seed", seed)
        return self._alone(_inputs.as_frames(x, self._reads_as(dtype)), seed, dtype)

    def _alone(self, frame: ArrayOrTensor, key: int, dtype: torch.dtype) -> torch.Tensor:
        return self.encode(frame[None], [key], dtype=dtype)[0]

    def encode(
        self,
        frames: Any,
        keys: Any,
        *,
        dtype: torch.dtype = torch.float32,
        start: int = 0,
        stop: int | None = None,
        time_first: bool = False,
        device: torch.device | str | None = None,
    ) -> torch.Tensor:
        """Spikes `(B, T, ...)`, or `(T, B, ...)` with `time_first`, in a new contiguous tensor.

        `frames` is a tensor or array `(B, ...)`, and `keys` holds B integers in [0, 2**63).
        `start` and `stop` select time steps, as a slice of the whole would. The spikes are made
        on `device`, by default that of `frames`.
        """
        # Every env step comes through here, so each check lets the usual case by without a call.
        if type(dtype) is not torch.dtype or dtype not in STORAGE:
            _inputs.check_dtype(dtype)
        if type(frames) is np.ndarray and frames.dtype is FLOAT32 and frames.flags.c_contiguous:
            home = CPU
        else:
            frames = _inputs.as_frames(frames, self._reads_as(dtype))
            home = frames.device if isinstance(frames, torch.Tensor) else CPU
        target = home if device is None else CPU if device == CPU else _inputs.as_device(device)
        keys = _inputs.as_keys(keys)
        if not frames.ndim or len(frames) != len(keys):
            raise _inputs.batch_error(frames, keys)
        if stop is None and type(start) is int and not start:
            steps = range(self.steps)
        else:
            steps = _inputs.as_stretch(start, stop, self.steps)
        if type(time_first) is not bool:
            time_first = flag("time_first", time_first)
        size = frames.size if home is CPU else frames.numel()
        if size * len(steps) * 8 > DEFAULT_LIMIT_BYTES:
            self._check_size(frames.shape, len(steps), dtype)
        if not (self.any_range or (self._checks_as_it_writes and target is CPU and steps)):
            _inputs.check_range(frames, self)
        if target is CPU and home is not CPU:
            frames = frames.numpy(force=True)
        return self._spikes(frames, keys, steps, dtype, time_first, target)

    def decode(self, spikes: Any) -> torch.Tensor:
        """An estimate `(B, ...)`, float32, of the frames behind `spikes`, `(B, T, ...)`.

        Unless an encoder has a better one, it is the mean over time.
        """
        return self._trains(spikes).mean(1, dtype=torch.float32)

    def _spikes(
        self,
        frames: ArrayOrTensor,
        keys: Keys,
        steps: range,
        dtype: torch.dtype,
        time_first: bool,
        device: torch.device,
    ) -> torch.Tensor:
        """`encode` after its checks. The built-in encoders put their fast paths here."""
        name = type(self).__name__
        private = _inputs.to_device(frames, device)
        private = private.clone() if private is frames else private
        spikes = torch.as_tensor(self.fire(private, _inputs.to_device(keys, device), steps))
        batch, *neurons = frames.shape
        if spikes.shape == (batch, self.steps, *neurons):
            spikes = spikes[:, steps.start : steps.stop]
        elif spikes.shape != (wanted := (batch, len(steps), *neurons)):
            raise ValueError(
                f"{name}.fire must return (B, len(steps), ...) = {wanted}, "
                f"got {tuple(spikes.shape)}."
            )
        if self.analog or spikes.is_cpu:  # 0 and 1 fit any dtype: not worth waiting for a device
            spikes = _inputs.cast_without_loss(spikes, dtype, name)
        spikes = spikes.detach().transpose(0, 1) if time_first else spikes.detach()
        # Always a copy: `fire` may have returned a view, or a tensor that it keeps.
        return spikes.to(device, dtype, copy=True, memory_format=torch.contiguous_format)

    def _reads_as(self, dtype: torch.dtype) -> torch.dtype:
        """Frames are read as float32, unless analog values are wanted as float64."""
        return dtype if self.analog and dtype is torch.float64 else torch.float32

    def _trains(self, spikes: Any) -> torch.Tensor:
        """`spikes` as a tensor, which must be `(B, T, ...)`."""
        trains = spikes if isinstance(spikes, torch.Tensor) else torch.tensor(np.array(spikes))
        if trains.ndim < 2 or trains.shape[1] != self.steps:
            raise ValueError(
                f"decode needs spikes (B, T, ...) with T={self.steps}, got {tuple(trains.shape)}. "
                "Pass spikes[None] for one train, or spikes.transpose(0, 1) if time is first."
            )
        return trains

    @staticmethod
    def _check_size(shape: tuple[int, ...], steps: int, dtype: torch.dtype) -> None:
        neurons = math.prod(shape[1:])
        factors = {"frames": shape[0], "time steps": steps, "neurons": neurons}
        check_size("The spikes", factors, dtype.itemsize)
        if neurons > _inputs.MAX_NEURONS:
            raise ValueError(f"A frame must have fewer than 2**31 values, got {neurons:,}.")
