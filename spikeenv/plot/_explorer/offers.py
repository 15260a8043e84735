"""What the explorer's menus hold, and which of it can work."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.spaces import Box

from spikeenv._core.spaces import within_unit
from spikeenv._spikes.by_name import ENCODERS_BY_NAME
from spikeenv.encoders import Encoder, RegularEncoder
from spikeenv.plot._explorer.clip import space_after
from spikeenv.plot._explorer.sources import OWN, Source
from spikeenv.temporal import (
    DeltaHistory,
    EventCamera,
    FrameDifference,
    FramePool,
    FrameStack,
    SigmaDelta,
    StepForward,
    Trail,
)

NONE = "none"
_MOST_EVENTS = 5
_VECTOR_GAMES = ("CartPole-v1", "MountainCar-v0", "Acrobot-v1", "Pendulum-v1")


def games(given: str) -> list[str]:
    """The ids that need nothing more installed, and the `given` one."""
    atari = sorted(name for name in gymnasium.registry if name.startswith("ALE/"))
    return list(dict.fromkeys([*_VECTOR_GAMES, *atari, given]))


def short_name(encoder: Encoder) -> str:
    return type(encoder).__name__.removesuffix("Encoder") or "Encoder"


def encoders_by_name(given: Sequence[Encoder]) -> dict[str, Encoder]:
    """The built-in encoders on the window of the last `given` one, and then the given ones."""
    window = given[-1].time, given[-1].dt
    built_in = {}
    for name, kind in ENCODERS_BY_NAME.items():
        try:
            built_in[name] = kind(*window)
        except ValueError:  # as for Phase, whose default needs eight steps
            built_in[name] = kind(50)
    return built_in | {short_name(encoder): encoder for encoder in given}


def stages_by_name(source: Source, encoders: Iterable[Encoder]) -> dict[str, Any]:
    """No temporal stage, the source's own, and the built-in ones.

    The change codes count no more events than the `encoders` have room for.
    """
    room = source.max_prob * min(
        one.steps * (one.max_prob if isinstance(one, RegularEncoder) else 1) for one in encoders
    )
    events = min(max(int(room), 1), _MOST_EVENTS)
    built_in = (
        DeltaHistory(1),
        FrameDifference(),
        Trail(),
        FrameStack(4),
        FramePool(2),
        EventCamera(max_events=events),
        StepForward(0.05, max_events=events),
        SigmaDelta(events),
    )
    own = {OWN: source.temporal} if source.temporal else {}
    return {NONE: None, **own, **{type(stage).__name__: stage for stage in built_in}}


def first_choice(source: Source, encoders: Iterable[Encoder]) -> str:
    """The first preprocessing whose frames the encoders take, or else the very first."""
    takes_any, choices = all(encoder.any_range for encoder in encoders), source.choices()
    for name, space in choices.items():
        if takes_any or space is None:
            return name
        if within_unit(space_after(source.temporal, space) if name == OWN else space):
            return name
    return next(iter(choices))


def stages_for(space: Box, stages: Mapping[str, Any]) -> list[str]:
    """The names of the temporal stages that take frames from `space`."""
    names = []
    for name, stage in stages.items():
        try:
            space_after(stage, space)
        except ValueError:
            continue
        names.append(name)
    return names


def encoders_for(space: Box, encoders: Mapping[str, Encoder | None]) -> list[str]:
    """The names of the encoders that take frames from `space`."""
    is_unit = within_unit(space)
    return [name for name, one in encoders.items() if is_unit or one is None or one.any_range]
