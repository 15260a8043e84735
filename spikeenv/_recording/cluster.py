"""Records on Ray. A task plays one shard and sends it back, so no shared disk is needed."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spikeenv._core.describe import differences
from spikeenv._core.extras import optional
from spikeenv._core.progress import progress_bar
from spikeenv._core.ray_connection import as_finished, connect_ray
from spikeenv._recording import files
from spikeenv._recording.dataset import open_shards
from spikeenv._recording.header import Header
from spikeenv._recording.player import Job, OnSaved, Player
from spikeenv._recording.resume import REPLAYING, check_same_arguments, check_same_rows
from spikeenv._recording.shard import SHARD_NAME, shard_paths


def write_shards(
    folder: Path,
    job: Job,
    player: Player,
    address: str,
    shard_size: int,
    overwrite: bool,
    on_saved: OnSaved,
) -> None:
    """Play those of the job's games that no shard in `folder` holds."""
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(f"{folder} is a file, and Ray writes a folder. Choose another name.")
    folder.mkdir(exist_ok=True)
    with files.locked_folder(folder):
        draft, old = folder / ".shard.partial", shard_paths(folder)
        replaced, kept = (old, []) if overwrite or not old else ([], open_shards(folder))
        for path in (draft, *replaced):
            files.check_replaceable(path)
        for shard in kept:
            check_same_arguments(shard, player.description)
            if shard.ends_in_mid_game or not len(shard.seeds):
                raise ValueError(f"{shard.path} ends in mid-game. Move it out to play it again.")
        saved = {range(shard.seeds[0], shard.seeds[-1] + 1): shard for shard in kept}
        done, steps = set().union(*saved), sum(int(shard.lengths.sum()) for shard in kept)
        if done:
            on_saved(len(done), steps)
        with connect_ray(address):
            again = job.to_replay(list(saved))
            replayed = _played(job, player, again)
            for seeds, rows in progress_bar(replayed, REPLAYING, len(again), delay=2):
                stored = saved[seeds].read(0, saved[seeds].header.rows)
                check_same_rows(saved[seeds].path, [stored == rows])
            for seeds, rows in _played(job, player, _missing(job.seeds, done, shard_size)):
                path = folder / SHARD_NAME.format(seeds.start - job.seeds.start)
                table = np.frombuffer(rows, player.row)
                header = Header(player.description, player.row, len(table), len(job.seeds))
                with files.created(path, draft, header) as file:
                    files.write_all(file, rows)
                    while replaced:
                        files.check_replaceable(replaced[-1])  # a shard may take hours to play
                        replaced.pop().unlink(missing_ok=True)
                    if path.exists():
                        raise FileExistsError(
                            f"{path} has the name that a new shard needs, but not its games. "
                            "Move it out, and run again."
                        )
                done.update(seeds)
                steps += int(np.count_nonzero(table["step"]))
                on_saved(len(done), steps)


def _missing(seeds: range, done: set[int], shard_size: int) -> Iterator[range]:
    """The runs of seeds to play, cut at the same places whatever has been done."""
    for (_, is_done), run in itertools.groupby(
        seeds, lambda seed: ((seed - seeds.start) // shard_size, seed in done)
    ):
        if not is_done:
            listed = list(run)
            yield range(listed[0], listed[-1] + 1)


def _played(job: Job, player: Player, shards: Iterable[range]) -> Iterator[tuple[range, bytes]]:
    """Each shard's seeds and rows, as Ray finishes them."""
    ray = optional("ray")
    play = partial(ray.remote(_play_shard).remote, ray.put(job), player.description)
    try:
        for seeds, rows in as_finished(play, shards):
            yield seeds, ray.get(rows)
    except ray.exceptions.RayTaskError:
        raise  # the policy's or the env's own error, with the worker's traceback
    except ray.exceptions.RayError as error:
        raise ChildProcessError(
            f"Ray gave up on a shard. The saved ones are kept; run again for the rest. {error}"
        ) from error


def _play_shard(job: Job, description: dict[str, Any], seeds: range) -> bytes:
    with job.player() as player:
        for difference in differences(description, player.description):
            raise ValueError(f"A Ray worker makes another env: {difference}. Bring it up to date.")
        return b"".join(row.tobytes() for seed in seeds for row in player.game(seed))
