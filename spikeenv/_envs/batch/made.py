"""Sub-environments that the batch makes itself, from ids or functions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spikeenv._core.aliases import Array, Info
from spikeenv._core.nested import unstacked
from spikeenv._envs.batch.group import EnvGroup
from spikeenv._envs.batch.infos import merged
from spikeenv._envs.batch.table import Summary
from spikeenv._envs.batch.workers.pool import WorkerPool
from spikeenv._frames.checks import Report
from spikeenv._wrappers.stack import Stack


class MadeEnvs:
    """The envs that `host` plays, in this process or in workers, as far as their frames.

    A call that moves them writes their frames, keys, rewards and flags to `table`, and returns the
    rest of their info in Gymnasium's vector layout. `ReadyEnvs` has the same methods.
    """

    def __init__(self, host: EnvGroup | WorkerPool, first: Stack, autoreset: str) -> None:
        self._host, self.table, self._count = host, host.table, len(host.table["first"])
        self.observer, self.autoreset = first.observer, autoreset
        self._action_space = first.env.action_space

    def reset(self, mask: Array, seeds: Sequence[int | None] | None, options: Info) -> Info:
        """Reset those in `mask`, `(B,)`. `seeds`, if given, has an entry for all."""
        rows = np.flatnonzero(mask).tolist()
        return self._move(
            "reset", {r: (seeds[r] if seeds else None, options or None) for r in rows}
        )

    def step(self, actions: Any, ended: Array) -> Info:
        """Play Gymnasium's batch of actions. Those in `ended`, `(B,)`, are reset or held instead.

        Under "same_step", `final_info` has the last info of each episode, with its frames and key.
        """
        moves = dict(enumerate(unstacked(self._action_space, actions)))
        for row in np.flatnonzero(ended).tolist():
            moves[row] = None
            if self.autoreset == "hold":  # it gives zeros, and its flags stay as they are
                del moves[row]
                for key in ("gym_obs", "delta_obs", "first", "raw_reward"):
                    self.table[key][row] = 0
        return self._move("step", moves)

    def summaries(self) -> list[Summary]:
        """Each one's summary, or one for all."""
        return self._ask_all("summary")

    def reports(self) -> list[Report | None]:
        """What the checks of each observer's first observations have found so far."""
        return self._ask_all("report")

    def render(self) -> tuple[Any, ...]:
        """What each one renders."""
        return tuple(self._ask_all("render"))

    def state(self) -> list[Info]:
        """Each one's state."""
        return self._ask_all("state")

    def restore(self, states: list[Info]) -> Info:
        """Go back to a `state`, but for the table."""
        return self._move("restore", dict(enumerate(states)))

    def close(self) -> None:
        """Close the envs, whatever state they are in."""
        self._host.close()

    def _move(self, method: str, arguments: Mapping[int, Any]) -> Info:
        return merged(self._host.call(method, arguments), self._count) if arguments else {}

    def _ask_all(self, method: str) -> list[Any]:
        return list(self._host.call(method, dict.fromkeys(range(self._count))).values())
