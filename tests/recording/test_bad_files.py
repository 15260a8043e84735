import dataclasses
import errno
import io
import os
import shlex
import shutil
import sys

import h5py
import numpy as np
import pytest

from spikeenv import Recording, RecordingError, record
from spikeenv._recording.shard import Shard
from tests.recording.helpers import (
    ENCODER,
    assert_same_steps,
    cartpole,
    rewrite_description,
    rewrite_rows,
    write_labels,
)


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return cartpole(tmp_path_factory.mktemp("good") / "games.h5")


@pytest.fixture
def path(good, tmp_path):
    return shutil.copyfile(good.path, tmp_path / "copy.h5")


def table_of(path):
    with h5py.File(path) as file:
        return file["rows"][:], file["rows"].id.get_offset()


def patch(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def test_a_file_cut_anywhere_is_called_truncated(path):
    size = path.stat().st_size
    for length in [size - 1, *range(size - 70, 100, -797), 97, 96, 50, 8, 3, 0]:
        os.truncate(path, length)
        with pytest.raises(RecordingError, match="is truncated"):
            Recording(path)


def test_foreign_files_are_called_so(tmp_path):
    (tmp_path / "text").write_text("frames, keys")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["rows"], file.attrs["format"] = [1, 2], "something else"
    os.mkfifo(tmp_path / "pipe")
    for name in ("text", "other.h5", "pipe", ""):
        with pytest.raises(RecordingError, match="is not a spikeenv recording"):
            Recording(tmp_path / name)


def test_a_newer_file_is_called_so_whatever_it_holds(path):
    with h5py.File(path, "r+") as file:
        file.attrs["version"] = 2
        del file["rows"], file["description"], file.attrs["planned"]
    with pytest.raises(RecordingError, match=r"newer.*version 2.*Upgrade"):
        Recording(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d["frames"].update(shape=[10**6, 10**6]),
        lambda d: d["actions"].update(shape=[10**30]),
        lambda d: d["frames"].update(shape=[10**400]),
        lambda d: d["config"]["encoder"].update(time=10**15),
    ],
)
def test_absurd_sizes_in_the_description(path, change):
    rewrite_description(path, change)
    with pytest.raises(RecordingError, match=r"declares (absurd sizes|sizes above the limit)"):
        Recording(path)


@pytest.mark.parametrize("name", ["rows", "description"])
@pytest.mark.parametrize("chunks", [None, (16,)])
def test_absurd_sizes_of_a_dataset(path, name, chunks):
    with h5py.File(path, "r+") as file:
        dtype = file.pop(name).dtype
        file.create_dataset(name, (10**14,), dtype, chunks=chunks)
    with pytest.raises(RecordingError, match="absurd sizes"):
        Recording(path)


@pytest.mark.parametrize("name", ["rows", "description"])
def test_links_are_not_followed(good, path, name):
    with h5py.File(path, "r+") as file:
        del file[name]
        file[name] = h5py.ExternalLink(good.path, name)
    with pytest.raises(RecordingError, match="a link"):
        Recording(path)


@pytest.mark.parametrize("kind", ["external", "virtual"])
def test_rows_must_lie_plainly_in_the_file(good, path, kind):
    rows, offset = table_of(path)
    with h5py.File(path, "r+") as file:
        file.move("rows", "old")
        if kind == "external":
            place = [(good.path, offset, rows.nbytes)]
            file.create_dataset("rows", rows.shape, rows.dtype, external=place)
        else:
            layout = h5py.VirtualLayout(rows.shape, rows.dtype)
            layout[:] = h5py.VirtualSource(good.path, "rows", rows.shape)
            file.create_virtual_dataset("rows", layout)
    with pytest.raises(RecordingError, match="virtual or kept in another file"):
        Recording(path)


@pytest.mark.parametrize("storage", [{"compression": "gzip"}, {"chunks": (8,)}], ids=str)
def test_a_repacked_file_is_not_called_damaged_and_gets_the_command_that_undoes_it(
    good, tmp_path, storage
):
    path = tmp_path / "my games.h5"
    with h5py.File(good.path) as old, h5py.File(path, "w") as new:
        new.attrs.update(old.attrs)
        new["description"] = old["description"][()]
        size = new.create_dataset("rows", data=np.tile(old["rows"][:], 50), **storage).nbytes
    assert (size > path.stat().st_size) == ("compression" in storage)
    with pytest.raises(RecordingError, match="was compressed or repacked") as refusal:
        Recording(path)
    command = shlex.split(str(refusal.value).rpartition(": ")[2])
    assert command == ["h5repack", "-l", "CONTI", str(path), str(tmp_path / "plain-my games.h5")]


def test_a_sound_file_above_the_size_limit_is_not_called_absurd(tmp_path, monkeypatch):
    path = record("ALE/Pong-v5", tmp_path / "pong.h5", ENCODER, episodes=1, max_steps=1).path
    rewrite_description(path, lambda d: d["config"]["encoder"].update(time=2**17))
    with pytest.raises(RecordingError, match=r"above the limit.*SPIKEENV_MAX_GIB=4"):
        Recording(path)
    monkeypatch.setenv("SPIKEENV_MAX_GIB", "4")
    assert Recording(path).complete


def test_a_fault_of_the_disk_is_not_blamed_on_the_file(path):
    class Failing(io.FileIO):
        def read(self, size):
            if self.tell():
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    with Failing(path) as file, pytest.raises(OSError, match="Input/output error"):
        Shard(path, file)


def test_rows_that_end_anywhere_in_mid_game_open_and_are_not_complete(good, path):
    *earlier, last = good.episode_lengths
    for steps in reversed(range(last)):
        rewrite_rows(path, -1)
        cut = Recording(path)
        assert not cut.complete
        assert_same_steps(cut, good, sum(earlier) + steps)


def test_a_game_that_was_truncated_is_complete(tmp_path):
    assert cartpole(tmp_path / "short.h5", max_steps=1).complete


def test_a_file_that_ends_in_mid_game_is_not_resumed(path):
    header = Shard(path).header
    patch(path, 0, dataclasses.replace(header, rows=header.rows - 3).to_bytes())
    before = path.read_bytes()
    with pytest.raises(ValueError, match="was edited"):
        cartpole(path, resume=True, episodes=6)
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["this.s", "Encoder", "uniform", "__class__"])
def test_a_file_cannot_name_code(path, name):
    rewrite_description(path, lambda d: d["config"]["encoder"].update(type=name))
    with pytest.raises(ValueError, match="not built in"):
        Recording(path)[0]
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    "change",
    [
        dict.clear,
        lambda d: d.pop("config"),
        lambda d: d.update(config=[]),
        lambda d: d["config"].update(max_prob="1"),
        lambda d: d["config"].update(encoder="Poisson"),
        lambda d: d["config"]["encoder"].update(colour=3),
        lambda d: d["frames"].update(shape=[5]),
        lambda d: d["frames"].update(shape=[-4]),
        lambda d: d["frames"].update(bits=8),
        lambda d: d["frames"].update(levels=[]),
        lambda d: d["actions"].update(dtype="O"),
        lambda d: d["actions"].update(meanings=3),
        lambda d: d["spikes"].update(dtype="load"),
    ],
)
def test_a_malformed_description(path, change):
    rewrite_description(path, change)
    with pytest.raises(RecordingError, match="malformed"):
        Recording(path)


def test_a_changed_byte_in_the_rows_is_noticed(path):
    rows, offset = table_of(path)
    for place in np.random.default_rng(0).integers(rows.nbytes, size=25):
        byte = rows.tobytes()[place]
        patch(path, offset + place, bytes([byte ^ 0x10]))
        with pytest.raises(RecordingError, match="damaged"):
            Recording(path, with_next=True).read()
        patch(path, offset + place, bytes([byte]))


def test_a_changed_byte_in_the_header_is_refused_or_harmless(good, path):
    content, refused = path.read_bytes(), 0
    for place in range(0, 1600, 19):
        patch(path, place, bytes([content[place] ^ 0xFF]))
        try:
            assert_same_steps(Recording(path), good)
        except RecordingError:
            refused += 1
        patch(path, place, content[place : place + 1])
    assert refused > 10


def test_a_download_that_ends_in_zeros(path):
    patch(path, path.stat().st_size - 1000, bytes(1000))
    with pytest.raises(RecordingError, match="damaged"):
        Recording(path)


def test_a_file_that_changes_while_it_is_open(path):
    recording = Recording(path)
    os.truncate(path, path.stat().st_size - 100)
    with pytest.raises(RecordingError, match="truncated"):
        recording[-1]
    cartpole(path, episodes=6, overwrite=True)
    assert recording[-1]["terminated"]  # the same games, and more
    cartpole(path, episodes=9, seed=9, overwrite=True)
    with pytest.raises(RecordingError, match="replaced"):
        recording[0]


def test_a_folder_of_shards_must_be_of_one_run(path):
    folder = path.parent
    path.rename(folder / "shard-0.h5")
    shutil.copyfile(folder / "shard-0.h5", folder / "shard-1.h5")
    with pytest.raises(RecordingError, match="repeats"):
        Recording(folder)
    cartpole(folder / "shard-1.h5", seed=4, max_prob=0.5, overwrite=True)
    with pytest.raises(RecordingError, match=r"another run.*max_prob"):
        Recording(folder)


def test_other_files_in_a_folder_of_shards_are_ignored(good, path):
    path.rename(path.with_name("shard-000000000.h5"))
    write_labels(path.with_name("shard-000000000_labels.h5"))
    for name in ("shard-000000000 (copy).h5", "shard-000000000.old.h5", "shard-000000000.h5.bak"):
        shutil.copyfile(good.path, path.with_name(name))
    assert_same_steps(Recording(path.parent), good)


def test_runs_that_differ_in_seed_are_refused_with_a_way_to_join_them(good, path):
    folder, way = path.parent, r"Recording\(a\) \+ Recording\(b\)"
    other = cartpole(folder / "other.h5", seed=4)
    both = Recording(path) + Recording(other.path)
    assert len(both) == len(good) + len(other)
    assert both[len(good)]["spikes"].equal(other[0]["spikes"])
    with pytest.raises(RecordingError, match=way):
        Recording(folder)
    with pytest.raises(ValueError, match=f"seed was 0.*{way}"):
        cartpole(path, seed=4, resume=True)
    path.rename(folder / "shard-000000000.h5")
    other.path.rename(folder / "shard-000000004.h5")
    with pytest.raises(RecordingError, match=f"seed was 0.*{way}"):
        Recording(folder)
