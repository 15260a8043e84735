"""BindsNET's delta history."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import set_fields, whole_number
from spikeenv._core.jit import kernel
from spikeenv._core.spaces import BINARY, FrameSpace, is_binary
from spikeenv.preprocess._value_map import InPlace
from spikeenv.temporal._stage import BatchStage, State, check_buffer, flat, require_unit


@dataclass(frozen=True)
class DeltaHistory(InPlace, BatchStage):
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

    def _new_state(self, count: int, shape: tuple[int, ...]) -> State:
        return np.zeros(count, np.int64), np.zeros((count, self.length, *shape), np.float32)

    def _advance(self, frames: Array, first: Array, state: State) -> Array:
        (steps, stored), outputs = state, np.empty_like(frames)
        _subtract_stored(flat(frames), first, steps, flat(stored, 2), self.delta, flat(outputs))
        return outputs

    def _save(self, state: State, env: int) -> Any:
        n = int(state[0][env])
        return n, tuple(state[1][env, : math.ceil(n / self.delta)].copy())

    def _load(self, state: State, env: int, own: Any) -> None:
        n, stored = own
        unfilled = state[1][env, len(stored) :]
        super()._load(state, env, (n, [*stored, *unfilled]))

    def output_space(self, space: Box) -> Box:
        require_unit("The delta history", space)
        check_buffer(self, self.length, space)
        return FrameSpace(0, 1, space.shape, levels=BINARY if is_binary(space) else None)

    def _stored_frames(self, state: Any) -> dict[int, Array]:
        """Copies of the stored frames under the keys 1, 1 + delta, ...; empty where unfilled."""
        stored = [frame.astype("f") for frame in (state[1] if state else ())]
        stored += [np.empty(0, "f")] * (self.length - len(stored))
        return {1 + slot * self.delta: frame for slot, frame in enumerate(stored)}


@kernel
def _subtract_stored(
    new: Array, first: Array, steps: Array, old: Array, delta: int, out: Array
) -> None:
    envs, length, size = old.shape
    for env in range(envs):
        n = steps[env]
        if first[env] or n < length * delta:
            for i in range(size):
                out[env, i] = new[env, i]
        else:
            for i in range(size):
                out[env, i] = 0 if length == 1 else old[env, 0, i]
            for slot in range(1, length - 1):
                for i in range(size):
                    out[env, i] += old[env, slot, i]
            for i in range(size):
                rise = new[env, i] - (out[env, i] + old[env, length - 1, i])
                out[env, i] = 0 if rise < 0 else 1 if rise > 1 else rise
        if not first[env] and n % delta == 0:
            oldest = np.uint64(n // delta % length)
            for i in range(size):
                old[env, oldest, i] = new[env, i]
        steps[env] = 0 if first[env] else n + 1
