"""`spikeenv compare`: run the encoders on the same frames and print the table."""

import argparse

from matplotlib.figure import Figure

from spikeenv._analysis.compare.run import DEFAULT_STEPS, DEFAULT_TIME, compare, default_encoders
from spikeenv._cli._options import (
    add_env_options,
    check_distinct,
    check_output,
    check_picture,
    history_options,
    named_encoder,
    named_preprocess,
    typed_path,
)
from spikeenv._recording.dataset import Recording
from spikeenv._recording.shard import shard_paths
from spikeenv.encoders._arguments import whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default %(default)s)"
    add("id", metavar="ID", help="the env, such as ALE/Pong-v5, or the path of a recording")
    add_env_options(parser, time=DEFAULT_TIME, several=True)
    add("--steps", type=int, default=DEFAULT_STEPS, metavar="N", help="steps a seed" + default)
    add("--seeds", type=int, default=3, metavar="N", help="how many seeds" + default)
    add("--drop", type=float, default=0.2, metavar="P", help="chance to lose a spike" + default)
    add("--jitter", type=float, default=2.0, metavar="MS", help="sd of spike times" + default)
    add("--csv", metavar="FILE", help="write the table as CSV")
    add("--json", metavar="FILE", help="write it as JSON, with each seed's figures")
    add("--plot", metavar="FILE", help="draw error against spike cost")


def run(arguments: argparse.Namespace) -> None:
    source = typed_path(arguments.id)
    given = {"--csv": arguments.csv, "--json": arguments.json, "--plot": arguments.plot}
    outputs = {flag: typed_path(text) for flag, text in given.items() if text is not None}
    for flag, path in outputs.items():
        (check_picture if flag == "--plot" else check_output)(path)
    check_distinct(outputs, shard_paths(source) if source.is_dir() else [source])
    chosen = [named_encoder(word, arguments.time) for word in _words(arguments.encoders)]
    encoders = chosen or list(default_encoders(arguments.time).values())
    options = history_options(arguments.history, arguments.delta)
    presets = {
        name: named_preprocess(name, arguments.id, encoders, options)
        for name in _words(arguments.preprocess)
    }
    if len(presets) == 1:
        (options["preprocess"],) = presets.values()
    is_recording = source.suffix in (".h5", ".hdf5") or source.is_file() or any(source.glob("*.h5"))
    table = compare(
        Recording(source) if is_recording else arguments.id,
        chosen or default_encoders(arguments.time),
        pipelines=presets if len(presets) > 1 else None,
        steps=whole_number("--steps", arguments.steps, 1),
        seeds=whole_number("--seeds", arguments.seeds, 1),
        drop=arguments.drop,
        jitter=arguments.jitter,
        progress=True,
        **options,
    )
    print(table)
    if arguments.csv:
        table.to_csv(outputs["--csv"])
    if arguments.json:
        table.to_json(outputs["--json"])
    if arguments.plot:
        figure = Figure(figsize=(6.4, 3.8), layout="constrained")
        table.plot(ax=figure.add_subplot())
        figure.savefig(outputs["--plot"])


def _words(given: list[str] | None) -> list[str]:
    """Words that came apart or joined by commas."""
    return " ".join(given or ()).replace(",", " ").split()
