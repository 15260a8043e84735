"""`spikeenv.compare_agents`."""

import contextlib
import inspect
import itertools
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from spikeenv._compare.agents import spread
from spikeenv._compare.agents.evaluation import Evaluation
from spikeenv._compare.agents.folders import Training, folders_for
from spikeenv._compare.agents.job import Job, keywords_for
from spikeenv._compare.agents.table import AgentComparison, run_name
from spikeenv._compare.arguments import (
    budget_list,
    by_name,
    encoder_name,
    noise_levels,
    number_or_list,
    pipeline_options,
    seed_list,
)
from spikeenv._compare.encoders.budget import dial_of
from spikeenv._compare.table_text import printable
from spikeenv._core.arguments import did_you_mean, flag, whole_number
from spikeenv._core.describe import describe
from spikeenv._core.progress import progress_bar
from spikeenv._frames.options import FrameOptions
from spikeenv._spikes.windows import each_encoder, neurons_of
from spikeenv.encoders import NullEncoder
from spikeenv.encoders._callable import check_encoder
from spikeenv.training._settings import CHOICES, chosen
from spikeenv.training._task import BATCH_OPTIONS, ENV_OPTIONS

_REFERENCE_OPTIONS: dict[str, Any] = {"fields": "fixed", "gif": False}


def compare_agents(
    envs: Any,
    encoders: Any,
    *,
    steps: int | Mapping[str, int],
    seeds: int | Iterable[int] = 5,
    folder: str | PathLike[str],
    pipelines: Any = None,
    budget: float | Iterable[float] | None = None,
    train: Callable[..., Any] | None = None,
    assume_unchanged: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    games: int = 20,
    drop: float | Iterable[float] = 0.2,
    jitter: float | Iterable[float] = 2.0,
    progress: bool = True,
    **options: Any,
) -> AgentComparison:
    """Train an agent for each env, encoder and seed, and tabulate what they score and cost.

    Args:
        envs: An id or a function that makes an env, or a list or a dict by name of those.
        encoders: A list, or a dict by name, of encoders, plain callables or dicts of them by part.
        steps: The env steps of each run, or a dict of them by the envs' names.
        seeds: How many, counting from 0, or a list of them.
        folder: Keeps each run. Finished ones are not repeated, and the reference agent's
            unfinished ones go on, unless they involve code of your own.
        pipelines: Inputs to compare as well: a list of presets, or a dict from names to what
            `preprocess` takes or to a dict of `options`. That may also hold its own `encoders`.
        budget: A mean number of input spikes a decision, or a list of them. Each encoder is set to
            spend that many, and has a row for each, which says whether play came within 15%.
        train: Your own learner in place of the reference agent, called as
            `train(env, encoder, steps=, seed=, **options)`, and with `folder=` if it names one. It
            returns a policy, or an object with a `policy` and, where it has them, `network`,
            `games` and `env_options`.
        assume_unchanged: Use the last kept runs even if they involve code of your own: an env, an
            encoder, a stage or `train`. Say so only if nothing that it does or holds has changed.
        ray: The address of a Ray to run on, as for `connect_ray`. None runs on this machine.
        workers: How many runs at a time on this machine, by default one a core. With 1, they
            run in this process.
        games: The games that score an agent, from the env seeds 0, 1, 2, ...
        drop: The chance that an input spike is lost, for `score_dropped`. A list gives a curve.
        jitter: The deviation in ms by which input spikes move, for `score_jittered`; or a list.
        progress: Show a progress bar.
        options: For `train`, such as `network` or `memory`. The reference agent's fields are
            "fixed" unless you say otherwise, since only some codes pass the gradient that learns
            them.
    """
    envs = by_name("envs", envs, _env_name)
    steps_of, seeds, budgets = _steps_by_env(steps, envs), seed_list(seeds), budget_list(budget)
    noise = noise_levels(drop, jitter, number_or_list)
    evaluation = Evaluation(whole_number("games", games, 1), *noise)
    root, progress = Path(folder).expanduser(), flag("progress", progress)
    trusted, run_all = flag("assume_unchanged", assume_unchanged), spread.runner(ray, workers)
    encoders = _checked_encoders(encoders, carry=False)
    variants, trainings = pipeline_options(pipelines, {"encoders": encoders, **options}), {}
    for (env, source), (pipeline, own) in itertools.product(envs.items(), variants.items()):
        given = _checked_options(train, {k: v for k, v in own.items() if k != "encoders"}, root)
        for name, encoder in _checked_encoders(own["encoders"], given.get("carry")).items():
            # A code with no setting is trained once, and stands in the row of each budget.
            for spent in budgets if budgets and dial_of(encoder) else [None]:
                trainings[env, pipeline, name, spent] = Training(
                    env, source, name, encoder, steps_of[env], train, given, pipeline, spent
                )
    folders, planned, jobs = folders_for(root, trainings, trusted, progress), [], {}
    # Seed by seed, so that a study that is cut short has all of its rows.
    for seed, (key, training) in itertools.product(seeds, trainings.items()):
        (env, pipeline, name, spent), path = key, folders[key] / f"seed-{seed}"
        run = {"env": env, **({"pipeline": pipeline} if any(variants) else {}), "encoder": name}
        for each in [{"budget": b} for b in budgets if spent in (b, None)] or [{}]:
            planned.append(run | each | {"seed": seed, "folder": str(path)})
        jobs[path] = Job(run_name(planned[-1]), training, seed, evaluation)
    outcomes = _outcomes(jobs, run_all, progress)
    runs, failures = [], []
    for run in planned:
        if isinstance(outcome := outcomes[Path(run["folder"])], dict):
            runs.append(run | outcome)
        else:
            failures.append(run | {"error": _in_words(outcome)})
    if not runs:
        path, job = next(iter(jobs.items()))
        outcomes[path].add_note(f"No run finished. This is the error of {job.name}.")
        raise outcomes[path]
    settings = {"steps": steps_of, "seeds": seeds, **asdict(evaluation)}
    options = options if train else _REFERENCE_OPTIONS | options
    settings |= describe({"encoders": encoders, "train": train, "options": options})
    settings |= describe({"pipelines": variants} if any(variants) else {})
    return AgentComparison(runs, settings, failures)


def _outcomes(jobs: dict[Path, Job], run_all: spread.Runner, progress: bool) -> dict[Path, Any]:
    """Each job's figures or error, after running those whose folder lacks them."""
    found: dict[Path, Any] = {folder: job.kept(folder) for folder, job in jobs.items()}
    if not (missing := {folder: job for folder, job in jobs.items() if found[folder] is None}):
        return found
    for folder in missing:
        folder.mkdir(exist_ok=True)
    counts = {"total": len(jobs), "initial": len(jobs) - len(missing)}
    with (
        progress_bar(**counts, unit="run", leave=True, disable=not progress) as bar,
        contextlib.closing(run_all(missing)) as outcomes,
    ):
        for folder, outcome in outcomes:
            found[folder], job, report = outcome, jobs[folder], folder / "error.txt"
            if isinstance(outcome, dict):
                job.keep(folder, outcome)
                report.unlink(missing_ok=True)
            else:
                report.write_text("".join(traceback.format_exception(outcome)), "utf-8")
                if progress:
                    bar.write(printable(f"{job.name} failed: {_in_words(outcome)}"), bar.fp)
            bar.update()
    return found


def _in_words(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _env_name(env: Any, among: list[Any]) -> str:
    return env if isinstance(env, str) else str(getattr(env, "__name__", type(env).__name__))


def _steps_by_env(steps: Any, envs: Mapping[str, Any]) -> dict[str, int]:
    each = steps if isinstance(steps, Mapping) else dict.fromkeys(envs, steps)
    if set(each) != set(envs):
        raise ValueError(f"steps must name each of the envs {list(envs)}, got {list(each)}.")
    return {name: whole_number("steps", each[name], 1) for name in envs}


def _checked_encoders(given: Any, carry: Any) -> dict[str, Any]:
    named = by_name("encoders", given, encoder_name)
    encoders = {name: NullEncoder() if each is None else each for name, each in named.items()}
    for encoder in each_encoder(encoders):
        check_encoder(encoder)
        if carry:
            neurons_of(encoder, 1)  # refuses a code that cannot be carried
    return encoders


def _checked_options(train: Any, options: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The options that the learner gets. What it cannot take is refused before any run."""
    shared = inspect.signature(compare_agents).parameters.keys() - {"options"}
    for name in options.keys() & shared:
        raise ValueError(f"All pipelines have the same {name}. Give {name}= outside them.")
    if train is not None:
        try:
            keywords = keywords_for(train, folder, steps=1, seed=0, **options)
            inspect.signature(train).bind(None, None, **keywords)
        except TypeError as error:
            raise TypeError(
                f"train must be a function of (env, encoder, *, steps, seed) and options: {error}."
            ) from None
        return options
    known = (*CHOICES, "device", "fields", "gif", *ENV_OPTIONS, *BATCH_OPTIONS)
    for name in options.keys() - known:
        hint = did_you_mean(name, [*known, *sorted(shared)])
        raise TypeError(
            f"compare_agents has no argument {name!r}.{hint} The reference agent takes "
            f"{', '.join(known)}."
        )
    chosen(**{name: options[name] for name in CHOICES if name in options})
    FrameOptions(**{name: options[name] for name in ENV_OPTIONS if name in options})
    return _REFERENCE_OPTIONS | options
