"""`spikeenv export`: an agent's network as a NIR graph, and a script that makes its env."""

import argparse
import os
import zlib

from spikeenv._cli._options import typed_path
from spikeenv._core.outputs import check_output, write_picture
from spikeenv.training import load
from spikeenv.training._nir import OWN_NETWORK, WRITER, check_graph_path
from spikeenv.training._stored import StoredRun

_SCRIPT = '''"""Makes `env`, whose spikes are the input of the NIR graph beside this file."""

import zlib
from pathlib import Path

import spikeenv
from spikeenv.training import load

folder = Path(__file__).resolve().parent / {folder!r}
if zlib.crc32((folder / "checkpoint.pt").read_bytes()) != {checksum}:
    raise RuntimeError(f"The agent in {{folder}} has changed since its export. Export it again.")
env = spikeenv.GymEnvironment({id!r}, **load(folder).env_options)
'''


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="one that train wrote")
    add("-o", "--output", metavar="NAME.nir", help="beside NAME_env.py (default FOLDER/agent.nir)")


def run(arguments: argparse.Namespace) -> None:
    stored = StoredRun(folder := typed_path(arguments.folder))
    if isinstance(stored.arguments.get("network"), dict):
        raise TypeError(OWN_NETWORK)
    check_graph_path(path := typed_path(arguments.output or str(folder / "agent.nir")))
    check_output(script := path.with_name(f"{path.stem}_env.py"), WRITER)
    text = _SCRIPT.format(
        folder=os.path.relpath(folder.resolve(), script.resolve().parent),
        checksum=zlib.crc32((folder / "checkpoint.pt").read_bytes()),
        id=stored.arguments["env"],
    )
    graph = load(folder).to_nir(path)
    write_picture(script, text.encode(), WRITER)
    meta, shape = graph.metadata, tuple(graph.input_type["input"].tolist())
    print(f"input   spikes of shape {shape}, for {meta['T']} steps of {meta['dt']:g} s a decision")
    print(f"reset   before each {meta['reset']}")
    print("output  y, the mean over those steps")
    print(f"action  {meta['action']['rule']}")
    print(f"wrote   {path} and {script}")
