"""Which frames the reference agent learns from, and which of their values get receptive fields."""

import math
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array, Env
from spikeenv._core.nested import children, leaves, part_at
from spikeenv._envs.single import GymEnvironment
from spikeenv._inspect.fit import fit_stages
from spikeenv._wrappers.emulator import atari_of, observations_are_wrapped
from spikeenv._wrappers.episodes import has_own_actions
from spikeenv._wrappers.stack import tuned_for
from spikeenv.preprocess import Rescale, Stage, Subsample
from spikeenv.preprocess._axes import Axes, ChannelsFirst
from spikeenv.temporal import FrameDifference
from spikeenv.training._settings import TRAINING_SEEDS

_LONGEST_SIDE = 42  # of a picture, whose every pixel has a synapse on every first neuron
_LARGEST_TABLE = 256  # floats with more axes than one, and more values than this, may be a picture


def is_plain_atari(env: Env) -> bool:
    """Whether `env` is an Atari game with the game's own observations and actions."""
    return atari_of(env) is not None and has_own_actions(env) and not observations_are_wrapped(env)


def atari_input(env: Env) -> dict[str, Any]:
    """The options that show an Atari screen and its motion; none for any other env."""
    is_screen = atari_of(env) and len(env.observation_space.shape or ()) > 1
    if not is_screen or observations_are_wrapped(env):
        return {}
    motion = FrameDifference(channels=("frame", "on", "off"))
    return {"preprocess": tuned_for(env), "temporal": motion}


def tuned_input(env: Env) -> dict[str, Any]:
    """The option that gives continuous values the stages of the env's row, if it has one."""
    has_row = _is_continuous(env.observation_space) and tuned_for(env) != "auto"
    return {"preprocess": tuned_for(env)} if has_row else {}


def default_preprocess(env: Env, need_unit: bool, progress: bool) -> Any:
    """A value for `preprocess`, which leaves continuous parts as they are.

    The network scales those as it learns: random play shows only a corner of their range. With
    `need_unit`, `fit_stages` scales all.
    """

    def chosen(space: Space[Any], fitted: Any) -> Any:
        if parts := children(space):
            return {key: chosen(parts[key], own) for key, own in fitted.items()}
        if _is_continuous(space) and not need_unit:
            return None
        return [*fitted, *_shrinking(space, fitted)]

    if _is_continuous(env.observation_space) and not need_unit:
        return None
    return chosen(env.observation_space, fit_stages(env, seed=TRAINING_SEEDS, progress=progress))


def _is_continuous(space: Space[Any]) -> bool:
    if not (isinstance(space, Box) and np.issubdtype(space.dtype, np.floating)):
        return False
    return 0 < math.prod(space.shape) <= (math.inf if len(space.shape) < 2 else _LARGEST_TABLE)


def _shrinking(space: Space[Any], fitted: list[Any]) -> list[Stage]:
    """The stage that a large picture needs after the `fitted` ones. A picture's end in Rescale."""
    if not (fitted and isinstance(fitted[-1], Rescale)):
        return []
    layout = fitted[0] if isinstance(fitted[0], Axes) else ChannelsFirst()
    sides = layout.output_space(space).shape[1:]
    scale = _LONGEST_SIDE / max(sides)
    return [Subsample([math.ceil(side * scale) for side in sides])] if scale < 1 else []


def through_fields(env: GymEnvironment, unscaled: Space[Any] | None = None) -> Array:
    """Marks a frame's values that are not declared within [0, 1].

    With the space that `default_preprocess` left `unscaled`, it marks its continuous parts too.
    """
    marks: Array = (env.frame_space.low < 0) | (env.frame_space.high > 1)
    for path, part in () if unscaled is None else leaves(unscaled):
        if _is_continuous(part):
            (part_at(env.split(marks), path) if path else marks)[...] = True
    return marks
