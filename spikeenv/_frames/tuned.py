"""The table of envs: the stages that `preprocess="tuned"` stands for, read from tuned.toml."""

import inspect
import tomllib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from spikeenv import preprocess
from spikeenv._core.aliases import Env
from spikeenv._core.nested import children

_PACKAGES = ("gymnasium.envs.box2d.", "gymnasium.envs.mujoco.", "minigrid.", "ale_py.")


@cache
def table() -> dict[str, Any]:
    """The rows, by the full name of an env's class, by "ALE/" and a ROM's name, or "minigrid"."""
    return tomllib.loads((files(__package__) / "tuned.toml").read_text("utf-8"))


def tuned_preprocess(env: Env) -> Any:
    """A value for `preprocess=`: the stages of this env's row, or "auto" if it has none.

    The caller makes sure that no wrapper changes the observations.
    """
    base: Any = env.unwrapped
    space, name = env.observation_space, f"{type(base).__module__}.{type(base).__qualname__}"
    if not name.startswith(_PACKAGES):
        return "auto"
    if name.startswith("minigrid."):
        name, fits = "minigrid", _is_minigrids(space, base)
    elif name == "ale_py.env.AtariEnv":
        name, fits = f"ALE/{base._game}", (space.shape or ())[:2] == base.ale.getScreenDims()
    else:
        fits = name in table() and _is_as_measured(space, base, table()[name])
    if not fits or name not in table():
        return "auto"
    stages = table()[name]["stages"]
    if isinstance(stages, dict):
        return {part: list(map(_stage, own)) for part, own in stages.items()}
    return list(map(_stage, stages))


def unread_mission(space: Any) -> str | None:
    """What to tell a user whose MiniGrid task names its goal in text, which no row can read."""
    mission = children(space).get("mission")
    is_babyai = type(mission).__name__ == "BabyAIMissionSpace"
    if not (is_babyai or getattr(mission, "ordered_placeholders", None)):
        return None
    return (
        "This task names its goal in observation['mission'], which is text and is left out. To "
        "send it, wrap the env in minigrid.wrappers.DictObservationSpaceWrapper, and give "
        "preprocess=spikeenv.fit_stages(env)."
    )


def _is_minigrids(space: Any, base: Any) -> bool:
    """Whether it is the view of symbols, of any size, with the direction and the mission."""
    is_whole = isinstance(space, spaces.Dict) and set(space) == {"direction", "image", "mission"}
    return is_whole and space["image"].shape == (base.agent_view_size, base.agent_view_size, 3)


def _is_as_measured(space: Any, base: Any, row: dict[str, Any]) -> bool:
    """Whether the env declares the row's space, and has its body and its limits."""
    if not isinstance(space, spaces.Box) or list(space.shape) != row["shape"]:
        return False
    if not np.allclose([space.low, space.high], np.reshape(row["bounds"], (2, -1))):
        return False
    assets = Path(inspect.getfile(type(base))).parent / "assets"
    if "model" in row and Path(base.fullpath) != assets / row["model"]:
        return False
    settings = row.get("settings", {}).items()
    return all(np.array_equal(getattr(base, name, ()), value) for name, value in settings)


def _stage(item: str | dict[str, Any]) -> Any:
    if isinstance(item, str):
        return item
    arguments = dict(item)
    return getattr(preprocess, arguments.pop("stage"))(**arguments)
