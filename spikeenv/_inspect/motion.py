"""Measures of how well frames keep what happens on the screen."""

from collections.abc import Sequence

import numpy as np

from spikeenv._core.aliases import Array

MOVING_PIXELS = 8


def edge_map(screens: Sequence[Array]) -> Array:
    """Where any of the `(C, H, W)` screens changes colour, in the middle half of the rows.

    Joining a step's last two screens keeps flicker out of the map, and edges ignore recolouring.
    The rows left out are where scores and clocks are.
    """
    height, width = screens[0].shape[1:]
    top, bottom = height // 4, height - height // 4
    edges = np.zeros((bottom - top, width), np.bool_)
    for screen in screens:
        for plane in np.ascontiguousarray(screen[:, top:bottom]):
            edges[:, 1:] |= plane[:, 1:] != plane[:, :-1]
            edges[1:] |= plane[1:] != plane[:-1]
    return edges


def moved(edges: Array, earlier: Array) -> bool:
    """Whether something moved between two steps, given their edge maps."""
    return bool(np.count_nonzero(edges != earlier) >= MOVING_PIXELS)


class MotionCounter:
    """The density and the motion kept of one stream of frames, fed a step at a time."""

    def __init__(self) -> None:
        self.steps = 0
        self.moving_steps = 0
        self.kept_steps = 0
        self._density_sum = 0.0
        self._last: Array | None = None

    def add(self, frame: Array, *, moving: bool) -> bool:
        """Count a frame, and return whether it differs from the one before."""
        changed = self._last is not None and not np.array_equal(frame, self._last)
        self.steps += 1
        self.moving_steps += moving
        self.kept_steps += moving and changed
        self._density_sum += np.count_nonzero(frame) / frame.size
        self._last = frame.copy()
        return changed

    @property
    def density(self) -> float:
        """The mean share of values that are not 0."""
        return self._density_sum / self.steps

    @property
    def motion_kept(self) -> float | None:
        """The share of moving steps in which the frame changed; None if nothing moved."""
        return self.kept_steps / self.moving_steps if self.moving_steps else None
