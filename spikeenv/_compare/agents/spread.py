"""Runs jobs on this machine's cores or on Ray, and gives each one's figures or error."""

import collections
import concurrent.futures
import contextlib
import multiprocessing
import os
import pickle
import tempfile
import threading
from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import cloudpickle
import gymnasium
import loky

from spikeenv._compare.agents.job import Job
from spikeenv._core.arguments import whole_number
from spikeenv._core.extras import optional
from spikeenv._core.ray_connection import as_finished, check_address, connect_ray

# For jobs by their folders, each folder with its figures or error, as they finish.
Outcomes: TypeAlias = Generator[tuple[Path, dict[str, Any] | BaseException], None, None]
Runner: TypeAlias = Callable[[dict[Path, Job]], Outcomes]
Files: TypeAlias = dict[str, bytes]

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def runner(ray: str | None, workers: int | None) -> Runner:
    """The one that these arguments of `compare_agents` ask for."""
    if ray is not None:
        if workers is not None:
            raise ValueError("Ray decides how many run at a time. Leave workers out.")
        return partial(_on_ray, check_address(ray))
    count = loky.cpu_count() if workers is None else whole_number("workers", workers, 1)
    return _in_this_process if workers == 1 else partial(_on_cores, count)


def _in_this_process(jobs: dict[Path, Job]) -> Outcomes:
    for folder, job in jobs.items():
        try:
            yield folder, job.run(folder)
        except Exception as error:  # the other runs go on
            yield folder, error


def _on_cores(workers: int, jobs: dict[Path, Job]) -> Outcomes:
    """Each worker is a pool of its own, since a process that dies takes its whole pool with it."""
    lifeline, held_here = multiprocessing.Pipe(duplex=False)
    start = lifeline, multiprocessing.get_start_method(allow_none=True), _pickled_specs()
    new_pool = partial(
        loky.ProcessPoolExecutor, 1, initializer=_start_worker, initargs=start, env=_ONE_THREAD
    )
    waiting, idle = collections.deque(jobs), [new_pool() for _ in range(min(workers, len(jobs)))]
    running: dict[Any, tuple[Path, Any]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                folder, pool = waiting.popleft(), idle.pop()
                running[pool.submit(jobs[folder].run, folder)] = folder, pool
            for future in concurrent.futures.wait(running, return_when="FIRST_COMPLETED").done:
                (folder, pool), error = running.pop(future), future.exception()
                idle.append(new_pool() if isinstance(error, loky.BrokenProcessPool) else pool)
                yield folder, error or future.result()
    finally:
        for pool in [*idle, *(pool for _, pool in running.values())]:
            pool.shutdown(kill_workers=True)
        held_here.close()


def _start_worker(lifeline: Any, start_method: str | None, specs: list[bytes]) -> None:
    def end_with_the_parent() -> None:
        with contextlib.suppress(EOFError, OSError):
            lifeline.recv()  # nothing is sent: the pipe closes, however the parent ends
        os._exit(1)

    threading.Thread(target=end_with_the_parent, daemon=True).start()
    # In place of loky's own, under which vector envs cannot share memory with their workers.
    multiprocessing.set_start_method(start_method, force=True)
    _register(specs)


def _pickled_specs() -> list[bytes]:
    """Every id that is known here, since an env function or a learner may make any of them."""
    specs = []
    for spec in gymnasium.registry.values():
        with contextlib.suppress(Exception):  # one that cannot travel fails the runs that need it
            specs.append(cloudpickle.dumps(spec))
    return specs


def _register(specs: list[bytes]) -> None:
    for pickled in specs:
        with contextlib.suppress(Exception):
            spec = pickle.loads(pickled)
            gymnasium.registry[spec.id] = spec


def _on_ray(address: str, jobs: dict[Path, Job]) -> Outcomes:
    """A run's files travel with its task, so the cluster needs no shared disk."""
    ray, specs = optional("ray"), _pickled_specs()
    with connect_ray(address):
        run = ray.remote(max_retries=1)(_run_elsewhere).remote
        for folder, ready in as_finished(lambda own: run(jobs[own], _read(own), specs), jobs):
            try:
                outcome, files = ray.get(ready)
            except ray.exceptions.RayError as error:
                outcome, files = getattr(error, "cause", error), {}
                if outcome is not error:
                    outcome.add_note(error.traceback_str)
            _write(folder, files)
            yield folder, outcome


def _run_elsewhere(job: Job, files: Files, specs: list[bytes]) -> tuple[dict[str, Any], Files]:
    _register(specs)
    with tempfile.TemporaryDirectory() as name:
        _write(folder := Path(name), files)
        return job.run(folder), _read(folder)


def _read(folder: Path) -> Files:
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _write(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
