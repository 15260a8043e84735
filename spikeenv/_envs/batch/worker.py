"""What runs inside a worker process. Imports no torch."""

import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any, NamedTuple

from numba.core import event

from spikeenv._envs.batch.channel import Channel
from spikeenv._envs.batch.group import IDLE, Plan, RowGroup
from spikeenv._envs.batch.table import Table, TableLayout
from spikeenv._envs.batch.threads import use_one_thread


class Failure(NamedTuple):
    """An exception as text, since not every exception survives pickling."""

    row: int
    cause: str
    traceback: str


def serve(
    end: socket.socket, layout: TableLayout, buffers: dict[str, Any], busy_row: Any, compiling: Any
) -> None:
    """Answer calls until the parent hangs up. The first is "build", with each row's pickled plan.

    `buffers` is the shared memory of the table. The shared integers `busy_row` and `compiling`
    tell the parent whom to blame for a hang, and when to be patient.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    use_one_thread()
    _wake_without_preempting()
    event.register("numba:compiler_lock", _CompilerWatch(compiling))
    channel, host = Channel(end, blocking=True), _Host(layout.table_in(buffers), busy_row)
    with suppress(EOFError, ConnectionError):
        while True:
            if (call := channel.receive()) is not None:
                channel.send(host.answer(*pickle.loads(call)))
    host.group.close()


class _CompilerWatch(event.Listener):  # type: ignore[misc]
    """Keeps `compiling` above 0 while numba makes a kernel, which takes seconds on a first run."""

    def __init__(self, compiling: Any) -> None:
        self._compiling = compiling

    def on_start(self, _: object) -> None:
        self._compiling.value += 1

    def on_end(self, _: object) -> None:
        self._compiling.value -= 1


class _Host:
    def __init__(self, table: Table, busy_row: Any) -> None:
        self._table, self._busy_row = table, busy_row
        self.group = RowGroup({}, table)

    def answer(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> bytes:
        try:
            if method == "build":
                self._build(arguments)
                return self._pickled({})
            return self._pickled(self.group.call(method, arguments))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            return pickle.dumps(Failure(self._busy_row.value, cause, traceback.format_exc()))
        finally:
            self._busy_row.value = IDLE

    def _build(self, plans: dict[int, tuple[Any, ...]]) -> None:
        envs = {}
        for row, (pickled,) in plans.items():
            self._busy_row.value = row
            plan: Plan = pickle.loads(pickled)
            envs[row] = plan.build()
        self.group = RowGroup(envs, self._table, self._busy_row)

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
