"""Which folder keeps the runs of an env and an encoder, and whether those in it may be used again.

Plain data can be compared with what was stored. Code cannot, nor what it reads or holds. So a
training that involves the user's own code gets a new folder at each call, unless the user vouches
for the last one.
"""

import contextlib
import hashlib
import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from spikeenv._compare.arguments import encoder_name
from spikeenv._core.describe import describe
from spikeenv._core.spaces import is_built_in
from spikeenv._wrappers.ids import make_env
from spikeenv._wrappers.stack import tuned_for
from spikeenv.training._frames import atari_input, tuned_input
from spikeenv.training._settings import settings_for
from spikeenv.training._task import ENV_OPTIONS, Task, refuse_moving_statistics

_SETUP = "setup.json"
_DEEPEST = 8
_OLD_DEFAULT = (
    "Kept runs that had an earlier default input are left as they are. To use those, give "
    "preprocess='auto' and assume_unchanged=True, or --preprocess auto --assume-unchanged."
)
_OWN_CODE = (
    "Your own code or files, or train's defaults, may have changed since the kept runs, so it is "
    "trained anew in {}. To use those runs, stop, delete what is new, and give "
    "assume_unchanged=True or --assume-unchanged."
)


@dataclass(frozen=True)
class Training:
    """What decides an agent, but for the seed. A `train` of None is the reference agent."""

    env_name: str
    env: Any
    encoder_name: str
    encoder: Any
    steps: int
    train: Callable[..., Any] | None
    options: Mapping[str, Any]
    pipeline: str = ""
    budget: float | None = None

    @cached_property  # training may change the objects
    def stored(self) -> dict[str, Any]:
        """As `result.json` has it."""
        keys = ("env", "encoder", "steps", "train", "options", *["budget"] * bool(self.budget))
        return {key: _identity(vars(self)[key]) for key in keys}

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the env, the encoder and the pipeline. The user's own tell their code apart."""
        env = self.env if isinstance(self.env, str) else self.env_name
        encoder = encoder_name(self.encoder, []) if is_built_in(self.encoder) else self.encoder_name
        has_code = self.pipeline and not _is_data(self.options)
        return (env, encoder, self.pipeline) if has_code else (env, encoder)

    @property
    def stem(self) -> str:
        """The name of its first folder. Later ones add a number."""
        digest = hashlib.sha256(json.dumps(self.stored, sort_keys=True).encode()).hexdigest()
        words = [re.sub(r"[^A-Za-z0-9]+", "-", name)[:100] for name in self.names[:2]]
        return "_".join([*words, digest[:10]])


def folders_for(
    root: Path, trainings: Mapping[Any, Training], trusted: bool, progress: bool
) -> dict[Any, Path]:
    """Each training's folder. If `trusted`, the user's code is as it was at the last call."""
    # All envs are made first, so that a wrong id is refused before anything is written.
    setups = {key: _setup(training) for key, training in trainings.items()}
    folders, notes, repeated = {}, set(), []
    for key, training in trainings.items():
        (spec, table_input, stems), stem = setups[key], training.stem
        registered = spec and [spec.entry_point, spec.kwargs, spec.max_episode_steps]
        setup = {"names": training.names, "registered_as": registered, "input": table_input}
        text = json.dumps(describe(setup), indent=2, sort_keys=True) + "\n"
        numbered = _numbered(root, stem)
        own = [folder for folder in numbered.values() if _mark(folder) == text]
        unmarked = [root / s for s in stems if (root / s).is_dir() and not _mark(root / s)]
        if unmarked and table_input:
            notes.add(_OLD_DEFAULT)
        elif all(t.names == training.names for t in trainings.values() if t.stem == stem):
            own = own or unmarked  # unless two trainings shared it
        arguments = [spec or training.env, training.encoder, training.train, training.options]
        is_older = own is unmarked and bool(own) and _has_new_defaults(training)
        if own and (trusted or (_is_data(arguments) and not is_older)):
            folders[key] = own[-1]
            continue
        folders[key] = folder = root / (f"{stem}_{max(numbered) + 1}" if numbered else stem)
        folder.mkdir(parents=True)
        (folder / _SETUP).write_text(text)
        repeated += [str(folder)] if own else []
    if repeated:
        notes.add(_OWN_CODE.format(", ".join(repeated)))
    for note in sorted(notes) if progress else ():
        print(note, file=sys.stderr)
    return folders


def _numbered(root: Path, stem: str) -> dict[int, Path]:
    """The folders of a stem, the oldest first."""
    names = (re.fullmatch(rf"{stem}(?:_(\d+))?", path.name) for path in root.glob(f"{stem}*"))
    return dict(sorted((int(name[1] or 1), root / name[0]) for name in names if name))


def _mark(folder: Path) -> str:
    """The folder's setup, or "" if it is from a release that stored none."""
    return (folder / _SETUP).read_text() if (folder / _SETUP).exists() else ""


def _setup(training: Training) -> tuple[EnvSpec | None, dict[str, Any], list[str]]:
    """What the training's arguments leave unsaid.

    That is what its id stands for; the options that "tuned" or a default fills in, unless they are
    "auto"; and the stems that it had when "auto" was the default.
    """
    source, options = training.env, training.options
    if not ((is_id := isinstance(source, str)) or callable(source)):
        raise TypeError(f"envs takes an id, or a function that makes an env; got {source}.")
    made: Any = make_env(source, None, options.get("env_kwargs") or {}) if is_id else source()
    if not isinstance(made, gymnasium.Env):
        raise TypeError(f"{training.env_name} must make one gymnasium.Env, but it gave {made!r}.")
    with contextlib.closing(made) as env:
        refuse_moving_statistics(env)
        spec = gymnasium.registry.get(env.spec.id, env.spec) if is_id and env.spec else None
        tuned = {"preprocess": tuned_for(env)}
        own = atari_input(env) or (tuned_input(env) if options.get("carry") else {})
        default = own if training.train is None else tuned
    stems, said = [training.stem], training.stored["options"].get("preprocess")
    if default and said == "auto":
        rest = {name: value for name, value in options.items() if name != "preprocess"}
        stems.insert(0, replace(training, options=rest).stem)
    if "preprocess" in options:
        default = tuned if '"tuned"' in json.dumps(said) else {}
    elif options.keys() & {"temporal", "history_length"}:
        default.pop("temporal", None)
    return spec, {name: value for name, value in default.items() if value != "auto"}, stems


def _has_new_defaults(training: Training) -> bool:
    """Whether `train` now learns otherwise than in the release that marked no folder."""
    if training.train is not None:
        return False
    options = {name: value for name, value in training.options.items() if name in ENV_OPTIONS}
    task = Task(training.env, training.encoder, None, options, None, progress=False)
    return task.counts_lives or task.settings != settings_for(task.action_space)


def _is_data(thing: Any) -> bool:
    """Whether `describe` says all of `thing`, or it is the id of an installed package's env."""
    if isinstance(thing, EnvSpec):
        maker: Any = thing.entry_point
        module = inspect.getmodule(load_env_creator(maker) if isinstance(maker, str) else maker)
        is_installed = _is_installed(getattr(module, "__file__", None) or "")
        return is_installed and not thing.additional_wrappers and _is_data(thing.kwargs)
    if isinstance(thing, str):  # a file that it names, such as a MuJoCo model, may be edited
        return _is_installed(thing) or not os.path.isfile(os.path.expanduser(thing))  # noqa: PTH111, PTH113
    if is_built_in(thing) and is_dataclass(thing):
        return _is_data([getattr(thing, field.name) for field in fields(thing) if field.init])
    if type(thing) in (dict, list, tuple):
        return all(map(_is_data, thing.values() if isinstance(thing, dict) else thing))
    return thing is None or isinstance(thing, int | float | np.ndarray | np.generic)


def _is_installed(file: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def _identity(thing: Any, depth: int = _DEEPEST, in_callable: bool = False) -> Any:
    """`thing` as the plain data that names a stored folder. It is blind to code and containers."""
    deeper = partial(_identity, depth=depth - 1, in_callable=in_callable or callable(thing))
    if isinstance(thing, os.PathLike):
        return os.fspath(thing)
    if not depth or is_built_in(thing) or inspect.isclass(thing) or inspect.ismodule(thing):
        return describe(thing)
    if isinstance(thing, Mapping):
        return {str(key): deeper(value) for key, value in thing.items()}
    if isinstance(thing, list | tuple):
        return [deeper(item) for item in thing]
    if isinstance(thing, partial):
        return deeper([thing.func, thing.args, thing.keywords])
    if inspect.ismethod(thing):
        return deeper([thing.__func__, thing.__self__])
    held = _captured(thing) if inspect.isfunction(thing) else getattr(thing, "__dict__", {})
    if in_callable or callable(thing):
        held = {name: value for name, value in held.items() if not _is_container(value)}
    return {"is": describe(thing), "holds": deeper(held)} if held else describe(thing)


def _captured(function: Any) -> dict[str, Any]:
    parameters, code = inspect.signature(function).parameters.values(), function.__code__
    held = {p.name: p.default for p in parameters if p.default is not p.empty}
    held |= inspect.getclosurevars(function).nonlocals
    if function.__name__ == "<lambda>":  # its name says nothing
        held["<words>"] = code.co_names, code.co_consts
    return held


def _is_container(value: Any) -> bool:
    return isinstance(value, list | dict | set) or bool(getattr(value, "ndim", 0))
