"""Rows whose envs the batch makes itself, and plays in this process or in workers."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

from spikeenv._core.aliases import Array, Info
from spikeenv._core.nested import children, joined
from spikeenv._envs.batch.group import RowGroup
from spikeenv._envs.batch.infos import merged
from spikeenv._envs.batch.rows import Rows, Summary
from spikeenv._envs.batch.table import TableLayout
from spikeenv._frames.pipeline import Pipeline
from spikeenv._frames.watch import Report
from spikeenv._wrappers.observe import ObserveFrames


class OwnRows(Rows):
    """Says what each row is to do. A subclass carries that to the `RowGroup` that has the row."""

    def __init__(self, count: int, pipeline: Pipeline, autoreset: str) -> None:
        self._count, self.pipeline, self.autoreset = count, pipeline, autoreset

    @abstractmethod
    def _call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """`RowGroup.call`, for rows in any group."""

    def _ask_all(self, method: str) -> list[Any]:
        return list(self._call(method, dict.fromkeys(range(self._count), ())).values())

    def _move(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> Info:
        return merged(self._call(method, arguments), self._count)

    def summaries(self) -> list[Summary]:
        summaries: list[Summary] = self._ask_all("summary")
        self._action_space = summaries[0].action_space
        return summaries

    def reset(self, mask: Array, seeds: Sequence[int | None] | None, options: Info) -> Info:
        rows = np.flatnonzero(mask).tolist()
        return self._move(
            "reset", {r: (seeds[r] if seeds else None, options or None) for r in rows}
        )

    def step(self, actions: Any, ended: Array) -> Info:
        actions = _by_row(self._action_space, actions)
        reset_at_end = [self.autoreset == "same_step"] * self._count
        moves = dict(enumerate(zip(actions, ended.tolist(), reset_at_end, strict=True)))
        if self.autoreset == "hold":  # ended rows give zeros, and their flags stay as they are
            moves = {row: move for row, move in moves.items() if not ended[row]}
            for key in ("gym_obs", "delta_obs", "first", "reward", "raw_reward"):
                self.table[key][ended] = 0
        return self._move("step", moves)

    def watch_report(self) -> Report | None:
        report: Report | None = self._call("watch_report", {0: ()})[0]
        return report

    def render(self) -> tuple[Any, ...]:
        return tuple(self._ask_all("render"))

    def state(self) -> list[Info]:
        return self._ask_all("state")

    def restore(self, states: list[Info]) -> Info:
        return self._move("restore", {row: (state,) for row, state in enumerate(states)})


def _by_row(space: Space[Any], actions: Any) -> list[Any]:
    """A batch of actions as the action that each row's env gets."""
    if parts := children(space):
        columns = [_by_row(part, actions[key]) for key, part in parts.items()]
        return [joined(space, own) for own in zip(*columns, strict=True)]
    return list(actions.tolist() if isinstance(space, Discrete) else actions)


class SerialRows(OwnRows):
    """All rows in this process."""

    def __init__(self, envs: Sequence[ObserveFrames], layout: TableLayout, autoreset: str) -> None:
        super().__init__(len(envs), envs[0].pipeline, autoreset)
        self.table = layout.table_in(layout.allocate())
        self._group = RowGroup(dict(enumerate(envs)), self.table)

    def _call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        return self._group.call(method, arguments)

    def close(self) -> None:
        self._group.close()
