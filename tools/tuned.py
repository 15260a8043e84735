"""Makes spikeenv/_frames/tuned.toml, the table of envs: `python -m tools.tuned -h`."""

import argparse
import json
import math
import re
import tomllib
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from spikeenv._core.aliases import Array
from spikeenv._inspect.fit import rounded
from tools import env_play

TABLE = Path(__file__).parents[1] / "spikeenv/_frames/tuned.toml"
TRAINED_PLAY = Path(__file__).parents[1] / "tests/analysis/trained_play.npz"
HEAD = """\
# What preprocess="tuned" stands for. Made by `python -m tools.tuned`; the rows are model-labelled.
#
#   shape, bounds  the observation space that the env must declare
#   model          the MuJoCo file that it must load
#   settings       its attributes that decide where the body can go
#   stages         presets' names, and stages of spikeenv.preprocess with their arguments
"""
_SEED, _STEPS = 7_000_000, 6000  # of each kind of play
_TAIL, _MARGIN = 0.001, 0.1
# These ranges are wider than any one policy's, so they need more fields than `fit_stages` gives.
_FIELDS, _MOST_VALUES, _FEWER_FIELDS = 16, 32, 10
_SETTINGS = ("_terminate_when_unhealthy", "_healthy_z_range", "_healthy_angle_range")
_SETTINGS += ("_contact_force_range",)
_TURN = (-math.pi, math.pi)
_ANY_ATTITUDE = dict.fromkeys(range(3, 7), (-1, 1))  # a free joint's quaternion


@dataclass(frozen=True)
class Family:
    """The versions of one env, and what a good agent reaches that blind play does not.

    Attributes:
        positions, speeds: Ranges in MuJoCo's `qpos` and `qvel`, by index.
        ranges: Ranges in the observation, by index, that replace those of the play.
        is_calm: Whether good play is calmer than random play, so that no harder play is needed.
        variants: Further arguments to play the env with.
    """

    ids: tuple[str, ...]
    positions: dict = field(default_factory=dict)
    speeds: dict = field(default_factory=dict)
    ranges: dict = field(default_factory=dict)
    is_calm: bool = False
    variants: tuple[dict, ...] = ({},)


def _both(name: str) -> tuple[str, ...]:
    return f"{name}-v4", f"{name}-v5"


FAMILIES = {
    "LunarLander": Family(
        ("LunarLander-v3",),
        ranges={4: (-2.5, 2.5), 5: (-2, 2)},  # the tilt and its speed: only a wreck has more
        variants=({}, {"enable_wind": True, "gravity": -11.9}, {"gravity": -6.0}),
    ),
    "BipedalWalker": Family(
        ("BipedalWalker-v3",),
        ranges={
            0: (-2, 2),  # the tilt
            2: (-0.5, 1.2),  # the speed
            **dict.fromkeys(range(14, 23), (0, 1)),  # the lidar
            23: (0.3, 1.01),  # its farthest ray rests at 1, where a field must be steep
        },
        variants=({}, {"hardcore": True}),
    ),
    "InvertedPendulum": Family(_both("InvertedPendulum"), positions={1: (-0.2, 0.2)}, is_calm=True),
    "InvertedDoublePendulum": Family(_both("InvertedDoublePendulum"), is_calm=True),
    "Reacher": Family(_both("Reacher"), positions={0: _TURN}, is_calm=True),
    "Pusher": Family(
        ("Pusher-v5",),
        positions={7: (-0.4, 0.4), 8: (-0.4, 0.4), 9: (0, 0), 10: (0, 0)},  # object, and goal
        is_calm=True,
    ),
    "Swimmer": Family(_both("Swimmer"), positions={2: _TURN}),
    "Hopper": Family(
        _both("Hopper"),
        positions={1: (0.7, 1.8)},
        speeds={0: (0, 6), 1: (-4, 4)},
        ranges=dict.fromkeys(range(7, 11), (-10, 10)),  # where the env clips
    ),
    "Walker2d": Family(
        _both("Walker2d"), positions={1: (0.8, 2), 2: (-1, 1)}, speeds={0: (0, 10), 1: (-4, 4)}
    ),
    "HalfCheetah": Family(
        _both("HalfCheetah"),
        speeds={0: (0, 16)},
        ranges={1: (-3.5, 3.5)},  # the pitch, up to lying on its back
    ),
    "Ant": Family(
        _both("Ant"), positions={2: (0.2, 1), **_ANY_ATTITUDE}, speeds={0: (0, 9), 1: (-4, 4)}
    ),
    "Humanoid": Family(
        _both("Humanoid"), positions={2: (1, 1.6), **_ANY_ATTITUDE}, speeds={0: (0, 9), 1: (-3, 3)}
    ),
    "HumanoidStandup": Family(_both("HumanoidStandup"), positions={2: (0.1, 1.5), **_ANY_ATTITUDE}),
}


def _on_screen(box: tuple[int, ...], size: tuple[int, int], method: str, *last: dict) -> dict:
    crop = dict(zip(("top", "bottom", "left", "right"), box, strict=True))
    shrink = {"stage": "Subsample", "size": size, "method": method}
    return {"stages": [{"stage": "Crop", **crop}, shrink, *(last or [{"stage": "Rescale"}])]}


# The rows that need no play. Those of the games were chosen from `python -m tools.games sheets`.
WRITTEN = {
    # There are 11 kinds of object, and fewer colours and states.
    "minigrid": {
        "stages": {
            "direction": [{"stage": "OneHot", "n": 4}],
            "image": [{"stage": "Axes", "order": "HWC"}, {"stage": "OneHot", "n": 11}],
        }
    },
    # What is white, in every column: the digits are 3 pixels wide.
    "ALE/casino": _on_screen(
        (4, 164, 8, 152),
        (80, 144),
        "stride",
        {"stage": "Grayscale"},
        {"stage": "Binarize", "threshold": 190},
    ),
    # A far tile is one line high.
    "ALE/klax": _on_screen((36, 182, 48, 112), (146, 32), "stride"),
    # A piece is drawn on every second line only.
    "ALE/video_chess": _on_screen((24, 178, 40, 112), (77, 72), "max"),
    "ALE/video_cube": _on_screen((26, 178, 28, 136), (38, 54), "stride"),
}


def plays_of(env_id: str, family: Family) -> list[Array]:
    """The observations `(N, L)` of each kind of play that needs no agent."""
    plays = []
    for arguments in family.variants:
        with gymnasium.make(env_id, **arguments) as env:
            is_mujoco = hasattr(env.unwrapped, "model")
            pilots = [env_play.at_random]
            if env.action_space.shape and not family.is_calm:
                pilots.append(env_play.at_full_force)
            plays += [env_play.played(env, pilot, _STEPS, _SEED, 300) for pilot in pilots]
            if is_mujoco:
                plays.append(env_play.posed(env, family.positions, family.speeds, 2000, _SEED))
            else:
                plays.append(env_play.played(env, env_play.gymnasiums_pilot, _STEPS, _SEED))
    return plays


def ranges_of(plays: list[Array], given: dict) -> tuple[list[float], list[float]]:
    """For each value, a range that holds all but the tails of every play, with a margin."""
    ends = np.array([np.quantile(play, [_TAIL, 1 - _TAIL], axis=0) for play in plays])
    low, high = ends[:, 0].min(0), ends[:, 1].max(0)
    everything = np.concatenate(plays)
    is_rare = high - low < 1e-9  # such as a contact force
    low, high = np.where(is_rare, [everything.min(0), everything.max(0)], [low, high])
    margin = np.where(high - low < 1e-9, 1, _MARGIN * (high - low))
    # An end that the env itself clips at, such as 1 or 10, needs no margin.
    low -= margin * (is_rare | (low != everything.min(0).round()))
    high += margin * (is_rare | (high != everything.max(0).round()))
    for index, given_ends in given.items():
        low[index], high[index] = given_ends
    lows, highs = zip(*map(rounded, low, high), strict=True)
    return list(lows), list(highs)


def row_of(env_id: str, family: Family, agent_play: list[Array]) -> tuple[str, dict[str, Any]]:
    """The name of the env's class, and its row."""
    low, high = ranges_of(plays_of(env_id, family) + agent_play, family.ranges)
    with gymnasium.make(env_id) as env:
        base, space = env.unwrapped, env.observation_space
    bounds = [[round(bound, 6) + 0.0 for bound in end.tolist()] for end in (space.low, space.high)]
    row = {"shape": space.shape, "bounds": bounds if space.is_bounded() else [-math.inf, math.inf]}
    if hasattr(base, "fullpath"):
        row["model"] = Path(base.fullpath).name
    if settings := {name: getattr(base, name) for name in _SETTINGS if hasattr(base, name)}:
        row["settings"] = settings
    row["stages"] = [
        {"stage": "Rescale", "low": low, "high": high},
        {"stage": "Population", "n": _FIELDS if len(low) <= _MOST_VALUES else _FEWER_FIELDS},
    ]
    return f"{type(base).__module__}.{type(base).__qualname__}", row


def as_toml(value: Any) -> str:
    """One value, on one line."""
    return re.sub(r'"(\w+)":', r"\1 =", json.dumps(value)).replace("Infinity", "inf")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.tuned", description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help="such as Ant (default all)")
    parser.add_argument(
        "--agents",
        type=Path,
        default="runs/table",
        help=f"holds a folder of `spikeenv train` for each of {', '.join(env_play.TRAINING_STEPS)}"
        "; those that are missing are trained, which takes half an hour",
    )
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*is out of date")
    known = tomllib.loads(TABLE.read_text("utf-8")) if arguments.families else {}
    rows = {name: row for name, row in known.items() if name.startswith("gymnasium.")}
    for_tests = dict(np.load(TRAINED_PLAY)) if TRAINED_PLAY.exists() else {}
    for name in arguments.families or FAMILIES:
        family, agent_play = FAMILIES[name], []
        if (newest := family.ids[-1]) in env_play.TRAINING_STEPS:
            agent_play = [env_play.trained(newest, arguments.agents, _STEPS, _SEED)]
            for_tests[newest] = np.float32(env_play.trained(newest, arguments.agents, 1500, 1)[::3])
        rows.update(row_of(env_id, family, agent_play) for env_id in family.ids)
    sections = (
        f'\n["{name}"]\n' + "".join(f"{key} = {as_toml(value)}\n" for key, value in row.items())
        for name, row in sorted((rows | WRITTEN).items())
    )
    TABLE.write_text(HEAD + "".join(sections), "utf-8")
    np.savez_compressed(TRAINED_PLAY, **for_tests)


if __name__ == "__main__":
    main()
