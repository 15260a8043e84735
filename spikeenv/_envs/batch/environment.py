"""The public batch of envs."""

import math
import multiprocessing
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from spikeenv._core.aliases import Array, Info
from spikeenv._core.spaces import FrameSpace, bounds_of, levels_of
from spikeenv._envs.action_reader import ActionReader
from spikeenv._envs.batch import arguments
from spikeenv._envs.batch.infos import merged, objects
from spikeenv._envs.batch.observation import Observation
from spikeenv._envs.batch.pool import Pool
from spikeenv._envs.batch.ready import ReadyRows
from spikeenv._envs.batch.rows import Calls, Outcome, Plan, Rows, Summary
from spikeenv._envs.batch.table import entry_type, hold, observation_at
from spikeenv._envs.batch.tensors import row_tensor
from spikeenv._envs.checkpoint import from_checkpoint, to_checkpoint
from spikeenv._envs.shared import EnvOptions, SpikeSource, lists_options
from spikeenv._frames.observe import OBSERVATION_KEYS
from spikeenv._frames.stack import random_states, set_random_states
from spikeenv._spikes.codec import check_batch_size, direct_writer, spike_space
from spikeenv.encoders._arguments import one_of, real_number


class BatchedEnvironment(SpikeSource, VectorEnv[torch.Tensor, Any, torch.Tensor]):  # type: ignore[misc]
    """Many envs whose observations are one tensor of spike trains, `(B, T, ...)`.

    Row i after `reset(seed=s)` equals a `GymEnvironment` after `reset(seed=s + i)`, spike for
    spike. Rewards, flags and `info["first"]` are `(B,)` tensors; other info is NumPy, in
    Gymnasium's vector layout. It takes all of GymEnvironment's options, and:

    Args:
        env: An id, a function that makes an env, a list of those, or a ready `VectorEnv`.
        num_envs: The number of rows, unless `env` tells.
        parallel: A number of worker processes, or True for one a core.
        timeout: The seconds that one row may take over a call in a worker; None for no limit.
        start_method: "fork", "spawn" or "forkserver"; by default multiprocessing's.
        autoreset: "next_step" (the default; a ready VectorEnv keeps its own), "same_step",
            "disabled", or "hold", under which a finished row gives zeros until it is reset.
        on_frame: One function for all rows, or a list with a function or None for each.

    Attributes:
        autoreset: The name of the mode in use.
        reports_games: Whether `info["game"]` gives whole games' scores; a ready VectorEnv has none.
    """

    @lists_options
    def __init__(
        self,
        env: Any,
        num_envs: int | None = None,
        encoder: Any = None,
        *,
        parallel: bool | int = False,
        timeout: float | None = 60.0,
        start_method: str | None = None,
        autoreset: str | AutoresetMode | None = None,
        **options: Any,
    ) -> None:
        on_frame = options.pop("on_frame", None) if not isinstance(env, VectorEnv) else None
        env_options = EnvOptions(type(self), encoder, options)
        timeout = math.inf if timeout is None else real_number("timeout", timeout, above=0)
        if start_method is not None:
            one_of("start_method", start_method, multiprocessing.get_all_start_methods())
        self.autoreset = arguments.autoreset_name("next_step" if autoreset is None else autoreset)
        self.reports_games = not isinstance(env, VectorEnv)
        self._rows: Rows | Pool
        if isinstance(env, VectorEnv):
            self._rows = ready = ReadyRows(env, env_options.frame_options, env_options.need_unit)
            self.num_envs = env.num_envs
            asked = {"num_envs": num_envs, "autoreset": autoreset and self.autoreset}
            ready.refuse_other({**asked, "parallel": parallel or None})
            self.autoreset = ready.autoreset
        else:
            plans = arguments.plans_for(env, num_envs, env_options, on_frame)
            self.num_envs = len(plans)
            workers = arguments.worker_count(parallel, self.num_envs)
            self._rows = _hosted(plans, env_options, workers, timeout, start_method)
        try:
            self._describe(list(self._call_all("summary").values()), env_options)
        except BaseException:
            if not isinstance(env, VectorEnv):
                self._rows.close()
            raise
        self._started = False

    def _describe(self, summaries: list[Summary], env_options: EnvOptions) -> None:
        arguments.check_rows_agree(summaries)
        first, count = summaries[0], self.num_envs
        self.single_frame_space = frames = first.frame_space
        self.frame_space = FrameSpace(
            *bounds_of(frames), (count, *frames.shape), levels=levels_of(frames)
        )
        self._codec = env_options.codec(frames)
        check_batch_size(self.codec, count)
        self._writer, self._everywhere = direct_writer(self.codec, count), np.ones(count, bool)
        self.single_observation_space = spike_space(self.codec, None)
        self.observation_space = spike_space(self.codec, count)
        self.single_action_space = first.action_space
        self.action_space = batch_space(first.action_space, count)
        agreed = all(summary.action_meanings == first.action_meanings for summary in summaries)
        self.action_meanings = first.action_meanings if agreed else None
        self._actions = ActionReader(first.action_space, self.action_meanings)
        self.render_mode = first.render_mode
        mode = AutoresetMode["DISABLED" if self.autoreset == "hold" else self.autoreset.upper()]
        self.metadata = {**first.metadata, "autoreset_mode": mode}
        self._config = {
            "num_envs": count,
            "autoreset": self.autoreset,
            "rows": [summary.config for summary in summaries],
            **self._coding(),
        }

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[torch.Tensor, Info]:
        """Begin new episodes, from one seed or a list of them.

        With `options={"reset_mask": mask}` only those rows do, and the others repeat their spikes.
        """
        self._check_open()
        options = dict(options or {})
        rows = arguments.masked_rows(options.pop("reset_mask", None), self.num_envs)
        seeds = arguments.seeds_for(seed, self.num_envs)
        if len(rows) < self.num_envs and not self._started:
            raise ResetNeeded("Call reset() with no reset_mask first: every row needs a reset.")
        if isinstance(self._rows, ReadyRows) and rows:
            self._rows.feed_reset({row: seeds[row] for row in rows}, options)
        moved = self._move({row: ("reset", seeds[row], options or None) for row in rows})
        if len(rows) == self.num_envs and seeds[0] is not None:
            super().reset(seed=seeds[0])
            self.action_space.seed(seeds[0])
        return self._observe(*moved)

    def step(
        self, actions: Any
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, Info]:
        """Play one action a row. If any is refused, no row moves."""
        self._check_started()
        mode, actions = self.autoreset, self._actions.many(actions, self.num_envs)
        table = self._rows.table
        flags = zip(table["terminated"].tolist(), table["truncated"].tolist(), strict=True)
        ended = [row for row, own in enumerate(flags) if any(own) and mode != "same_step"]
        if ended and mode == "disabled":
            raise ResetNeeded(
                f"Rows {ended} have ended. Call reset(options={{'reset_mask': terminated | "
                "truncated}) first, or use autoreset='hold'."
            )
        calls: dict[int, tuple[Any, ...]] = {
            row: ("step", action, mode == "same_step") for row, action in enumerate(actions)
        }
        for row in ended:
            if mode == "hold":
                del calls[row]
            else:
                calls[row] = ("reset",)
        if ended and mode == "hold":
            hold(table, ended)
        if isinstance(self._rows, ReadyRows):
            self._started = False
            self._rows.feed_step(actions)
        outcomes, observation = self._move(calls)
        spikes, info = self._observe(outcomes, observation, raw_reward=table["raw_reward"].copy())
        if finals := {row: final for row, (_, final) in outcomes.items() if final is not None}:
            info |= self._final_info(finals)
        device = self.codec.device
        return (
            spikes,
            row_tensor(table["reward"], device),
            row_tensor(table["terminated"], device),
            row_tensor(table["truncated"], device),
            info,
        )

    def _move(self, calls: Calls) -> tuple[dict[int, Outcome], Observation]:
        observation = Observation(self._rows.table, self.codec, self._writer)
        # After a fault some rows have moved and some have not, so only a reset may follow.
        self._started = False
        outcomes = self._rows.run(calls, observation.take)
        self._started = True
        return outcomes, observation

    def _observe(
        self, outcomes: Mapping[int, Outcome], observation: Observation, **more: Array
    ) -> tuple[torch.Tensor, Info]:
        spikes, columns = observation.finish()
        first = row_tensor(self._rows.table["first"], self.codec.device)
        info = merged({row: own for row, (own, _) in outcomes.items()}, self.num_envs)
        for key, column in {**columns, "first": first, **more}.items():
            info[key], info[f"_{key}"] = column, self._everywhere.copy()
        return spikes, info

    def _final_info(self, finals: dict[int, Info]) -> Info:
        info = merged({row: {"final_info": final} for row, final in finals.items()}, self.num_envs)
        ended, final = info["_final_info"], info["final_info"]
        spikes = self.codec.encode(final["delta_obs"][ended], final["spike_key"][ended])
        trains = dict(zip(finals, spikes.unbind(int(self.codec.time_first)), strict=True))
        info |= {"final_obs": objects(trains, self.num_envs), "_final_obs": ended.copy()}
        if "game" in final:  # so that scores are in the same place under every mode
            info |= {"game": final["game"], "_game": final["_game"]}
        return info

    def _call_all(self, method: str) -> dict[int, Any]:
        self._check_open()
        return self._rows.run(dict.fromkeys(range(self.num_envs), (method,)))

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedEnvironmentError("This BatchedEnvironment is closed. Make a new one.")
        self._rows.check_usable()

    def _check_started(self) -> None:
        self._check_open()
        if not self._started:
            raise ResetNeeded("Call reset() first: the batch is new, or its last call failed.")

    def render(self) -> tuple[Any, ...] | None:
        """What each row renders in its `render_mode`."""
        if self.render_mode is None:
            raise ValueError("To render, make the env with render_mode='rgb_array' or 'human'.")
        if isinstance(self._rows, ReadyRows):
            return self._rows.vector.render()
        return tuple(self._call_all("render").values())

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on from here, serial or parallel, for `torch.save`."""
        self._check_started()
        table = self._rows.table
        state = {
            "rows": list(self._call_all("state").values()),
            "latest": [observation_at(table, row) for row in range(self.num_envs)],
            "terminated": table["terminated"].copy(),
            "truncated": table["truncated"].copy(),
            "action_space": random_states(self.action_space),
        }
        return to_checkpoint(self._config, state)

    def load_state_dict(self, state: Mapping[str, Any]) -> tuple[torch.Tensor, Info]:
        """Go on from a `state_dict`. Returns the spikes and info of the observation it was at."""
        self._check_open()
        saved = from_checkpoint(state, self._config)
        outcomes, _ = self._move({row: ("restore", own) for row, own in enumerate(saved["rows"])})
        table = self._rows.table
        for key in OBSERVATION_KEYS:  # a held row shows less than its game does
            table[key] = [latest[key] for latest in saved["latest"]]
        table["terminated"], table["truncated"] = saved["terminated"], saved["truncated"]
        set_random_states(self.action_space, saved["action_space"])
        return self._observe(outcomes, Observation(table, self.codec, self._writer))

    def close_extras(self, **kwargs: Any) -> None:
        """Close the envs and end the workers, whatever state they are in."""
        self._rows.close()


def _hosted(
    plans: list[Plan],
    env_options: EnvOptions,
    workers: int,
    timeout: float,
    start_method: str | None,
) -> Rows | Pool:
    if workers and any(plan.options.on_frame for plan in plans):
        raise ValueError(
            "on_frame would run in a worker, out of your reach. Use parallel=False, or render()."
        )
    # One row first, so that a wrong option fails at once and as itself, not in a worker.
    first = plans[0].build()
    check_batch_size(env_options.codec(first.frames.frame_space), len(plans))
    if not workers:
        return Rows(dict(enumerate([first, *(plan.build() for plan in plans[1:])])))
    first.frames.close()
    return Pool(plans, entry_type(first.frames), workers, timeout, start_method)
