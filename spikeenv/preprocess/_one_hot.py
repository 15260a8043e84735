"""The stage that gives each whole number a unit of its own."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.spaces import BINARY, FrameSpace, as_box, bounds_of, require_box
from spikeenv.encoders._arguments import set_fields, whole_number
from spikeenv.preprocess._stage import Stage


@dataclass(frozen=True)
class OneHot(Stage):
    """Each whole number as `n` units, one lit: `(L,)` to `(L*n,)`, `(C, H, W)` to `(C*n, H, W)`.

    The values are 0 to n - 1. Without `n` they are the declared ones, element by element.
    """

    n: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n is not None:
            set_fields(self, n=whole_number("n", self.n, 1))

    def __call__(self, frame: Any) -> Array:
        if self.n is None:
            raise ValueError("A stored frame declares no range of values. Give OneHot its n.")
        return super().__call__(np.atleast_1d(frame))

    def _bound_to(self, space: Space[Any]) -> Stage:
        box = require_box(self, as_box(space))
        super()._bound_to(box)
        rows = box.shape[0]
        if self.n is not None:
            return _OneHot((0,) * rows, (self.n,) * rows)
        low, high = (
            np.broadcast_to(bound, box.shape).reshape(rows, -1) for bound in bounds_of(box)
        )
        if np.issubdtype(box.dtype, np.floating) or (high - low).max() >= 2**20:
            raise ValueError(
                f"OneHot needs a declared range of whole numbers, but its input is {space}. "
                "Give it n, or use Population for real values."
            )
        starts, stops = low.min(1).astype(int), high.max(1).astype(int) + 1
        return _OneHot(tuple(starts.tolist()), tuple((stops - starts).tolist()))

    def apply(self, frame: Array) -> Array:
        return self(frame)

    def output_space(self, space: Space[Any]) -> Box:
        return self._bound_to(space).output_space(as_box(space))


@dataclass(frozen=True)
class _OneHot(Stage):
    starts: tuple[int, ...]
    counts: tuple[int, ...]

    @cached_property
    def _units(self) -> tuple[Array, Array]:
        """For each output unit, the input row that it watches and the value that lights it."""
        values = [start + np.arange(n) for start, n in zip(self.starts, self.counts, strict=True)]
        return np.repeat(np.arange(len(self.counts)), self.counts), np.concatenate(values)

    def apply(self, frame: Array) -> Array:
        rows, values = self._units
        lit: Array = (values == frame[rows].T).T
        if np.count_nonzero(lit) != frame.size:
            raise ValueError(
                f"OneHot has units for the whole numbers {values.min()} to {values.max()}, but saw "
                f"values from {frame.min()} to {frame.max()}. Give it a larger n."
            )
        return lit.astype(np.float32)

    def output_space(self, space: Space[Any]) -> Box:
        shape = (sum(self.counts), *require_box(self, space).shape[1:])
        return FrameSpace(0, 1, shape, levels=BINARY)
