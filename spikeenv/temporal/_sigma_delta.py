"""Rounding that carries its remainder from one frame to the next."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import set_fields, whole_number
from spikeenv._core.jit import kernel
from spikeenv.preprocess._value_map import InPlace
from spikeenv.temporal._counts import CountingStage, count_space, counts_in
from spikeenv.temporal._stage import State, flat, refuse_values, require_unit

# Rounds up by float32's error, or 0.04, which is stored a little low, would send its spikes late.
_ROUND_UP = 1 + 2.0**-23
_MOST_ROUNDED_UP = 0.5  # spikes in an episode, so that their number stays within one


@dataclass(frozen=True)
class SigmaDelta(InPlace, CountingStage):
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

    def _new_state(self, count: int, shape: tuple[int, ...]) -> State:
        return np.zeros((count, *shape)), np.zeros((count, *shape))

    def _advance(self, frames: Array, first: Array, state: State) -> Array:
        if not (frames.min() >= 0 and frames.max() <= 1):
            reason = "SigmaDelta needs frames in [0, 1], but one has {}. Put Rescale before it."
            refuse_values(frames, ~((frames >= 0) & (frames <= 1)), reason)
        outputs, (remainders, surpluses) = np.empty_like(frames), map(flat, state)
        _round_down(flat(frames), first, remainders, surpluses, self.levels, flat(outputs))
        return outputs

    def _load(self, state: State, env: int, own: Any) -> None:
        # Checkpoints may hold the remainders alone.
        super()._load(state, env, own if isinstance(own, tuple) else (own, 0 * own))

    def output_space(self, space: Box) -> Box:
        require_unit("SigmaDelta", space)
        return count_space(self.levels, space.shape)

    def decode(self, outputs: ArrayLike, start: ArrayLike) -> Array:
        """The frames `(N, ...)` that one episode's `outputs`, `(N, ...)`, stand for.

        Each value is within 1/levels of the true one, and a mean over m frames in a row within
        1/(m * levels). Of `start`, the episode's first frame, only the shape is needed.
        """
        return (counts_in(outputs, self.levels, np.shape(start)) / self.levels).astype(np.float32)


@kernel
def _round_down(
    frames: Array, first: Array, remainders: Array, surpluses: Array, levels: int, outputs: Array
) -> None:
    """All but `first` are `(B, N)`. `surpluses` add up what `_ROUND_UP` has given each value."""
    for env in range(len(frames)):
        kept = 0.0 if first[env] else 1.0
        for i in range(frames.shape[1]):
            exact = np.float64(frames[env, i]) * levels
            generous = min(np.float64(frames[env, i]) * (levels * _ROUND_UP), levels)
            surpluses[env, i] = surplus = kept * surpluses[env, i] + (generous - exact)
            total = kept * remainders[env, i] + (generous if surplus < _MOST_ROUNDED_UP else exact)
            count = min(np.floor(total), levels)
            outputs[env, i], remainders[env, i] = count / levels, total - count
