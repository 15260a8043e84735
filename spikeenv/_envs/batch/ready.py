"""Gives the rows of a ready vector env the same frame layer that single envs have."""

from collections import deque
from typing import Any

import gymnasium
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from spikeenv._core.aliases import Info, Step
from spikeenv._envs.batch.infos import row_of
from spikeenv._envs.batch.rows import Row, Rows
from spikeenv._frames.observe import ObserveFrames
from spikeenv._frames.options import FrameOptions
from spikeenv._frames.presets import Context
from spikeenv._frames.stack import task_of


class _Feed(gymnasium.Env[Any, Any]):
    """Stands for one row: `reset` and `step` hand on what the vector env has just given."""

    def __init__(self, vector: VectorEnv[Any, Any, Any]) -> None:
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata, self.render_mode = vector.metadata, vector.render_mode
        self.queue: deque[Step] = deque()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        observation, *_, info = self.queue.popleft()
        return observation, info

    def step(self, action: Any) -> Step:
        return self.queue.popleft()


class ReadyRows(Rows):
    """Call `feed_reset` or `feed_step` to move the vector env, then `run` to read its rows."""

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
        pipeline = options.pipeline(context, (0, 0), need_unit)
        clip = is_atari if options.clip_rewards is None else options.clip_rewards
        self._feeds = [_Feed(vector) for _ in range(vector.num_envs)]
        rows = [Row(ObserveFrames(feed, pipeline, options, None, clip)) for feed in self._feeds]
        super().__init__(dict(enumerate(rows)))

    def refuse_other(self, asked: Info) -> None:
        """Refuse batch arguments that differ from what the vector env was made with."""
        own = {"num_envs": self.vector.num_envs, "autoreset": self.autoreset, "parallel": False}
        for name, value in asked.items():
            if value is not None and value != own[name]:
                raise ValueError(
                    f"{name}={value!r} cannot change a ready vector env, which has "
                    f"{name}={own[name]!r}. Leave it out, or give an id."
                )

    def feed_reset(self, seeds: dict[int, int | None], options: Info) -> None:
        """Reset the rows that are keys of `seeds`."""
        count, options = self.vector.num_envs, dict(options)
        if len(seeds) < count:
            if not isinstance(
                self.vector.unwrapped, SyncVectorEnv | AsyncVectorEnv | AtariVectorEnv
            ):
                raise ValueError(
                    f"{self.vector.unwrapped} may ignore reset_mask and reset every row. Give "
                    "BatchedEnvironment an id, or a SyncVectorEnv."
                )
            options["reset_mask"] = np.isin(range(count), list(seeds))
        listed = [seeds.get(row) for row in range(count)]
        seed: Any = listed
        if all(value is None for value in listed):
            seed = None
        elif listed[0] is not None and listed == list(range(listed[0], listed[0] + count)):
            seed = listed[0]  # the one form that every vector env takes
        elif self._is_ale:
            seed = np.array([-1 if value is None else value for value in seeds.values()])
        batch, info = self.vector.reset(seed=seed, options=options or None)
        for row, observation in enumerate(iterate(self.vector.observation_space, batch)):
            if row in seeds:
                self._feeds[row].queue = deque([(observation, 0, False, False, row_of(info, row))])

    def feed_step(self, actions: list[Any]) -> None:
        """Step every row."""
        space = self.vector.single_action_space
        empty: Any = create_empty_array(space, len(actions))
        joined = concatenate(space, actions, empty)
        batch, rewards, terminated, truncated, infos = self.vector.step(joined)
        for row, observation in enumerate(iterate(self.vector.observation_space, batch)):
            info = row_of(infos, row)
            final_observation, final_info = (
                info.pop("final_obs", None),
                info.pop("final_info", info),
            )
            result = (rewards[row], bool(terminated[row]), bool(truncated[row]))
            queue = self._feeds[row].queue = deque([(observation, *result, info)])
            if self.autoreset == "same_step" and any(result[1:]):
                queue.appendleft((final_observation, *result, final_info))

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
