"""What a batch asks of its rows, wherever they are played. Imports no torch."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array, Info
from spikeenv._envs.batch.table import Table
from spikeenv._frames.pipeline import Pipeline
from spikeenv._frames.watch import Report


class Summary(NamedTuple):
    """What a batch must know of a row."""

    frame_space: Box
    preprocessed_shape: tuple[int, ...]
    action_space: Space[Any]
    action_meanings: tuple[str, ...] | None
    metadata: Info
    render_mode: str | None
    config: Info


class Rows(Protocol):
    """The envs of a batch, up to the cut.

    A call that moves rows writes their frames, keys, rewards and flags to `table`, and returns the
    rest of their info in Gymnasium's vector layout.
    """

    table: Table
    autoreset: str
    pipeline: Pipeline  # that of the first row

    def summaries(self) -> list[Summary]:
        """Each row's summary, or one for all."""

    def reset(self, mask: Array, seeds: Sequence[int | None] | None, options: Info) -> Info:
        """Reset the rows in `mask`, `(B,)`. `seeds`, if given, has an entry for every row."""

    def step(self, actions: Any, ended: Array) -> Info:
        """Play Gymnasium's batch of actions. Rows in `ended`, `(B,)`, are reset or held instead.

        Under "same_step", `final_info` has the last info of each episode, with its frames and key.
        """

    def watch_report(self) -> Report | None:
        """That of the watch on the first row, once it has one."""

    def render(self) -> tuple[Any, ...] | None:
        """What each row renders."""

    def state(self) -> list[Info]:
        """Each row's state."""

    def restore(self, states: list[Info]) -> Info:
        """Go back to a `state`."""

    def close(self) -> None:
        """Close the envs, whatever state they are in."""

    def check_usable(self) -> None:
        """Refuse if no call can work any more."""
        return

    def check_reset(self, mask: Array, seeds: Sequence[int | None] | None) -> None:
        """Refuse a `reset` that would fail or go unheeded."""
        return
