"""`spikeenv train`: train the reference spiking agent, and say how it does."""

import argparse
import os
import re
from typing import Any

from spikeenv._cli._options import (
    add_carry_option,
    agent_encoder,
    count,
    history_options,
    named_preprocess,
    typed_path,
)
from spikeenv._core.arguments import whole_number
from spikeenv._spikes.by_name import ENCODERS_BY_NAME
from spikeenv.training import train


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default %(default)s)"
    encoders = ", ".join(ENCODERS_BY_NAME).lower()
    add("id", metavar="ID", help="the env, such as CartPole-v1 or Hopper-v5")
    add("--steps", type=count, default=300_000, metavar="N", help="env steps" + default)
    add("--seed", type=int, default=0, metavar="N", help="decides the whole run" + default)
    add("-o", "--output", metavar="FOLDER", help="(default runs/ID-SEED)")
    add("--resume", action="store_true", help="go on from the folder's checkpoint")
    add("--encoder", default="regular", metavar="NAME", help=encoders + default)
    add("--time", type=float, default=5, metavar="MS", help="spike time a decision" + default)
    add(
        "--fields",
        choices=("auto", "learned", "fixed"),
        default="auto",
        help="receptive fields; auto learns them if the encoder passes a gradient" + default,
    )
    add_agent_options(parser)
    add("--no-gif", action="store_true", help="do not draw the agent at play")


def add_agent_options(parser: argparse.ArgumentParser) -> None:
    """The flags for an agent's input and evaluation."""
    add, default = parser.add_argument, " (default %(default)s)"
    add("--preprocess", metavar="PRESET", help="a preset, or fit (default: by the space)")
    add("--history", type=int, default=0, metavar="N", help="frames in the delta history" + default)
    add("--delta", type=int, default=1, metavar="N", help="steps between those frames" + default)
    add_carry_option(parser)
    add("--games", type=int, default=20, metavar="N", help="games to evaluate on" + default)


def agent_options(arguments: argparse.Namespace, env_id: str, encoders: Any) -> dict[str, Any]:
    """What those flags stand for. Defaults are left out, since options name a study's folders."""
    options = history_options(arguments.history, arguments.delta)
    if arguments.preprocess is not None:
        options["preprocess"] = named_preprocess(arguments.preprocess, env_id, encoders, options)
    options |= {"carry": True} if arguments.carry else {}
    return options | {"games": whole_number("--games", arguments.games, 1)}


def run(arguments: argparse.Namespace) -> None:
    encoder = agent_encoder(arguments.encoder, arguments.time)
    name = re.sub(r"[^\w.-]", "-", arguments.id)
    folder = typed_path(arguments.output or f"runs/{name}-{arguments.seed}")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame looks for a display
    agent = train(
        arguments.id,
        encoder,
        steps=whole_number("--steps", arguments.steps),
        seed=whole_number("--seed", arguments.seed),
        folder=folder,
        resume=arguments.resume,
        fields=arguments.fields,
        gif=not arguments.no_gif,
        **agent_options(arguments, arguments.id, [encoder]),
    )
    print(f"{arguments.id} with {encoder}\n{agent}\n{'saved in':14}{folder}")
