"""A recorder and other programs at one file."""

import errno
import fcntl
import io
import itertools
import os
import types
from pathlib import Path

import pytest

from spikeenv import Recording
from spikeenv._recording import files
from spikeenv._recording.shard import Shard
from tests.recording.helpers import cartpole


@pytest.fixture(scope="module")
def states(tmp_path_factory):
    """The bytes of one file before and after a save."""
    path = tmp_path_factory.mktemp("states") / "games.h5"
    return [cartpole(path, episodes=n, resume=True).path.read_bytes() for n in (2, 5)]


@pytest.mark.parametrize("torn", [False, True])
def test_a_file_opens_whichever_read_a_save_interrupts(tmp_path, states, torn):
    path, found = tmp_path / "games.h5", set()

    class SavedMeanwhile(io.FileIO):
        reads = 0

        def read(self, size):
            self.reads += 1
            if self.reads != moment:
                return super().read(size)
            early = super().read(min(size, 100) if torn else size)
            path.write_bytes(states[1])
            return early + super().read(size - len(early))

        def readinto(self, buffer):
            data = self.read(len(buffer))
            memoryview(buffer).cast("B")[: len(data)] = data
            return len(data)

    for moment in itertools.count(1):
        path.write_bytes(states[0])
        with SavedMeanwhile(path) as file:
            found.add(len(Shard(path, file).seeds))
        if file.reads < moment:
            break
    assert found == {2, 5}


@pytest.fixture
def smb(monkeypatch):
    """Locks as `man 2 flock` tells of SMB: reading through another descriptor gives EACCES."""
    holders = {}

    def refuse_if_locked(descriptor):
        if holders.get(os.fstat(descriptor).st_ino, descriptor) != descriptor:
            raise PermissionError(errno.EACCES, "Permission denied")

    def flock(descriptor, operation):
        refuse_if_locked(descriptor)
        holders[os.fstat(descriptor).st_ino] = descriptor

    class File(io.FileIO):
        def read(self, size=-1):
            refuse_if_locked(self.fileno())
            return super().read(size)

        def close(self):
            if not self.closed and holders.get(os.fstat(self.fileno()).st_ino) == self.fileno():
                del holders[os.fstat(self.fileno()).st_ino]
            super().close()

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(files, "io", types.SimpleNamespace(FileIO=File))
    monkeypatch.setattr(Path, "open", lambda path, mode, *_, **__: File(path, mode))


@pytest.mark.usefixtures("smb")
def test_recording_works_where_locks_are_mandatory(tmp_path, states):
    path, reports = tmp_path / "games.h5", []

    def on_saved(games, steps):
        with pytest.raises(PermissionError, match=r"is locked.*SMB"):
            Recording(path)
        with pytest.raises(BlockingIOError, match="in use"):
            cartpole(path, overwrite=True)
        reports.append(games)

    cartpole(path, seed=9)
    cartpole(path, episodes=2, overwrite=True)
    cartpole(path, episodes=5, resume=True, on_saved=on_saved)
    assert (path.read_bytes(), reports[-1]) == (states[1], 5)
