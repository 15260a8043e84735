"""`spikeenv train`: train a spiking agent, and say how it does."""

import argparse
import os
import re
from typing import Any

from spikeenv._cli._options import (
    add_carry_option,
    agent_encoder,
    count,
    history_options,
    named_code,
    named_preprocess,
    typed_path,
    words_in,
)
from spikeenv._core.arguments import whole_number
from spikeenv._spikes.by_name import ENCODERS_BY_NAME
from spikeenv.temporal import FrameDifference
from spikeenv.training import train
from spikeenv.training._settings import CHOICES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default %(default)s)"
    encoders = ", ".join(ENCODERS_BY_NAME).lower()
    add("id", metavar="ID", help="the env, such as CartPole-v1 or Hopper-v5")
    add("--steps", type=count, default=300_000, metavar="N", help="env steps" + default)
    add("--seed", type=int, default=0, metavar="N", help="decides the whole run" + default)
    add("-o", "--output", metavar="FOLDER", help="(default runs/ID-SEED)")
    add("--resume", action="store_true", help="go on from the folder's checkpoint")
    add("--encoder", metavar="NAME", help=f"{encoders} (default regular)")
    usual_time = "(default 5; 1 for binary pictures under conv, if no encoder is named)"
    add("--time", type=float, metavar="MS", help=f"spike time a decision {usual_time}")
    add_agent_options(parser)
    add("--no-gif", action="store_true", help="do not draw the agent at play")
    parser.set_defaults(fields="auto")


def add_agent_options(parser: argparse.ArgumentParser) -> None:
    """The flags for an agent's input and evaluation."""
    add, default = parser.add_argument, " (default %(default)s)"
    add("--preprocess", metavar="PRESET", help="a preset, or fit (default: by the space)")
    add("--history", type=int, default=0, metavar="N", help="frames in the delta history" + default)
    add("--delta", type=int, default=1, metavar="N", help="steps between those frames" + default)
    add("--difference", nargs="+", metavar="CHANNEL", help="send any of frame, on and off")
    add_carry_option(parser)
    add(
        "--fields",
        choices=("auto", "learned", "fixed"),
        help="receptive fields; auto learns them if the encoder passes a gradient (default auto; "
        "in a comparison, fixed)",
    )
    add("--network", metavar="NAME", help="dense, conv, or yours: MODULE:NAME or FILE.py:NAME")
    add("--hidden", nargs="+", type=int, metavar="N", help="the built-in dense layers' sizes")
    add("--memory", action="store_true", help="its neurons live on between decisions")
    add("--learning-rate", type=float, metavar="RATE", help="Adam's (default: by the spaces)")
    add("--spike-penalty", type=float, metavar="WEIGHT", help="on the mean rate (default 0)")
    add("--device", metavar="NAME", help="where the network is (default cpu)")
    add("--games", type=int, default=20, metavar="N", help="games to evaluate on" + default)


def agent_options(arguments: argparse.Namespace, env_id: str, encoders: Any) -> dict[str, Any]:
    """What those flags stand for. Defaults are left out, since options name a study's folders."""
    options = history_options(arguments.history, arguments.delta)
    if arguments.preprocess is not None:
        options["preprocess"] = named_preprocess(arguments.preprocess, env_id, encoders, options)
    if arguments.difference:
        options["temporal"] = FrameDifference(channels=words_in(arguments.difference))
    flags = {name: getattr(arguments, name) for name in ("carry", "device", "fields", *CHOICES)}
    options |= {
        name: value for name, value in flags.items() if value is not None and value is not False
    }
    if re.search("[:.]", arguments.network or ""):
        options["network"] = named_code("--network", arguments.network)
    return options | {"games": whole_number("--games", arguments.games, 1)}


def run(arguments: argparse.Namespace) -> None:
    word, time = arguments.encoder, arguments.time
    encoder = agent_encoder("regular" if word is None else word, 5 if time is None else time)
    name = re.sub(r"[^\w.-]", "-", arguments.id)
    folder = typed_path(arguments.output or f"runs/{name}-{arguments.seed}")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame looks for a display
    agent = train(
        arguments.id,
        None if word is None and time is None else encoder,
        steps=whole_number("--steps", arguments.steps),
        seed=whole_number("--seed", arguments.seed),
        folder=folder,
        resume=arguments.resume,
        gif=not arguments.no_gif,
        **agent_options(arguments, arguments.id, [encoder]),
    )
    print(f"{arguments.id} with {agent.env_options['encoder']}\n{agent}\n{'saved in':14}{folder}")
