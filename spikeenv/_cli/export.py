"""`spikeenv export`: an agent's network as a NIR graph, and a script that makes its env."""

import argparse
import os
import zlib
from pathlib import Path

from spikeenv._cli._options import typed_path
from spikeenv._cli._stored_agent import add_folder, stored_agent
from spikeenv._core.outputs import check_output, write_picture
from spikeenv.training._nir import OWN_NETWORK, WRITER, check_graph_path
from spikeenv.training._stored import StoredRun

_SCRIPT = '''"""Makes `env`, whose spikes are the input of the NIR graph beside this file."""

{imports}import zlib
from pathlib import Path

import spikeenv
from spikeenv.training import load

folder = Path(__file__).resolve().parent / {folder!r}
if zlib.crc32((folder / "checkpoint.pt").read_bytes()) != {checksum}:
    raise RuntimeError(f"The agent in {{folder}} has changed since its export. Export it again.")
{making}
'''
_BY_ID = "env = spikeenv.GymEnvironment({!r}, **load(folder).env_options)"
_BY_FUNCTION = """code = Path(__file__).resolve().parent / {!r}
sys.path.insert(0, str(code.parent))
make = runpy.run_path(str(code))[{!r}]
env = spikeenv.GymEnvironment(make(), **load(folder, make).env_options)"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_folder(parser)
    add("-o", "--output", metavar="NAME.nir", help="beside NAME_env.py (default FOLDER/agent.nir)")


def run(arguments: argparse.Namespace) -> None:
    stored = StoredRun(folder := typed_path(arguments.folder))
    if isinstance(stored.arguments.get("network"), dict):
        raise TypeError(OWN_NETWORK)
    check_graph_path(path := typed_path(arguments.output or str(folder / "agent.nir")))
    check_output(script := path.with_name(f"{path.stem}_env.py"), WRITER)
    making = _BY_ID.format(stored.arguments["env"])
    if arguments.env:
        source, _, name = arguments.env.rpartition(":")
        if not source.endswith(".py"):  # the script might not find a module from another folder
            raise ValueError(f"--env names your code as FILE.py:NAME, got {arguments.env!r}.")
        making = _BY_FUNCTION.format(_relative_path(script, typed_path(source)), name)
    text = _SCRIPT.format(
        imports="import runpy\nimport sys\n" if arguments.env else "",
        folder=_relative_path(script, folder),
        checksum=zlib.crc32((folder / "checkpoint.pt").read_bytes()),
        making=making,
    )
    graph = stored_agent(arguments, stored).to_nir(path)
    write_picture(script, text.encode(), WRITER)
    meta, shape = graph.metadata, tuple(graph.input_type["input"].tolist())
    print(f"input   spikes of shape {shape}, for {meta['T']} steps of {meta['dt']:g} s a decision")
    print(f"reset   before each {meta['reset']}")
    print("output  y, the mean over those steps")
    print(f"action  {meta['action']['rule']}")
    print(f"wrote   {path} and {script}")


def _relative_path(script: Path, target: Path) -> str:
    """From `script` to `target`, so that they can be moved together."""
    return os.path.relpath(target.resolve(), script.resolve().parent)
