"""What a batch asks of its sub-environments, wherever they are played. Imports no torch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array, Info
from spikeenv._frames.checks import Report
from spikeenv._frames.observer import Observer
from spikeenv._wrappers.observe import OBSERVATION_KEYS

Table: TypeAlias = dict[str, Array]  # the last step, with a row for each sub-environment
OUTCOME_KEYS = ("raw_reward", "terminated", "truncated")  # all 0 after a reset
_SCALARS: dict[str, Any] = {"spike_key": np.int64, "first": bool}
_SCALARS |= {"raw_reward": np.float64, "terminated": bool, "truncated": bool}


class TableLayout:
    """The columns of a `Table`, whose memory workers share with their parent."""

    def __init__(self, rows: int, observer: Observer) -> None:
        self._columns: dict[str, tuple[Any, tuple[int, ...]]] = {
            "gym_obs": (np.float32, (rows, *observer.pipeline.space.shape)),
            "delta_obs": (np.float32, (rows, *observer.frame_space.shape)),
            **{name: (dtype, (rows,)) for name, dtype in _SCALARS.items()},
        }

    def allocate(self, zeroed_bytes: Callable[[int], Any] = bytearray) -> dict[str, Any]:
        """A buffer for each column."""
        return {
            name: zeroed_bytes(math.prod(shape) * np.dtype(dtype).itemsize)
            for name, (dtype, shape) in self._columns.items()
        }

    def table_in(self, buffers: Mapping[str, Any] | None = None) -> Table:
        """The table that lies in what `allocate` gave, or a new one."""
        buffers = buffers or self.allocate()
        return {
            name: np.frombuffer(buffers[name], dtype).reshape(shape)
            for name, (dtype, shape) in self._columns.items()
        }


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


class SubEnvs(ABC):
    """The envs of a batch, as far as their frames.

    A call that moves them writes their frames, keys, rewards and flags to `table`, and returns the
    rest of their info in Gymnasium's vector layout.
    """

    table: Table
    autoreset: str
    observer: Observer  # one with the stages of the first

    @abstractmethod
    def summaries(self) -> list[Summary]:
        """Each one's summary, or one for all."""

    @abstractmethod
    def reset(self, mask: Array, seeds: Sequence[int | None] | None, options: Info) -> Info:
        """Reset those in `mask`, `(B,)`. `seeds`, if given, has an entry for all."""

    @abstractmethod
    def step(self, actions: Any, ended: Array) -> Info:
        """Play Gymnasium's batch of actions. Those in `ended`, `(B,)`, are reset or held instead.

        Under "same_step", `final_info` has the last info of each episode, with its frames and key.
        """

    @abstractmethod
    def reports(self) -> list[Report | None]:
        """What the checks of each observer's first observations have found so far."""

    @abstractmethod
    def render(self) -> tuple[Any, ...] | None:
        """What each one renders."""

    @abstractmethod
    def state(self) -> list[Info]:
        """Each one's state."""

    @abstractmethod
    def restore(self, states: list[Info]) -> Info:
        """Go back to a `state`, but for the table."""

    @abstractmethod
    def close(self) -> None:
        """Close the envs, whatever state they are in."""

    def check_usable(self) -> None:
        """Refuse if no call can work any more."""
        return

    def check_reset(self, mask: Array, seeds: Sequence[int | None] | None) -> None:
        """Refuse a `reset` that would fail or go unheeded."""
        return
