"""`spikeenv record`: write games to a file, or on Ray to a folder of shards."""

import argparse

from tqdm import tqdm

from spikeenv._cli._options import add_env_options, env_arguments, named_code, typed_path
from spikeenv._recording.record import DEFAULT_EPISODES, games_to_hold, record


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default %(default)s)"
    add("id", metavar="ID", help="the env, such as ALE/Breakout-v5")
    add("-o", "--output", required=True, metavar="FILE", help="with --ray, a folder")
    add(
        "--episodes",
        type=int,
        default=DEFAULT_EPISODES,
        metavar="N",
        help="games to play (default %(default)s, or what a resumed run planned)",
    )
    add("--max-steps", type=int, metavar="N", help="truncate a game after N steps")
    add("--seed", type=int, default=0, metavar="N", help="that of the first game" + default)
    add("--policy", metavar="FILE.py:NAME", help="a function from spikes to an action, or random")
    add_env_options(parser)
    add("--ray", metavar="ADDRESS", help="play on Ray: local, local:WORKERS, auto or HOST:PORT")
    add("--shard-size", type=int, metavar="N", help="games in each shard, with --ray")
    existing = parser.add_mutually_exclusive_group().add_argument
    existing("--resume", action="store_true", help="add the games that the file lacks")
    existing("--overwrite", action="store_true", help="replace an existing recording")
    add("--no-verify", action="store_true", help="resume without playing saved games again")


def run(arguments: argparse.Namespace) -> None:
    # First, since its module may register the env.
    policy = (
        None if arguments.policy in (None, "random") else named_code("--policy", arguments.policy)
    )
    encoder, options = env_arguments(arguments)
    output, on_ray = typed_path(arguments.output), arguments.ray is not None
    episodes = games_to_hold(
        output, arguments.episodes, arguments.resume, arguments.overwrite, on_ray=on_ray
    )
    # The bar shows only on a terminal. A log gets a line for each save instead.
    with tqdm(total=episodes, desc="saved", unit="game", disable=None) as bar:

        def report(games: int, steps: int) -> None:
            if bar.disable:
                print(f"saved {games} of {episodes} games, {steps} steps", flush=True)
            else:
                bar.update(games - bar.n)

        recording = record(
            arguments.id,
            output,
            encoder,
            episodes=episodes,
            policy=policy,
            seed=arguments.seed,
            max_steps=arguments.max_steps,
            resume=arguments.resume,
            overwrite=arguments.overwrite,
            verify=not arguments.no_verify,
            ray=arguments.ray,
            shard_size=arguments.shard_size,
            on_saved=report,
            **options,
        )
    games = len(set(recording.episode_seeds))
    print(f"{output} holds {games:,} games, {recording.steps:,} steps")
