"""Makes an `Encoder` of whatever an env was given as one."""

import contextlib
import math
import random
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from spikeenv.encoders._analog import NullEncoder
from spikeenv.encoders._encoder import Encoder
from spikeenv.encoders._inputs import CPU


@dataclass(frozen=True)
class CallableEncoder(Encoder):
    """Calls `function` on a CPU copy of each frame, with the global generators set by its key."""

    function: Callable[[torch.Tensor], Any] = field(kw_only=True)

    analog = True
    any_range = True
    _fires_on_cpu = True

    def fire(self, frames: torch.Tensor, keys: torch.Tensor, steps: range) -> torch.Tensor:
        if not len(frames):
            return frames.new_empty(0, self.steps, *frames.shape[1:])
        return torch.stack(_seeded_calls(self.function, frames, keys.tolist(), self.steps))

    def decode(self, spikes: Any) -> torch.Tensor:
        """By the function's own `decode`, of a batch or of one train; without one, the mean."""
        trains, own = self._trains(spikes), getattr(self.function, "decode", None)
        if not callable(own) or not len(trains):
            return super().decode(trains)
        shape = (len(trains), *trains.shape[2:])
        # A batch of one goes first, because what it gives tells the two kinds apart.
        for wanted, each in (((1, *shape[1:]), trains[:, None]), (shape[1:], trains)):
            with contextlib.suppress(RuntimeError, ValueError, TypeError, IndexError):
                frames = [torch.asarray(own(train.clone()), requires_grad=False) for train in each]
                if frames[0].shape == wanted:
                    return torch.stack(frames).reshape(shape).float()
        warnings.warn(
            f"The decode of {self.function!r} does not turn spikes {tuple(trains.shape[1:])} into "
            f"a frame {shape[1:]}, so their mean over time is taken. Fix it to have it used.",
            stacklevel=2,
        )
        return super().decode(trains)


def _seeded_calls(
    function: Callable[..., Any], frames: torch.Tensor, keys: list[int], steps: int | None
) -> list[torch.Tensor]:
    """Each frame's train. The CPU generators of torch, NumPy and Python are left as they were."""
    # Not `globals_kept`: a GPU's generator gets no seed here, so it must move on.
    states = torch.get_rng_state(), np.random.get_state(legacy=False), random.getstate()
    trains = []
    try:
        for frame, key in zip(frames, keys, strict=True):
            word = key % (2**32 - 5)  # torch reads only 32 bits, and a prime folds in the rest
            torch.default_generator.manual_seed(word)
            np.random.seed(word ^ 0x9E3779B9)  # the same word would give torch's numbers again
            random.seed(key)
            trains.append(_call(function, frame, steps))
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])
    return trains


def _call(function: Callable[..., Any], frame: torch.Tensor, steps: int | None) -> torch.Tensor:
    """What `function` gives for `frame`, which must be `(T, *frame.shape)`."""
    shape = tuple(frame.shape)
    result = function(frame.clone())
    if hasattr(result, "shape"):
        found = tuple(result.shape)
        if found and found[1:] == shape and found[0] > 0 and steps in (None, found[0]):
            # A copy, in case the function reuses its buffer for the next frame.
            return torch.asarray(result, copy=True, requires_grad=False)
    wanted = ", ".join(map(str, (steps or "T", *shape)))
    got = f"shape {tuple(result.shape)}" if hasattr(result, "shape") else type(result).__name__
    raise ValueError(
        f"The encoder {function!r} must turn a frame {shape} into a tensor ({wanted}), with time "
        f"first and the same T on every call, but gave {got}."
    )


def check_encoder(candidate: object) -> None:
    """Refuse what is neither an Encoder, a function nor None."""
    if isinstance(candidate, type):
        name = candidate.__name__
        example = f"{name}()" if candidate is NullEncoder else f"{name}(time=100)"
        raise TypeError(f"encoder must be an instance, not the class {name}: write {example}.")
    if candidate is not None and not callable(candidate):
        raise TypeError(
            "encoder must be an Encoder such as spikeenv.encoders.PoissonEncoder(time=100), a "
            f"function from a frame to (T, ...), or None; got {candidate!r}."
        )


def as_encoder(candidate: Any, frame_shape: Sequence[int]) -> Encoder:
    """`candidate` as an Encoder for frames of `frame_shape`.

    A callable is called once, for T. Its steps last its `dt` if it has one, and else 1 ms.
    """
    check_encoder(candidate)
    if candidate is None:
        return NullEncoder()
    if isinstance(candidate, Encoder):
        return candidate
    ramp = torch.linspace(1, 0, math.prod(frame_shape), dtype=torch.float32, device=CPU)
    steps = len(_seeded_calls(candidate, ramp.view(1, *frame_shape), [0], None)[0])
    dt = _own_dt(candidate)
    is_norse = any(kind.__module__.startswith("norse.") for kind in type(candidate).__mro__)
    dt = 1.0 if dt is None else 1000 * dt if is_norse else dt  # Norse counts in seconds
    return CallableEncoder(steps * dt, dt, function=candidate)


def _own_dt(function: object) -> float | None:
    dt = getattr(function, "dt", None)
    return dt if isinstance(dt, float | int) and dt > 0 else None


def as_stored(encoder: Encoder) -> Encoder:
    """`encoder` as stored files describe it: with a callable's `dt` in its own unit."""
    if isinstance(encoder, CallableEncoder) and (dt := _own_dt(encoder.function)):
        return replace(encoder, time=encoder.steps * dt, dt=dt)
    return encoder
