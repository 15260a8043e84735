"""Appends rows to a file that is a whole recording at every moment."""

import contextlib
import dataclasses
import io
import os
import time
import zlib
from collections.abc import Callable, Generator, Iterable
from typing import NamedTuple, TypeAlias

from spikeenv._core.aliases import Array
from spikeenv._recording.header import FIRST_PAGE, Header

_BUFFER_BYTES = 2**18
_SECONDS_BETWEEN_SAVES = 0.5

OnSaved: TypeAlias = Callable[[int, int], object]


class _Mark(NamedTuple):
    """The end of a game: the rows of the table by then, and what this writer had added."""

    rows: int
    games: int
    steps: int


class Writer:
    """Writes after the rows that `header` declares, in an unbuffered file.

    Rows go to the disk as they come, past the end that the header declares, where no reader
    looks. A save syncs them, and only then lets the header declare the finished games.
    `on_saved(games, steps)` is then told what this writer has added.
    """

    def __init__(self, file: io.RawIOBase, header: Header, on_saved: OnSaved) -> None:
        self._file, self._header, self._on_saved = file, header, on_saved
        self._image = header.to_bytes()
        self._buffer = bytearray()
        self._table_bytes = header.rows * header.row.itemsize
        self._unsaved: list[_Mark] = []
        self._saved_at = time.monotonic()

    def write_header(self) -> None:
        """Begin a new file."""
        self._write(0, self._image)

    def write_games(self, games: Iterable[Generator[Array, None, None]]) -> None:
        """Write each game's rows. Whatever stops it, the games finished by then are saved."""
        rows, steps = self._header.rows, 0
        try:
            for count, game in enumerate(games, 1):
                with contextlib.closing(game):
                    for row in game:
                        self._add(row)
                        rows, steps = rows + 1, steps + bool(row["step"])
                self._unsaved.append(_Mark(rows, count, steps))
                self._save_if_due()
        finally:
            try:
                self._flush()
            finally:
                self._save()

    def _add(self, row: Array) -> None:
        data = row.tobytes()[:-4]
        self._buffer += data + zlib.crc32(data).to_bytes(4, "little")
        if len(self._buffer) > _BUFFER_BYTES:
            self._flush()
        self._save_if_due()

    def _save_if_due(self) -> None:
        if self._unsaved and time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self._flush()
            self._save()

    def _flush(self) -> None:
        while self._buffer:
            self._file.seek(len(self._image) + self._table_bytes)
            count = self._file.write(self._buffer) or 0
            # One statement with no call, so that Ctrl-C cannot come between the two.
            self._table_bytes, self._buffer = self._table_bytes + count, self._buffer[count:]

    def _save(self) -> None:
        written = self._table_bytes // self._header.row.itemsize
        whole = [mark for mark in self._unsaved if mark.rows <= written]
        if not whole:
            return
        image = dataclasses.replace(self._header, rows=whole[-1].rows).to_bytes()
        if image[FIRST_PAGE:] != self._image[FIRST_PAGE:]:
            raise RuntimeError("This h5py lays files out in a way that cannot be saved safely.")
        os.fsync(self._file.fileno())
        self._write(0, image[:FIRST_PAGE])
        os.fsync(self._file.fileno())
        self._unsaved, self._saved_at = self._unsaved[len(whole) :], time.monotonic()
        self._on_saved(whole[-1].games, whole[-1].steps)

    def _write(self, offset: int, data: bytes) -> None:
        self._file.seek(offset)
        while data:
            data = data[self._file.write(data) :]
