"""One worker process, as the parent sees it: how it starts, stalls and ends."""

import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from spikeenv._envs.batch.group import IDLE
from spikeenv._envs.batch.workers.serve import serve
from spikeenv._envs.batch.workers.threads import end_idle_threads

_CLOSE_SECONDS = 5.0
_GUARD_HINT = " A script that starts workers needs the guard `if __name__ == '__main__':`."


class WorkerError(RuntimeError):
    """A sub-environment raised, or its worker died or hung. `row` is its index in the batch."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


class Worker:
    """The process that plays `rows`, and the socket to it."""

    def __init__(self, context: Any, rows: range, *shared: Any) -> None:
        """`shared` is the layout of the table, its buffers and the autoreset mode."""
        self.rows, self._forked = rows, context.get_start_method() == "fork"
        self.busy_row, self.compiling = context.RawValue("q", IDLE), context.RawValue("q", 0)
        self.answered = False  # ever
        self.stalled_at, self.stalled_seconds = (IDLE, False), 0.0
        self.socket, child_end = socket.socketpair()
        # The plans follow through the socket: start() would block on a child that died unread.
        shared = (child_end, *shared, self.busy_row, self.compiling)
        self.process = context.Process(target=serve, args=shared, daemon=True)
        if self._forked:
            end_idle_threads()
        with child_end:
            try:
                self.process.start()
            except (EOFError, ConnectionError) as error:
                raise self.error("lost its fork server", _GUARD_HINT) from error

    def error(self, what: str, hint: str = "") -> WorkerError:
        """The error that says `what` this worker did."""
        row = self.busy_row.value
        first, last = self.rows[0], self.rows[-1]
        rows = f"sub-environments {first} to {last}" if last > first else f"sub-environment {first}"
        doing = "" if row == IDLE else f" while it ran number {row}"
        return WorkerError(
            f"The worker of {rows} {what}{doing}. All workers have been ended; make a new "
            f"BatchedEnvironment.{hint}",
            first if row == IDLE else row,
        )

    def hang(self, timeout: float) -> WorkerError:
        """The error for a worker that has stood still."""
        return self.error(f"hung for longer than timeout={timeout:g} seconds")

    def death(self) -> WorkerError:
        """The error for a worker that is gone."""
        self.process.join(1)
        code = self.process.exitcode
        if code is not None and code < 0:
            return self.error(f"was killed by {signal.Signals(-code).name}")
        importing_main = not (self._forked or self.answered) and self.busy_row.value == IDLE
        return self.error(
            f"exited with status {code} (its own message, if any, is above)",
            _GUARD_HINT if importing_main else "",
        )


def end_workers(workers: Sequence[Worker], *, at_once: bool = False) -> None:
    """Let the workers close their envs, unless `at_once`, and kill those that are left."""
    for worker in workers:
        with (
            worker.socket,
            suppress(OSError),
        ):  # forked siblings hold copies, so close is not enough
            worker.socket.shutdown(socket.SHUT_RDWR)
    deadline = time.monotonic() + (0 if at_once else _CLOSE_SECONDS)
    for worker in workers:
        worker.process.join(max(deadline - time.monotonic(), 0))
        worker.process.kill()
        worker.process.join(_CLOSE_SECONDS)
