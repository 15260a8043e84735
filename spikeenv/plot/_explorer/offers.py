"""What the explorer's menus hold, and which of it can work."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import gymnasium
from gymnasium.spaces import Box

from spikeenv import temporal
from spikeenv._core.spaces import within_unit
from spikeenv._spikes.by_name import ENCODERS_BY_NAME
from spikeenv.encoders import Encoder, RegularEncoder
from spikeenv.plot._clip import Clip
from spikeenv.plot._explorer.sources import FIT, OWN, Source
from spikeenv.temporal._chain import BoundChain

NONE = "none"
_MOST_EVENTS = 5
_VECTOR_GAMES = ("CartPole-v1", "MountainCar-v0", "Acrobot-v1", "Pendulum-v1")


def games(given: str) -> list[str]:
    """The ids that need nothing more installed, and the `given` one."""
    atari = sorted(name for name in gymnasium.registry if name.startswith("ALE/"))
    return list(dict.fromkeys([*_VECTOR_GAMES, *atari, given]))


def short_name(encoder: Encoder) -> str:
    return type(encoder).__name__.removesuffix("Encoder") or "Encoder"


def encoders_by_name(*given: Encoder) -> dict[str, Encoder]:
    """The built-in encoders, and then the `given` ones."""
    built_in = {name: kind(50) for name, kind in ENCODERS_BY_NAME.items()}
    return built_in | {short_name(encoder): encoder for encoder in given}


def stages_by_name(source: Source, encoders: Iterable[Encoder]) -> dict[str, Any]:
    """No temporal stage, the source's own, and the built-in ones.

    The change codes count no more events than the `encoders` have room for.
    """
    if source.hides_input:
        return {NONE: None}
    room = source.options.get("max_prob", 1) * min(
        one.steps * (one.max_prob if isinstance(one, RegularEncoder) else 1) for one in encoders
    )
    events = min(max(int(room), 1), _MOST_EVENTS)
    built_in = (
        temporal.DeltaHistory(1),
        temporal.FrameDifference(),
        temporal.Trail(),
        temporal.FrameStack(4),
        temporal.FramePool(2),
        temporal.EventCamera(max_events=events),
        temporal.StepForward(0.05, max_events=events),
        temporal.SigmaDelta(events),
    )
    own = {OWN: source.temporal} if source.temporal else {}
    return {NONE: None, **own, **{type(stage).__name__: stage for stage in built_in}}


def first_choice(source: Source, encoders: Iterable[Encoder]) -> str:
    """Its own preprocessing or the default, unless only fitted stages would suit the encoders."""
    choice = source.choices[0]
    if FIT not in source.choices or source.encoder or all(one.any_range for one in encoders):
        return choice
    with source.env_with(choice, temporal=source.temporal) as env:
        return choice if within_unit(env.frame_space) else FIT


def stages_for(clip: Clip, stages: Mapping[str, Any]) -> list[str]:
    """The names of the temporal stages that take the clip's preprocessed frames."""
    names = []
    for name, stage in stages.items():
        if stage is clip.temporal:
            names.append(name)
        elif not isinstance(stage, dict):  # other preprocessing has other parts
            with suppress(ValueError):
                BoundChain(stage, clip.preprocessed.space)
                names.append(name)
    return names


def encoders_for(space: Box, encoders: Mapping[str, Encoder | None]) -> list[str]:
    """The names of the encoders that take frames from `space`."""
    is_unit = within_unit(space)
    return [name for name, one in encoders.items() if is_unit or one is None or one.any_range]
