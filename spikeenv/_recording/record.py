"""`spikeenv.record`."""

import errno
from collections.abc import Callable, Mapping
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium

from spikeenv._core.arguments import did_you_mean, flag, whole_number
from spikeenv._core.extras import optional
from spikeenv._core.ray_connection import check_address
from spikeenv._core.seeding import globals_kept
from spikeenv._envs.policies import checked_policy
from spikeenv._envs.single import GymEnvironment
from spikeenv._recording import cluster, writer
from spikeenv._recording.dataset import Recording, open_shards, planned_games
from spikeenv._recording.player import Job
from spikeenv._recording.shard import shard_paths

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _LeftOut(int):
    """A default that can be told from the same number given by the caller."""


DEFAULT_EPISODES = _LeftOut(10)


def record(
    env: Any,
    path: str | PathLike[str],
    encoder: Any = None,
    *,
    episodes: int = DEFAULT_EPISODES,
    policy: Callable[..., Any] | None = None,
    seed: int = 0,
    max_steps: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    verify: bool = True,
    ray: str | None = None,
    shard_size: int | None = None,
    on_saved: Callable[[int, int], object] | None = None,
    **options: Any,
) -> Recording:
    """Play games into an HDF5 file, and open it. Game i starts with `reset(seed=seed + i)`.

    Args:
        env: An id, an env, or a function that makes one. Unless it gives spikes already, it goes
            to `GymEnvironment` with `encoder` and `options`.
        path: The file, or with `ray` the folder of shards.
        episodes: The number of games. Under `life_loss="continue"` each holds an episode a life.
            If it is left out, a run that is resumed plays as many as it was asked for.
        policy: A function from the env's spikes to an action, or None for random play. If it has
            a parameter named `info`, it gets that too. Its draws from the global generators of
            torch, NumPy and Python follow from the game's seed.
        max_steps: Truncate a game after this many steps.
        resume: Add the games that an existing file lacks. With `ray` that is always done.
        overwrite: Replace an existing recording, once the first new game is saved. Any other
            file is refused, unless it is empty.
        verify: To resume, play saved games again, and refuse unless they come out the same: all of
            them under a policy, and else the last. False takes your word for it.
        ray: Play on Ray, at an address as for `connect_ray`, such as "local:4" or "auto".
        shard_size: With `ray`, the games in each shard; by default a hundredth, at most 32.
        on_saved: Called with the games and steps so far, whenever they are safely on the disk.
    """
    if not isinstance(path, str | PathLike):
        raise TypeError(f"path must be the name of a file, got {path!r}. The encoder comes third.")
    path = Path(path).expanduser().resolve()
    max_steps = None if max_steps is None else whole_number("max_steps", max_steps, 1)
    resume, overwrite = flag("resume", resume), flag("overwrite", overwrite)
    if resume and overwrite:
        raise ValueError("Ask to resume or to overwrite, not both.")
    seed = whole_number("seed", seed)
    episodes = games_to_hold(path, episodes, resume, overwrite, on_ray=ray is not None)
    if seed + episodes >= 2**63:
        raise ValueError(f"seed + episodes must be below 2**63, got {seed + episodes}.")
    policy = checked_policy(policy)
    if on_saved is not None and not callable(on_saved):
        raise TypeError(f"on_saved must be a function or None, got {on_saved!r}.")
    _refuse_misspelt(options)
    if ray is not None:
        check_address(ray)
        optional("ray")
        if isinstance(env, gymnasium.Env):
            raise TypeError("A live env cannot go to Ray. Give its id, or a function to make it.")
    elif shard_size is not None:
        raise ValueError("Only a recording on Ray has shards. Give a Ray address, such as 'local'.")
    # Enough shards to keep many workers busy, and each small enough to hold in memory.
    shard_size = min(-(-episodes // 100), 32) if shard_size is None else shard_size
    shard_size = whole_number("shard_size", shard_size, 1)
    optional("h5py")

    seeds = range(seed, seed + episodes)
    job = Job(env, encoder, options, policy, seeds, max_steps, flag("verify", verify))
    # A report can come in mid-game, where its random draws would change the policy's.
    report = globals_kept()(on_saved or (lambda games, steps: None))
    try:
        with job.player() as player:
            path.parent.mkdir(parents=True, exist_ok=True)
            if ray is None:
                writer.write_file(path, job, player, resume, overwrite, report)
        if ray is not None:
            cluster.write_shards(path, job, player, ray, shard_size, overwrite, report)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise OSError(
            error.errno,
            f"{error.strerror}, while writing {path}. The games that were saved are kept: make "
            "room, then resume.",
        ) from error
    return Recording(path, player.encoder)  # the file can name only a built-in one


def games_to_hold(path: Path, episodes: int, resume: bool, overwrite: bool, *, on_ray: bool) -> int:
    """`episodes`; or if that was left out and a run goes on, the games that it planned."""
    if isinstance(episodes, _LeftOut) and not overwrite:
        goes_on = path.is_dir() and shard_paths(path) if on_ray else resume and path.is_file()
        if goes_on:
            episodes = planned_games(open_shards(path))
    return whole_number("episodes", episodes, 1)


def _refuse_misspelt(options: Mapping[str, Any]) -> None:
    """Or the env would refuse what was meant for `record`, with a hint of its own."""
    for name in options.keys() - signature(GymEnvironment).parameters.keys():
        fix = did_you_mean(name, signature(record).parameters)
        if fix := " Give on_saved=print." if name == "progress" else fix:
            raise TypeError(f"record has no argument {name!r}.{fix}")
