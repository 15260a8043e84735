"""What runs inside a worker process. Imports no torch."""

import multiprocessing
import os
import pickle
import signal
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cv2
import numpy as np

from spikeenv._envs.batch.cores import waking_on, yield_to_parent
from spikeenv._envs.batch.rows import IDLE, Calls, Plan, Rows


class Failure(NamedTuple):
    """An exception as text, since not every exception survives pickling."""

    row: int
    cause: str
    traceback: str


class Assignment(NamedTuple):
    """What a worker is started with."""

    plans: dict[int, bytes]  # pickled, by row
    shared: Any  # the memory of the table
    entry_type: np.dtype[Any]
    core: int | None


def serve(connection: Connection, assignment: Assignment, busy_row: Any) -> None:
    """Answer calls until told to stop. `busy_row` tells the parent whom to blame for a hang."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    cv2.setNumThreads(0)  # the workers already fill the cores
    yield_to_parent()
    host = _Host(assignment, busy_row)
    with suppress(EOFError, ConnectionError):
        while True:
            with waking_on(assignment.core):
                message = connection.recv_bytes()
            if (calls := pickle.loads(message)) is None:
                break
            connection.send_bytes(host.answer(calls))
    if host.rows is not None:
        host.rows.close()


class _Host:
    def __init__(self, assignment: Assignment, busy_row: Any) -> None:
        self._plans, self._busy_row = assignment.plans, busy_row
        self._table = np.frombuffer(assignment.shared, assignment.entry_type)
        self.rows: Rows | None = None

    def answer(self, calls: Calls) -> bytes:
        try:
            self.rows = self.rows or self._built()
            return self._pickled(self.rows.run(calls))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            return pickle.dumps(Failure(self._busy_row.value, cause, traceback.format_exc()))
        finally:
            self._busy_row.value = IDLE

    def _built(self) -> Rows:
        rows = {}
        for index, pickled in self._plans.items():
            self._busy_row.value = index
            plan: Plan = pickle.loads(pickled)
            rows[index] = plan.build()
        return Rows(rows, self._table, self._busy_row)

    def _pickled(self, results: dict[int, Any]) -> bytes:
        try:
            return pickle.dumps(results, pickle.HIGHEST_PROTOCOL)
        except Exception:
            for index, result in results.items():  # to find the row that is to blame
                self._busy_row.value = index
                pickle.dumps(result, pickle.HIGHEST_PROTOCOL)
            raise


def _exit_with_parent() -> None:
    # Forked siblings can hold the parent's pipes open, so a changed parent id counts too.
    parent, parent_id = multiprocessing.parent_process(), os.getppid()
    assert parent is not None
    while parent.is_alive() and os.getppid() == parent_id:
        parent.join(0.5)
    os._exit(1)
