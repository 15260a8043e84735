"""The public batch of envs."""

import math
import multiprocessing
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from spikeenv._core.aliases import Array, Info
from spikeenv._core.arguments import one_of, real_number
from spikeenv._core.nested import random_states, set_random_states
from spikeenv._core.spaces import FrameSpace, bounds_of, levels_of
from spikeenv._envs.action_reader import ActionReader
from spikeenv._envs.batch import arguments
from spikeenv._envs.batch.call_guard import one_at_a_time
from spikeenv._envs.batch.group import EnvGroup
from spikeenv._envs.batch.infos import objects
from spikeenv._envs.batch.made import MadeEnvs
from spikeenv._envs.batch.ready import ReadyEnvs
from spikeenv._envs.batch.table import table_in, table_memory
from spikeenv._envs.batch.tensors import row_tensor
from spikeenv._envs.batch.workers.pool import WorkerPool
from spikeenv._envs.checkpoint import from_checkpoint, to_checkpoint
from spikeenv._envs.shared import EnvOptions, SpikeSource, lists_options
from spikeenv._frames.checks import Report
from spikeenv._spikes.codec import check_batch_size, coding_config, spike_space
from spikeenv._wrappers.observe import OBSERVATION_KEYS


class BatchedEnvironment(SpikeSource, VectorEnv[torch.Tensor, Any, torch.Tensor]):  # type: ignore[misc]
    """Many envs whose observations are one tensor of spike trains, `(B, T, ...)`.

    Env i after `reset(seed=s)` equals a `GymEnvironment` after `reset(seed=s + i)`, spike for
    spike. Rewards, flags and `info["first"]` are `(B,)` tensors; other info is NumPy, in
    Gymnasium's vector layout. It takes all of GymEnvironment's options, and:

    Args:
        env: An id, a function that makes an env, a list of those, or a ready `VectorEnv`.
        num_envs: The number of envs, unless `env` tells.
        parallel: A number of worker processes, or True for one a core.
        timeout: The seconds that one env may take over a call in a worker; None for no limit.
        start_method: "fork", "spawn" or "forkserver"; by default multiprocessing's.
        autoreset: "next_step" (the default; a ready VectorEnv keeps its own), "same_step",
            "disabled", or "hold", under which a finished env gives zeros until it is reset.
        on_frame: One function for all envs, or a list with a function or None for each.

    Attributes:
        autoreset: The name of the mode in use.
        reports_games: Whether `info["game"]` gives whole games' scores; a ready VectorEnv has none.

    >>> envs = spikeenv.BatchedEnvironment("CartPole-v1", 3, spikeenv.encoders.RegularEncoder(8))
    >>> spikes, info = envs.reset(seed=0)
    >>> spikes, rewards, terminated, truncated, info = envs.step([0, 1, 0])
    >>> spikes.shape, rewards
    (torch.Size([3, 8, 4]), tensor([1., 1., 1.]))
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
        mode = arguments.autoreset_name("next_step" if autoreset is None else autoreset)
        self._envs: MadeEnvs | ReadyEnvs
        self._pool: WorkerPool | None = None
        self._started, self._calls = False, list[tuple[str, int]]()
        if isinstance(env, VectorEnv):
            self._envs = ready = ReadyEnvs(env, env_options.frame_options, env_options.needs)
            asked = {"num_envs": num_envs, "autoreset": autoreset and mode}
            ready.refuse_other({**asked, "parallel": parallel or None})
            self._describe(env_options)
            return
        plans = arguments.plans_for(env, num_envs, env_options, on_frame)
        workers = arguments.worker_count(parallel, plans)
        # One env first, so that a wrong option fails at once and as itself, not in a worker.
        first = plans[0].build()
        check_batch_size(env_options.codec(first.observer), len(plans))
        host: EnvGroup | WorkerPool
        if workers:
            host = self._pool = WorkerPool(plans, first, mode, workers, timeout, start_method)
        else:
            host = EnvGroup(table_in(table_memory(len(plans), first.observer)), mode)
            host.build(dict(enumerate(plans)), first)
        self._envs = MadeEnvs(host, first, mode)
        try:
            self._describe(env_options)
        except BaseException:
            host.close()
            raise

    def _describe(self, env_options: EnvOptions) -> None:
        arguments.check_rows_agree(summaries := self._envs.summaries())
        self.num_envs, self.autoreset = len(self._envs.table["first"]), self._envs.autoreset
        self.reports_games = isinstance(self._envs, MadeEnvs)
        first, count = summaries[0], self.num_envs
        self.single_frame_space = frames = first.frame_space
        self.frame_space = FrameSpace(
            *bounds_of(frames), (count, *frames.shape), levels=levels_of(frames)
        )
        self._set_up(env_options, self._envs.observer, count)
        self._clipped = np.array([summary.config["clip_rewards"] for summary in summaries])
        self._everywhere = np.ones(count, bool)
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
        self.autoreset_mode = mode  # as on Gymnasium's own vector envs; TorchRL reads it
        self._config = {
            "num_envs": count,
            "autoreset": self.autoreset,
            "rows": [summary.config for summary in summaries],
            **coding_config(self.codec),
        }

    @one_at_a_time
    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[torch.Tensor, Info]:
        """Begin new episodes, from one seed or a list of them.

        With `options={"reset_mask": mask}` only those envs do, and the others repeat their spikes.
        """
        self._check_open()
        if not self._started:
            arguments.refuse_numpy_wrappers(self)
        mask, options = arguments.mask_and_options(options, self.num_envs)
        seeds = arguments.seeds_for(seed, self.num_envs)
        if not mask.all() and not self._started:
            raise ResetNeeded("Call reset() with no reset_mask first: every env needs a reset.")
        if isinstance(self._envs, ReadyEnvs):
            self._envs.check_reset(mask, seeds)
        info = self._move(self._envs.reset, mask, seeds, options)
        if mask.all() and seeds and seeds[0] is not None:
            super().reset(seed=seeds[0])
            self.action_space.seed(seeds[0])
        return self._spikes(info), info

    @one_at_a_time
    def step(
        self, actions: Any
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, Info]:
        """Play one action an env. If any is refused, no env moves."""
        self._check_started()
        actions, table = self._actions.many(actions, self.num_envs), self._envs.table
        info = self._move(self._envs.step, actions, self._ended())
        spikes, rewards, device = self._spikes(info), table["raw_reward"].copy(), self.codec.device
        self._add_column(info, "raw_reward", rewards)
        if self.autoreset == "same_step" and "final_info" in info:
            self._add_final_spikes(info)
        return (
            spikes,
            row_tensor(np.where(self._clipped, np.sign(rewards), rewards).astype("f"), device),
            row_tensor(table["terminated"], device),
            row_tensor(table["truncated"], device),
            info,
        )

    def _ended(self) -> Array:
        """The mask of the rows whose episode has ended, and that have not been reset."""
        if self.autoreset == "same_step":
            return ~self._everywhere
        ended: Array = self._envs.table["terminated"] | self._envs.table["truncated"]
        if self.autoreset == "disabled" and ended.any():
            raise ResetNeeded(
                f"Sub-environments {np.flatnonzero(ended).tolist()} have ended. Call reset(options"
                "={'reset_mask': terminated | truncated}) first, or use autoreset='hold'."
            )
        return ended

    def _move(self, move: Callable[..., Info], *arguments: Any) -> Info:
        # After a fault some rows have moved and some have not, so only a reset may follow.
        self._started = False
        info = move(*arguments)
        self._started = True
        return info

    def _spikes(self, info: Info) -> torch.Tensor:
        """The spikes of the table's frames and keys, of which `info` gets copies."""
        table = self._envs.table
        for key in ("gym_obs", "delta_obs", "spike_key"):
            self._add_column(info, key, table[key].copy())
        self._add_column(info, "first", row_tensor(table["first"], self.codec.device))
        return self._encode_live(info["delta_obs"], info["spike_key"])

    def _reports(self) -> list[Report | None]:
        return self._envs.reports()

    def _add_column(self, info: Info, key: str, column: object) -> None:
        info[key], info[f"_{key}"] = column, self._everywhere.copy()

    def _add_final_spikes(self, info: Info) -> None:
        ended, final = info["_final_info"], info["final_info"]
        final |= {"raw_reward": np.where(ended, info["raw_reward"], 0), "_raw_reward": ended.copy()}
        spikes = self.codec.encode(final["delta_obs"][ended], final["spike_key"][ended])
        rows, trains = np.flatnonzero(ended).tolist(), spikes.unbind(int(self.codec.time_first))
        info["final_obs"] = objects(dict(zip(rows, trains, strict=True)), self.num_envs)
        info["_final_obs"] = ended.copy()
        if "game" in final:  # so that scores are in the same place under every mode
            info |= {"game": final["game"], "_game": final["_game"]}

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedEnvironmentError("This BatchedEnvironment is closed. Make a new one.")
        if self._pool is not None:
            self._pool.check_usable()

    def _check_started(self) -> None:
        self._check_open()
        if not self._started:
            raise ResetNeeded("Call reset() first: the batch is new, or its last call failed.")

    def render(self) -> tuple[Any, ...] | None:
        """What each env renders in its `render_mode`."""
        if self.render_mode is None:
            raise ValueError("To render, make the env with render_mode='rgb_array' or 'human'.")
        self._check_open()
        # Without workers, `on_frame` may render in mid-step.
        return self._render() if self._pool else self._envs.render()

    @one_at_a_time
    def _render(self) -> tuple[Any, ...] | None:
        return self._envs.render()

    @one_at_a_time
    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on from here, serial or parallel, for `torch.save`."""
        self._check_started()
        table = self._envs.table
        state = {
            "rows": self._envs.state(),
            "latest": [
                {key: _plain(table[key][row]) for key in OBSERVATION_KEYS}
                for row in range(self.num_envs)
            ],
            "terminated": table["terminated"],
            "truncated": table["truncated"],
            "action_space": random_states(self.action_space),
        }
        return to_checkpoint(self._config, state)

    @one_at_a_time
    def load_state_dict(self, state: Mapping[str, Any]) -> tuple[torch.Tensor, Info]:
        """Go on from a `state_dict`. Returns the spikes and info of the observation it was at."""
        self._check_open()
        saved = from_checkpoint(state, self._config)
        info, table = self._move(self._envs.restore, saved["rows"]), self._envs.table
        for key in OBSERVATION_KEYS:  # under "hold" an ended row gives zeros, not its env's frame
            table[key][:] = [latest[key] for latest in saved["latest"]]
        table["terminated"][:], table["truncated"][:] = saved["terminated"], saved["truncated"]
        set_random_states(self.action_space, saved["action_space"])
        return self._spikes(info), info

    def close_extras(self, **kwargs: Any) -> None:
        """Close the envs and end the workers, whatever state they are in."""
        self._envs.close()


def _plain(entry: Array) -> Any:
    return entry if entry.ndim else entry.item()
