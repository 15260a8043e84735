"""The `"binary"` preset of each Atari game, built from its row in games.toml."""

import tomllib
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, TypeAlias

import ale_py
import gymnasium
import numpy as np

from spikeenv._core.aliases import Array
from spikeenv._frames.atari.scenery import Hatch, Layers, Zone
from spikeenv.preprocess._foreground import Foreground
from spikeenv.preprocess._foreground_rules import RULES, join_objects
from spikeenv.preprocess._geometry import Crop, Mask, Subsample, max_of_cells
from spikeenv.preprocess._stage import Stage

GameEntry: TypeAlias = dict[str, Any]

_SIZE = (80, 80)


@cache
def table() -> dict[str, GameEntry]:
    """The rows by ROM name, such as "space_invaders"."""
    return tomllib.loads((files(__package__) / "games.toml").read_text("utf-8"))


def game_ids() -> dict[str, str]:
    """The `ALE/<Game>-v5` id of every game that Gymnasium knows, by ROM name."""
    gymnasium.register_envs(ale_py)
    specs = [spec for spec in gymnasium.registry.values() if spec.namespace == "ALE"]
    return dict(sorted((spec.kwargs["game"], spec.id) for spec in specs if spec.version == 5))


def binary_stages(game: str | None) -> tuple[Stage, ...]:
    """The stages from one screen of palette indices, `(1, H, 160)`, to 0 or 1, `(1, 80, 80)`.

    With None, or a ROM that has no row, they are the general rule and take any image.
    """
    if game is None or game not in table():
        return Foreground(), Subsample(_SIZE, "max")
    return row_stages(table()[game])


def joined_at_once(stages: Sequence[Any]) -> Callable[[Array, Array], Array] | None:
    """For a row's stages, a quicker way to the maximum of their outputs on two screens, as bools.

    The emulator leaves the caches cold, so that each call from Python costs more than its work.
    """
    if not isinstance(stages[0], Crop) or not isinstance(stages[1], Foreground):
        return None
    crop, find, *masks, _ = stages
    boxes = np.array([(part.top, part.bottom, part.left, part.right) for part in (crop, *masks)])
    rule, background = list(RULES).index(find.rule), np.array(find.background, np.uint8)
    cropped, shrunk = (1, crop.bottom - crop.top, crop.right - crop.left), (1, *_SIZE)

    def joined(earlier: Array, later: Array) -> Array:
        objects, frame = np.empty(cropped, np.uint8), np.empty(shrunk, bool)
        join_objects(earlier, later, boxes, rule, background, objects)
        max_of_cells(objects, frame)
        return frame

    return joined


def row_stages(row: GameEntry) -> tuple[Stage, ...]:
    """The stages that a row of the table describes."""
    reading = dict(row)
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
