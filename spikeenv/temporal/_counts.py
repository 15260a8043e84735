"""What the stages share whose output is a number of events, k of at most n, written as k/n."""

from abc import abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from spikeenv._core.aliases import Array
from spikeenv._core.host import on_host
from spikeenv._core.spaces import FrameSpace
from spikeenv.temporal._stage import BatchStage


class CountingStage(BatchStage):
    """Gives k/n for k events, which `RegularEncoder(n)` turns into k evenly spaced spikes."""

    @property
    @abstractmethod
    def _most_events(self) -> int | None:
        """n; None if the stage is set to give a mask."""


def count_space(most: int, shape: tuple[int, ...]) -> FrameSpace:
    """The space of frames that hold k/most. Levels are declared as far as a byte can index them."""
    levels = (np.arange(most + 1) / most).astype(np.float32) if most < 256 else None
    return FrameSpace(0, 1, shape, levels=levels)


def counts_in(outputs: ArrayLike, most: int, shape: tuple[int, ...]) -> Array:
    """The whole numbers k, as float64, in `outputs` `(N, *shape)` that hold k/most."""
    fractions = np.asarray(on_host(outputs), np.float64)
    if fractions.shape[1:] != shape:
        raise ValueError(
            f"For this start, outputs must have shape (N, {', '.join(map(str, shape))}), got "
            f"{fractions.shape}. Give the episode's first frame, as frames[0]. From spikes "
            "(N, T, ...), take their mean over T first."
        )
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError(
            f"outputs must lie in [0, 1], but go from {fractions.min():g} to {fractions.max():g}. "
            "Divide numbers of spikes by T."
        )
    counts: Array = np.rint(fractions * most)
    return counts
