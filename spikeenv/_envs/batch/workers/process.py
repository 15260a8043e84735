"""One worker process, as the parent sees it: how it starts, stalls and ends."""

import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from spikeenv._envs.batch.group import IDLE
from spikeenv._envs.batch.workers.channel import Channel
from spikeenv._envs.batch.workers.serve import serve
from spikeenv._envs.batch.workers.threads import end_idle_threads

_NAP_SECONDS, _CLOSE_SECONDS = 0.002, 5.0
_GUARD_HINT = " A script that starts workers needs the guard `if __name__ == '__main__':`."


class WorkerError(RuntimeError):
    """A row of a parallel batch raised, or its worker died or hung. `row` says which."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


class Worker:
    """The process that plays `rows`, and the channel to it."""

    def __init__(self, context: Any, rows: range, *shared: Any) -> None:
        """`shared` is the layout of the table, its buffers and the autoreset mode."""
        self.rows, self._forked = rows, context.get_start_method() == "fork"
        self.busy_row, self.compiling = context.RawValue("q", IDLE), context.RawValue("q", 0)
        end, self._child_end = socket.socketpair()
        self.channel = Channel(end, blocking=False)
        # The plans follow through the channel: start() would block on a child that died unread.
        shared = (self._child_end, *shared, self.busy_row, self.compiling)
        self.process = context.Process(target=serve, args=shared, daemon=True)
        self.answered = False  # ever
        self.stalled_at, self.stalled_seconds = (IDLE, False), 0.0

    def start(self, seconds: float) -> None:
        """Start the process, or give up after `seconds`."""
        with self._child_end:
            if self._forked:  # from this thread, whose import locks the child may need
                end_idle_threads()
                self.process.start()
                return
            started = _in_background(self.process.start)  # it may wait for a fork server
            if not _wait_until(started.done, seconds):
                raise self.error(f"did not start within {seconds:g} seconds")
            try:
                started.result()
            except (EOFError, ConnectionError) as error:
                raise self.error("lost its fork server", _GUARD_HINT) from error

    def error(self, what: str, hint: str = "") -> WorkerError:
        """The error that says `what` this worker did."""
        row = self.busy_row.value
        rows = f"rows {self.rows[0]} to {self.rows[-1]}" if self.rows[1:] else f"row {self.rows[0]}"
        doing = "" if row == IDLE else f" while it ran row {row}"
        return WorkerError(
            f"The worker of {rows} {what}{doing}. All workers have been ended; make a new "
            f"BatchedEnvironment.{hint}",
            self.rows[0] if row == IDLE else row,
        )

    def death(self) -> WorkerError:
        """The error for a worker that is gone."""
        _wait_until(lambda: not self.process.is_alive(), 1)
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

    def all_ended() -> bool:
        return not any(worker.process.is_alive() for worker in workers)

    for worker in workers:
        worker.channel.hang_up()
    if at_once or not _wait_until(all_ended, _CLOSE_SECONDS):
        for worker in workers:
            if worker.process.is_alive():
                worker.process.kill()
        _wait_until(all_ended, _CLOSE_SECONDS)


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    """Counts naps instead of reading a clock, which would run on while the job is suspended."""
    while not condition():
        if seconds <= 0:
            return False
        time.sleep(_NAP_SECONDS)
        seconds -= _NAP_SECONDS
    return True


def _in_background(function: Callable[[], None]) -> Future[None]:
    """As an executor would, but in a thread that Python does not wait for at its exit."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            function()
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
