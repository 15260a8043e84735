"""Sub-environments in worker processes, as the parent sees them."""

import multiprocessing
import os
import pickle
import time
from collections.abc import Mapping, Sequence
from functools import partial
from multiprocessing.util import Finalize
from selectors import EVENT_READ, BaseSelector, DefaultSelector
from typing import Any, NoReturn

import cloudpickle
import numpy as np

from spikeenv._envs.batch.group import IDLE, Plan
from spikeenv._envs.batch.made import MadeEnvs
from spikeenv._envs.batch.sub_envs import TableLayout
from spikeenv._envs.batch.workers.messages import receive, send
from spikeenv._envs.batch.workers.process import Worker, WorkerError, end_workers
from spikeenv._envs.batch.workers.serve import Failure
from spikeenv._wrappers.stack import Stack

# Starting a worker, compiling a kernel and replaying a saved episode take longer than any step.
_SLOW_TIMEOUT = 120.0
_POLL_SECONDS = 0.25
_FOR_EVER = 2e6  # seconds; a socket takes no timeout much longer


class WorkerEnvs(MadeEnvs):
    """Spreads the envs over worker processes."""

    def __init__(
        self,
        plans: Sequence[Plan],
        first: Stack,
        autoreset: str,
        workers: int,
        timeout: float,
        start_method: str | None,
    ) -> None:
        super().__init__(len(plans), first, autoreset)
        first.env.close()
        if multiprocessing.get_start_method(allow_none=True) == "loky":
            # In a worker of joblib. That method shares no memory, and a spawned child lacks it.
            multiprocessing.set_start_method(None, force=True)
        context = multiprocessing.get_context(start_method)
        self._timeout, self._slow_timeout = timeout, max(timeout, _SLOW_TIMEOUT)
        self._poll_seconds = min(timeout / 10, _POLL_SECONDS)
        self._workers: list[Worker] = []
        self._selector = DefaultSelector()  # kept, since making one a step takes 0.2 ms
        self._owner = os.getpid()
        # Unlike weakref's, this finalizer does nothing in a forked child, and at exit it comes
        # before multiprocessing's endless wait for a worker that does not heed SIGTERM.
        self._stop = Finalize(self, _stop, (self._workers, self._selector), exitpriority=0)
        layout = TableLayout(len(plans), first.observer)
        buffers = layout.allocate(partial(context.RawArray, "B"))
        self.table = layout.table_in(buffers)
        try:
            for rows in np.array_split(np.arange(len(plans)), workers):
                worker = Worker(context, range(rows[0], rows[-1] + 1), layout, buffers, autoreset)
                self._workers.append(worker)
                self._selector.register(worker.socket, EVENT_READ, worker)
            self._call("build", dict(enumerate(plans)))
        except BaseException:
            self._stop()
            raise

    def check_usable(self) -> None:
        """Refuse once the workers are gone, and in a fork, which would play its parent's games."""
        if os.getpid() != self._owner:
            raise RuntimeError(
                "A parallel batch works only in the process that made it. In a DataLoader's "
                "worker or another child process, make the batch there, with parallel=False."
            )
        if not self._stop.still_active():
            raise WorkerError(
                "The workers have ended after a fault; make a new BatchedEnvironment."
            )

    def _call(self, method: str, arguments: Mapping[int, Any]) -> dict[int, Any]:
        self.check_usable()
        # All are pickled before any is sent, so that a bad argument costs no worker.
        dumps = cloudpickle.dumps if method == "build" else pickle.dumps
        try:
            calls = {
                worker: dumps((method, share))
                for worker in self._workers
                if (share := {row: arguments[row] for row in worker.rows if row in arguments})
            }
        except Exception as error:
            raise TypeError(
                f"With parallel, env functions, stages and options must be picklable: {error}"
            ) from error
        try:
            answers = self._exchange(method, calls)
        except BaseException as error:
            if isinstance(error, Exception) and not self._stop.still_active():
                raise WorkerError("The batch was closed during this call.") from None
            # Ctrl-C too: with answers still on their way, the next call would read stale ones.
            end_workers(self._workers, at_once=True)
            self._stop()
            raise
        results: dict[int, Any] = {}
        for answer in answers:
            if isinstance(answer, Failure):
                culprit = "A worker" if answer.row is None else f"Sub-environment {answer.row}"
                failure = WorkerError(f"{culprit} raised {answer.cause}", answer.row)
                failure.add_note(f"In the worker:\n{answer.traceback}")
                raise failure
            results |= answer
        return results

    def _exchange(self, method: str, calls: Mapping[Worker, bytes]) -> list[Any]:
        """Send each worker its call and collect the answers."""
        answers: dict[Worker, Any] = {}
        timeout = self._slow_timeout if method == "build" else self._timeout
        try:
            for worker, call in calls.items():
                worker.socket.settimeout(timeout / 2 if timeout < _FOR_EVER else None)
                send(worker.socket, call)
                worker.stalled_seconds = 0.0
            checked = time.monotonic()
            while len(answers) < len(calls):
                for key, _ in self._selector.select(self._poll_seconds):
                    worker = key.data
                    answers[worker], worker.answered = pickle.loads(receive(worker.socket)), True
                if time.monotonic() - checked >= self._poll_seconds:
                    for worker in calls.keys() - answers.keys():
                        self._check_progress(worker, method)
                    checked = time.monotonic()
        except TimeoutError:
            raise worker.hang(timeout) from None
        except (EOFError, ConnectionError):
            raise worker.death() from None
        return [answers[worker] for worker in calls]

    def _check_progress(self, worker: Worker, method: str) -> None:
        """Called once a poll, however long that took: the job may have been suspended in it."""
        if not worker.process.is_alive():
            raise worker.death()
        row, compiling = worker.busy_row.value, worker.compiling.value > 0
        if (row, compiling) != worker.stalled_at:
            worker.stalled_at, worker.stalled_seconds = (row, compiling), 0.0
            return
        slow = compiling or method == "build" or (method == "restore" and row != IDLE)
        timeout = self._slow_timeout if slow else self._timeout
        if worker.stalled_seconds >= timeout:
            raise worker.hang(timeout)
        worker.stalled_seconds += self._poll_seconds

    def close(self) -> None:
        """End every worker, whatever state it is in."""
        self._stop()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A parallel batch cannot be copied or pickled. Use state_dict() and load_state_dict(), "
            "or send env.codec if only the encoding is needed."
        )


def _stop(workers: list[Worker], selector: BaseSelector) -> None:
    end_workers(workers)
    workers.clear()  # which frees their processes' descriptors
    selector.close()
