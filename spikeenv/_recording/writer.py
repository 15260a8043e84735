"""Records into one file, so that all that was reported saved survives any ending."""

import contextlib
import dataclasses
import io
import os
import time
from collections.abc import Generator, Iterable
from pathlib import Path

from spikeenv._core.aliases import Array
from spikeenv._core.progress import progress_bar
from spikeenv._recording import files
from spikeenv._recording.dataset import HOW_TO_JOIN
from spikeenv._recording.header import FIRST_PAGE, Header
from spikeenv._recording.player import Job, OnSaved, Player
from spikeenv._recording.resume import REPLAYING, check_same_arguments, check_same_rows
from spikeenv._recording.shard import Shard

_SECONDS_BETWEEN_SAVES = 0.5


def write_file(
    path: Path, job: Job, player: Player, resume: bool, overwrite: bool, on_saved: OnSaved
) -> None:
    """Play those of the job's games that the file lacks."""
    seeds, is_new = job.seeds, not (resume and path.is_file())
    if is_new:
        # The name is taken only once a game is saved, so a run that fails at once loses nothing.
        _check_free(path, overwrite)
        header = Header(player.description, player.row, planned=len(seeds))
        with files.created(path, path.with_name(f".{path.name}.partial"), header) as file:
            _append_games(file, header, [player.game(seeds[0])], lambda games, steps: None)
            _check_free(path, overwrite)  # again, since a game may take hours
    with files.claimed(path) as file:
        shard = _extensible(path, file, job, player)
        done, played = len(set(shard.seeds.tolist())), int(shard.lengths.sum())
        if not is_new and (again := job.to_replay(range(seeds.start, seeds.start + done))):
            start = int((shard.lengths + 1)[shard.seeds < again[0]].sum())
            file.seek(shard.offset + start * player.row.itemsize)
            for seed in progress_bar(again, REPLAYING, delay=2):
                with contextlib.closing(player.game(seed)) as rows:
                    check_same_rows(path, (file.read(row.nbytes) == row.tobytes() for row in rows))
        on_saved(done, played)
        _append_games(
            file,
            dataclasses.replace(shard.header, planned=len(seeds)),
            map(player.game, seeds[done:]),
            lambda games, steps: on_saved(done + games, played + steps),
        )


def _check_free(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise FileExistsError(f"{path} is a folder. Name a file, or give a Ray address for shards.")
    if path.exists() and not overwrite:
        raise FileExistsError(
            f"{path} exists. Choose another name, or give resume=True (--resume) to add to it or "
            "overwrite=True (--overwrite) to replace it."
        )
    files.check_replaceable(path)


def _extensible(path: Path, file: io.FileIO, job: Job, player: Player) -> Shard:
    shard = Shard(path, locked=file)
    check_same_arguments(shard, player.description)
    image = shard.header.to_bytes()
    file.seek(0)
    if file.read(len(image)) != image or shard.ends_in_mid_game:
        raise ValueError(
            f"{path} was edited, or written by another version of HDF5, so it cannot be extended "
            f"safely. Record the rest into another file, with another seed. {HOW_TO_JOIN}"
        )
    if (shard.seeds[:1] != job.seeds.start).any():
        raise ValueError(f"{path} is a shard. To resume, give its folder and a Ray address.")
    return shard


def _append_games(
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
                    files.write_all(file, row.tobytes())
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
    files.write_all(file, image[:FIRST_PAGE])
    os.fsync(file.fileno())
    file.seek(0, os.SEEK_END)
