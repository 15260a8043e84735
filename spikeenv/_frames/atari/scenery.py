"""Stages for the Atari games in which one rule and plain black and white are not enough.

A maze or a board drawn solid hides whatever touches it. So `Layers` sorts the pixels into four
layers, the shrinking keeps the highest in each cell, and `Hatch` gives each layer a texture:

    background  . . . .    faint  # . # .    scenery  # . # .    object  # # # #
                . . . .           . . . .             . # . #            # # # #
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.jit import kernel
from spikeenv._core.spaces import FrameSpace, image_shape
from spikeenv.preprocess._foreground import Foreground
from spikeenv.preprocess._stage import Stage

BACKGROUND, FAINT, SCENERY, OBJECT = range(4)
_UNLISTED = 255


@dataclass(frozen=True)
class Zone:
    """A rectangle of the playfield and how to read it; games.toml describes the fields."""

    box: tuple[int, int, int, int]
    foreground: Foreground
    faint: Sequence[int] = ()
    scenery: Sequence[int] = ()
    solid: Sequence[int] = ()
    scenery_share: float = math.inf
    background_share: float = math.inf

    @property
    def textured(self) -> bool:
        """Whether anything but `foreground` has a say."""
        return self != Zone(self.box, self.foreground)

    @cached_property
    def _listed(self) -> Array:
        layers = np.full(256, _UNLISTED, np.uint8)
        for layer, colours in (FAINT, self.faint), (SCENERY, self.scenery), (OBJECT, self.solid):
            layers[list(colours)] = layer
        return layers

    def read(self, screen: Array, textured: bool) -> Array:
        """This zone's part of the screen as layers, or else as 0 and 1: uint8 `(1, h, w)` both."""
        screen = np.ascontiguousarray(screen)
        lit = self.foreground.apply(screen)
        if textured:
            shares = float(self.scenery_share), float(self.background_share)
            _assign_layers(lit.ravel(), screen.ravel(), self._listed, *shares)
        return lit


@kernel
def _assign_layers(
    lit: Array, colours: Array, listed: Array, scenery_share: float, background_share: float
) -> None:
    """Replace each 1 in `lit` by the layer of its colour."""
    shares = np.zeros(256)
    if min(scenery_share, background_share) <= 1:
        sample = colours[::11]  # enough to tell a wall's colour from a sprite's
        for colour in sample:
            shares[colour] += 1
        shares /= len(sample)
    layers = listed.copy()
    for colour in range(256):
        if listed[colour] == _UNLISTED:
            layers[colour] = SCENERY if shares[colour] >= scenery_share else OBJECT
            if shares[colour] >= background_share:
                layers[colour] = BACKGROUND
    for x in range(len(lit)):
        lit[x] *= layers[colours[x]]


@dataclass(frozen=True)
class Layers(Stage):
    """Palette indices to layers, `(1, H, W)` both; to 0 or 1 unless `textured`.

    The first zone is the whole playfield, and later zones replace their part of it.
    """

    zones: tuple[Zone, ...]
    textured: bool

    def apply(self, frame: Array) -> Array:
        layers = self.zones[0].read(frame, self.textured)
        for zone in self.zones[1:]:
            top, bottom, left, right = zone.box
            box = np.s_[:, top:bottom, left:right]
            layers[box] = zone.read(frame[box], self.textured)
        return layers

    def output_space(self, space: Space[Any]) -> Box:
        highest = OBJECT if self.textured else 1
        return FrameSpace(0, highest, image_shape(self, space.shape), np.uint8)


@dataclass(frozen=True)
class Hatch(Stage):
    """Layers to 0 or 1, `(1, H, W)` both: objects solid, scenery and faint in patterns."""

    def apply(self, frame: Array) -> Array:
        return (frame > _thresholds(frame.shape)).view(np.uint8)

    def output_space(self, space: Space[Any]) -> Box:
        return FrameSpace(0, 1, image_shape(self, space.shape), np.uint8)


@cache
def _thresholds(shape: tuple[int, ...]) -> Array:
    tile = np.array([[BACKGROUND, SCENERY], [SCENERY, FAINT]], np.uint8)
    _, rows, columns = np.indices(shape)
    thresholds: Array = tile[rows % 2, columns % 2]
    return thresholds
