"""Messages over a socket: multiprocessing's Connection cannot time out in the middle of one."""

from collections.abc import Callable
from typing import TypeAlias

Transfer: TypeAlias = Callable[[memoryview], int]  # as a socket's `send` and `recv_into`
_HEADER_BYTES = 8  # a message's length comes before it


class WorkerError(RuntimeError):
    """A sub-environment raised, or its worker died or hung. `row` is its index in the batch."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


def send(message: bytes, write: Transfer) -> None:
    """Write all of `message`."""
    _transfer_all(write, memoryview(len(message).to_bytes(_HEADER_BYTES) + message))


def receive(read_into: Transfer) -> bytearray:
    """The next message. Raises EOFError if the peer is gone."""
    _transfer_all(read_into, memoryview(header := bytearray(_HEADER_BYTES)))
    _transfer_all(read_into, memoryview(message := bytearray(int.from_bytes(header))))
    return message


def _transfer_all(transfer: Transfer, rest: memoryview) -> None:
    while rest:
        if not (count := transfer(rest)):
            raise EOFError
        rest = rest[count:]
