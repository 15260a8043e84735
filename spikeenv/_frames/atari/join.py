"""Joins a step's last two screens, since games draw some sprites on every second frame only."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.spaces import require_box
from spikeenv.preprocess._foreground import Foreground
from spikeenv.preprocess._foreground_rules import RULES, join_objects
from spikeenv.preprocess._geometry import Crop, max_of_cells
from spikeenv.preprocess._stage import Stage


@dataclass(frozen=True)
class JoinScreens(Stage):
    """The maximum of what `stages` give for two screens, for each pair in a list of them.

    Its input space is that of one screen.
    """

    stages: tuple[Any, ...] = ()

    def apply(self, frame: Sequence[tuple[Array, Array]]) -> Array:
        return np.array([self._join(*pair) for pair in frame])

    def _join(self, earlier: Array, later: Array) -> Array:
        for stage in self.stages:
            earlier, later = stage.apply(earlier), stage.apply(later)
        joined: Array = np.maximum(earlier, later)
        return joined

    def output_space(self, space: Space[Any]) -> Box:
        for stage in self.stages:
            space = stage.output_space(space)
        return require_box(self, space)


@dataclass(frozen=True)
class JoinObjects(JoinScreens):
    """The same for Crop, Foreground, any Masks and a shrinking by max, in two kernel calls."""

    @cached_property
    def _settings(self) -> tuple[Any, ...]:
        crop, find, *masks, shrink = self.stages
        boxes = np.array([(box.top, box.bottom, box.left, box.right) for box in (crop, *masks)])
        rule, background = RULES.index(find.rule), np.array(find.background, np.uint8)
        cropped = (1, crop.bottom - crop.top, crop.right - crop.left)
        return boxes, rule, background, cropped, (1, *shrink.size)

    def apply(self, frame: Sequence[tuple[Array, Array]]) -> Array:
        boxes, rule, background, cropped, shrunk = self._settings
        objects, cells = np.empty(cropped, np.uint8), np.empty((len(frame), *shrunk), np.uint8)
        for env, (earlier, later) in enumerate(frame):
            join_objects(earlier, later, boxes, rule, background, objects)
            max_of_cells(objects, cells[env])
        return cells


def join_of(stages: Sequence[Stage]) -> JoinScreens:
    """The quickest join of the stages of a game's entry."""
    is_plain = isinstance(stages[0], Crop) and isinstance(stages[1], Foreground)
    return (JoinObjects if is_plain else JoinScreens)(tuple(stages))
