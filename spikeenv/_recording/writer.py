"""Appends games to an open file, so that all that was reported saved survives any ending."""

import contextlib
import dataclasses
import io
import os
import time
from collections.abc import Callable, Generator, Iterable
from typing import TypeAlias

from spikeenv._core.aliases import Array
from spikeenv._recording.header import FIRST_PAGE, Header

_SECONDS_BETWEEN_SAVES = 0.5

OnSaved: TypeAlias = Callable[[int, int], object]


def append_games(
    file: io.FileIO,
    header: Header,
    games: Iterable[Generator[Array, None, None]],
    on_saved: OnSaved,
) -> None:
    """Write each game's rows after those that `header` declares, where no reader looks.

    A save syncs them, and only then lets the header declare the finished games. Whatever stops the
    play, these are saved. `on_saved(games, steps)` is told what this call has added.
    """
    image, rows, steps = header.to_bytes(), header.rows, 0
    file.truncate(file.seek(len(image) + rows * header.row.itemsize))  # what a killed run left
    finished = saved = (rows, 0, 0)  # the table's rows, then the added games and steps
    saved_at = time.monotonic()

    def save() -> None:
        nonlocal saved, saved_at
        _declare(file, image, dataclasses.replace(header, rows=finished[0]))
        saved, saved_at = finished, time.monotonic()
        on_saved(*saved[1:])

    try:
        for count, game in enumerate(games, 1):
            with contextlib.closing(game):
                for row in game:
                    if finished != saved and time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                        save()
                    write_all(file, row.tobytes())
                    rows, steps = rows + 1, steps + bool(row["step"])
            finished = (rows, count, steps)
    finally:
        if finished != saved:
            save()


def _declare(file: io.FileIO, earlier: bytes, header: Header) -> None:
    image = header.to_bytes()
    if image[FIRST_PAGE:] != earlier[FIRST_PAGE:]:
        raise RuntimeError("This h5py lays files out in a way that cannot be saved safely.")
    os.fsync(file.fileno())
    file.seek(0)
    write_all(file, image[:FIRST_PAGE])
    os.fsync(file.fileno())
    file.seek(0, os.SEEK_END)


def write_all(file: io.FileIO, data: bytes) -> None:
    """An unbuffered file may take only a part. A buffer would stall the save on a full disk."""
    while data:
        data = data[file.write(data) :]
