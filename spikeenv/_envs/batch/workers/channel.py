"""Messages between a batch and a worker. Imports no torch."""

import socket
from contextlib import suppress

_HEADER_BYTES = 8  # a message's length comes before it
_CHUNK_BYTES = 2**16


class Channel:
    """One end of a socket, over which calls and answers alternate.

    Unlike multiprocessing's Connection, an end that does not block can leave a message half sent
    or half received, and go on later. So a peer that stops in the middle cannot hold it.
    """

    def __init__(self, end: socket.socket, *, blocking: bool) -> None:
        end.setblocking(blocking)  # whatever socket.setdefaulttimeout says
        self.socket = end
        self.unsent = memoryview(b"")
        self._received = bytearray()

    def send(self, message: bytes) -> None:
        """Send as much as the socket takes, and keep the rest in `unsent`."""
        self.unsent = memoryview(len(message).to_bytes(_HEADER_BYTES) + message)
        self.send_more()

    def send_more(self) -> None:
        """Go on with `unsent`."""
        try:
            while self.unsent:
                self.unsent = self.unsent[self.socket.send(self.unsent) :]
        except BlockingIOError:
            pass

    def receive(self) -> memoryview | None:
        """Read once. Gives the message if that completes it, and EOFError if the peer is gone."""
        try:
            chunk = self.socket.recv(_CHUNK_BYTES)
        except BlockingIOError:
            return None
        if not chunk:
            raise EOFError
        self._received += chunk
        received = self._received
        if len(received) < _HEADER_BYTES + int.from_bytes(received[:_HEADER_BYTES]):
            return None
        self._received = bytearray()
        return memoryview(received)[_HEADER_BYTES:]

    def hang_up(self) -> None:
        """Close, so that the peer notices even if forked processes hold copies of this end."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
