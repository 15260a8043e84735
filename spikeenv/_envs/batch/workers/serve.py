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
from typing import Any

from numba.core import event

from spikeenv._core.blame import blamed
from spikeenv._envs.batch.group import EnvGroup
from spikeenv._envs.batch.table import Memory, table_in
from spikeenv._envs.batch.workers.messages import WorkerError, receive, send
from spikeenv._envs.batch.workers.threads import use_one_thread


def serve(
    end: socket.socket, memory: Memory, autoreset: str, busy_row: Any, compiling: Any
) -> None:
    """Answer calls until the parent hangs up. The first is "build", with each env's plan.

    The shared integers `busy_row` and `compiling` tell the parent whom to blame for a hang, and
    when to be patient.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    use_one_thread()
    _wake_without_preempting()
    event.register("numba:compiler_lock", _CompilerListener(compiling))
    end.settimeout(None)  # whatever socket.setdefaulttimeout says
    group = EnvGroup(table_in(memory), autoreset, busy_row)
    with suppress(EOFError, ConnectionError):
        while True:
            send(_answer(group, receive(end.recv_into)), end.send)
    group.close()


def _answer(group: EnvGroup, call: bytearray) -> bytes:
    try:
        return pickle.dumps(group.call(*pickle.loads(call)), pickle.HIGHEST_PROTOCOL)
    except Exception as error:  # sent as text, since not every exception survives pickling
        culprit = "A worker" if (row := blamed(error)) is None else f"Sub-environment {row}"
        failure = WorkerError(f"{culprit} raised {type(error).__name__}: {error}", row)
        failure.add_note(f"In the worker:\n{traceback.format_exc()}")
        return pickle.dumps(failure)


class _CompilerListener(event.Listener):  # type: ignore[misc]
    """Keeps `compiling` above 0 while numba makes a kernel, which takes seconds on a first run."""

    def __init__(self, compiling: Any) -> None:
        self._compiling = compiling

    def on_start(self, _: object) -> None:
        self._compiling.value += 1

    def on_end(self, _: object) -> None:
        self._compiling.value -= 1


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
