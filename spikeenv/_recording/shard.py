"""Reads the rows of one file. It holds no handle, so it can be forked and pickled."""

import contextlib
import re
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from spikeenv._core.aliases import Array
from spikeenv._recording.description import ROW_START
from spikeenv._recording.header import RecordingError, read_header

SHARD_NAME = "shard-{:09d}.h5"
_ANY_SHARD_NAME = re.compile(r"shard-[0-9]+\.h5")
_CRC_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes followed by their own CRC-32


class Shard:
    """One file of a recording. A caller that has locked it gives its open file as `locked`.

    Attributes:
        seeds, lengths: Each episode's game seed, and its steps. It has one row more than steps.
        ends_in_mid_game: Whether rows were cut from its end, which the recorder never leaves so.
    """

    def __init__(self, path: Path, locked: BinaryIO | None = None) -> None:
        self.path = path.absolute()
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise RecordingError(f"{path} is not a spikeenv recording: it is not a file.")
        # On SMB, a locked file can be read only through the descriptor that holds the lock.
        with contextlib.nullcontext(locked) if locked else path.open("rb", buffering=0) as stream:
            self.header, self.offset = read_header(path, stream)
            self._last_crc = self._read_last_crc(stream)
            end = self.header.rows
            last_step = self._fields(stream, end - 1)["step"] if end else None
            if last_step == 0:
                self.read(end - 1, 1)  # its checksum tells a first row from a copy's zeros
                end -= 1
            self.seeds, self.lengths = self._episodes(stream, end)
            self.ends_in_mid_game = last_step == 0 or (end > 0 and not self._ends(stream, end - 2))

    def _read_last_crc(self, stream: BinaryIO) -> bytes:
        """It tells this file from another of its name, and stays when games are added."""
        stream.seek(self.offset + self.header.rows * self.header.row.itemsize - 4)
        return stream.read(4)

    def _fields(self, stream: BinaryIO, row: int) -> Array:
        """A row's fields up to its action."""
        stream.seek(self.offset + row * self.header.row.itemsize)
        return np.ndarray((), ROW_START, stream.read(ROW_START.itemsize))

    def _ends(self, stream: BinaryIO, row: int) -> bool:
        fields = self._fields(stream, row)
        return bool(fields["terminated"] or fields["truncated"])

    def _episodes(self, stream: BinaryIO, end: int) -> Array:
        """An episode's last row tells its length, so the walk goes backwards and skips frames."""
        found = []
        while end:
            seed, steps = self._fields(stream, end - 1).item()[:2]
            if not 0 < steps < end or seed < 0:
                raise RecordingError(f"{self.path} is damaged: row {end - 1:,} ends no episode.")
            found.append((seed, steps))
            end -= steps + 1
        return np.array(found[::-1], np.int64).reshape(-1, 2).T

    def read(self, start: int, count: int) -> bytes:
        """`count` rows from row `start` on, each checked against its CRC."""
        size = self.header.row.itemsize
        with self.path.open("rb") as stream:
            if self._read_last_crc(stream) != self._last_crc:
                raise RecordingError(f"{self.path} was truncated or replaced since it was opened.")
            stream.seek(self.offset + start * size)
            data = stream.read(count * size)
        for row in range(count):
            if zlib.crc32(data[row * size : (row + 1) * size]) != _CRC_RESIDUE:
                raise RecordingError(
                    f"{self.path} is damaged: row {start + row:,} fails its checksum."
                )
        return data


def shard_paths(folder: Path) -> list[Path]:
    """The finished shards in `folder`, in order. Files with other names are the user's."""
    return sorted(path for path in folder.iterdir() if _ANY_SHARD_NAME.fullmatch(path.name))
