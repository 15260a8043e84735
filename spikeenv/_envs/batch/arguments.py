"""Checks the arguments that only a batch has."""

import inspect
import multiprocessing
import os
import sys
import traceback
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Env, registry
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv, VectorObservationWrapper, VectorWrapper

from spikeenv._core.aliases import Array, Info
from spikeenv._core.arguments import is_list, one_of, whole_number
from spikeenv._core.host import on_host
from spikeenv._core.limits import check_size
from spikeenv._core.spaces import levels_of
from spikeenv._envs.batch.group import Plan
from spikeenv._envs.batch.table import Summary
from spikeenv._envs.shared import EnvOptions

_LEAST_BYTES_AN_ENV = 8192  # CartPole with its wrappers takes 11,000
# Gymnasium's vector wrappers that fail on tensors, and what to do instead.
_NEED_NUMPY = {
    "DictInfoToList": "Read info[key][i] where info['_' + key][i] is true.",
    "NormalizeObservation": "Wrap the envs beneath the batch, or use spikeenv.nn.RunningNorm.",
    "RescaleObservation": "Give preprocess=Rescale(low, high), or use TransformObservation.",
}


def plans_for(env: object, num_envs: object, env_options: EnvOptions, on_frame: Any) -> list[Plan]:
    """A plan for each sub-environment."""
    listed = is_list(env)
    sources: list[Any] = list(env) if is_list(env) else [env]
    for source in sources:
        if not isinstance(source, str) and not callable(source):
            fix = " Each one must be new: give a function." if isinstance(source, Env) else ""
            raise TypeError(
                "env must be an id, a function that makes an env, a list of those, or a "
                f"VectorEnv, got {source!r}.{fix}"
            )
    if not listed and num_envs is None:
        raise TypeError("Give num_envs, the number of sub-environments, or a list of envs.")
    if callable(num_envs):  # GymEnvironment has its encoder there
        raise TypeError("The second argument is num_envs. Give the encoder as encoder=.")
    rows = len(sources) if num_envs is None else whole_number("num_envs", num_envs, 1)
    if listed and (not sources or rows != len(sources)):
        raise ValueError(f"env lists {len(sources)} envs, but num_envs is {num_envs}.")
    check_size("Even the smallest envs", {"envs": rows}, _LEAST_BYTES_AN_ENV)
    plans = [
        Plan(
            source,
            env_options.frame_options,
            env_options.needs,
            _spec_of(source) if isinstance(source, str) else None,
        )
        for source in sources
    ] * (rows // len(sources))
    if on_frame is None:
        return plans
    callbacks = on_frame if is_list(on_frame) else [on_frame] * rows
    if len(callbacks) != rows:
        raise ValueError(f"on_frame lists {len(callbacks)} functions for {rows} envs.")
    return [
        replace(plan, options=replace(plan.options, on_frame=callback))
        for plan, callback in zip(plans, callbacks, strict=True)
    ]


def _spec_of(name: str) -> EnvSpec | None:
    """The registered spec of an id. With no version, that is the latest."""
    versions = (spec for key, spec in registry.items() if key.rpartition("-v")[0] == name)
    return registry.get(name) or max(versions, key=lambda spec: spec.version or 0, default=None)


def worker_count(parallel: object, plans: Sequence[Plan]) -> int:
    """How many processes `parallel` asks for; 0 for none."""
    if isinstance(parallel, bool | np.bool_):
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        parallel = cores if parallel else 0
    workers = min(whole_number("parallel", parallel), len(plans))
    if workers and any(plan.options.on_frame for plan in plans):
        raise ValueError(
            "on_frame would run in a worker, out of your reach. Use parallel=False, or render()."
        )
    if workers and multiprocessing.current_process().daemon:
        raise RuntimeError(
            "A daemonic process, such as a worker of a DataLoader or of multiprocessing.Pool, "
            "cannot start workers of its own. Use parallel=False there."
        )
    return workers


def autoreset_name(autoreset: object) -> str:
    """`autoreset`, which may also be Gymnasium's enum, as our name."""
    name = autoreset.name.lower() if isinstance(autoreset, AutoresetMode) else autoreset
    return one_of("autoreset", name, ("next_step", "same_step", "disabled", "hold"))


def check_rows_agree(summaries: Sequence[Summary]) -> None:
    """Refuse sub-environments that cannot share tensors."""
    first = summaries[0]
    for row, other in enumerate(summaries):
        if other.action_space != first.action_space:
            raise ValueError(
                f"Sub-environment {row} has the actions {other.action_space}, but the first has "
                f"{first.action_space}. For Atari, give env_kwargs={{'full_action_space': True}}."
            )
        levels: list[Any] = [levels_of(summary.frame_space) for summary in (first, other)]
        if other.frame_space != first.frame_space or not np.array_equal(*levels):
            raise ValueError(
                f"Sub-environment {row} has the frames {other.frame_space}, but the first has "
                f"{first.frame_space}. Choose a preprocess that gives all the same, as "
                "preprocess='auto' does for Atari games, and for envs with one observation space."
            )
        if other.preprocessed_shape != first.preprocessed_shape:
            raise ValueError(
                f"Before the temporal stage, sub-environment {row} has other frames than the "
                "first. Choose a preprocess that gives all the same."
            )


def seeds_for(seed: Any, rows: int) -> list[int | None] | None:
    """A seed for each env: s + i from one number, or a list as it is."""
    seed = on_host(seed)
    if seed is None:
        return None
    if not is_list(seed) and np.ndim(seed) == 0:
        first = whole_number("seed", seed)
        return [first + row for row in range(rows)]
    if len(seed) != rows:
        raise ValueError(f"seed lists {len(seed)} seeds for {rows} envs.")
    return [None if value is None else whole_number("seed", value) for value in seed]


def refuse_numpy_wrappers(batch: VectorEnv[Any, Any, Any]) -> None:
    """Refuse a `reset` that comes through such a wrapper. Only the call stack shows them."""
    refused = set(_NEED_NUMPY)
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        wrapper = frame.f_locals.get("self") if frame.f_code.co_name == "reset" else None
        if not isinstance(wrapper, VectorWrapper) or wrapper.unwrapped is not batch:
            continue
        if (name := type(wrapper).__name__) in refused:
            raise TypeError(f"{name} needs NumPy, but a batch gives tensors. {_NEED_NUMPY[name]}")
        if name == "ArrayConversion" or not type(wrapper).__module__.startswith("gymnasium."):
            return  # those above it may get NumPy
        if isinstance(wrapper, VectorObservationWrapper):
            refused = {"DictInfoToList"}


def mask_and_options(options: Info | None, rows: int) -> tuple[Array, Info]:
    """The option `reset_mask` as bools `(B,)`, by default all true; and the other options."""
    if not options or (mask := options.get("reset_mask")) is None:
        mask = np.ones(rows, bool)
    elif isinstance(options, dict):
        # Gymnasium's RecordEpisodeStatistics reads the mask from this dict once the batch is reset,
        # and takes only an array. Without the mask it would clear the statistics of every env.
        options["reset_mask"] = on_host(mask)
    array = np.asarray(on_host(mask))
    if array.dtype != bool or array.shape != (rows,):
        raise ValueError(
            f"reset_mask must be {rows} booleans, one for each env, got {array.dtype} of shape "
            f"{array.shape}."
        )
    return array, {key: value for key, value in (options or {}).items() if key != "reset_mask"}
