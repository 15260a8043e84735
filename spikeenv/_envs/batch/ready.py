"""Rows that a ready vector env plays."""

import copy
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from spikeenv._core.aliases import Array, Info
from spikeenv._core.nested import rows_of, stacked
from spikeenv._envs.batch.infos import merged, only_rows
from spikeenv._envs.batch.rows import Rows, Summary
from spikeenv._envs.batch.table import OUTCOME_KEYS, Table, TableLayout
from spikeenv._frames.options import FrameOptions
from spikeenv._frames.presets import Context
from spikeenv._frames.watch import Report, Watch
from spikeenv._wrappers.conform import as_arrays, as_tensors, converts_observations, holds_tensors
from spikeenv._wrappers.observe import KEY_COUNT, OBSERVATION_KEYS, first_key
from spikeenv._wrappers.stack import task_of

_FINAL = ("final_obs", "final_info")


class ReadyRows(Rows):
    """Gives each row of `vector` the frames and keys that a single env would have."""

    def __init__(
        self, vector: VectorEnv[Any, Any, Any], options: FrameOptions, need_unit: bool
    ) -> None:
        options.refuse_make_arguments(vector.render_mode)
        for name in ("episode", "on_frame"):
            if getattr(options, name) is not None:
                raise ValueError(
                    f"{name} cannot reach inside a ready vector env. Give BatchedEnvironment an "
                    "id, or functions that make the envs."
                )
        self.vector, base = vector, vector.unwrapped
        if getattr(base, "batch_size", vector.num_envs) != vector.num_envs:
            raise ValueError("The vector env must step all its rows at once: leave batch_size out.")
        self.autoreset = _autoreset(base)
        if (
            isinstance(base, AsyncVectorEnv)
            and not base.shared_memory
            and self.autoreset == "next_step"
        ):
            raise ValueError(
                "Without shared memory, an AsyncVectorEnv can reset a row unannounced after a "
                "manual reset. Make it with shared_memory=True."
            )
        self._is_ale = isinstance(base, AtariVectorEnv)
        inner = _inner(base)
        is_atari = self._is_ale or hasattr(inner, "ale")
        own_space = getattr(inner, "single_observation_space", inner.observation_space)
        unwrapped = own_space == vector.single_observation_space
        context = Context(
            vector.single_observation_space, task=task_of(inner) if unwrapped else None
        )
        self.pipeline = options.pipeline(context, need_unit)
        self._frame_space = frames = options.frame_space(self.pipeline.space)
        self._clip_rewards, self._keep_raw = options.clips_rewards(is_atari), options.keep_raw
        count = vector.num_envs
        runners = (options.temporal_runner(self.pipeline.space, frames) for _ in range(count))
        self._runners = [runner for runner in runners if runner is not None]
        self._watch, self._uses_tensors = Watch(self.pipeline), False
        self._everywhere, self._numbers = np.ones(count, bool), np.arange(count)
        self._next_keys = np.random.default_rng().integers(KEY_COUNT, size=count)
        self._layout = TableLayout(count, self.pipeline.space.shape, frames.shape)
        self.table = self._layout.table_in(self._layout.allocate())

    def refuse_other(self, asked: Info) -> None:
        """Refuse batch arguments that differ from what the vector env was made with."""
        own = {"num_envs": self.vector.num_envs, "autoreset": self.autoreset, "parallel": False}
        for name, value in asked.items():
            if value is not None and value != own[name]:
                raise ValueError(
                    f"{name}={value!r} cannot change a ready vector env, which has "
                    f"{name}={own[name]!r}. Leave it out, or give an id."
                )

    def summaries(self) -> list[Summary]:
        vector = self.vector
        spaces = (self._frame_space, self.pipeline.space.shape, vector.single_action_space)
        return [Summary(*spaces, None, dict(vector.metadata), vector.render_mode, {})]

    def check_reset(self, mask: Array, seeds: Sequence[int | None] | None) -> None:
        seed, base = self._as_taken(seeds, mask), self.vector.unwrapped
        if isinstance(seed, list) and type(base).__module__.startswith("gymnasium.envs."):
            raise ValueError(
                f"{type(base).__name__} has one generator for all rows, so it takes one seed. Give "
                "one number, or give BatchedEnvironment the id."
            )
        if self._is_ale and seeds and max(seed or 0 for seed in seeds) >= 2**31:
            raise ValueError(
                "ALE's vector env takes seeds below 2**31, in every row. Give a lower one."
            )
        heeds_masks = SyncVectorEnv | AsyncVectorEnv | AtariVectorEnv
        if mask.any() and not mask.all() and not isinstance(self.vector.unwrapped, heeds_masks):
            raise ValueError(
                f"{self.vector.unwrapped} may ignore reset_mask and reset every row. Give "
                "BatchedEnvironment an id, or a SyncVectorEnv."
            )

    def reset(self, mask: Array, seeds: Sequence[int | None] | None, options: Info) -> Info:
        if not mask.any():
            return {}
        options = options if mask.all() else {**options, "reset_mask": mask.copy()}
        batch, info = self.vector.reset(seed=self._as_taken(seeds, mask), options=options or None)
        self._uses_tensors = holds_tensors(batch)
        self._takes_tensors = self._uses_tensors and not converts_observations(self.vector)
        batch = as_arrays(batch) if self._uses_tensors else batch
        for row, seed in enumerate(seeds or ()):
            if seed is not None and mask[row]:
                self._next_keys[row] = first_key(seed)
                self.vector.single_action_space.seed(seed)
        for key in OUTCOME_KEYS:
            self.table[key][mask] = 0
        if mask.all():
            return only_rows(info, mask) | self._observe(batch, slice(None), mask, self.table)
        rows = np.flatnonzero(mask)
        own = rows_of(self.pipeline.input_space, batch, rows)
        return only_rows(info, mask) | self._observe(own, rows, mask, self.table)

    def _as_taken(self, seeds: Sequence[int | None] | None, mask: Array) -> Any:
        """`seeds` in a form that the vector env takes."""
        seeds = [seed if mask[row] else None for row, seed in enumerate(seeds or ())]
        if all(seed is None for seed in seeds):
            return None
        if seeds[0] is not None and seeds == list(range(seeds[0], seeds[0] + len(seeds))):
            return seeds[0]  # the one form that every vector env takes
        if self._is_ale:
            return np.array([-1 if seed is None else seed for seed in seeds])[mask]
        return seeds

    def step(self, actions: Any, ended: Array) -> Info:
        if self._uses_tensors:
            *result, own = self.vector.step(as_tensors(actions) if self._takes_tensors else actions)
            batch, rewards, terminated, truncated = map(as_arrays, result)
        else:
            batch, rewards, terminated, truncated, own = self.vector.step(actions)
        table, rewards = self.table, np.asarray(rewards).reshape(-1)
        outcome = (
            np.sign(rewards) if self._clip_rewards else rewards,
            rewards,
            terminated,
            truncated,
        )
        for key, column in zip(OUTCOME_KEYS, outcome, strict=True):
            table[key][:] = column
        shown = {key: column for key, column in own.items() if key.lstrip("_") not in _FINAL}
        info = only_rows(shown, self._everywhere)
        if self.autoreset == "same_step":
            ended = table["terminated"] | table["truncated"]
            if ended.any():
                final = only_rows(own.get("final_info", info), ended) | self._final(own, ended)
                info |= {"final_info": final, "_final_info": ended.copy()}
        elif np.count_nonzero(ended):
            for key in OUTCOME_KEYS:
                table[key][ended] = 0
        return info | self._observe(batch, slice(None), ended, table)

    def _final(self, info: Info, ended: Array) -> Info:
        """The frames, keys and rewards with which the `ended` rows' episodes closed."""
        rows, space, last = (
            np.flatnonzero(ended),
            self.pipeline.input_space,
            as_arrays(info["final_obs"]),
        )
        if getattr(last, "dtype", None) == np.dtype(object):  # an observation a row, or None
            last = stacked(
                space,
                list(map(as_arrays, last[rows])) if self._uses_tensors else last[rows].tolist(),
            )
        else:
            last = rows_of(space, last, rows)
        final = self._layout.table_in(self._layout.allocate())
        raw = self._observe(last, rows, np.zeros_like(ended), final)
        final["raw_reward"][rows] = self.table["raw_reward"][rows]
        columns = {key: final[key] for key in (*OBSERVATION_KEYS, "raw_reward")}
        return only_rows(columns, ended) | raw

    def _observe(self, batch: Any, rows: slice | Array, first: Array, table: Table) -> Info:
        """Write the frames and keys of `rows`, from their observations. Gives any `raw_obs`."""
        numbers, space = self._numbers[rows], self.pipeline.input_space
        frames = outputs = self.pipeline.apply_to_batch(batch, len(numbers), numbers)
        if self._watch.report is None and numbers[0] == 0:
            self._watch.see(rows_of(space, batch, 0), None, bool(first[0] and self._runners))
        if self._runners:
            # A copy, so that a frame which a stage keeps does not hold its whole batch.
            moves = zip(numbers.tolist(), map(np.copy, frames), strict=True)
            outputs = np.array(
                [self._runners[row].advance(frame, first[row]) for row, frame in moves]
            )
        table["gym_obs"][rows], table["delta_obs"][rows] = frames, outputs
        table["first"][rows], table["spike_key"][rows] = first[rows], self._next_keys[rows]
        self._next_keys[rows] = (self._next_keys[rows] + 1) & (KEY_COUNT - 1)
        if not self._keep_raw:
            return {}
        if isinstance(batch, np.ndarray) and isinstance(rows, slice):
            return only_rows({"raw_obs": batch}, self._everywhere)
        each = (copy.deepcopy(rows_of(space, batch, place)) for place in range(len(numbers)))
        return merged(
            {row: {"raw_obs": own} for row, own in zip(numbers, each, strict=True)}, len(first)
        )

    def watch_report(self) -> Report | None:
        return self._watch.report

    def render(self) -> tuple[Any, ...] | None:
        return self.vector.render()

    def state(self) -> NoReturn:
        raise TypeError(
            "A ready vector env cannot be saved. Give BatchedEnvironment an id, or functions "
            "that make the envs."
        )

    def restore(self, states: list[Info]) -> NoReturn:
        self.state()

    def close(self) -> None:
        self.vector.close()


def _autoreset(base: VectorEnv[Any, Any, Any]) -> str:
    # ALE writes its own mode into the metadata dict that all vector envs inherit.
    declared = {} if base.metadata is VectorEnv.metadata else base.metadata
    mode = getattr(base, "autoreset_mode", declared.get("autoreset_mode", AutoresetMode.NEXT_STEP))
    return AutoresetMode(mode).name.lower()


def _inner(base: VectorEnv[Any, Any, Any]) -> Any:
    """An env of the kind that `base` plays: one that it hosts, or else itself."""
    if isinstance(base, SyncVectorEnv):
        return base.envs[0].unwrapped
    if isinstance(base, AsyncVectorEnv):
        with base.env_fns[0]() as sample:
            return sample.unwrapped
    return base
