"""The range that a firing rate spans, when it stands for a continuous action."""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.spaces import bounds_of


def action_range(user: str, space: Space[Any]) -> tuple[Array, Array]:
    """The lowest and highest action of `space`, as float32 of its shape, both inside it."""
    if not isinstance(space, Box) or not np.issubdtype(space.dtype, np.floating):
        raise TypeError(
            f"{user} needs a Box of floats, such as env.action_space, got {space!r}. For discrete "
            "actions, use spikeenv.actions.greedy."
        )
    if not np.isfinite(np.subtract(*bounds_of(space))).all():
        raise ValueError(
            f"{user} needs finite bounds, got {space}. Give a Box with the range to play in."
        )
    low, high = space.low.astype(np.float32), space.high.astype(np.float32)
    # A float64 bound such as 0.1 may round to a float32 outside the Box, which the env refuses.
    return (
        np.where(low < space.low, np.nextafter(low, high), low),
        np.where(high > space.high, np.nextafter(high, low), high),
    )
