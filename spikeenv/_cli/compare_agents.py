"""`spikeenv compare-agents`: train the reference agent with each encoder, and print the table."""

import argparse

from spikeenv._cli._options import add_noise_options, agent_encoder, count, typed_path, words_in
from spikeenv._cli._table_files import add_file_options, checked_paths, write_files
from spikeenv._cli.train import add_agent_options, agent_options
from spikeenv._compare.agents.run import compare_agents
from spikeenv._compare.agents.table import AgentComparison
from spikeenv._compare.chart import size_for
from spikeenv._core.arguments import whole_number

_ENCODERS = ["regular", "poisson", "latency", "phase", "repeat"]
_CARRIED = ["regular", "poisson", "lif", "repeat"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default %(default)s)"
    usual = f"(default {' '.join(_ENCODERS)}; with --carry, {' '.join(_CARRIED)})"
    add("ids", nargs="+", metavar="ID", help="the envs, such as CartPole-v1")
    add("--encoders", nargs="+", metavar="NAME", help=usual)
    add("--steps", type=count, default=100_000, metavar="N", help="env steps a run" + default)
    add("--seeds", type=int, default=5, metavar="N", help="how many seeds" + default)
    add("-o", "--output", default="runs/compare", metavar="FOLDER", help="keeps runs" + default)
    add("--assume-unchanged", action="store_true", help="use kept runs of your own env too")
    add("--time", type=float, default=8, metavar="MS", help="spike time a decision" + default)
    add_agent_options(parser)
    add_noise_options(parser)
    add("--workers", type=int, metavar="N", help="runs at a time (default: one a core)")
    add("--ray", metavar="ADDRESS", help="run on this Ray, or on a new one with local")
    add_file_options(parser, "the scores")


def run(arguments: argparse.Namespace) -> None:
    ids, paths = words_in(arguments.ids), checked_paths(arguments, AgentComparison)
    words = words_in(arguments.encoders) or (_CARRIED if arguments.carry else _ENCODERS)
    encoders = [agent_encoder(word, arguments.time) for word in words]
    if arguments.preprocess == "fit" and len(ids) > 1:
        raise ValueError("--preprocess fit serves one env. Give one id, or leave it out.")
    table = compare_agents(
        ids,
        encoders,
        steps=whole_number("--steps", arguments.steps, 1),
        seeds=whole_number("--seeds", arguments.seeds, 1),
        folder=typed_path(arguments.output),
        assume_unchanged=arguments.assume_unchanged,
        ray=arguments.ray,
        workers=arguments.workers,
        drop=arguments.drop,
        jitter=arguments.jitter,
        **agent_options(arguments, ids[0], encoders),
    )
    write_files(table, paths, size_for(len(ids)))
    if table.failures:
        raise ValueError(
            "Some runs failed: see error.txt in their folders. Run again to retry them."
        )
