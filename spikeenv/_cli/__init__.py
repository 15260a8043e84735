"""The `spikeenv` command. Each module named in COMMANDS has `add_arguments` and `run`."""

import argparse
import importlib
import sys
import traceback
from collections.abc import Sequence

from spikeenv import __version__

COMMANDS = {
    "demo": "play a game and draw its spikes into a GIF",
    "games": "list the Atari games and the presets",
    "preview": "draw every stage of a preprocessing pipeline",
    "compare": "compare encoders on the same frames",
    "compare-agents": "train agents with each encoder, and compare their scores",
    "record": "write games to an HDF5 recording",
    "train": "train a spiking agent by PPO, and score it",
    "play": "score a trained agent, also under noise, and draw it",
    "export": "write a trained agent's network as a NIR graph",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return the exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="spikeenv", description="Gymnasium and Atari environments as spike trains."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words[:1] == [name]:  # the other commands' imports would cost seconds
            module = importlib.import_module(f"spikeenv._cli.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(words)
    try:
        arguments.run(arguments)
    except (ValueError, TypeError, OSError, ImportError) as error:
        has_own_code = any(getattr(arguments, name, None) for name in ("policy", "network", "env"))
        if has_own_code and _passed_through_other_code(error):
            traceback.print_exc()
        print(f"spikeenv {words[0]}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"spikeenv {words[0]}: interrupted", file=sys.stderr)
        return 130
    return 0


def _passed_through_other_code(error: Exception) -> bool:
    """If so the fault may lie in the user's own code, and the traceback shows where."""
    frames = traceback.walk_tb(error.__traceback__)
    packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames}
    return not packages <= {"spikeenv", "runpy"}
