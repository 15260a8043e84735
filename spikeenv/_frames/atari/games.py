"""The `"binary"` preset of each Atari game, built from its entry in games.toml."""

import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any, TypeAlias

import ale_py
import gymnasium

from spikeenv._frames.atari.scenery import Hatch, Layers, Zone
from spikeenv.preprocess._foreground import Foreground
from spikeenv.preprocess._geometry import Crop, Mask, Subsample
from spikeenv.preprocess._stage import Stage

GameEntry: TypeAlias = dict[str, Any]

_SIZE = (80, 80)


@cache
def table() -> dict[str, GameEntry]:
    """The entries by ROM name, such as "space_invaders"."""
    return tomllib.loads((files(__package__) / "games.toml").read_text("utf-8"))


def game_ids() -> dict[str, str]:
    """The `ALE/<Game>-v5` id of every game that Gymnasium knows, by ROM name."""
    gymnasium.register_envs(ale_py)
    specs = [spec for spec in gymnasium.registry.values() if spec.namespace == "ALE"]
    return dict(sorted((spec.kwargs["game"], spec.id) for spec in specs if spec.version == 5))


def binary_stages(game: str | None) -> tuple[Stage, ...]:
    """The stages from one screen of palette indices, `(1, H, 160)`, to 0 or 1, `(1, 80, 80)`.

    With None, or a ROM that has no entry, they are the general rule and take any image.
    """
    if game is None or game not in table():
        return Foreground(), Subsample(_SIZE, "max")
    return entry_stages(table()[game])


def entry_stages(entry: GameEntry) -> tuple[Stage, ...]:
    """The stages that an entry of the table describes."""
    reading = dict(entry)
    crop, hidden, others = reading.pop("crop"), reading.pop("hide", ()), reading.pop("zones", ())
    masks = [Mask(*_within(crop, box)) for box in hidden]
    shrink = Subsample(_SIZE, "max")
    zones = (_zone(crop, box=crop, **reading), *(_zone(crop, **other) for other in others))
    if any(zone.textured for zone in zones):
        return Crop(*crop), Layers(zones, textured=True), *masks, shrink, Hatch()
    find = Layers(zones, textured=False) if others else zones[0].foreground
    return Crop(*crop), find, *masks, shrink


def _zone(
    crop: Sequence[int], box: Sequence[int], rule: str, background: Sequence[int] = (), **rest: Any
) -> Zone:
    fields: GameEntry = {
        key: tuple(item) if isinstance(item, list) else item for key, item in rest.items()
    }
    return Zone(_within(crop, box), Foreground(rule, background), **fields)


def _within(crop: Sequence[int], box: Sequence[int]) -> tuple[int, int, int, int]:
    """`box`, given on the screen, counted from the corner of `crop`."""
    top, _, left, _ = crop
    return box[0] - top, box[1] - top, box[2] - left, box[3] - left
