"""`spikeenv play`: score a trained agent anew, also under noise, and draw it at play."""

import argparse
import itertools
from dataclasses import replace
from typing import Any

from spikeenv._cli._options import named_code, typed_path
from spikeenv._cli._stored_agent import add_folder, stored_agent
from spikeenv._cli.demo import render_mode
from spikeenv._core.aliases import Info
from spikeenv._core.arguments import real_number, whole_number
from spikeenv._core.outputs import check_output, write_picture
from spikeenv._core.threads import one_torch_thread
from spikeenv.plot._animation import gif_path
from spikeenv.training._evaluate import assess, noisy
from spikeenv.training._network import Player
from spikeenv.training._report import gif_of
from spikeenv.training._stored import StoredRun


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default %(default)s)"
    add_folder(parser)
    add("--games", type=int, default=20, metavar="N", help="games to play" + default)
    add("--seed", type=int, default=0, metavar="N", help="the first game's" + default)
    add("--drop", type=float, default=0, metavar="P", help="chance to lose a spike" + default)
    add("--jitter", type=float, default=0, metavar="MS", help="sd of spike times" + default)
    add("--sample", action="store_true", help="draw the actions, as in training")
    add("--network", metavar="FILE.py:NAME", help="your own, if it was trained with one")
    add("-o", "--output", default="agent.gif", metavar="GIF", help="the file" + default)
    add("--no-gif", action="store_true", help="do not draw the agent at play")


def run(arguments: argparse.Namespace) -> None:
    games, seed = (
        whole_number("--games", arguments.games, 1),
        whole_number("--seed", arguments.seed),
    )
    drop = real_number("--drop", arguments.drop, minimum=0, maximum=1)
    jitter = real_number("--jitter", arguments.jitter, minimum=0)
    folder, output = typed_path(arguments.folder), gif_path(typed_path(arguments.output))
    if not arguments.no_gif:
        check_output(output, "spikeenv play")
    given = {"network": named_code("--network", arguments.network)} if arguments.network else {}
    stored = StoredRun(folder)
    if not given and isinstance(stored.arguments.get("network"), dict):
        raise ValueError(f"{folder} cannot store your own network. Give it again, with --network.")
    agent = stored_agent(arguments, stored, **given)
    task, player = agent._task, Player(agent._actor, arguments.sample)
    figures: dict[str, Any] = {}
    if jitter:  # not for the costs, where two spikes in one time step would pass for analog input
        figures["scores"] = agent.evaluate(
            games=games, seed=seed, drop=drop, jitter=jitter, sample=arguments.sample
        )
    with task.scoring_batch(games, **agent.env_options) as envs, one_torch_thread():
        print(replace(agent, **assess(envs, player, agent.network, seed, drop) | figures))
    if arguments.no_gif:
        return
    keys = itertools.count(seed << 32)

    def policy(spikes: Any, info: Info) -> Any:
        return player(noisy(spikes, env.codec, drop, jitter, next(keys)), info)

    mode = render_mode(task.source) if isinstance(task.source, str) else None
    with task.single(render_mode=mode, **agent.env_options) as env:
        write_picture(output, gif_of(env, policy, True, seed), "spikeenv play")
    print(f"{'wrote':14}{output}")
