"""Makes an `Encoder` of whatever an env was given as one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from spikeenv.encoders._analog import NullEncoder
from spikeenv.encoders._encoder import Encoder
from spikeenv.encoders._inputs import CPU


@dataclass(frozen=True)
class CallableEncoder(Encoder):
    """Calls `function` on a CPU copy of each frame. It gets no key."""

    function: Callable[[torch.Tensor], Any] = field(kw_only=True)

    analog = True
    any_range = True
    _fires_on_cpu = True

    def fire(self, frames: torch.Tensor, keys: torch.Tensor, steps: range) -> torch.Tensor:
        if not len(frames):
            return frames.new_empty(0, self.steps, *frames.shape[1:])
        return torch.stack([_call(self.function, frame, self.steps) for frame in frames])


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


def as_encoder(candidate: object, frame_shape: Sequence[int]) -> Encoder:
    """`candidate` as an Encoder for frames of `frame_shape`.

    A callable is called once, for T. Its steps last its `dt` in ms if it has one, and else 1 ms.
    """
    if candidate is None:
        return NullEncoder()
    if isinstance(candidate, Encoder):
        return candidate
    if isinstance(candidate, type):
        name = candidate.__name__
        example = f"{name}()" if candidate is NullEncoder else f"{name}(time=100)"
        raise TypeError(f"encoder must be an instance, not the class {name}: write {example}.")
    if not callable(candidate):
        raise TypeError(
            "encoder must be an Encoder such as spikeenv.encoders.PoissonEncoder(time=100), a "
            f"function from a frame to (T, ...), or None; got {candidate!r}."
        )
    ramp = torch.linspace(1, 0, math.prod(frame_shape), dtype=torch.float32, device=CPU)
    with torch.random.fork_rng(devices=[]):
        steps = len(_call(candidate, ramp.view(tuple(frame_shape)), None))
    dt = getattr(candidate, "dt", None)
    dt = dt if isinstance(dt, float | int) and dt > 0 else 1.0
    return CallableEncoder(steps * dt, dt, function=candidate)
