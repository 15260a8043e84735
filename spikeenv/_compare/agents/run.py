"""`spikeenv.compare_agents`."""

import contextlib
import inspect
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
import loky

from spikeenv._compare.agents import spread
from spikeenv._compare.agents.evaluation import Evaluation
from spikeenv._compare.agents.job import Job, reference_agent
from spikeenv._compare.agents.table import AgentComparison
from spikeenv._compare.arguments import by_name, encoder_name, seed_list
from spikeenv._compare.table_text import printable
from spikeenv._core.arguments import did_you_mean, flag, real_number, whole_number
from spikeenv._core.describe import describe
from spikeenv._core.progress import progress_bar
from spikeenv._core.ray_connection import check_address
from spikeenv._wrappers.ids import make_env
from spikeenv.encoders import NullEncoder
from spikeenv.encoders._callable import check_encoder
from spikeenv.training._task import BATCH_OPTIONS, ENV_OPTIONS

_ERROR = "error.txt"


def compare_agents(
    envs: Any,
    encoders: Any,
    *,
    steps: int | Mapping[str, int],
    seeds: int | Iterable[int] = 5,
    folder: str | PathLike[str],
    train: Callable[..., Any] | None = None,
    ray: str | None = None,
    workers: int | None = None,
    games: int = 20,
    drop: float = 0.2,
    jitter: float = 2.0,
    progress: bool = True,
    **options: Any,
) -> AgentComparison:
    """Train an agent for each env, encoder and seed, and tabulate what they score and cost.

    Args:
        envs: An id or a function that makes an env, or a list or a dict by name of those.
        encoders: A list, or a dict by name, of encoders or plain callables.
        steps: The env steps of each run, or a dict of them by the envs' names.
        seeds: How many, counting from 0, or a list of them.
        folder: Keeps each run. Finished ones are not repeated, and the reference agent's
            unfinished ones go on.
        train: Your own learner in place of the reference agent, called as
            `train(env, encoder, steps=, seed=, **options)`, and with `folder=` if it names one. It
            returns a policy, or an object with a `policy` and, where it has them, `network`,
            `games` and `env_options`.
        ray: The address of a Ray to run on, as for `connect_ray`. None runs on this machine.
        workers: How many runs at a time on this machine, by default one a core. With 1, they
            run in this process.
        games: The games that score an agent, from the env seeds 0, 1, 2, ...
        drop: The chance that an input spike is lost, for `score_dropped`.
        jitter: The deviation in ms by which input spikes move, for `score_jittered`.
        progress: Show a progress bar.
        options: For `train`. The reference agent's fields are "fixed" unless you say otherwise,
            since only some codes pass the gradient that learns them.
    """
    named_envs = by_name("envs", envs, _env_name)
    given = by_name("encoders", encoders, encoder_name)
    named_encoders = {name: NullEncoder() if e is None else e for name, e in given.items()}
    steps_of, seeds = _steps_by_env(steps, named_envs), seed_list(seeds)
    evaluation = Evaluation(
        whole_number("games", games, 1),
        real_number("drop", drop, minimum=0, maximum=1),
        real_number("jitter", jitter, minimum=0),
    )
    root, progress = Path(folder).expanduser(), flag("progress", progress)
    run_all = _runner(ray, workers)
    if train is None:
        train, options = reference_agent, _reference_options(options)
    for encoder in named_encoders.values():
        check_encoder(encoder)
    specs = {name: _checked_spec(env, options) for name, env in named_envs.items()}
    # Seed by seed, so that a study that is cut short has all of its rows.
    jobs = [
        Job(name, env, specs[name], *encoder, seed, steps_of[name], train, options, evaluation)
        for seed in seeds
        for name, env in named_envs.items()
        for encoder in named_encoders.items()
    ]
    _check_train(jobs[0], root)
    runs, failures = _collect(jobs, root, run_all, progress)
    settings = {
        "steps": steps_of,
        "seeds": seeds,
        **asdict(evaluation),
        "encoders": describe(named_encoders),
        "train": jobs[0].training["train"] and describe(train),
        "options": describe(options),
    }
    return AgentComparison(runs, settings, failures)


def _collect(
    jobs: list[Job], root: Path, run_all: Callable[..., spread.Outcomes], progress: bool
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The finished runs and the failed ones, after running those that `root` lacks."""
    folders = [job.folder_in(root) for job in jobs]
    distinct = dict(zip(folders, jobs, strict=True))
    found: dict[Path, Any] = {folder: job.kept(folder) for folder, job in distinct.items()}
    missing = [distinct[folder] for folder, figures in found.items() if figures is None]
    for job in missing:
        job.folder_in(root).mkdir(parents=True, exist_ok=True)
    done = len(found) - len(missing)
    with (
        progress_bar(
            total=len(found),
            initial=done,
            unit="run",
            leave=True,
            disable=not (progress and missing),
        ) as bar,
        contextlib.closing(run_all(missing, root)) as outcomes,
    ):
        for job, outcome in outcomes if missing else ():
            folder = job.folder_in(root)
            found[folder] = outcome
            if not isinstance(outcome, dict):
                (folder / _ERROR).write_text("".join(traceback.format_exception(outcome)), "utf-8")
                if progress:
                    bar.write(printable(f"{job} failed: {_in_words(outcome)}"), bar.fp)
            else:
                job.keep(folder, outcome)
                (folder / _ERROR).unlink(missing_ok=True)
            bar.update()
    runs, failures = [], []
    for job, folder in zip(jobs, folders, strict=True):
        run = {"env": job.env_name, "encoder": job.encoder_name, "seed": job.seed}
        run["folder"] = str(folder)
        if not isinstance(found[folder], dict):
            failures.append(run | {"error": _in_words(found[folder])})
        else:
            runs.append(run | found[folder])
    if not runs:
        found[folders[0]].add_note(f"No run finished. This is the error of {jobs[0]}.")
        raise found[folders[0]]
    return runs, failures


def _in_words(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _env_name(env: Any, among: list[Any]) -> str:
    return env if isinstance(env, str) else str(getattr(env, "__name__", type(env).__name__))


def _steps_by_env(steps: Any, envs: Mapping[str, Any]) -> dict[str, int]:
    each = steps if isinstance(steps, Mapping) else dict.fromkeys(envs, steps)
    if set(each) != set(envs):
        raise ValueError(f"steps must name each of the envs {list(envs)}, got {list(each)}.")
    return {name: whole_number("steps", each[name], 1) for name in envs}


def _runner(ray: str | None, workers: int | None) -> Callable[[list[Job], Path], spread.Outcomes]:
    if ray is not None:
        if workers is not None:
            raise ValueError("Ray decides how many run at a time. Leave workers out.")
        address = check_address(ray)
        return lambda jobs, root: spread.on_ray(jobs, root, address)
    count = loky.cpu_count() if workers is None else whole_number("workers", workers, 1)
    if workers == 1:
        return spread.in_this_process
    return lambda jobs, root: spread.on_cores(jobs, root, count)


def _reference_options(options: Mapping[str, Any]) -> dict[str, Any]:
    known = ("fields", "gif", *ENV_OPTIONS, *BATCH_OPTIONS)
    for name in options.keys() - known:
        hint = did_you_mean(name, [*known, *inspect.signature(compare_agents).parameters])
        raise TypeError(
            f"compare_agents has no argument {name!r}.{hint} The reference agent takes "
            f"{', '.join(known)}."
        )
    return {"fields": "fixed", "gif": False, **options}


def _checked_spec(env: Any, options: Mapping[str, Any]) -> Any:
    """What an id is registered as. A wrong one is refused now, and not hours into the study."""
    if isinstance(env, str):
        make_env(env, None, options.get("env_kwargs") or {}).close()
        return gymnasium.registry.get(env)
    if not callable(env):
        raise TypeError(f"Each of envs must be an id, or a function that makes an env; got {env}.")
    return None


def _check_train(job: Job, root: Path) -> None:
    try:
        inspect.signature(job.train).bind(job.env, job.encoder, **job.keywords(root))
    except TypeError as error:
        raise TypeError(
            f"train must be a function of (env, encoder, *, steps, seed) and any options: {error}."
        ) from None
