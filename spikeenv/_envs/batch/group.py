"""The sub-environments that one process plays. Imports no torch."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from ctypes import c_int64
from dataclasses import dataclass
from itertools import compress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from spikeenv._core.aliases import Array, Env, Info, Step
from spikeenv._core.blame import blame
from spikeenv._envs.batch.table import OUTCOME_KEYS, Summary, Table, write
from spikeenv._frames.checks import Report
from spikeenv._frames.observer import Observer
from spikeenv._frames.options import EncoderNeeds, FrameOptions
from spikeenv._wrappers.observe import OBSERVATION_KEYS
from spikeenv._wrappers.stack import Stack, stack_wrappers

IDLE = -1


@dataclass(frozen=True)
class Plan:
    """How to make a sub-environment, in this process or another."""

    source: str | Callable[[], Env]
    options: FrameOptions
    needs: EncoderNeeds
    spec: EnvSpec | None  # a spawned worker lacks the ids that were registered at run time

    def build(self, known: Sequence[Observer] = ()) -> Stack:
        if self.spec is not None:
            gymnasium.registry.setdefault(self.spec.id, self.spec)
        env = self.source if isinstance(self.source, str) else self.source()
        return stack_wrappers(env, self.options, self.needs, known)


class EnvGroup:
    """Envs by their row in `table`. `busy` is kept at the row being run, to know whom to blame.

    Each method that `call` takes has a dict of arguments by row, and gives its results by row.
    """

    def __init__(self, table: Table, autoreset: str, busy: c_int64 | None = None) -> None:
        self.table, self._resets_at_end = table, autoreset == "same_step"
        self._busy = c_int64(IDLE) if busy is None else busy
        self._stacks: dict[int, Stack] = {}
        self._observers: list[tuple[Observer, list[int]]] = []
        self._places: dict[int, tuple[Observer, int]] = {}
        self._keep_raw = False

    def call(self, method: str, arguments: Mapping[int, Any]) -> dict[int, Any]:
        """Call one of the methods below. An error says which row raised it."""
        outer = self._busy.value  # `on_frame` may call `render` in mid-step
        try:
            results: dict[int, Any] = getattr(self, method)(arguments)
        except Exception as error:
            if (row := self._busy.value) != IDLE:
                blame(error, row).add_note(f"Raised by sub-environment {row}.")
            raise
        finally:
            self._busy.value = outer
        return results

    def _each(self, arguments: Mapping[int, Any]) -> Iterator[tuple[int, Stack, Any]]:
        for row, argument in arguments.items():
            self._busy.value = row
            yield row, self._stacks[row], argument

    def build(self, plans: Mapping[int, Plan], first: Stack | None = None) -> dict[int, Any]:
        """Make the envs, of which the `first` may be made already. Like ones share an observer."""
        rows: dict[Observer, list[int]] = {}
        for row, plan in plans.items():
            self._keep_raw, self._busy.value = plan.options.keep_raw, row
            self._stacks[row] = stack = first if first and not rows else plan.build(list(rows)[-8:])
            rows.setdefault(stack.observer, []).append(row)
        if len({id(stack.env.unwrapped) for stack in self._stacks.values()}) < len(plans):
            raise ValueError("The function gave the same env twice. It must make a new one.")
        self._observers = [(observer.for_envs(own), own) for observer, own in rows.items()]
        for observer, own in self._observers:
            self._places |= {row: (observer, place) for place, row in enumerate(own)}
        self._busy.value = IDLE
        return {}

    def summary(self, rows: Mapping[int, None]) -> dict[int, Summary]:
        summaries = {}
        for row, stack, _ in self._each(rows):
            env, observer = stack.env, stack.observer
            spaces = (observer.frame_space, observer.pipeline.space.shape, env.action_space)
            summaries[row] = Summary(
                *spaces, env.action_meanings, dict(env.metadata), env.render_mode, stack.config
            )
        return summaries

    def reset(self, calls: Mapping[int, tuple[int | None, Info | None]]) -> dict[int, Info]:
        observations, infos = [], {}
        for row, stack, (seed, options) in self._each(calls):
            observation, info = stack.env.reset(seed=seed, options=options)
            observations.append(observation)
            infos[row] = self._own(info, observation)
            if seed is not None:
                observer, place = self._places[row]
                observer.seed(place, seed)
                stack.env.action_space.seed(seed)
        rows = np.fromiter(calls, int, len(calls))
        for key in OUTCOME_KEYS:
            self.table[key][rows] = 0
        self._observe(rows, observations, np.ones(len(rows), bool))
        return infos

    def step(self, actions: Mapping[int, Any]) -> dict[int, Info]:
        """An env whose action is None is reset instead."""
        stacks, busy, outcomes = self._stacks, self._busy, []
        for row, action in actions.items():
            busy.value, env = row, stacks[row].env
            outcomes.append(_as_step(*env.reset()) if action is None else env.step(action))
        observations, *columns, own = zip(*outcomes, strict=True)
        each = zip(actions, own, observations, strict=True)
        infos = {row: self._own(info, seen) for row, info, seen in each if info or self._keep_raw}
        rows, table = np.fromiter(actions, int, len(actions)), self.table
        self._observe(rows, observations, np.array([action is None for action in actions.values()]))
        results = dict(zip(OUTCOME_KEYS, columns, strict=True))
        if self._resets_at_end:
            ended = rows[np.logical_or(results["terminated"], results["truncated"])].tolist()
            finals = {
                row: {key: table[key][row].copy() for key in OBSERVATION_KEYS} for row in ended
            }
            for row, info in self.reset(dict.fromkeys(ended, (None, None))).items():
                infos[row] = {**info, "final_info": infos.get(row, {}) | finals[row]}
        for key, column in results.items():
            table[key][rows] = column
        return infos

    def _own(self, info: Info, observation: Any) -> Info:
        return {**info, "raw_obs": copy.deepcopy(observation)} if self._keep_raw else dict(info)

    def _observe(self, rows: Array, observations: Sequence[Any], first: Array) -> None:
        """Enter the frames of the `observations` from the envs in these rising `rows`."""
        for observer, own in self._observers:
            chosen = np.isin(rows, own) if self._observers[1:] else np.ones(len(rows), bool)
            mine, readings = rows[chosen], list(compress(observations, chosen.tolist()))
            if observer.pipeline.source:
                each = self._each(dict(zip(mine.tolist(), readings, strict=True)))
                readings = [stack.reading(observation) for _, stack, observation in each]
            self._busy.value = IDLE
            if readings:
                places = None if len(mine) == len(own) else np.searchsorted(own, mine)
                observed = observer.observe(readings, first[chosen], places)
                write(self.table, mine, observed, first[chosen])

    def report(self, _: Mapping[int, None]) -> dict[int, Report | None]:
        return {own[0]: observer.checks.report for observer, own in self._observers}

    def render(self, rows: Mapping[int, None]) -> dict[int, Any]:
        return {row: stack.env.render() for row, stack, _ in self._each(rows)}

    def state(self, rows: Mapping[int, None]) -> dict[int, Info]:
        return {
            row: {"frames": Observer.state(*self._places[row]), **stack.state()}
            for row, stack, _ in self._each(rows)
        }

    def restore(self, states: Mapping[int, Info]) -> dict[int, Info]:
        infos = {}
        for row, stack, state in self._each(states):
            infos[row] = dict(stack.restore(state)[1])
            Observer.restore(*self._places[row], state["frames"])
        return infos

    def close(self) -> None:
        """Close every env, even if one raises."""
        with ExitStack() as closing:
            for stack in self._stacks.values():
                closing.callback(stack.env.close)


def _as_step(observation: Any, info: Info) -> Step:
    return observation, 0.0, False, False, info
