"""What runs inside a worker process. Imports no torch."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cv2

from spikeenv._envs.batch.group import IDLE, Plan, RowGroup
from spikeenv._envs.batch.table import TableLayout


class Failure(NamedTuple):
    """An exception as text, since not every exception survives pickling."""

    row: int
    cause: str
    traceback: str


class Assignment(NamedTuple):
    """What a worker is started with."""

    plans: dict[int, bytes]  # pickled, by row
    layout: TableLayout
    buffers: dict[str, Any]  # the shared memory of the table


def serve(connection: Connection, assignment: Assignment, busy_row: Any) -> None:
    """Answer calls until told to stop. `busy_row` tells the parent whom to blame for a hang."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    cv2.setNumThreads(0)  # the workers already fill the cores
    _wake_without_preempting()
    host = _Host(assignment, busy_row)
    with suppress(EOFError, ConnectionError):
        while (call := pickle.loads(connection.recv_bytes())) is not None:
            connection.send_bytes(host.answer(*call))
    if host.group is not None:
        host.group.close()


class _Host:
    def __init__(self, assignment: Assignment, busy_row: Any) -> None:
        self._plans, self._busy_row = assignment.plans, busy_row
        self._table = assignment.layout.table_in(assignment.buffers)
        self.group: RowGroup | None = None

    def answer(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> bytes:
        try:
            self.group = self.group or self._built()
            return self._pickled(self.group.call(method, arguments))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            return pickle.dumps(Failure(self._busy_row.value, cause, traceback.format_exc()))
        finally:
            self._busy_row.value = IDLE

    def _built(self) -> RowGroup:
        envs = {}
        for index, pickled in self._plans.items():
            self._busy_row.value = index
            plan: Plan = pickle.loads(pickled)
            envs[index] = plan.build()
        return RowGroup(envs, self._table, self._busy_row)

    def _pickled(self, results: dict[int, Any]) -> bytes:
        try:
            return pickle.dumps(results, pickle.HIGHEST_PROTOCOL)
        except Exception:
            for index, result in results.items():  # to find the row that is to blame
                self._busy_row.value = index
                pickle.dumps(result, pickle.HIGHEST_PROTOCOL)
            raise


def _wake_without_preempting() -> None:
    """Linux lets a worker that wakes take the parent's core, which delays the others' calls."""
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may forbid it
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _exit_with_parent() -> None:
    # Forked siblings can hold the parent's pipes open, so a changed parent id counts too.
    parent, parent_id = multiprocessing.parent_process(), os.getppid()
    assert parent is not None
    while parent.is_alive() and os.getppid() == parent_id:
        parent.join(0.5)
    os._exit(1)
