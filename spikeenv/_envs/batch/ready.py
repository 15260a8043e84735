"""Sub-environments that a ready vector env plays."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from spikeenv._core.aliases import Array, Env, Info
from spikeenv._core.describe import describe
from spikeenv._core.nested import leaves, some_of, unstacked
from spikeenv._envs.batch.infos import merged, objects, only_rows
from spikeenv._envs.batch.table import OUTCOME_KEYS, Summary, table_in, table_memory, write
from spikeenv._frames.checks import Report
from spikeenv._frames.observer import Observer
from spikeenv._frames.options import EncoderNeeds, FrameOptions
from spikeenv._frames.presets import Context
from spikeenv._wrappers.conform import as_arrays, as_tensors, converts_observations, holds_tensors
from spikeenv._wrappers.observe import OBSERVATION_KEYS
from spikeenv._wrappers.stack import task_of, tuned_for

_FINAL = ("final_obs", "final_info")


class ReadyEnvs:
    """As `MadeEnvs`, for `vector`: each of its envs gets the frames and keys of a single one."""

    def __init__(
        self, vector: VectorEnv[Any, Any, Any], options: FrameOptions, needs: EncoderNeeds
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
            raise ValueError("The vector env must step all its envs at once: leave batch_size out.")
        self.autoreset = _autoreset(base)
        if (
            isinstance(base, AsyncVectorEnv)
            and not base.shared_memory
            and self.autoreset == "next_step"
        ):
            raise ValueError(
                "Without shared memory, an AsyncVectorEnv can reset an env unannounced after a "
                "manual reset. Make it with shared_memory=True."
            )
        if isinstance(base, SyncVectorEnv | AsyncVectorEnv) and _bounds_differ(base):
            raise ValueError(
                "The sub-environments of this vector env have different bounds, but would all be "
                "scaled by the first one's. Give BatchedEnvironment their functions: "
                "env.unwrapped.env_fns."
            )
        self._is_ale = isinstance(base, AtariVectorEnv)
        task, tuned, has_ale = _hosted(vector)
        items = options.items("auto" if needs.is_analog else tuned)
        observer = Observer(
            options, needs, Context(vector.single_observation_space, task=task), items
        )
        self.observer = observer.for_envs(range(count := vector.num_envs))
        self.table = table_in(table_memory(count, observer))
        self._config = {"clip_rewards": options.clips_rewards(self._is_ale or has_ale)}
        self._space, self._keep_raw = vector.single_observation_space, options.keep_raw
        self._everywhere, self._uses_tensors = np.ones(count, bool), False
        self._began_at = np.zeros(count, int)  # the frame of ALE's at which each game began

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
        vector, observer = self.vector, self.observer
        spaces = (observer.frame_space, observer.pipeline.space.shape, vector.single_action_space)
        return [Summary(*spaces, None, dict(vector.metadata), vector.render_mode, self._config)]

    def check_reset(self, mask: Array, seeds: Sequence[int | None] | None) -> None:
        """Refuse a `reset` that would fail or go unheeded."""
        seed, base = self._as_taken(seeds, mask), self.vector.unwrapped
        if isinstance(seed, list) and type(base).__module__.startswith("gymnasium.envs."):
            raise ValueError(
                f"{type(base).__name__} has one generator for all envs, so it takes one seed. Give "
                "one number, or give BatchedEnvironment the id."
            )
        if self._is_ale and seeds and max(seed or 0 for seed in seeds) >= 2**31:
            raise ValueError(
                "ALE's vector env takes seeds below 2**31, for every env. Give a lower one."
            )
        heeds_masks = SyncVectorEnv | AsyncVectorEnv | AtariVectorEnv
        if mask.any() and not mask.all() and not isinstance(base, heeds_masks):
            raise ValueError(
                f"{base} may ignore reset_mask and reset every env. Give BatchedEnvironment an id, "
                "or a SyncVectorEnv."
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
                self.observer.seed(row, seed)
                self.vector.single_action_space.seed(seed)
        for key in OUTCOME_KEYS:
            self.table[key][mask] = 0
        info = self._by_key(info)
        self._restarted(info, mask)
        own = batch if mask.all() else some_of(self._space, batch, np.flatnonzero(mask))
        return only_rows(info, mask) | self._observe(own, mask, mask)

    def _by_key(self, info: Any) -> Info:
        """`info` in Gymnasium's vector layout, which `DictInfoToList` takes apart."""
        if not isinstance(info, list):
            return dict(info)
        by_key = merged(dict(enumerate(info)), len(info))
        if "final_obs" in by_key:  # whole observations, though they may be dicts
            finals = {row: own.get("final_obs") for row, own in enumerate(info)}
            by_key["final_obs"] = objects(finals, len(info))
        return by_key

    def _restarted(self, info: Info, expected: Array) -> Array:
        """Which of the `expected` have begun a new game.

        With `life_loss_info`, ALE's envs terminate at a lost life and play on.
        """
        if not self._is_ale:
            return expected
        began_at = np.asarray(info["frame_number"]) - np.asarray(info["episode_frame_number"])
        restarted: Array = expected & (began_at != self._began_at)
        self._began_at = np.where(expected, began_at, self._began_at)
        return restarted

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
        table, own = self.table, self._by_key(own)
        for key, column in zip(OUTCOME_KEYS, (rewards, terminated, truncated), strict=True):
            table[key][:] = np.ravel(column)
        shown = {key: column for key, column in own.items() if key.lstrip("_") not in _FINAL}
        info = only_rows(shown, self._everywhere)
        if self.autoreset == "same_step":
            ended = self._restarted(own, table["terminated"] | table["truncated"])
            if ended.any():
                final = only_rows(own.get("final_info", {}), ended) | self._final(own, ended)
                info |= {"final_info": final, "_final_info": ended.copy()}
        elif np.count_nonzero(ended := self._restarted(own, ended)):
            for key in OUTCOME_KEYS:
                table[key][ended] = 0
        return info | self._observe(batch, self._everywhere, ended)

    def _final(self, info: Info, ended: Array) -> Info:
        """The frames and keys with which the episodes of those that have `ended` closed."""
        rows, last = np.flatnonzero(ended), as_arrays(info["final_obs"])
        if getattr(last, "dtype", None) == np.dtype(object):  # an observation for each, or None
            last = [as_arrays(one) if self._uses_tensors else one for one in last[rows]]
        else:
            last = some_of(self._space, last, rows)
        raw = self._observe(last, ended, np.zeros_like(ended))
        return only_rows({key: self.table[key] for key in OBSERVATION_KEYS}, ended) | raw

    def _observe(self, batch: Any, mask: Array, first: Array) -> Info:
        """Enter the frames of a `batch` of those in `mask`. Gives any `raw_obs`."""
        places = None if mask is self._everywhere or mask.all() else np.flatnonzero(mask)
        rows = slice(None) if places is None else places
        write(self.table, rows, self.observer.observe(batch, first[rows], places), first[rows])
        if not self._keep_raw:
            return {}
        if isinstance(batch, np.ndarray) and places is None:
            return only_rows({"raw_obs": batch}, mask)
        raw = copy.deepcopy(unstacked(self._space, batch))
        each = zip(np.flatnonzero(mask).tolist(), raw, strict=True)
        return merged({row: {"raw_obs": own} for row, own in each}, len(mask))

    def reports(self) -> list[Report | None]:
        return [self.observer.checks.report]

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


def _bounds_differ(vector: VectorEnv[Any, Any, Any]) -> bool:
    """Whether its sub-environments' spaces differ, as `observation_mode="different"` allows."""
    names, parts = ("low", "high", "nvec", "start"), dict(leaves(vector.observation_space)).values()
    bounds = [getattr(part, name) for part in parts for name in names if hasattr(part, name)]
    return any(np.ndim(bound) and (bound != bound[:1]).any() for bound in bounds)


def _hosted(vector: VectorEnv[Any, Any, Any]) -> tuple[str | None, Any, bool]:
    """Of the env that `vector` plays: its task, what "tuned" stands for, and if it is Atari."""
    base, space = vector.unwrapped, vector.single_observation_space
    if not isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        return task_of(base) if base.single_observation_space == space else None, "auto", False
    envs = _sub_envs(base)
    first = next(envs)
    is_own, is_atari = first.unwrapped.observation_space == space, hasattr(first.unwrapped, "ale")
    # The emulator is out of reach here, and "auto" keeps all of its screen.
    has_row = is_own and not is_atari and not converts_observations(vector)
    tuned = tuned_for(first) if has_row else "auto"
    if tuned != "auto" and any(describe(tuned_for(env)) != describe(tuned) for env in envs):
        tuned = "auto"
    return task_of(first.unwrapped) if is_own else None, tuned, is_atari


def _sub_envs(vector: SyncVectorEnv | AsyncVectorEnv) -> Iterator[Env]:
    """Its envs, or where they are in other processes, one like each."""
    if isinstance(vector, SyncVectorEnv):
        yield from vector.envs
        return
    for make in vector.env_fns:
        with make() as env:
            yield env
