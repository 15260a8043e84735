"""Reads the rows of one file. It holds no handle, so it can be forked and pickled."""

import contextlib
import re
import stat
import struct
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from spikeenv._core.aliases import Array
from spikeenv._recording.header import RecordingError, read_header

SHARD_NAME = "shard-{:09d}.h5"
_ANY_SHARD_NAME = re.compile(r"shard-[0-9]+\.h5")
_SEED_AND_STEP = struct.Struct("<qq")
_CRC_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes followed by their own CRC-32


class Shard:
    """One file of a recording. A caller that has locked it gives its open file as `locked`.

    Attributes:
        seeds, lengths: Each episode's game seed, and its steps. It has one row more than steps.
        ends_in_mid_game: Whether rows were cut from its end, which the recorder never leaves so.
    """

    def __init__(self, path: Path, locked: BinaryIO | None = None) -> None:
        self.path = path.absolute()
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
            raise RecordingError(f"{path} is not a spikeenv recording: it is not a file.")
        # On SMB, a locked file can be read only through the descriptor that holds the lock.
        with contextlib.nullcontext(locked) if locked else path.open("rb", buffering=0) as stream:
            self.header, self.offset = read_header(path, stream)
            rows = self.header.rows
            stepless = self._ends_with_a_first_row(stream)
            self.seeds, self.lengths = self._episodes(stream, rows - stepless)
            self.ends_in_mid_game = stepless or (rows > 0 and not self._is_ending(stream, rows - 2))
            self._last_crc = self._read_last_crc(stream)

    def _read_last_crc(self, stream: BinaryIO) -> bytes:
        """It tells this file from another of its name, and stays when games are added."""
        stream.seek(self.offset + self.header.rows * self.header.row.itemsize - 4)
        return stream.read(4)

    def _read_field(self, stream: BinaryIO, row: int, name: str) -> int:
        kind, place = self.header.row.fields[name][:2]  # type: ignore[index]
        stream.seek(self.offset + row * self.header.row.itemsize + place)
        return int(np.frombuffer(stream.read(kind.itemsize), kind)[0])

    def _is_ending(self, stream: BinaryIO, row: int) -> bool:
        return any(self._read_field(stream, row, name) for name in ("terminated", "truncated"))

    def _ends_with_a_first_row(self, stream: BinaryIO) -> bool:
        """The checksum tells an episode's first row from the zeros of an unfinished copy."""
        last, size = self.header.rows - 1, self.header.row.itemsize
        if last < 0 or self._read_field(stream, last, "step"):
            return False
        stream.seek(self.offset + last * size)
        return zlib.crc32(stream.read(size)) == _CRC_RESIDUE

    def _episodes(self, stream: BinaryIO, end: int) -> tuple[Array, Array]:
        """An episode's last row tells its length, so the walk goes backwards and skips frames."""
        found = []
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
    """The finished shards in `folder`, in order. Files with other names are the user's."""
    return sorted(path for path in folder.iterdir() if _ANY_SHARD_NAME.fullmatch(path.name))
