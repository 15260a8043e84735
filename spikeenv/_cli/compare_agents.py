"""`spikeenv compare-agents`: train the reference agent with each encoder, and print the table."""

import argparse
import copy
import shlex
from typing import Any

import numpy as np

from spikeenv._cli._options import (
    add_noise_options,
    agent_encoder,
    budget,
    count,
    typed_path,
    words_in,
)
from spikeenv._cli._table_files import add_file_options, checked_paths, write_files
from spikeenv._cli.train import add_agent_options, agent_options
from spikeenv._compare.agents.run import compare_agents
from spikeenv._compare.agents.table import NOISES, AgentComparison
from spikeenv._compare.arguments import by_name
from spikeenv._compare.chart import size_for
from spikeenv._core.arguments import whole_number

_ENCODERS = ["regular", "poisson", "latency", "phase", "repeat"]
_CARRIED = ["regular", "poisson", "lif", "repeat"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default %(default)s)"
    add("ids", nargs="+", metavar="ID", help="the envs, such as CartPole-v1")
    _add_pipeline_options(parser)
    meaning = 'presets, or names with flags of their own, as plain= "short=--carry --time 1"'
    add("--pipelines", nargs="+", metavar="NAME=FLAGS", help=meaning)
    add("--budget", nargs="+", type=budget, metavar="N", help="input spikes a decision to spend")
    add("--steps", type=count, default=100_000, metavar="N", help="env steps a run" + default)
    add("--seeds", type=int, default=5, metavar="N", help="how many seeds" + default)
    add("-o", "--output", default="runs/compare", metavar="FOLDER", help="keeps runs" + default)
    add("--assume-unchanged", action="store_true", help="use kept runs of your own env too")
    add_noise_options(parser, "+")
    add("--workers", type=int, metavar="N", help="runs at a time (default: one a core)")
    add("--ray", metavar="ADDRESS", help="run on this Ray, or on a new one with local")
    add_file_options(parser, "the scores")
    add("--against", choices=("input_spikes", "energy", *NOISES), help="that picture's x axis")


def _add_pipeline_options(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default %(default)s)"
    usual = f"(default {' '.join(_ENCODERS)}; with --carry, {' '.join(_CARRIED)})"
    add("--encoders", nargs="+", metavar="NAME", help=usual)
    add("--time", type=float, default=8, metavar="MS", help="spike time a decision" + default)
    add_agent_options(parser)


def _pipeline(text: str, shared: argparse.Namespace) -> dict[str, Any]:
    """The encoders and options of a preset, or of NAME=FLAGS, over the `shared` flags."""
    name, has_flags, flags = text.partition("=")
    _add_pipeline_options(parser := argparse.ArgumentParser(f"--pipelines {name}="))
    words = shlex.split(flags) if has_flags else ["--preprocess", name]
    own, ids = parser.parse_args(words, copy.copy(shared)), words_in(shared.ids)
    words = words_in(own.encoders) or (_CARRIED if own.carry else _ENCODERS)
    encoders = [agent_encoder(word, own.time) for word in words]
    if own.preprocess == "fit" and len(ids) > 1:
        raise ValueError("--preprocess fit serves one env. Give one id, or leave it out.")
    options = agent_options(own, ids[0], encoders)
    if options.pop("games") != shared.games:
        raise ValueError("All pipelines are scored on the same games. Give --games outside them.")
    return options | {"encoders": encoders}


def run(arguments: argparse.Namespace) -> None:
    ids, paths = words_in(arguments.ids), checked_paths(arguments, AgentComparison)
    texts = by_name("--pipelines", arguments.pipelines or "=", lambda text, _: text.split("=")[0])
    pipelines = {name: _pipeline(text, arguments) for name, text in texts.items()}
    encoders = next(iter(pipelines.values())).pop("encoders")
    table = compare_agents(
        ids,
        encoders,
        **({"pipelines": pipelines} if arguments.pipelines else pipelines[""]),
        budget=arguments.budget,
        steps=whole_number("--steps", arguments.steps, 1),
        seeds=whole_number("--seeds", arguments.seeds, 1),
        folder=typed_path(arguments.output),
        assume_unchanged=arguments.assume_unchanged,
        ray=arguments.ray,
        workers=arguments.workers,
        games=arguments.games,
        drop=np.squeeze(arguments.drop).tolist(),  # one level is no curve
        jitter=np.squeeze(arguments.jitter).tolist(),
    )
    write_files(table, paths, size_for(len(ids)), x=arguments.against)
    if table.failures:
        raise ValueError(
            "Some runs failed: see error.txt in their folders. Run again to retry them."
        )
