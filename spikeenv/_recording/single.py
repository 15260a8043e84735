"""Records into one file, in this process."""

import contextlib
import dataclasses
import io
from pathlib import Path

from spikeenv._core.progress import progress_bar
from spikeenv._recording import files
from spikeenv._recording.dataset import HOW_TO_JOIN
from spikeenv._recording.header import Header
from spikeenv._recording.player import Job, Player
from spikeenv._recording.resume import REPLAYING, check_same_arguments, check_same_rows
from spikeenv._recording.shard import Shard
from spikeenv._recording.writer import OnSaved, append_games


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
            append_games(file, header, [player.game(seeds[0])], lambda games, steps: None)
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
        append_games(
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
