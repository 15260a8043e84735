"""Runs jobs on this machine's cores or on Ray, and gives each one's figures or error."""

import collections
import concurrent.futures
import itertools
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any, TypeAlias

import loky

from spikeenv._compare.agents.job import Job
from spikeenv._core.extras import optional
from spikeenv._core.ray_connection import connect_ray

Outcome: TypeAlias = dict[str, Any] | Exception
Outcomes: TypeAlias = Generator[tuple[Job, Outcome], None, None]
Files: TypeAlias = dict[str, bytes]

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_IDLE_SECONDS = 30  # after which a worker ends, as it should if this process was killed


def in_this_process(jobs: list[Job], root: Path) -> Outcomes:
    """One job after another."""
    for job in jobs:
        try:
            outcome: Outcome = job.run(job.folder_in(root))
        except Exception as error:  # the other runs go on
            outcome = error
        yield job, outcome


def on_cores(jobs: list[Job], root: Path, workers: int) -> Outcomes:
    """Each worker is a pool of its own, since a process that dies takes its whole pool with it."""
    waiting = collections.deque(jobs)
    running: dict[Any, tuple[Job, Any]] = {}
    idle = [_pool_of_one() for _ in range(min(workers, len(jobs)))]
    try:
        while waiting or running:
            while waiting and idle:
                job, pool = waiting.popleft(), idle.pop()
                running[pool.submit(job.run, job.folder_in(root))] = job, pool
            for future in concurrent.futures.wait(running, return_when="FIRST_COMPLETED").done:
                job, pool = running.pop(future)
                error: Any = future.exception()
                idle.append(_pool_of_one() if isinstance(error, loky.BrokenProcessPool) else pool)
                yield job, error or future.result()
    finally:
        for pool in [*idle, *(pool for _, pool in running.values())]:
            pool.shutdown(kill_workers=True)


def _pool_of_one() -> Any:
    return loky.ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, env=_ONE_THREAD)


def on_ray(jobs: list[Job], root: Path, address: str) -> Outcomes:
    """A run's files travel with its task, so the cluster needs no shared disk."""
    ray, waiting = optional("ray"), iter(jobs)
    running: dict[Any, Job] = {}
    with connect_ray(address):
        task = ray.remote(max_retries=1)(_run_elsewhere)
        while True:
            # Few are handed out ahead, since a Ray that stays open would run them after Ctrl-C.
            cpus = max(1, int(ray.cluster_resources().get("CPU", 0)))
            for job in itertools.islice(waiting, max(0, 2 * cpus - len(running))):
                running[task.remote(job, _read(job.folder_in(root)))] = job
            if not running:
                return
            (ready,), _ = ray.wait(list(running))
            job = running.pop(ready)
            try:
                outcome, files = ray.get(ready)
            except ray.exceptions.RayError as error:
                outcome, files = getattr(error, "cause", error), {}
                if outcome is not error:
                    outcome.add_note(error.traceback_str)
            _write(job.folder_in(root), files)
            yield job, outcome


def _run_elsewhere(job: Job, files: Files) -> tuple[dict[str, Any], Files]:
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
