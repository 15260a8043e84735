"""The `temporal` argument: a list of temporal stages, stateless stages and functions."""

from dataclasses import dataclass, field
from typing import Any

from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import is_list
from spikeenv._core.config_lists import from_omegaconf
from spikeenv._core.spaces import output_of, within_unit
from spikeenv.temporal._stage import TemporalStage, kept_output
from spikeenv.temporal._stateless import CheckUnit, EachFrame


@dataclass(frozen=True)
class Chain(TemporalStage):
    """Each stage's output is the next one's input. With a stateless one, it runs only once bound.

    Attributes:
        need_unit: Whether what comes after the chain needs frames in [0, 1].
    """

    stages: tuple[Any, ...]
    need_unit: bool = field(default=False, repr=False)

    def bind(self, space: Box) -> "Chain":
        """This chain for frames from `space`, made of temporal stages alone.

        A function declares no range. If what follows needs [0, 1], that is checked frame by frame.
        """
        bound: list[TemporalStage] = []
        has_function = False
        for item in self.stages:
            stage = item if isinstance(item, TemporalStage) else EachFrame.of(item, space)
            if has_function and not _accepts(stage, space):
                bound.append(CheckUnit())
                space = output_of(bound[-1], space)
            has_function |= isinstance(stage, EachFrame) and stage.is_function
            bound.append(stage)
            space = output_of(stage, space)
        if has_function and self.need_unit and not within_unit(space):
            bound.append(CheckUnit())
        return Chain(tuple(bound))

    def start(self, frame: Array) -> tuple[Array, Any]:
        states = []
        for stage in self.stages:
            frame, state = stage.start(frame)
            frame = kept_output(stage, frame)
            states.append(state)
        return frame, states

    def step(self, frame: Array, state: Any) -> tuple[Array, Any]:
        states = []
        for stage, own in zip(self.stages, state, strict=True):
            frame, own = stage.step(frame, own)
            frame = kept_output(stage, frame)
            states.append(own)
        return frame, states

    def output_space(self, space: Box) -> Box:
        for stage in self.bind(space).stages:
            space = output_of(stage, space)
        return space


def _accepts(stage: TemporalStage, space: Box) -> bool:
    try:
        output_of(stage, space)
    except ValueError:
        return False
    return True


def as_temporal(temporal: object) -> TemporalStage | None:
    """The `temporal` argument as one stage, or None."""
    temporal = from_omegaconf(temporal)
    if temporal is None or isinstance(temporal, TemporalStage):
        return temporal
    items = _checked_items(temporal)
    if len(items) == 1 and isinstance(items[0], TemporalStage):
        return items[0]
    return Chain(items) if items else None


def _checked_items(given: object) -> tuple[Any, ...]:
    given = from_omegaconf(given)
    if given is None:
        return ()
    if is_list(given):
        return tuple(item for part in given for item in _checked_items(part))
    if hasattr(given, "encode") and callable(given):
        raise TypeError(f"{given} is an encoder. Give it as encoder=.")
    if isinstance(given, type) or not callable(given):
        mend = " A preset goes in preprocess=." if isinstance(given, str) else ""
        raise TypeError(
            "temporal must be an instance of a TemporalStage, such as FrameStack(4), or a list of "
            f"them, of stateless stages and of functions, got {given!r}.{mend}"
        )
    return (given,)
