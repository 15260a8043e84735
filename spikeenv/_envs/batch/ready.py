"""Rows that a ready vector env plays."""

import copy
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from spikeenv._core.aliases import Array, Info
from spikeenv._envs.batch.infos import merged, only_rows
from spikeenv._envs.batch.rows import Rows, Summary
from spikeenv._envs.batch.table import OUTCOME_KEYS, Table, TableLayout
from spikeenv._frames.observe import KEY_COUNT, OBSERVATION_KEYS, first_key
from spikeenv._frames.options import FrameOptions
from spikeenv._frames.presets import Context
from spikeenv._frames.stack import task_of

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
        self._pipeline = options.pipeline(context, (0, 0), need_unit)
        self._frame_space = frames = options.frame_space(self._pipeline.space)
        self._clip_rewards, self._keep_raw = options.clips_rewards(is_atari), options.keep_raw
        count = vector.num_envs
        self._runners = [options.temporal_runner(frames) for _ in range(count)]
        self._next_keys = np.random.default_rng().integers(KEY_COUNT, size=count)
        self._layout = TableLayout(count, self._pipeline.space.shape, frames.shape)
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
        spaces = (self._frame_space, self._pipeline.space.shape, vector.single_action_space)
        return [Summary(*spaces, None, dict(vector.metadata), vector.render_mode, {})]

    def check_mask(self, mask: Array) -> None:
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
        seeds = (
            [s if picked else None for s, picked in zip(seeds, mask, strict=True)] if seeds else []
        )
        batch, info = self.vector.reset(seed=self._as_taken(seeds, mask), options=options or None)
        for row, seed in enumerate(seeds):
            if seed is not None:
                self._next_keys[row] = first_key(seed)
                self.vector.single_action_space.seed(seed)
        for key in OUTCOME_KEYS:
            self.table[key][mask] = 0
        return only_rows(info, mask) | self._observe(self._listed(batch), mask, mask, self.table)

    def _as_taken(self, seeds: Sequence[int | None], mask: Array) -> Any:
        """`seeds` in a form that the vector env takes."""
        if all(seed is None for seed in seeds):
            return None
        if seeds[0] is not None and seeds == list(range(seeds[0], seeds[0] + len(seeds))):
            return seeds[0]  # the one form that every vector env takes
        if self._is_ale:
            return np.array([-1 if seed is None else seed for seed in seeds])[mask]
        return seeds

    def step(self, actions: Any, ended: Array) -> Info:
        space, table = self.vector.single_action_space, self.table
        empty: Any = create_empty_array(space, len(actions))
        batch, rewards, terminated, truncated, own = self.vector.step(
            concatenate(space, actions, empty)
        )
        table["raw_reward"][:], table["terminated"][:] = rewards, terminated
        table["reward"][:] = np.sign(rewards) if self._clip_rewards else rewards
        table["truncated"][:], everywhere = truncated, np.ones(len(ended), bool)
        info = only_rows({k: v for k, v in own.items() if k.lstrip("_") not in _FINAL}, everywhere)
        if self.autoreset == "same_step":
            ended = table["terminated"] | table["truncated"]
            if ended.any():
                final = only_rows(own.get("final_info", info), ended) | self._final(own, ended)
                info |= {"final_info": final, "_final_info": ended.copy()}
        else:
            for key in OUTCOME_KEYS:
                table[key][ended] = 0
        return info | self._observe(self._listed(batch), everywhere, ended, table)

    def _final(self, info: Info, ended: Array) -> Info:
        """The frames, keys and rewards with which the `ended` rows' episodes closed."""
        final = self._layout.table_in(self._layout.allocate())
        raw = self._observe(info["final_obs"], ended, np.zeros_like(ended), final)
        final["raw_reward"][ended] = self.table["raw_reward"][ended]
        return (
            only_rows({key: final[key] for key in (*OBSERVATION_KEYS, "raw_reward")}, ended) | raw
        )

    def _listed(self, batch: Any) -> list[Any]:
        return list(iterate(self.vector.observation_space, batch))

    def _observe(self, observations: Any, mask: Array, first: Array, table: Table) -> Info:
        """Write the frames and keys of the rows in `mask`. Gives their `raw_obs`, if it is kept."""
        rows = np.flatnonzero(mask).tolist()
        for row in rows:
            try:
                frame = output = self._pipeline.apply(observations[row])
                if (runner := self._runners[row]) is not None:
                    output = runner.advance(frame, bool(first[row]))
            except Exception as error:
                error.add_note(f"Raised by row {row} of the batch.")
                raise
            table["gym_obs"][row], table["delta_obs"][row] = frame, output
        table["spike_key"][mask], table["first"][mask] = self._next_keys[mask], first[mask]
        self._next_keys = (self._next_keys + mask) & (KEY_COUNT - 1)
        raw = {row: {"raw_obs": copy.deepcopy(observations[row])} for row in rows if self._keep_raw}
        return merged(raw, len(mask))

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
