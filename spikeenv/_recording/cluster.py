"""Records on Ray. A task plays one shard and sends it back, so no shared disk is needed."""

import collections
import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from spikeenv._core.aliases import Array
from spikeenv._core.extras import optional
from spikeenv._core.ray_connection import connect_ray
from spikeenv._recording import files
from spikeenv._recording.dataset import open_shards
from spikeenv._recording.description import Description
from spikeenv._recording.player import Job
from spikeenv._recording.shard import SHARD_NAME, Shard, shard_paths
from spikeenv._recording.writer import OnSaved


def default_shard_size(games: int) -> int:
    """Enough shards to keep many workers busy, and each small enough to hold in memory."""
    return min(-(-games // 100), 32)


def write_shards(
    folder: Path,
    job: Job,
    description: Description,
    address: str,
    shard_size: int,
    overwrite: bool,
    on_saved: OnSaved,
) -> None:
    """Play those of the job's games that no shard in `folder` holds."""
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(f"{folder} is a file, and Ray writes a folder. Choose another name.")
    folder.mkdir(exist_ok=True)
    with files.opened_folder(folder) as descriptor:
        files.lock(descriptor, folder)
        draft, old = folder / ".shard.partial", shard_paths(folder)
        replaced = old if overwrite else []
        for path in (draft, *replaced):
            files.check_ours(path)
        kept = _shards_to_keep(folder, description) if old and not overwrite else []
        done = {seed for shard in kept for seed in shard.seeds.tolist()}
        steps = sum(int(shard.lengths.sum()) for shard in kept)
        if done:
            on_saved(len(done), steps)
        missing = list(_missing(job.seeds, done, shard_size))
        if not missing:
            return
        with connect_ray(address):
            for seeds, content in _played(job, missing):
                path = folder / SHARD_NAME.format(seeds.start - job.seeds.start)
                with _drafted(draft, content) as shard:
                    files.check_same_run(shard, description)  # a worker may be out of date
                    while replaced:
                        _delete(replaced.pop())
                    if path.exists():
                        raise FileExistsError(
                            f"{path} has the name that a new shard needs, but not its games. "
                            "Move it out, and run again."
                        )
                    files.publish(draft, path)
                done.update(seeds)
                steps += int(shard.lengths.sum())
                on_saved(len(done), steps)


def _shards_to_keep(folder: Path, description: Description) -> list[Shard]:
    shards = open_shards(folder)
    files.check_same_run(shards[0], description)
    for shard in shards:
        if shard.ends_in_mid_game:
            raise ValueError(f"{shard.path} ends in mid-game. Move it out to play its games again.")
    return shards


def _missing(seeds: range, done: set[int], shard_size: int) -> Iterator[range]:
    """The runs of seeds to play, cut at the same places whatever has been done."""
    for (_, is_done), run in itertools.groupby(
        seeds, lambda seed: ((seed - seeds.start) // shard_size, seed in done)
    ):
        if not is_done:
            listed = list(run)
            yield range(listed[0], listed[-1] + 1)


def _played(job: Job, shards: list[range]) -> Iterator[tuple[range, Array]]:
    """Each shard's seeds and bytes, as Ray finishes them.

    Only two shards a CPU are handed out at a time, so little is played in vain after an error.
    They are never cancelled: if `ray.cancel` meets a task that is just ending, Ray aborts this
    process.
    """
    ray = optional("ray")
    task, shared = ray.remote(_play_shard), ray.put(job)
    waiting = collections.deque(shards)
    pending: dict[Any, range] = {}
    try:
        while waiting or pending:
            cpus = max(1, ray.cluster_resources().get("CPU", 0))  # a cluster may grow
            while waiting and len(pending) < 2 * cpus:
                seeds = waiting.popleft()
                pending[task.remote(shared, seeds)] = seeds
            (ready,), _ = ray.wait(list(pending))
            yield pending.pop(ready), ray.get(ready)
    except ray.exceptions.RayTaskError:
        raise  # the policy's or the env's own error, with the worker's traceback
    except ray.exceptions.RayError as error:
        raise ChildProcessError(
            f"Ray gave up on a shard. The saved ones are kept; run again for the rest. {error}"
        ) from error


def _play_shard(job: Job, seeds: range) -> Array:
    with job.player() as player, tempfile.TemporaryFile(buffering=0) as file:
        files.write_games(file, player, seeds, planned=len(job.seeds))
        file.seek(0)
        return np.fromfile(file, np.uint8)


@contextlib.contextmanager
def _drafted(path: Path, content: Array) -> Iterator[Shard]:
    """`content` as a synced file, which is deleted unless the block gives it another name."""
    _delete(path)  # what a killed run left
    try:
        with path.open("wb") as file:
            file.write(content.data)
            file.flush()
            os.fsync(file.fileno())
        yield Shard(path)
    finally:
        path.unlink(missing_ok=True)


def _delete(path: Path) -> None:
    files.check_ours(path)  # again, since a shard may take hours to play
    path.unlink(missing_ok=True)
