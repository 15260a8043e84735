"""Sub-environments that the batch makes itself, from ids or functions."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spikeenv._core.aliases import Array, Info
from spikeenv._core.nested import unstacked
from spikeenv._envs.batch.group import EnvGroup, Plan
from spikeenv._envs.batch.infos import merged
from spikeenv._envs.batch.sub_envs import SubEnvs, Summary, TableLayout
from spikeenv._frames.checks import Report
from spikeenv._wrappers.stack import Stack


class MadeEnvs(SubEnvs):
    """Envs that the batch makes itself. A subclass carries each call to the `EnvGroup`s."""

    def __init__(self, count: int, first: Stack, autoreset: str) -> None:
        self._count, self.observer, self.autoreset = count, first.observer, autoreset
        self._action_space = first.env.action_space

    @abstractmethod
    def _call(self, method: str, arguments: Mapping[int, Any]) -> dict[int, Any]:
        """`EnvGroup.call`, for rows in any group."""

    def _ask_all(self, method: str) -> list[Any]:
        return list(self._call(method, dict.fromkeys(range(self._count))).values())

    def _move(self, method: str, arguments: Mapping[int, Any]) -> Info:
        return merged(self._call(method, arguments), self._count) if arguments else {}

    def summaries(self) -> list[Summary]:
        return self._ask_all("summary")

    def reset(self, mask: Array, seeds: Sequence[int | None] | None, options: Info) -> Info:
        rows = np.flatnonzero(mask).tolist()
        return self._move(
            "reset", {r: (seeds[r] if seeds else None, options or None) for r in rows}
        )

    def step(self, actions: Any, ended: Array) -> Info:
        moves = dict(enumerate(unstacked(self._action_space, actions)))
        for row in np.flatnonzero(ended).tolist():
            moves[row] = None
            if self.autoreset == "hold":  # it gives zeros, and its flags stay as they are
                del moves[row]
                for key in ("gym_obs", "delta_obs", "first", "raw_reward"):
                    self.table[key][row] = 0
        return self._move("step", moves)

    def reports(self) -> list[Report | None]:
        return self._ask_all("report")

    def render(self) -> tuple[Any, ...]:
        return tuple(self._ask_all("render"))

    def state(self) -> list[Info]:
        return self._ask_all("state")

    def restore(self, states: list[Info]) -> Info:
        return self._move("restore", dict(enumerate(states)))


class SerialEnvs(MadeEnvs):
    """All in this process."""

    def __init__(self, plans: Sequence[Plan], first: Stack, autoreset: str) -> None:
        super().__init__(len(plans), first, autoreset)
        self.table = TableLayout(len(plans), first.observer).table_in()
        self._group = EnvGroup(self.table, autoreset)
        self._group.build(dict(enumerate(plans)), first)

    def _call(self, method: str, arguments: Mapping[int, Any]) -> dict[int, Any]:
        return self._group.call(method, arguments)

    def close(self) -> None:
        self._group.close()
