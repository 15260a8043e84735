"""`spikeenv compare`: run the encoders on the same frames and print the table."""

import argparse

from spikeenv._cli._options import (
    add_env_options,
    add_noise_options,
    budget,
    history_options,
    named_encoder,
    named_preprocess,
    typed_path,
    words_in,
)
from spikeenv._cli._table_files import add_file_options, checked_paths, write_files
from spikeenv._compare.encoders.run import DEFAULT_STEPS, DEFAULT_TIME, compare, default_encoders
from spikeenv._compare.encoders.table import Comparison
from spikeenv._core.arguments import whole_number
from spikeenv._recording.dataset import Recording


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default %(default)s)"
    add("id", metavar="ID", help="the env, such as ALE/Pong-v5, or the path of a recording")
    add_env_options(parser, time=DEFAULT_TIME, several=True)
    add("--steps", type=int, default=DEFAULT_STEPS, metavar="N", help="steps a seed" + default)
    add("--seeds", type=int, default=3, metavar="N", help="how many seeds" + default)
    add("--budget", nargs="+", type=budget, metavar="N", help="spikes a frame for each to spend")
    add_noise_options(parser)
    add_file_options(parser, "input R² against spikes")


def run(arguments: argparse.Namespace) -> None:
    source, paths = typed_path(arguments.id), checked_paths(arguments, Comparison)
    chosen = [named_encoder(word, arguments.time) for word in words_in(arguments.encoders)]
    usual = {} if chosen else default_encoders(arguments.time, arguments.carry)
    options = history_options(arguments.history, arguments.delta)
    presets = {
        name: named_preprocess(name, arguments.id, chosen or usual.values(), options)
        for name in words_in(arguments.preprocess)
    }
    if len(presets) == 1:
        (options["preprocess"],) = presets.values()
    is_recording = source.suffix in (".h5", ".hdf5") or source.is_file() or any(source.glob("*.h5"))
    table = compare(
        Recording(source) if is_recording else arguments.id,
        chosen or usual,
        pipelines=presets if len(presets) > 1 else None,
        steps=whole_number("--steps", arguments.steps, 1),
        seeds=whole_number("--seeds", arguments.seeds, 1),
        budget=arguments.budget,
        drop=arguments.drop,
        jitter=arguments.jitter,
        carry=arguments.carry,
        progress=True,
        **options,
    )
    write_files(table, paths, (6.4, 3.8))
