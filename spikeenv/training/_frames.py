"""Which frames the reference agent learns from, and which of their values get receptive fields."""

import math
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array, Env
from spikeenv._core.nested import Path, children, part_at
from spikeenv._envs.single import GymEnvironment
from spikeenv._inspect.fit import fit_stages
from spikeenv.preprocess import Rescale, Stage, Subsample
from spikeenv.preprocess._axes import Axes, ChannelsFirst
from spikeenv.training._settings import TRAINING_SEEDS

_LONGEST_SIDE = 42  # of a picture, whose every pixel has a synapse on every first neuron
_LARGEST_TABLE = 256  # floats with more axes than one, and more values than this, may be a picture


def default_preprocess(env: Env, need_unit: bool, progress: bool) -> tuple[Any, list[Path]]:
    """A value for `preprocess`, and the parts that it leaves as they are.

    Those are the continuous ones, which the network scales as it learns: random play shows only a
    corner of their range. With `need_unit` there are none, and `fit_stages` scales all.
    """
    unscaled: list[Path] = []

    def chosen(space: Space[Any], fitted: Any, path: Path) -> Any:
        if parts := children(space):
            return {key: chosen(parts[key], own, (*path, key)) for key, own in fitted.items()}
        if _is_continuous(space) and not need_unit:
            unscaled.append(path)
            return None
        return [*fitted, *_shrinking(space, fitted)]

    space = env.observation_space
    if _is_continuous(space) and not need_unit:
        return None, [()]
    fitted = fit_stages(env, seed=TRAINING_SEEDS, progress=progress)
    return chosen(space, fitted, ()), unscaled


def _is_continuous(space: Space[Any]) -> bool:
    if not (isinstance(space, Box) and np.issubdtype(space.dtype, np.floating)):
        return False
    return len(space.shape) < 2 or math.prod(space.shape) <= _LARGEST_TABLE


def _shrinking(space: Space[Any], fitted: list[Any]) -> list[Stage]:
    """The stage that a large picture needs after the `fitted` ones. A picture's end in Rescale."""
    if not (fitted and isinstance(fitted[-1], Rescale)):
        return []
    layout = fitted[0] if isinstance(fitted[0], Axes) else ChannelsFirst()
    sides = layout.output_space(space).shape[1:]
    scale = _LONGEST_SIDE / max(sides)
    return [Subsample([math.ceil(side * scale) for side in sides])] if scale < 1 else []


def through_fields(env: GymEnvironment, unscaled: list[Path]) -> Array:
    """Marks a frame's values in the `unscaled` parts, and those not declared within [0, 1]."""
    space = env.frame_space
    marks: Array = (space.low < 0) | (space.high > 1)
    for path in unscaled:
        (part_at(env.split(marks), path) if path else marks)[...] = True
    return marks
