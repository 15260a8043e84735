"""Makes an env from an id, the Atari ids that ALE has dropped included."""

import re
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import entry_points
from typing import Any

import ale_py
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from spikeenv._core.aliases import Env
from spikeenv._core.arguments import did_you_mean, is_list

_ATARI_ID = re.compile(
    r"(?P<game>(ALE/)?[A-Za-z0-9]+?)(?P<ram>-ram)?(?P<skip>Deterministic|NoFrameskip)?-(?P<v>v\d)"
)
_ATARI_ENTRY_POINT = "ale_py.env:AtariEnv"


def make_env(name: str, render_mode: str | None, env_kwargs: Mapping[str, Any]) -> Env:
    """`gymnasium.make`, with an error that gives the nearest right spelling of a wrong id."""
    kwargs = {k: v.item() if isinstance(v, np.generic) else v for k, v in env_kwargs.items()}
    if is_list(kwargs.get("frameskip")):
        kwargs["frameskip"] = tuple(kwargs["frameskip"])
    if render_mode is not None:
        kwargs["render_mode"] = render_mode
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # hides ALE's start-up banner
    spec = None if is_registered(name) else _dropped_spec(name)
    try:
        return gymnasium.make(spec or name, **{"disable_env_checker": True, **kwargs})
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
        raise ValueError(f"There is no env with the id {name!r}.{_suggestion(name)}") from error
    except gymnasium.error.Error as error:
        raise ValueError(f"{name!r} could not be made: {error}{_suggestion(name)}") from error


def is_registered(name: str) -> bool:
    """Whether Gymnasium knows the id, with the plugins, such as MinAtar's, that it leaves out."""
    namespace = name.rpartition("/")[0]
    if namespace and all(spec.namespace != namespace for spec in gymnasium.registry.values()):
        for plugin in entry_points(group="gymnasium.envs", name=namespace):
            plugin.load()()
    return name in gymnasium.registry


def _dropped_spec(name: str) -> EnvSpec | None:
    """The spec that a Deterministic or -ram id had."""
    parts = _ATARI_ID.fullmatch(name)
    if parts is None or (parts["skip"] and parts["v"] == "v5"):
        return None
    skip = "NoFrameskip" if parts["skip"] else ""
    kept = gymnasium.registry.get(f"{parts['game']}{skip}-{parts['v']}")
    if kept is None or kept.entry_point != _ATARI_ENTRY_POINT:
        return None
    kwargs = dict(kept.kwargs)
    if parts["skip"] == "Deterministic":
        # At 4, SpaceInvaders' blinking shots would be invisible.
        kwargs["frameskip"] = 3 if kwargs["game"] == "space_invaders" else 4
    if parts["ram"]:
        kwargs["obs_type"] = "ram"
    return replace(kept, id=name, kwargs=kwargs)


def _suggestion(name: str) -> str:
    if name in gymnasium.registry:
        return ""
    specs = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    newest = {spec.name.lower(): spec.id for spec in specs if spec.namespace in (None, "ALE")}
    bare = re.sub(r"^.*/|-v\d+$|[\W_]", "", name.lower())
    if bare in newest:
        return f" Did you mean {newest[bare]!r}?"
    dropped = [
        spec.id.replace("NoFrameskip", "Deterministic")
        for spec in specs
        if spec.entry_point == _ATARI_ENTRY_POINT
    ]
    candidates = [*gymnasium.registry, *dropped]
    if not re.search(r"-v\d+$", name):
        name, candidates = f"{name}-v5", list(newest.values())
    return did_you_mean(name, candidates) or " `spikeenv games` lists the Atari ids."
