"""BindsNET's delta history."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import set_fields, whole_number
from spikeenv._core.jit import kernel
from spikeenv._core.spaces import BINARY, FrameSpace, is_binary
from spikeenv.temporal._stage import TemporalStage, check_buffer, require_unit


@dataclass(frozen=True)
class DeltaHistory(TemporalStage):
    """What is new against `length` frames stored `delta` steps apart. Keeps the shape.

    Count the steps since the reset as n = 0, 1, 2, ... While n < length * delta the output is the
    frame x, and after that clamp(x - sum of the stored frames, 0, 1). Then, if n is a multiple of
    delta, x replaces the oldest stored frame. The reset frame goes out whole and is not stored.

    >>> DeltaHistory(1)([[1, 0], [1, 0], [1, 1]])
    array([[1., 0.],
           [1., 0.],
           [0., 1.]], dtype=float32)
    """

    length: int
    delta: int = 1

    def __post_init__(self) -> None:
        length = whole_number("history_length", self.length, 1)
        set_fields(self, length=length, delta=whole_number("delta", self.delta, 1))

    def start(self, frame: Array) -> tuple[Array, Any]:
        return frame, (0, ())

    def step(self, frame: Array, state: Any) -> tuple[Array, Any]:
        n, stored = state
        output = frame
        if n >= self.length * self.delta:
            output, last = np.empty(frame.shape, frame.dtype), stored[-1]
            others = sum(stored[1:-1], stored[0]) if self.length > 1 else None
            if frame.shape != last.shape or (others is not None and others.shape != last.shape):
                raise ValueError("The frames of a delta history must all have one shape.")
            _clamped_difference(frame, others, last, output)
        if n % self.delta == 0:
            slot = n // self.delta % self.length
            stored = (*stored[:slot], frame, *stored[slot + 1 :])
        return output, (n + 1, stored)

    def output_space(self, space: Box) -> Box:
        require_unit("The delta history", space)
        check_buffer(self, self.length, space)
        return FrameSpace(0, 1, space.shape, levels=BINARY if is_binary(space) else None)

    def _stored_frames(self, state: Any) -> dict[int, Array]:
        """Copies of the stored frames under the keys 1, 1 + delta, ...; empty where unfilled."""
        stored = state[1] if state else ()
        return {
            1 + slot * self.delta: stored[slot].astype("f")
            if slot < len(stored)
            else np.empty(0, "f")
            for slot in range(self.length)
        }


@kernel
def _clamped_difference(frame: Array, others: Array | None, last: Array, output: Array) -> None:
    # One call in place of NumPy's add, subtract and clip, each of which costs as much.
    now, before, out = frame.ravel(), last.ravel(), output.ravel()
    rest = before if others is None else others.ravel()
    for i in range(len(out)):
        rise = now[i] - (before[i] if others is None else rest[i] + before[i])
        out[i] = 0 if rise < 0 else 1 if rise > 1 else rise
