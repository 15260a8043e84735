"""This code beside the last release, on the same games in alternating bursts."""

import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.timing import Figure, duration

ROOT, RELEASE = Path(__file__).parents[1], "f52a766"
# For each job of release_jobs.py: the calls in a burst, and the most time over the release's.
TARGETS = {
    "Breakout, history, Poisson, T=100": (40, 1.03),
    "16 Breakouts in two workers": (12, 1.03),
    "Poisson, one dense frame, T=100": (100, 1.03),
    "Poisson, one dense frame, T=8": (400, 1.03),
    "Regular, one dense frame, T=100": (100, 1.03),
    "LIF, one dense frame, T=100": (60, 1.03),
    "1,024 native CartPoles": (20, 0.85),
    "One CartPole with fields": (500, 1.25),
    "256 CartPoles by id": (5, None),
    "Breakout, gray84": (30, None),
    "Breakout, gray84, EventCamera": (30, None),
}


@contextmanager
def checkout(commit: str) -> Iterator[str]:
    """A folder with the package as it was at `commit`."""
    archive = subprocess.check_output(["git", "archive", commit, "spikeenv", "encoders"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        yield folder


def timer_in(folder) -> subprocess.Popen:
    command = [sys.executable, "-W", "ignore", str(Path(__file__).with_name("release_jobs.py"))]
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, text=True, **pipes)


def burst(timer: subprocess.Popen, name: str, calls: int) -> float:
    print(name, calls, file=timer.stdin, flush=True)
    return float(timer.stdout.readline())


def beside(folder, names=TARGETS, rounds=80) -> Iterator[Figure]:
    with ExitStack() as stack:
        timers = [stack.enter_context(timer_in(place)) for place in (ROOT, folder)]
        for name in names:
            calls, at_most = TARGETS[name]
            bursts = [[burst(timer, name, calls) for timer in timers] for _ in range(rounds)]
            ratio = statistics.median(ours / then for ours, then in bursts)
            ours, then = (duration(statistics.median(own)) for own in zip(*bursts, strict=True))
            yield Figure(f"{name} / the release", ratio, f"{ours} against {then}", at_most=at_most)


def figures() -> Iterator[Figure]:
    with checkout(RELEASE) as folder:
        yield from beside(folder)
