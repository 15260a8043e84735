"""Lists all that is public, as plain data. At a release, pin it beside the earlier ones:

python -m tests.released.surface > tests/released/VERSION.json
"""

import argparse
import importlib
import inspect
import json
import tempfile
import types
from pathlib import Path

import spikeenv
from spikeenv._cli import COMMANDS


def exports():
    """Each public name, dotted from `spikeenv`, and its value."""
    for name in spikeenv.__all__:
        value = getattr(spikeenv, name)
        if isinstance(value, types.ModuleType):
            yield from ((f"{name}.{member}", getattr(value, member)) for member in value.__all__)
        else:
            yield name, value


def parameters(function):
    """Each parameter as "name", or "name=default", with a leading "*" if it is a keyword only."""
    marks = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}
    listed = []
    for p in inspect.signature(function).parameters.values():
        default = getattr(p.default, "__name__", repr(p.default))
        listed.append(
            marks.get(p.kind.name, "") + p.name + ("" if p.default is p.empty else f"={default}")
        )
    return listed


def signatures():
    """The parameters of each public function, constructor and method of ours."""
    found = {}
    for name, value in exports():
        is_class = isinstance(value, type)
        found[name] = parameters(value.__init__ if is_class else value)
        for method, function in inspect.getmembers(value, inspect.isfunction) if is_class else ():
            is_public = method == "__call__" or not method.startswith("_")
            if is_public and function.__module__.startswith("spikeenv."):
                found[f"{name}.{method}"] = parameters(function)
    return found


def instances():
    """One of each class that sets attributes in its constructor."""
    envs = spikeenv.BatchedEnvironment("CartPole-v1", 2)
    yield "BatchedEnvironment", envs
    yield "SpikeCodec", envs.codec
    yield "GymEnvironment", spikeenv.GymEnvironment("CartPole-v1")
    yield "SpikeObservation", spikeenv.SpikeObservation("CartPole-v1")
    yield "compat.GymEnvironment", spikeenv.compat.GymEnvironment("CartPole-v1", None)
    yield "WorkerError", spikeenv.WorkerError("")
    encoders = [spikeenv.encoders.RegularEncoder(4)]
    yield "Comparison", spikeenv.compare([[0.0, 1.0], [1.0, 0.5]], encoders, seeds=1)
    with tempfile.TemporaryDirectory() as folder:
        yield "training.Run", spikeenv.training.Run(folder, envs, total_steps=1, parts={})
        yield "Recording", spikeenv.record("CartPole-v1", Path(folder) / "a.h5", episodes=1)


def members():
    """Each class's public attributes that are ours, and the public classes it derives from."""
    classes = {name: value for name, value in exports() if isinstance(value, type)}
    found = {}
    for name, kind in classes.items():
        ours = [base for base in kind.__mro__ if base.__module__.startswith("spikeenv.")]
        names = {key for base in ours for key in [*vars(base), *inspect.get_annotations(base)]}
        bases = {f"is {other}" for other, base in classes.items() if base in kind.__mro__[1:]}
        foreign = {
            b
            for b in kind.__mro__
            if b.__module__.split(".")[0] in ("builtins", "gymnasium", "torch")
        }
        found[name] = names | bases | {f"is {base.__name__}" for base in foreign}
    for name, instance in instances():
        found[name] |= vars(instance).keys()
    return {name: sorted(n for n in names if n[0] != "_") for name, names in found.items()}


def flags():
    """For each command, how each flag or positional argument is read."""
    found = {}
    for command in COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"spikeenv._cli.{command.replace('-', '_')}").add_arguments(parser)
        found[command] = {
            flag: f"nargs={action.nargs} required={action.required} default={action.default}"
            for action in parser._actions
            for flag in action.option_strings or [action.dest]
        }
    return found


def sections():
    return {"signatures": signatures(), "members": members(), "flags": flags()}


if __name__ == "__main__":
    blocks = [
        f' "{title}": {{\n'
        + ",\n".join(f'  "{k}": {json.dumps(v)}' for k, v in rows.items())
        + "\n }"
        for title, rows in sections().items()
    ]
    print("{\n" + ",\n".join(blocks) + "\n}")
