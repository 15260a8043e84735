"""The named preprocessing recipes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from gymnasium import Space, spaces
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.nested import exactly_equal
from spikeenv._core.spaces import (
    FrameSpace,
    bounds_of,
    is_binary,
    levels_of,
    require_box,
)
from spikeenv._frames.atari.games import binary_stages
from spikeenv._frames.atari.join import JoinScreens, join_of
from spikeenv.preprocess import Axes, Binarize, Crop, Grayscale, Rescale, Stage, Subsample
from spikeenv.preprocess._axes import ChannelsFirst
from spikeenv.preprocess._flatten import Flatten
from spikeenv.preprocess._value_map import ValueMap

Source: TypeAlias = Literal["palette", "gray", "rgb", "ram"]

# CartPole declares bounds that are infinite, or twice as wide as an episode can visit.
_CARTPOLE_BOUNDS = (4.8, np.inf, 0.41887903, np.inf)
_CARTPOLE_RANGES = np.array([2.4, 2.0, 0.21, 2.0])


@dataclass(frozen=True)
class Context:
    """What a preset may go by: its input, and the task if that input is the task's own."""

    space: Space[Any]
    game: str | None = None  # the ROM's name, if the emulator can be read
    task: str | None = None  # the name of a classic-control task, or "minatar"
    laid_out: bool = False  # whether earlier stages have made the input (L,) or (C, H, W)
    screen: tuple[int, int] = (0, 0)  # the emulator's height and width

    def equals(self, other: "Context") -> bool:
        """As `==`, but for spaces whose bounds are merely close."""
        return self == other and exactly_equal(self.space, other.space)

    def space_of(self, source: Source | None) -> Space[Any]:
        """The space of what is read of the emulator, or with None of the input itself."""
        if source is None:
            return self.space
        shape = (128,) if source == "ram" else (3 if source == "rgb" else 1, *self.screen)
        return FrameSpace(0, 255, shape, np.uint8)

    def layout(self) -> tuple[Stage, ...]:
        """The stages that make the input an `(L,)` or `(C, H, W)` array, values untouched."""
        if self.laid_out:
            return ()
        if self.space.shape is None:
            return (Flatten.of(self.space, one_hot=False),)
        if isinstance(self.space, Box) and len(self.space.shape) == 1:
            return ()
        # Its Seaquest is 10x10x10, so the shape alone leaves the axes in doubt.
        return (Axes("HWC") if self.task == "minatar" else ChannelsFirst(),)


@dataclass(frozen=True)
class Recipe:
    """Stages, and what they read of the emulator if they are the first."""

    source: Source | None
    stages: tuple[Stage, ...]


@dataclass(frozen=True)
class Preset:
    """A named recipe."""

    summary: str
    recipe: Callable[[Context], Recipe]


@dataclass(frozen=True)
class Centre(Stage):
    """Bytes to [-1, 1) as (x - 128) / 128."""

    def apply(self, frame: Array) -> Array:
        centred: Array = frame.astype(np.float32, order="C")
        centred -= 128
        centred /= 128
        return centred

    def output_space(self, space: Space[Any]) -> Box:
        box = require_box(self, space)
        levels = levels_of(box)
        if box.dtype != np.uint8 or levels is None:
            raise ValueError(f"The presets 'rgb80' and 'ram' need bytes, but the input is {space}.")
        levels = self.apply(levels)
        return FrameSpace(levels[0], levels[-1], box.shape, levels=levels)

    def value_map(self, space: Space[Any]) -> ValueMap:
        return ValueMap(scale=128, offset=128)


def _on_screen(context: Context, source: Source, *stages: Stage) -> Recipe:
    """`stages` on the emulator's `source`, or else on the observation as an image."""
    return Recipe(source, stages) if context.game else Recipe(None, (*context.layout(), *stages))


def _auto(context: Context) -> Recipe:
    space = context.space
    if context.game and space.shape is not None and len(space.shape) > 1:
        return _binary(context)
    if context.task == "cartpole" and _has_cartpoles_bounds(space):  # a subclass may have its own
        return Recipe(None, (Rescale(-_CARTPOLE_RANGES, _CARTPOLE_RANGES),))
    if isinstance(space, Box | spaces.MultiBinary):
        stages = context.layout()
    else:
        stages = (Flatten.of(space, one_hot=True),)
    box = stages[0].output_space(space) if stages else require_box(context, space)
    low, high = bounds_of(box)
    if is_binary(box) or not np.isfinite(high - low).any():
        return Recipe(None, stages)
    return Recipe(None, (*stages, Rescale()))


def _has_cartpoles_bounds(space: Space[Any]) -> bool:
    if not isinstance(space, Box) or space.shape != (4,):
        return False
    low, high = bounds_of(space)
    return np.allclose(-low, _CARTPOLE_BOUNDS) and np.allclose(high, _CARTPOLE_BOUNDS)


def _binary(context: Context) -> Recipe:
    if context.game:
        return Recipe("palette", (join_of(binary_stages(context.game)),))
    return Recipe(None, (*context.layout(), *binary_stages(None)))


def _bindsnet(context: Context) -> Recipe:
    recipes = {
        "breakout": (Crop(34, 194), Grayscale(), Subsample((80, 80), "bilinear")),
        "space_invaders": (Grayscale(), Subsample((110, 84), "bilinear"), Crop(26, 104)),
    }
    if context.game not in recipes:
        raise ValueError(
            "preprocess='bindsnet' is defined only on the unwrapped screens of Breakout and "
            "SpaceInvaders. Use 'binary', which covers every game."
        )
    return Recipe("rgb", (*recipes[context.game], Binarize(0)))


def _gray84(context: Context) -> Recipe:
    stages = (Subsample((84, 84), "area"), Rescale())
    if context.game:
        return Recipe("gray", (JoinScreens(), *stages))
    return Recipe(None, (*context.layout(), Grayscale(), *stages))


_PLAYFIELD_84 = (Subsample((110, 84), "bilinear"), Crop(18, 102))


def _crop84(context: Context) -> Recipe:
    return _on_screen(context, "rgb", Grayscale("rec709"), *_PLAYFIELD_84, Rescale())


def _crop42(context: Context) -> Recipe:
    shrink = Subsample((42, 42), "bilinear")
    return _on_screen(context, "rgb", Grayscale("mean"), *_PLAYFIELD_84, shrink, Rescale())


def _rgb80(context: Context) -> Recipe:
    space = context.space_of("rgb" if context.game else None)
    for stage in () if context.game else context.layout():
        space = stage.output_space(space)
    shape = space.shape or ()
    if len(shape) != 3 or shape[0] != 3 or shape[1] < 160:
        raise ValueError(
            f"preprocess='rgb80' needs a colour image of at least 160 rows, got {shape}. "
            "Use Subsample((80, 80)) and Rescale()."
        )
    top = (shape[1] - 160) // 2
    return _on_screen(context, "rgb", Crop(top, top + 160), Subsample(80, "stride"), Centre())


def _ram(context: Context) -> Recipe:
    if not context.game and context.space.shape != (128,):
        raise ValueError(
            "preprocess='ram' needs an Atari game whose observations are not wrapped. Use 'auto'."
        )
    return _on_screen(context, "ram", Centre())


PRESETS = {
    "auto": Preset(
        "'binary' for Atari screens; other observations to [0, 1] by their space", _auto
    ),
    "binary": Preset("1x80x80, 0 or 1: the playfield's foreground, chosen per game", _binary),
    "bindsnet": Preset("0 or 1: BindsNET's frames for Breakout and SpaceInvaders", _bindsnet),
    "gray84": Preset("1x84x84 in [0, 1]: the DQN recipe", _gray84),
    "crop84": Preset("1x84x84 in [0, 1]: Rec. 709 luma, cropped", _crop84),
    "crop42": Preset("1x42x42 in [0, 1]: mean of the channels, cropped", _crop42),
    "rgb80": Preset("3x80x80 in [-1, 1): the middle 160 rows in colour", _rgb80),
    "ram": Preset("128 in [-1, 1): the console's RAM", _ram),
}
