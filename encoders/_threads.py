"""Shares a kernel's work among as many threads as `torch.set_num_threads` allows.

numba's own threading layers are no use here: the OpenMP one is unsafe after a fork, and the
built-in one aborts the process when two threads call it at once. `ThreadPoolExecutor` adds a
tenth to a call, since its Python runs on caches that the last output has emptied.
"""

import functools
import itertools
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import torch

WORTH_SHARING = 2**20  # output values; under this, waking a thread costs what it saves
_LEAST_PART = 2**13  # input values; narrower parts write memory in slow, short runs
_HALVINGS = 4  # each part means a turn at the GIL


@functools.cache
def _helper(number: int) -> SimpleQueue[Callable[[], None]]:
    """The queue of a thread that makes the calls put there."""
    calls: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve() -> None:
        while True:
            calls.get()()

    threading.Thread(target=serve, name=f"spikeenv-encoder-{number}", daemon=True).start()
    return calls


if hasattr(os, "register_at_fork"):  # a child inherits the queues, but not their threads
    os.register_at_fork(after_in_child=_helper.cache_clear)


def _parts(count: int, threads: int) -> list[tuple[int, int]]:
    """Rounds of one part a thread, each half of what is left, so that all end close together."""
    edges, at, end = [], 0, count
    for halving in range(_HALVINGS + 1):
        last = halving == _HALVINGS or end - at < 2 * threads * _LEAST_PART
        width = end - at if last else (end - at) // 2
        edges += [at + width * i // threads for i in range(threads)]
        at += width
        if last:
            break
    return list(itertools.pairwise([*edges, end]))


def share(write: Callable[..., bool], count: int, steps: int, job: tuple[Any, ...]) -> bool:
    """Call `write(first, last, *job)` on parts of `count` values, which each have `steps` outputs.

    Returns whether every call returned True.
    """
    threads = 1 if count * steps < WORTH_SHARING else torch.get_num_threads()
    if threads > 1:
        threads = min(threads, 2 * count * steps // WORTH_SHARING, count // 64)
    if threads < 2:
        return write(0, count, *job)
    waiting = iter(_parts(count, threads))
    written: list[bool] = []
    errors: list[Exception] = []

    def work(busy: threading.Lock) -> None:
        with busy:
            try:
                for first, last in waiting:
                    written.append(write(first, last, *job))
            except Exception as error:
                errors.append(error)

    own, *others = (threading.Lock() for _ in range(threads))
    for number, busy in enumerate(others):
        _helper(number).put(functools.partial(work, busy))
    work(own)
    for busy in others:
        with busy:  # a helper that has not begun is not waited for: it will find no part left
            pass
    if errors:
        raise errors[0]
    return all(written)
