"""Reads the rows of one file. It holds no handle, so it can be forked and pickled."""

import stat
import struct
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from spikeenv._core.aliases import Array
from spikeenv._recording.header import RecordingError, read_header

SHARD_NAME = "shard-{:09d}.h5"
_SEED_AND_STEP = struct.Struct("<qq")
_CRC_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes followed by their own CRC-32


class Shard:
    """One file of a recording.

    Attributes:
        seeds, lengths: Each episode's game seed, and its steps. It has one row more than steps.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
            raise RecordingError(f"{path} is not a spikeenv recording: it is not a file.")
        with path.open("rb", buffering=0) as stream:
            self.header, self.offset = read_header(path, stream)
            self.seeds, self.lengths = self._episodes(stream)
            self._last_crc = self._read_last_crc(stream)

    def _read_last_crc(self, stream: BinaryIO) -> bytes:
        """It tells this file from another of its name, and stays when games are added."""
        stream.seek(self.offset + self.header.rows * self.header.row.itemsize - 4)
        return stream.read(4)

    def _episodes(self, stream: BinaryIO) -> tuple[Array, Array]:
        """An episode's last row tells its length, so the walk goes backwards and skips frames."""
        found, end = [], self.header.rows
        while end:
            stream.seek(self.offset + (end - 1) * self.header.row.itemsize)
            seed, steps = _SEED_AND_STEP.unpack(stream.read(_SEED_AND_STEP.size))
            if not 0 < steps < end or seed < 0:
                raise RecordingError(f"{self.path} is damaged: row {end - 1:,} ends no episode.")
            found.append((seed, steps))
            end -= steps + 1
        seeds, lengths = np.array(found[::-1], np.int64).reshape(-1, 2).T
        return seeds, lengths

    def read(self, start: int, count: int) -> Array:
        """`count` rows from row `start` on, each checked against its CRC."""
        size = self.header.row.itemsize
        with self.path.open("rb") as stream:
            if self._read_last_crc(stream) != self._last_crc:
                raise RecordingError(f"{self.path} was truncated or replaced since it was opened.")
            stream.seek(self.offset + start * size)
            data = memoryview(stream.read(count * size))
        for row in range(count):
            if zlib.crc32(data[row * size : (row + 1) * size]) != _CRC_RESIDUE:
                raise RecordingError(
                    f"{self.path} is damaged: row {start + row:,} fails its checksum."
                )
        return np.frombuffer(data, self.header.row)


def shard_paths(folder: Path) -> list[Path]:
    """The finished shards in `folder`, in order."""
    return sorted(folder.glob("shard-[0-9]*.h5"))
