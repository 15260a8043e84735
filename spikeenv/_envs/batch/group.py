"""The rows that one process plays. Imports no torch."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from ctypes import c_int64
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from spikeenv._core.aliases import Env, Info
from spikeenv._core.nested import exactly_equal, stacked
from spikeenv._envs.batch.rows import Summary
from spikeenv._envs.batch.table import OUTCOME_KEYS, Table
from spikeenv._frames.options import FrameOptions
from spikeenv._frames.pipeline import Pipeline
from spikeenv._frames.watch import Report, Watch
from spikeenv._wrappers.observe import KEY_COUNT, OBSERVATION_KEYS, ObserveFrames
from spikeenv._wrappers.saving import restore_stack, save_stack
from spikeenv._wrappers.stack import stack_wrappers

IDLE = -1
_LARGEST_STACKED = 2**12  # values; stacking larger observations costs more than the calls it saves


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
        self._pipeline = _shared_pipeline(list(envs.values()))
        if 0 in envs:
            envs[0].watch = Watch(envs[0].pipeline)

    def call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Call one of the methods below for each row in `arguments`, and give their results."""
        results, function, busy = {}, getattr(self, method), self._busy
        try:
            if method == "step" and arguments and self._pipeline and not self._is_watched():
                return self._step_together(self._pipeline, arguments)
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

    def watch_report(self, row: int) -> Report | None:
        watch = self._envs[row].watch
        return watch.report if watch else None

    def render(self, row: int) -> Any:
        return self._envs[row].render()

    def state(self, row: int) -> Info:
        return save_stack(self._envs[row])

    def restore(self, row: int, state: Info) -> Info:
        return self._enter(row, restore_stack(self._envs[row], state))

    def _enter(self, row: int, info: Info, outcome: tuple[Any, ...] = (0, 0, False, False)) -> Info:
        """Move what belongs in the table there, and give the rest of `info`."""
        for key in OBSERVATION_KEYS:
            self._table[key][row] = info.pop(key)
        for key, value in zip(OUTCOME_KEYS, outcome, strict=True):
            self._table[key][row] = value
        return info

    def _is_watched(self) -> bool:
        return 0 in self._envs and self.watch_report(0) is None

    def _step_together(self, pipeline: Pipeline, moves: Mapping[int, Any]) -> dict[int, Info]:
        """As `step` for each row, with one call of the pipeline and one write of each column."""
        envs, table, busy, played = self._envs, self._table, self._busy, []
        for row, (action, reset_instead, _) in moves.items():
            busy.value = row
            played.append(envs[row].move_without_frames(action, reset_instead))
        observations, rewards, terminated, truncated, own = zip(*played, strict=True)
        _, were_reset, reset_at_end = zip(*moves.values(), strict=True)
        infos = {row: dict(info) for row, info in zip(moves, own, strict=True) if info}
        rows, frames = np.array(list(moves)), self._frames(pipeline, moves, observations)
        table["gym_obs"][rows] = table["delta_obs"][rows] = frames
        table["spike_key"][rows] = (table["spike_key"][rows] + 1) & (KEY_COUNT - 1)
        table["first"][rows], table["raw_reward"][rows] = were_reset, rewards
        table["reward"][rows] = np.sign(rewards) if envs[row].config["clip_rewards"] else rewards
        table["terminated"][rows], table["truncated"][rows] = terminated, truncated
        if reset_at_end[0]:
            for row in rows[table["terminated"][rows] | table["truncated"][rows]].tolist():
                busy.value, outcome = row, tuple(table[key][row].item() for key in OUTCOME_KEYS)
                final = {**infos.get(row, {}), **envs[row].latest(), "raw_reward": outcome[1]}
                infos[row] = self._enter(
                    row, {**envs[row].reset()[1], "final_info": final}, outcome
                )
        return infos

    def _frames(self, pipeline: Pipeline, rows: Iterable[int], observations: Sequence[Any]) -> Any:
        with suppress(Exception):
            return pipeline.apply_to_batch(
                stacked(pipeline.input_space, observations), len(observations)
            )
        frames = []
        for row, observation in zip(rows, observations, strict=True):  # to find the row at fault
            self._busy.value = row
            frames.append(pipeline.apply(observation))
        return frames

    def close(self) -> None:
        """Close every env, even if one raises."""
        with ExitStack() as stack:
            for env in self._envs.values():
                stack.callback(env.close)


def _shared_pipeline(envs: list[ObserveFrames]) -> Pipeline | None:
    """The one pipeline that all `envs` have, if it can take their observations as a batch."""
    if not envs:  # a worker before its rows are built
        return None
    pipeline = envs[0].pipeline
    space, task = pipeline.context.space, pipeline.context.task
    is_cheap = math.prod(space.shape or ()) <= _LARGEST_STACKED and not pipeline.context.game
    if not (is_cheap and pipeline.is_built_in) or envs[0].temporal or envs[0].keeps_raw:
        return None
    contexts = (env.pipeline.context for env in envs[1:])
    alike = all(
        not own.game and own.task == task and exactly_equal(own.space, space) for own in contexts
    )
    return pipeline if alike else None
