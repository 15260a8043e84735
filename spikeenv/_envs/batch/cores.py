"""How workers share the machine's cores with each other and with their parent."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def home_cores(workers: int) -> list[int | None]:
    """A core for each worker to wake on, if there is exactly one each.

    Linux often wakes two workers on one core, since the parent still runs on another. With fewer
    workers it finds idle cores, and fixed ones would collide with those of another job.
    """
    if sys.platform == "linux" and core_count() == workers:
        return [*sorted(os.sched_getaffinity(0))]
    return [None] * workers


@contextmanager
def waking_on(core: int | None) -> Iterator[None]:
    """Keep to `core` while waiting, and be free to move again for the work."""
    if core is None or sys.platform != "linux" or core not in (allowed := os.sched_getaffinity(0)):
        yield
        return
    _keep_to((core,))
    try:
        yield
    finally:
        _keep_to(allowed)


def _keep_to(cores: Iterable[int]) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may forbid it
            os.sched_setaffinity(0, cores)


def yield_to_parent() -> None:
    """Or the first worker to wake can take the parent's core before the others have their calls."""
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may forbid it
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
