"""Opens a trained agent for a command, with the user's code that its folder cannot hold."""

import argparse
from typing import Any

from gymnasium.error import UnregisteredEnv

from spikeenv._cli._options import named_code, typed_path
from spikeenv.training import load
from spikeenv.training._agent import Agent
from spikeenv.training._stored import StoredRun

_GIVE_ENV = "Give the function that makes it, with --env FILE.py:NAME."


def add_folder(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="one that train wrote")
    add("--env", metavar="FILE.py:NAME", help="a function that makes its env, if no id does")


def stored_agent(arguments: argparse.Namespace, stored: StoredRun, **given: Any) -> Agent:
    folder, name = typed_path(arguments.folder), stored.arguments["env"]
    if arguments.env:
        return load(folder, named_code("--env", arguments.env), **given)
    if name is None:
        raise ValueError(f"{folder} cannot store its env. {_GIVE_ENV}")
    try:
        return load(folder, **given)
    except ValueError as error:
        if isinstance(error.__cause__, UnregisteredEnv):
            raise ValueError(f"Its env, {name!r}, is not registered here. {_GIVE_ENV}") from None
        raise
