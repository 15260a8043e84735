"""What sub-environments tell their batch, wherever they are played. Imports no torch."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array, Info
from spikeenv._frames.observer import Observer
from spikeenv._wrappers.observe import OBSERVATION_KEYS

Table: TypeAlias = dict[str, Array]  # the last step, with a row for each sub-environment
Memory: TypeAlias = list[tuple[str, Any, Any, tuple[int, ...]]]  # name, buffer, dtype and shape
OUTCOME_KEYS = ("raw_reward", "terminated", "truncated")  # all 0 after a reset
_SCALARS: dict[str, Any] = {"spike_key": np.int64, "first": bool}
_SCALARS |= {"raw_reward": np.float64, "terminated": bool, "truncated": bool}


def table_memory(rows: int, observer: Observer, zeros: Callable[[int], Any] = bytearray) -> Memory:
    """The columns of a table, in buffers from `zeros`. Workers share these with their parent."""
    columns = [
        ("gym_obs", np.float32, (rows, *observer.pipeline.space.shape)),
        ("delta_obs", np.float32, (rows, *observer.frame_space.shape)),
        *((name, dtype, (rows,)) for name, dtype in _SCALARS.items()),
    ]
    return [
        (name, zeros(math.prod(shape) * np.dtype(dtype).itemsize), dtype, shape)
        for name, dtype, shape in columns
    ]


def table_in(memory: Memory) -> Table:
    """The table that lies in `memory`."""
    return {name: np.ndarray(shape, dtype, buffer) for name, buffer, dtype, shape in memory}


def write(table: Table, rows: Array | slice, observed: tuple[Array, ...], first: Array) -> None:
    """Enter what `Observer.observe` gave for these rows."""
    for key, column in zip(OBSERVATION_KEYS, (*observed, first), strict=True):
        table[key][rows] = column


class Summary(NamedTuple):
    """What a batch must know of a sub-environment."""

    frame_space: Box
    preprocessed_shape: tuple[int, ...]
    action_space: Space[Any]
    action_meanings: tuple[str, ...] | None
    metadata: Info
    render_mode: str | None
    config: Info
