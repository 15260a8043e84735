"""The table with each row's last observation, which workers share with their parent."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from spikeenv._core.aliases import Array

Table: TypeAlias = dict[str, Array]  # each column is (B, ...)

OUTCOME_KEYS = ("reward", "raw_reward", "terminated", "truncated")  # all 0 after a reset
_SCALARS = {"spike_key": np.int64, "first": bool, "reward": np.float32, "raw_reward": np.float64}
_SCALARS |= {"terminated": bool, "truncated": bool}


class TableLayout(NamedTuple):
    """The number of rows, and the shape of a frame before and after the temporal stage."""

    rows: int
    preprocessed_shape: tuple[int, ...]
    frame_shape: tuple[int, ...]

    def allocate(self, zeroed_bytes: Callable[[int], Any] = bytearray) -> dict[str, Any]:
        """A buffer for each column."""
        return {
            name: zeroed_bytes(math.prod(shape) * np.dtype(dtype).itemsize)
            for name, (dtype, shape) in self._columns().items()
        }

    def table_in(self, buffers: Mapping[str, Any]) -> Table:
        """The table that lies in what `allocate` gave."""
        return {
            name: np.frombuffer(buffers[name], dtype).reshape(shape)
            for name, (dtype, shape) in self._columns().items()
        }

    def _columns(self) -> dict[str, tuple[Any, tuple[int, ...]]]:
        return {
            "gym_obs": (np.float32, (self.rows, *self.preprocessed_shape)),
            "delta_obs": (np.float32, (self.rows, *self.frame_shape)),
            **{name: (dtype, (self.rows,)) for name, dtype in _SCALARS.items()},
        }
