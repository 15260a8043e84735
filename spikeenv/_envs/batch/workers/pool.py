"""Sub-environments in worker processes, as the parent sees them."""

import multiprocessing
import os
import pickle
from collections.abc import Mapping, Sequence
from functools import partial
from multiprocessing.util import Finalize
from typing import Any, NoReturn

import cloudpickle
import numpy as np

from spikeenv._envs.batch.group import Plan
from spikeenv._envs.batch.table import table_in, table_memory
from spikeenv._envs.batch.workers.messages import WorkerError
from spikeenv._envs.batch.workers.process import Worker, end_workers
from spikeenv._wrappers.stack import Stack


class WorkerPool:
    """Takes the calls of an `EnvGroup`, and spreads them over a group in each worker."""

    def __init__(
        self,
        plans: Sequence[Plan],
        first: Stack,
        autoreset: str,
        workers: int,
        timeout: float,
        start_method: str | None,
    ) -> None:
        first.env.close()
        if multiprocessing.get_start_method(allow_none=True) == "loky":
            # In a worker of joblib. That method shares no memory, and a spawned child lacks it.
            multiprocessing.set_start_method(None, force=True)
        context = multiprocessing.get_context(start_method)
        self._workers: list[Worker] = []
        self._owner = os.getpid()
        # Unlike weakref's, this finalizer does nothing in a forked child, and at exit it comes
        # before multiprocessing's endless wait for a worker that does not heed SIGTERM.
        self.close = Finalize(self, end_workers, (self._workers,), exitpriority=0)
        memory = table_memory(len(plans), first.observer, partial(context.RawArray, "B"))
        self.table = table_in(memory)
        try:
            for share in np.array_split(np.arange(len(plans)), workers):
                rows = range(share[0], share[-1] + 1)
                self._workers.append(Worker(context, rows, timeout, memory, autoreset))
            self.call("build", dict(enumerate(plans)))
        except BaseException:
            self.close()
            raise

    def check_usable(self) -> None:
        """Refuse once the workers are gone, and in a fork, which would play its parent's games."""
        if os.getpid() != self._owner:
            raise RuntimeError(
                "A parallel batch works only in the process that made it. In a DataLoader's "
                "worker or another child process, make the batch there, with parallel=False."
            )
        if not self.close.still_active():
            raise WorkerError(
                "The workers have ended after a fault; make a new BatchedEnvironment."
            )

    def call(self, method: str, arguments: Mapping[int, Any]) -> dict[int, Any]:
        """As `EnvGroup.call`. Any fault but an env's own error ends all workers."""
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
            for worker, call in calls.items():
                worker.ask(method, call)
            answers = [pickle.loads(worker.answer()) for worker in calls]
        except BaseException as error:
            if isinstance(error, Exception) and not self.close.still_active():
                raise WorkerError("The batch was closed during this call.") from None
            # Ctrl-C too: with answers still on their way, the next call would read stale ones.
            for worker in self._workers:
                worker.process.kill()
            self.close()
            raise
        results: dict[int, Any] = {}
        for answer in answers:
            if isinstance(answer, WorkerError):
                raise answer
            results |= answer
        return results

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A parallel batch cannot be copied or pickled. Use state_dict() and load_state_dict(), "
            "or send env.codec if only the encoding is needed."
        )
