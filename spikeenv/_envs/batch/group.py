"""The rows that one process plays. Imports no torch."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from ctypes import c_int64
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from spikeenv._core.aliases import Env, Info
from spikeenv._envs.batch.rows import Summary
from spikeenv._envs.batch.table import OUTCOME_KEYS, Table
from spikeenv._frames.observe import OBSERVATION_KEYS, ObserveFrames
from spikeenv._frames.options import FrameOptions
from spikeenv._frames.saving import restore_stack, save_stack
from spikeenv._frames.stack import stack_wrappers

IDLE = -1


@dataclass(frozen=True)
class Plan:
    """How to make a row's env, in this process or another."""

    source: str | Callable[[], Env]
    options: FrameOptions
    need_unit: bool
    spec: EnvSpec | None  # a spawned worker lacks the ids that were registered at run time

    def build(self) -> ObserveFrames:
        if self.spec is not None:
            gymnasium.registry.setdefault(self.spec.id, self.spec)
        env = self.source if isinstance(self.source, str) else self.source()
        return stack_wrappers(env, self.options, self.need_unit)


class RowGroup:
    """Envs by their row in `table`. `busy` is kept at the row being run, to know whom to blame."""

    def __init__(
        self, envs: Mapping[int, ObserveFrames], table: Table, busy: c_int64 | None = None
    ) -> None:
        if len({id(env.unwrapped) for env in envs.values()}) < len(envs):
            raise ValueError("Several rows got the same env. The function must make a new one.")
        self._envs, self._table = envs, table
        self._busy = c_int64(IDLE) if busy is None else busy

    def call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Call one of the methods below for each row in `arguments`, and give their results."""
        results, function, busy = {}, getattr(self, method), self._busy
        try:
            for row, own in arguments.items():
                busy.value = row
                results[row] = function(row, *own)
        except Exception as error:
            error.add_note(f"Raised by row {busy.value} of the batch.")
            raise
        return results

    def summary(self, row: int) -> Summary:
        env = self._envs[row]
        spaces = (env.frame_space, env.pipeline.space.shape, env.action_space)
        return Summary(
            *spaces, env.action_meanings, dict(env.metadata), env.render_mode, env.config
        )

    def reset(self, row: int, seed: int | None = None, options: Info | None = None) -> Info:
        return self._enter(row, self._envs[row].reset(seed=seed, options=options)[1])

    def step(self, row: int, action: Any, reset_instead: bool, reset_at_end: bool) -> Info:
        if reset_instead:
            return self.reset(row)
        _, reward, terminated, truncated, info = self._envs[row].step(action)
        if reset_at_end and (terminated or truncated):
            raw_reward, info = (
                info["raw_reward"],
                {**self._envs[row].reset()[1], "final_info": info},
            )
        else:
            raw_reward = info.pop("raw_reward")
        return self._enter(row, info, (reward, raw_reward, terminated, truncated))

    def render(self, row: int) -> Any:
        return self._envs[row].render()

    def state(self, row: int) -> Info:
        return save_stack(self._envs[row])

    def restore(self, row: int, state: Info) -> Info:
        return self._enter(row, restore_stack(self._envs[row], state))

    def _enter(self, row: int, info: Info, outcome: tuple[Any, ...] = (0, 0, False, False)) -> Info:
        """Move what belongs in the table there, and give the rest of `info`."""
        table = self._table
        for key in OBSERVATION_KEYS:
            table[key][row] = info.pop(key)
        for key, value in zip(OUTCOME_KEYS, outcome, strict=True):
            table[key][row] = value
        return info

    def close(self) -> None:
        """Close every env, even if one raises."""
        with ExitStack() as stack:
            for env in self._envs.values():
                stack.callback(env.close)
