"""The state of a whole stack of wrappers, as plain data and arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from spikeenv._core.aliases import Info
from spikeenv._wrappers.base import find_wrapper
from spikeenv._wrappers.episodes import Episodes
from spikeenv._wrappers.journal import Journal
from spikeenv._wrappers.observe import ObserveFrames


def save_stack(env: ObserveFrames) -> Info:
    """Everything needed to go on from here."""
    return {
        "frames": env.state(),
        "journal": find_wrapper(env, Journal).state(),
        "episodes": find_wrapper(env, Episodes).state(),
        "action_space": random_states(env.action_space),
    }


def restore_stack(env: ObserveFrames, state: Info) -> Info:
    """Go back to a saved `state`, and give the info of the observation at which it was taken."""
    env.require_reset()
    observation, info = find_wrapper(env, Journal).restore(state["journal"])
    find_wrapper(env, Episodes).restore(state["episodes"], (observation, info))
    env.restore(state["frames"], observation)
    set_random_states(env.action_space, state["action_space"])
    return {**info, **env.latest()}


def _generators(space: Space[Any]) -> Iterator[np.random.Generator]:
    yield space.np_random
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space.spaces:
            yield from _generators(part)


def random_states(space: Space[Any]) -> list[Any]:
    """The state that decides what `space.sample()` gives next."""
    return [generator.bit_generator.state for generator in _generators(space)]


def set_random_states(space: Space[Any], states: list[Any]) -> None:
    """Go back to `random_states`."""
    for generator, state in zip(_generators(space), states, strict=True):
        generator.bit_generator.state = state
