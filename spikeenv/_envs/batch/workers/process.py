"""One worker process, as the parent sees it: how it starts, answers, stalls and ends."""

import signal
import socket
import time
from contextlib import suppress
from functools import partial
from typing import Any

from spikeenv._envs.batch.group import IDLE
from spikeenv._envs.batch.workers.messages import Transfer, WorkerError, receive, send
from spikeenv._envs.batch.workers.serve import serve
from spikeenv._envs.batch.workers.threads import end_idle_threads

# Starting a worker, compiling a kernel and replaying a saved episode take longer than any step.
_SLOW_TIMEOUT = 120.0
_POLL_SECONDS = 0.25
_CLOSE_SECONDS = 5.0
_GUARD_HINT = " A script that starts workers needs the guard `if __name__ == '__main__':`."


class Worker:
    """The process that plays `rows`. Talking to one that is dead or hangs raises WorkerError."""

    def __init__(self, context: Any, rows: range, timeout: float, *shared: Any) -> None:
        """`shared` is the memory of the table and the autoreset mode."""
        self.rows, self._forked = rows, context.get_start_method() == "fork"
        self._busy_row, self._compiling = context.RawValue("q", IDLE), context.RawValue("q", 0)
        self._timeout, self._poll_seconds = timeout, min(timeout / 10, _POLL_SECONDS)
        self._method = "build"  # that of the last call
        self.socket, child_end = socket.socketpair()
        self.socket.settimeout(self._poll_seconds)
        # The plans follow through the socket: start() would block on a child that died unread.
        shared = (child_end, *shared, self._busy_row, self._compiling)
        self.process = context.Process(target=serve, args=shared, daemon=True)
        if self._forked:
            end_idle_threads()
        with child_end:
            try:
                self.process.start()
            except (EOFError, ConnectionError) as error:
                raise self._error("lost its fork server", _GUARD_HINT) from error

    def ask(self, method: str, call: bytes) -> None:
        """Send the pickled `call` of an `EnvGroup`'s `method`."""
        self._method = method
        send(call, partial(self._patiently, self.socket.send))

    def answer(self) -> bytearray:
        """The pickled result of the last call."""
        return receive(partial(self._patiently, self.socket.recv_into))

    def _patiently(self, transfer: Transfer, buffer: memoryview) -> int:
        """It counts polls and reads no clock, so that a suspended job is no hang."""
        doing, stalled_seconds = None, 0.0
        while True:
            try:
                if count := transfer(buffer):
                    return count
                break
            except ConnectionError:
                break
            except TimeoutError:
                if not self.process.is_alive():  # its own children may keep the socket open
                    break
            row, compiling = self._busy_row.value, self._compiling.value > 0
            stalled_seconds = (
                stalled_seconds + self._poll_seconds if doing == (row, compiling) else 0
            )
            doing, replays = (row, compiling), self._method == "restore" and row != IDLE
            is_slow = compiling or replays or self._method == "build"
            timeout = max(self._timeout, _SLOW_TIMEOUT) if is_slow else self._timeout
            if stalled_seconds >= timeout:
                raise self._error(f"hung for longer than timeout={timeout:g} seconds")
        raise self._death()

    def _death(self) -> WorkerError:
        self.process.join(1)
        code = self.process.exitcode
        if code is not None and code < 0:
            return self._error(f"was killed by {signal.Signals(-code).name}")
        is_starting = self._method == "build" and self._busy_row.value == IDLE
        return self._error(
            f"exited with status {code} (its own message, if any, is above)",
            _GUARD_HINT if is_starting and not self._forked else "",
        )

    def _error(self, what: str, hint: str = "") -> WorkerError:
        row = self._busy_row.value
        first, last = self.rows[0], self.rows[-1]
        rows = f"sub-environments {first} to {last}" if last > first else f"sub-environment {first}"
        doing = "" if row == IDLE else f" while it ran number {row}"
        return WorkerError(
            f"The worker of {rows} {what}{doing}. All workers have been ended; make a new "
            f"BatchedEnvironment.{hint}",
            first if row == IDLE else row,
        )


def end_workers(workers: list[Worker]) -> None:
    """Let the workers close their envs, and kill those that are left."""
    for worker in workers:
        # Forked siblings hold copies of the socket, so closing it is not enough.
        with worker.socket, suppress(OSError):
            worker.socket.shutdown(socket.SHUT_RDWR)
    deadline = time.monotonic() + _CLOSE_SECONDS
    for worker in workers:
        worker.process.join(max(deadline - time.monotonic(), 0))
        worker.process.kill()
        worker.process.join(_CLOSE_SECONDS)
    workers.clear()  # which frees their processes' descriptors
