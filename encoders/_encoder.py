"""The base classes of encoders: the checks, stretch of time, layout and dtype that all share."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch

from spikeenv._core.arguments import flag, real_number, set_fields
from spikeenv._core.limits import SizeError, check_size
from spikeenv.encoders import _inputs
from spikeenv.encoders._inputs import CPU, MAX_STEPS
from spikeenv.encoders._writers import Output, Writer, fire_built_in, pick_writer


def whole_steps(name: str, duration: float, dt: float) -> int:
    """`duration / dt`, both in ms, which must be a whole number up to float32 rounding."""
    ratio = duration / dt
    if ratio > MAX_STEPS:
        raise SizeError(f"{name}/dt must be at most {MAX_STEPS:,} steps, got {ratio:g}.")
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

    >>> encoder = spikeenv.encoders.RegularEncoder(time=4)
    >>> encoder([1.0, 0.5, 0.0]).T
    tensor([[1., 1., 1., 1.],
            [0., 1., 0., 1.],
            [0., 0., 0., 0.]])
    """

    time: float
    dt: float = 1.0

    analog: ClassVar[bool] = False
    """Whether it emits values other than 0 and 1."""
    any_range: ClassVar[bool] = False
    """Whether it accepts input outside [0, 1]."""
    _fires_on_cpu: ClassVar[bool] = False  # whatever device the spikes are for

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
        frames, keys = _inputs.as_frames(x, self._reads_as(dtype))[None], np.array([seed], np.int64)
        if type(self).encode is not Encoder.encode:
            return self.encode(frames, keys, dtype=dtype)[0]
        layout = (range(self.steps), dtype, "T", _inputs.device_of(frames))
        return self._writer_for(frames.shape, *layout)(frames, keys)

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
        frames, keys = _inputs.as_frames(frames, self._reads_as(dtype)), _inputs.as_keys(keys)
        if frames.shape[:1] != keys.shape:
            raise _inputs.batch_error(frames, keys)
        steps = _inputs.as_stretch(start, stop, self.steps)
        layout = "BT" if time_first is False or not flag("time_first", time_first) else "TB"
        target = _inputs.device_of(frames) if device is None else _inputs.as_device(device)
        if not isinstance(frames, np.ndarray) and target == CPU:
            frames = frames.numpy(force=True)
        return self._writer_for(frames.shape, steps, dtype, layout, target)(frames, keys)

    def decode(self, spikes: Any) -> torch.Tensor:
        """An estimate `(B, ...)`, float32, of the frames behind `spikes`, `(B, T, ...)`.

        Unless an encoder has a better one, it is the mean over time.
        """
        return self._trains(spikes).mean(1, dtype=torch.float32)

    def _writer_for(
        self, shape: tuple[int, ...], steps: range, dtype: torch.dtype, layout: str, device: Any
    ) -> Writer:
        """The writer for frames of `shape`, `(B, ...)`. `layout` names the spikes' leading axes."""
        _inputs.check_dtype(dtype)
        sizes, neurons = {"B": shape[0], "T": len(steps)}, math.prod(shape[1:])
        factors = {"frames": sizes["B"], "time steps": sizes["T"], "neurons": neurons}
        check_size("The spikes", factors, dtype.itemsize)
        if neurons >= 2**31:
            raise ValueError(f"A frame must have fewer than 2**31 values, got {neurons:,}.")
        spikes = (*(sizes[axis] for axis in layout), *shape[1:])
        return pick_writer(self, Output(spikes, steps, dtype, layout == "TB", device))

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


class BuiltinEncoder(Encoder):
    """An encoder that states a `_law`, which a writer puts straight into its dtype and layout.

    Under the rule "delay", `_delays` turns float32 rows `(B, N)` into what that rule reads.
    """

    fire = fire_built_in

    def _writer_for(self, *request: Any) -> Writer:
        # A loop asks for the same at every call, and picking anew takes a fifth of a small frame.
        last = vars(self).get("_last_writer")
        if last is None or last[0] != request:
            last = vars(self)["_last_writer"] = request, super()._writer_for(*request)
        writer: Writer = last[1]
        return writer

    def __getstate__(self) -> dict[str, Any]:
        cached = {"_law", "_table", "_last_writer"}
        return {name: value for name, value in vars(self).items() if name not in cached}
