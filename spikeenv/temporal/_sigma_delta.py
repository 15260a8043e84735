"""Rounding that carries its remainder from one frame to the next."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import set_fields, whole_number
from spikeenv.temporal._counts import CountingStage, count_space, counts_in
from spikeenv.temporal._stage import require_unit

# Rounds up by float32's error, or 0.04, which is stored a little low, would send its spikes late.
_ROUND_UP = 1 + 2.0**-23


@dataclass(frozen=True)
class SigmaDelta(CountingStage):
    """x in [0, 1] rounded down to a multiple of 1/levels, with the remainder carried. Same shape.

        total = remainder + levels * x;  k = floor(total);  remainder = total - k;  output k/levels

    `RegularEncoder` with T = levels then keeps a faint input's rate, to one spike in an episode.

    >>> SigmaDelta(20)([[0.04]] * 6).ravel() * 20
    array([0., 1., 1., 1., 1., 0.], dtype=float32)
    """

    levels: int

    def __post_init__(self) -> None:
        set_fields(self, levels=whole_number("levels", self.levels, 1))

    @property
    def _most_events(self) -> int:
        return self.levels

    def start(self, frame: Array) -> tuple[Array, Any]:
        return self.step(frame, 0.0)

    def step(self, frame: Array, state: Any) -> tuple[Array, Any]:
        if not (frame.min() >= 0 and frame.max() <= 1):
            raise ValueError(
                f"SigmaDelta needs frames in [0, 1], but one has values from {frame.min():g} to "
                f"{frame.max():g}. Put Rescale(low, high) before it."
            )
        total = state + np.minimum(frame * np.float64(self.levels * _ROUND_UP), self.levels)
        counts = np.minimum(np.floor(total), self.levels)
        return (counts / self.levels).astype(np.float32), total - counts

    def output_space(self, space: Box) -> Box:
        require_unit("SigmaDelta", space)
        return count_space(self.levels, space.shape)

    def decode(self, outputs: ArrayLike, start: ArrayLike) -> Array:
        """The frames `(N, ...)` that one episode's `outputs`, `(N, ...)`, stand for.

        Each value is within 1/levels of the true one, and a mean over m frames in a row within
        1/(m * levels). Of `start`, the episode's first frame, only the shape is needed.
        """
        return (counts_in(outputs, self.levels, np.shape(start)) / self.levels).astype(np.float32)
