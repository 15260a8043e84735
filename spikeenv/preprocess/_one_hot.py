"""The stage that gives each whole number a unit of its own."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import flag, set_fields, whole_number
from spikeenv._core.describe import ADDED_LATER
from spikeenv._core.spaces import BINARY, FrameSpace, as_box, bounds_of, require_box
from spikeenv.preprocess._stage import Stage
from spikeenv.preprocess._value_map import ValueMap


@dataclass(frozen=True)
class OneHot(Stage):
    """Each whole number as `n` units, one lit: `(L,)` to `(L*n,)`, `(C, H, W)` to `(C*n, H, W)`.

    The values are the n from `low` on. Without `n` they are the declared ones, element by element.
    Any other is refused, or with `clip` lights the unit that is nearest to it.

    >>> OneHot(3)([2, 0])
    array([0., 0., 1., 1., 0., 0.], dtype=float32)
    """

    n: int | None = None
    low: int = field(default=0, kw_only=True, metadata=ADDED_LATER)
    clip: bool = field(default=False, kw_only=True, metadata=ADDED_LATER)
    # Set by `bind`: for each unit, the entry that it watches and the value that lights it.
    _units: ClassVar[Any] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, low=whole_number("low", self.low, -(2**62)), clip=flag("clip", self.clip))
        if self.n is not None:
            set_fields(self, n=whole_number("n", self.n, 1))
        elif self.low or self.clip:
            raise ValueError("OneHot's low and clip go with a number of units. Give n too.")

    def __call__(self, frame: Any) -> Array:
        if self.n is None and self._units is None:
            raise ValueError("A stored frame declares no range of values. Give OneHot its n.")
        return super().__call__(np.atleast_1d(frame))

    def bind(self, space: Space[Any]) -> Self:
        box = require_box(self, as_box(space))
        super().bind(box)
        return self if self._units else self._with(_units=self._units_for(box))

    def _units_for(self, box: Box) -> tuple[Array, Array]:
        rows = box.shape[0]
        if self.n is not None:
            starts, stops = np.full(rows, self.low), np.full(rows, self.low + self.n)
        else:
            low, high = (np.broadcast_to(b, box.shape).reshape(rows, -1) for b in bounds_of(box))
            if np.issubdtype(box.dtype, np.floating) or (high - low).max() >= 2**20:
                raise ValueError(
                    f"OneHot needs a declared range of whole numbers, but its input is {box}. "
                    "Give it n, or use Population for real values."
                )
            starts, stops = low.min(1).astype(int), high.max(1).astype(int) + 1
        self._check_output_size(box.shape[1:], int((stops - starts).sum()))
        values = np.concatenate([np.arange(*ends) for ends in zip(starts, stops, strict=True)])
        along_channels = values.reshape(-1, *[1] * (len(box.shape) - 1))
        return np.arange(rows).repeat(stops - starts), along_channels

    def apply(self, frame: Array) -> Array:
        watched, values = self._units or self._bound_to_shape(frame, "n")._units
        if self.clip and self.n:
            frame = np.rint(frame, dtype=np.float64).clip(self.low, self.low + self.n - 1)
        lit: Array = frame.take(watched, -values.ndim) == values
        if np.count_nonzero(lit) != frame.size:
            raise ValueError(
                f"OneHot has units for the whole numbers {values.min()} to {values.max()}, but saw "
                f"values from {frame.min()} to {frame.max()}. Give it a larger n."
            )
        return lit.astype(np.float32, order="C")

    def output_space(self, space: Space[Any]) -> Box:
        box = require_box(self, as_box(space))
        watched, _ = self._units or self.bind(box)._units
        return FrameSpace(0, 1, (len(watched), *box.shape[1:]), levels=BINARY)

    def value_map(self, space: Space[Any]) -> ValueMap:
        watched, values = self._units or self.bind(space)._units
        low, high = (self.low, self.low + self.n - 1) if self.n else (-np.inf, np.inf)
        return ValueMap(sources=watched, labels=[f"= {v}" for v in values.flat], low=low, high=high)
