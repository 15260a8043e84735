"""Creates, continues and replaces a recording's files without losing what was there."""

import contextlib
import dataclasses
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from spikeenv._core.describe import differences
from spikeenv._recording.dataset import HOW_TO_JOIN
from spikeenv._recording.description import Description
from spikeenv._recording.header import Header, is_recording
from spikeenv._recording.player import Player
from spikeenv._recording.shard import Shard
from spikeenv._recording.writer import OnSaved, Writer


def write_file(
    path: Path, player: Player, seeds: range, resume: bool, overwrite: bool, on_saved: OnSaved
) -> None:
    """Record the games of `seeds` into one file."""
    _check_free(path, resume, overwrite)
    if overwrite or not path.exists():
        # The name is taken only once a game is saved, so a run that fails at once loses nothing.
        draft = path.with_name(f".{path.name}.partial")
        _write_first(draft, player, seeds)
        try:
            _check_free(path, resume=False, overwrite=overwrite)
            publish(draft, path)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise
    with io.FileIO(path, "r+") as file:
        lock(file.fileno(), path)
        _write_rest(path, file, player, seeds, on_saved)


def _check_free(path: Path, resume: bool, overwrite: bool) -> None:
    if not path.exists():
        return
    if not path.is_file():
        raise FileExistsError(
            f"{path} is a folder or a device. Name a file, or give a Ray address to write shards."
        )
    if not (resume or overwrite):
        raise FileExistsError(
            f"{path} exists. Choose another name, or give resume=True (--resume) to add to it or "
            "overwrite=True (--overwrite) to replace it."
        )
    with io.FileIO(path, "r+") as file:
        lock(file.fileno(), path)
        if overwrite:
            _check_contents_are_ours(path, file)


def check_ours(path: Path) -> None:
    """Refuse to go on if deleting `path` would lose anything but a recording."""
    if path.is_file():
        with io.FileIO(path) as file:
            _check_contents_are_ours(path, file)
    elif path.exists():
        raise _not_ours(path)


def _check_contents_are_ours(path: Path, file: BinaryIO) -> None:
    if os.fstat(file.fileno()).st_size and not is_recording(file):
        raise _not_ours(path)


def _not_ours(path: Path) -> FileExistsError:
    return FileExistsError(
        f"{path} is in the way, and spikeenv replaces only its own recordings. Move or delete it "
        "yourself, or record under another name."
    )


def _write_first(draft: Path, player: Player, seeds: range) -> None:
    if draft.is_symlink():  # writing would empty the file that it leads to
        raise _not_ours(draft)
    draft.touch()
    with io.FileIO(draft, "r+") as file:
        lock(file.fileno(), draft)
        _check_contents_are_ours(draft, file)
        try:
            file.truncate(0)  # what a killed run left
            write_games(file, player, seeds[:1], planned=len(seeds))
        except BaseException:
            file.close()
            draft.unlink()
            raise


def write_games(file: io.RawIOBase, player: Player, seeds: range, planned: int) -> None:
    """Make an empty file a recording of the games of `seeds`."""
    header = Header(player.description, player.row, planned=planned)
    writer = Writer(file, header, lambda games, steps: None)
    writer.write_header()
    writer.write_games(map(player.game, seeds))


def _write_rest(
    path: Path, file: io.FileIO, player: Player, seeds: range, on_saved: OnSaved
) -> None:
    shard = Shard(path, locked=file)
    check_same_run(shard, player.description)
    image = shard.header.to_bytes()
    file.seek(0)
    if file.read(len(image)) != image or shard.ends_in_mid_game:
        raise ValueError(
            f"{path} was edited, or written by another version of HDF5, so it cannot be extended "
            f"safely. Record the rest into another file, with another seed. {HOW_TO_JOIN}"
        )
    done, played = len(set(shard.seeds.tolist())), int(shard.lengths.sum())
    if done:
        if shard.seeds[0] != seeds.start:
            raise ValueError(f"{path} is a shard. To resume, give its folder and a Ray address.")
        on_saved(done, played)
    if done < len(seeds):
        file.truncate(len(image) + shard.header.rows * player.row.itemsize)
        header = dataclasses.replace(shard.header, planned=len(seeds))
        writer = Writer(file, header, lambda games, steps: on_saved(done + games, played + steps))
        writer.write_games(map(player.game, seeds[done:]))


def check_same_run(shard: Shard, description: Description) -> None:
    """Refuse to add to a recording that was made with other arguments."""
    if found := list(differences(shard.header.description, description)):
        raise ValueError(
            f"{shard.path} was recorded with other arguments: {'; '.join(found[:3])}. Give the "
            f"same ones, choose another name, or give overwrite=True (--overwrite). {HOW_TO_JOIN}"
        )


def publish(draft: Path, path: Path) -> None:
    """Give a synced file its name, in one step that lasts."""
    draft.replace(path)
    # Some file systems cannot sync a folder.
    with contextlib.suppress(OSError), opened_folder(path.parent) as folder:
        if folder is not None:
            os.fsync(folder)


@contextlib.contextmanager
def opened_folder(path: Path) -> Iterator[int | None]:
    """A descriptor of the folder; None on Windows, which has none."""
    folder = None if sys.platform == "win32" else os.open(path, os.O_RDONLY)
    try:
        yield folder
    finally:
        if folder is not None:
            os.close(folder)


def lock(descriptor: int | None, path: Path) -> None:
    """Keep other writers out until `descriptor` is closed, where the file system has locks."""
    if sys.platform == "win32" or descriptor is None:
        return
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):  # the second is how SMB says it
        raise BlockingIOError(
            f"{path} is in use by another recorder or an HDF5 program. Let that end first."
        ) from None
    except OSError:  # some network file systems have no locks
        pass
