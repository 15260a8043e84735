"""Rows in worker processes, as the parent sees them."""

import multiprocessing
import os
import pickle
import selectors
import signal
import socket
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import cloudpickle
import numpy as np

from spikeenv._envs.batch.group import IDLE, Plan
from spikeenv._envs.batch.own import OwnRows
from spikeenv._envs.batch.table import TableLayout
from spikeenv._envs.batch.worker import Assignment, Failure, serve
from spikeenv._frames.pipeline import Pipeline

# Starting a worker and replaying a saved episode take longer than any step.
_SLOW_METHODS, _SLOW_TIMEOUT = ("summary", "restore"), 120.0
_POLL_SECONDS = 0.25


class WorkerError(RuntimeError):
    """A row of a parallel batch raised, or its worker died or hung. `row` says which."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


def _connection(end: socket.socket) -> "Connection[Any, Any]":
    """As `Pipe` gives, but on a socket on every system, so that a selector can watch it."""
    end.setblocking(True)  # whatever socket.setdefaulttimeout says
    return Connection(end.detach())


class _Worker:
    def __init__(self, context: Any, assignment: Assignment) -> None:
        self.rows = range(min(assignment.plans), max(assignment.plans) + 1)
        self.busy_row = context.RawValue("q", IDLE)
        self.connection, child_end = map(_connection, socket.socketpair())
        self.process = context.Process(
            target=serve, args=(child_end, assignment, self.busy_row), daemon=True
        )
        self.process.start()
        child_end.close()
        self.progress = (IDLE, 0.0)  # the row it was last seen at, and since when

    def error(self, what: str) -> WorkerError:
        row = self.busy_row.value
        rows = f"rows {self.rows[0]} to {self.rows[-1]}" if self.rows[1:] else f"row {self.rows[0]}"
        doing = "" if row == IDLE else f" while it ran row {row}"
        return WorkerError(
            f"The worker of {rows} {what}{doing}. All workers have been ended; make a new "
            "BatchedEnvironment.",
            self.rows[0] if row == IDLE else row,
        )

    def death(self) -> WorkerError:
        self.process.join(1)
        code = self.process.exitcode
        if code is not None and code < 0:
            return self.error(f"was killed by {signal.Signals(-code).name}")
        return self.error(f"exited with status {code} (its own message, if any, is above)")


class WorkerRows(OwnRows):
    """Spreads the rows over worker processes."""

    def __init__(
        self,
        plans: Sequence[Plan],
        pipeline: Pipeline,
        layout: TableLayout,
        autoreset: str,
        workers: int,
        timeout: float,
        start_method: str | None,
    ) -> None:
        super().__init__(len(plans), pipeline, autoreset)
        context = multiprocessing.get_context(start_method)
        self._timeout = timeout
        self._workers: list[_Worker] = []
        self._selector = selectors.DefaultSelector()  # kept, since making one a step takes 0.2 ms
        self._owner = os.getpid()
        self._stop = weakref.finalize(self, _stop, self._workers, self._selector, self._owner)
        buffers = layout.allocate(partial(context.RawArray, "B"))
        self.table = layout.table_in(buffers)
        pickled = _pickled(plans)
        for rows in np.array_split(np.arange(len(plans)), workers):
            own = {row: pickled[row] for row in rows.tolist()}
            self._workers.append(worker := _Worker(context, Assignment(own, layout, buffers)))
            self._selector.register(worker.connection, selectors.EVENT_READ, worker)

    def check_usable(self) -> None:
        """Refuse once the workers are gone, and in a fork, which would play its parent's games."""
        if os.getpid() != self._owner:
            raise RuntimeError(
                "A parallel batch works only in the process that made it. In a DataLoader's "
                "worker or another child process, make the batch there, with parallel=False."
            )
        if not self._stop.alive:
            raise WorkerError(
                "The workers have ended after a fault; make a new BatchedEnvironment."
            )

    def _call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        self.check_usable()
        try:
            answers = self._exchange(method, arguments)
        except BaseException:
            # Ctrl-C too: with answers still on their way, the next call would read stale ones.
            for worker in self._workers:
                worker.process.kill()
            self._stop()
            raise
        results: dict[int, Any] = {}
        for answer in answers:
            if isinstance(answer, Failure):
                error = WorkerError(f"Row {answer.row} raised {answer.cause}", answer.row)
                error.add_note(f"In the worker:\n{answer.traceback}")
                raise error
            results |= answer
        return results

    def _exchange(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        timeout = max(self._timeout, _SLOW_TIMEOUT) if method in _SLOW_METHODS else self._timeout
        waiting, answers = set(), {}
        for worker in self._workers:
            if share := {row: arguments[row] for row in worker.rows if row in arguments}:
                with suppress(ConnectionError):  # a dead worker is reported below
                    worker.connection.send_bytes(pickle.dumps((method, share)))
                waiting.add(worker)
                worker.progress = (IDLE, time.monotonic())
        while waiting:
            ready = [key.data for key, _ in self._selector.select(min(timeout, _POLL_SECONDS))]
            waiting.difference_update(ready)
            for worker in ready:
                try:
                    answers[worker.rows[0]] = pickle.loads(worker.connection.recv_bytes())
                except (EOFError, OSError):
                    raise worker.death() from None
            for worker in () if ready else waiting:
                _check_progress(worker, timeout)
        return [answers[row] for row in sorted(answers)]

    def close(self) -> None:
        """End every worker, whatever state it is in."""
        self._stop()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A parallel batch cannot be copied or pickled. Use state_dict() and load_state_dict(), "
            "or send env.codec if only the encoding is needed."
        )


def _pickled(plans: Sequence[Plan]) -> list[bytes]:
    try:
        return [cloudpickle.dumps(plan) for plan in plans]
    except Exception as error:
        raise TypeError(
            f"With parallel, the env functions and stages must be picklable: {error}"
        ) from error


def _check_progress(worker: _Worker, timeout: float) -> None:
    if not worker.process.is_alive():
        raise worker.death()
    row, now = worker.busy_row.value, time.monotonic()
    if row != worker.progress[0]:
        worker.progress = (row, now)
    elif now - worker.progress[1] > timeout:
        raise worker.error(f"hung for longer than timeout={timeout:g} seconds")


def _stop(workers: list[_Worker], selector: selectors.BaseSelector, owner: int) -> None:
    if os.getpid() != owner:  # a forked child inherits this finalizer
        return
    for worker in workers:
        with suppress(OSError):
            worker.connection.send(None)
    deadline = time.monotonic() + 5
    for worker in workers:
        worker.process.join(max(deadline - time.monotonic(), 0))
        worker.process.kill()
        worker.process.join()
        worker.connection.close()
    workers.clear()  # which frees their processes' descriptors
    selector.close()
