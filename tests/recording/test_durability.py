"""All that was reported saved must open, in spikeenv and in plain h5py, whatever ends a run."""

import contextlib
import errno
import io
import multiprocessing
import os
import resource
import signal
import time
import types

import h5py
import numpy as np
import pytest

from spikeenv import Recording
from spikeenv._cli import main
from spikeenv._recording import files, writer
from tests.recording.helpers import assert_same_steps, cartpole

GAMES = 24
FORK = multiprocessing.get_context("fork")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return cartpole(tmp_path_factory.mktemp("whole") / "games.h5", episodes=GAMES)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "games.h5"


@pytest.fixture
def saving_every_game(monkeypatch):
    monkeypatch.setattr(writer, "_SECONDS_BETWEEN_SAVES", 0)


def assert_holds(path, whole, games):
    """The file holds whole games of the run, and at least `games` of them."""
    recording = Recording(path)
    count = len(recording.episode_lengths)
    assert count >= games
    assert recording.complete == (count == GAMES)
    assert_same_steps(recording, whole, whole.episode_lengths[:count].sum())
    with h5py.File(path) as file:
        assert len(file["rows"][:]) == len(recording) + count
    return count


def assert_resumes(path, whole):
    cartpole(path, episodes=GAMES, resume=True)
    assert path.read_bytes() == whole.path.read_bytes()


@pytest.mark.usefixtures("saving_every_game")
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_signal_at_a_random_moment(path, whole, ending):
    def run(reports):
        def on_saved(games, steps):
            reports.send(games)
            if games >= GAMES - 1:
                time.sleep(60)  # never finish before the signal

        signal.signal(signal.SIGINT, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            cartpole(path, episodes=GAMES, on_saved=on_saved)

    for delay in np.random.default_rng(0).uniform(0, 0.03, 4):
        path.unlink(missing_ok=True)
        ours, theirs = FORK.Pipe(duplex=False)
        child = FORK.Process(target=run, args=(theirs,))
        child.start()
        theirs.close()
        reported = ours.recv()
        time.sleep(delay)
        while child.is_alive():
            os.kill(child.pid, ending)
            child.join(2)
        with contextlib.suppress(EOFError):
            while True:
                reported = ours.recv()
        assert assert_holds(path, whole, reported) < GAMES
    assert_resumes(path, whole)


@pytest.mark.usefixtures("saving_every_game")
def test_the_file_is_whole_after_every_write_and_reports_follow_syncs(path, whole, monkeypatch):
    states, log, reported = [], [], [0]

    class Watched(io.FileIO):
        def write(self, data):
            log.append("rows" if self.tell() else "header")
            count = super().write(data[:40] if self.tell() else data)  # a kill can cut a write
            if path.exists():
                states.append((path.read_bytes(), reported[-1]))
            return count

    def on_saved(games, steps):
        log.append("report")
        reported.append(games)

    with monkeypatch.context() as patch:
        patch.setattr(files, "io", types.SimpleNamespace(FileIO=Watched))
        patch.setattr(os, "fsync", lambda descriptor: log.append("sync"))
        cartpole(path, episodes=GAMES, on_saved=on_saved)
    assert " ".join(log).count("rows sync header sync report") == GAMES - 1  # the first syncs more
    for content, games in states[:150:5]:
        path.write_bytes(content)
        assert_holds(path, whole, games)


@pytest.mark.parametrize("room", [100, 6500, 8000, 20_001])
def test_a_full_disk(path, whole, room, capsys):
    words = ["record", "CartPole-v1", "-o", str(path), "--encoder", "bernoulli", "--time", "6"]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        status = main([*words, "--episodes", str(GAMES)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    out, err = capsys.readouterr()
    assert status == 2
    assert os.strerror(errno.EFBIG) in err
    assert "make room, then resume" in err
    with h5py.File(whole.path) as file:
        table = file["rows"]
        ends = table.id.get_offset() + (whole.episode_lengths + 1).cumsum() * table.dtype.itemsize
    if fitting := (ends <= room).sum():
        assert out.splitlines()[-1].startswith(f"saved {fitting} of {GAMES}")
        assert assert_holds(path, whole, fitting) == fitting
    else:
        assert (out, path.exists()) == ("", False)
    assert_resumes(path, whole)


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_an_error_in_mid_game_saves_every_finished_game(path, error):
    starts, reports = [], []

    def policy(spikes, info):
        starts.append(info["first"])
        if sum(starts) == 4 and not info["first"]:
            raise error
        return 0

    with pytest.raises(error):
        cartpole(path, episodes=9, policy=policy, on_saved=lambda games, _: reports.append(games))
    assert Recording(path).episode_seeds.tolist() == [0, 1, 2]
    assert reports[-1] == 3


def test_a_run_killed_in_its_first_game_leaves_the_name_free(path, whole):
    def policy(spikes):
        os.kill(os.getpid(), signal.SIGKILL)

    child = FORK.Process(target=cartpole, args=(path,), kwargs={"policy": policy})
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert cartpole(path, episodes=GAMES).path.read_bytes() == whole.path.read_bytes()
    assert list(path.parent.iterdir()) == [path]
