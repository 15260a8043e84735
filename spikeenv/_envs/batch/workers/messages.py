"""Messages over a socket: multiprocessing's Connection cannot time out in the middle of one."""

from collections.abc import Callable
from socket import socket
from typing import Any

_HEADER_BYTES = 8  # a message's length comes before it


def send(end: socket, message: bytes) -> None:
    """Raises TimeoutError if the peer takes nothing for twice the socket's timeout."""
    unsent = memoryview(len(message).to_bytes(_HEADER_BYTES) + message)
    while unsent:
        unsent = unsent[_patiently(end.send, unsent) :]


def receive(end: socket) -> bytearray:
    """The next message. Raises TimeoutError as `send` does, and EOFError if the peer is gone."""
    return _read(end, int.from_bytes(_read(end, _HEADER_BYTES)))


def _read(end: socket, size: int) -> bytearray:
    unread = memoryview(data := bytearray(size))
    while unread:
        if not (count := _patiently(end.recv_into, unread)):
            raise EOFError
        unread = unread[count:]
    return data


def _patiently(transfer: Callable[[Any], int], buffer: memoryview) -> int:
    try:
        return transfer(buffer)
    except TimeoutError:  # the whole job may have been suspended
        return transfer(buffer)
