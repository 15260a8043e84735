"""Turns the `preprocess` argument into stages bound to one env's observations."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.spaces import (
    FrameSpace,
    float_frames,
    is_binary,
    is_built_in,
    output_of,
    public_name,
    require_box,
)
from spikeenv._frames.atari.join import JoinScreens
from spikeenv._frames.presets import PRESETS, Context, Recipe, Source
from spikeenv.encoders._arguments import one_of
from spikeenv.preprocess import Stage
from spikeenv.preprocess._adapters import AsFloat, CheckUnit, CheckWhole, Function
from spikeenv.temporal import TemporalStage


def checked_items(preprocess: object) -> tuple[Any, ...]:
    """`preprocess` as a flat tuple of preset names, stages and plain functions."""
    if preprocess is None:
        return ()
    if isinstance(preprocess, list | tuple):
        return tuple(item for part in preprocess for item in checked_items(part))
    if isinstance(preprocess, str):
        one_of("preprocess", preprocess, PRESETS)
    elif isinstance(preprocess, type):
        raise TypeError(f"preprocess got a class. Give an instance: {preprocess.__name__}(...).")
    elif isinstance(preprocess, TemporalStage):
        raise TypeError(f"{preprocess} keeps state over time. Give it as temporal=.")
    elif hasattr(preprocess, "encode") and callable(preprocess):
        raise TypeError(f"{preprocess} is an encoder. Give it as encoder=.")
    elif not callable(preprocess):
        raise TypeError(
            "preprocess must be a preset's name, a stage, a function, a list of these or None, "
            f"got {preprocess!r}."
        )
    return (preprocess,)


def _recipe(item: Any, context: Context) -> Recipe:
    if isinstance(item, str):
        return PRESETS[item].recipe(context)
    if isinstance(item, Stage):
        return Recipe(None, (*context.layout(), item))
    # A function is how users read spaces that are not arrays, so it gets those as they come.
    layout = context.layout() if isinstance(context.space, Box) else ()
    return Recipe(None, (*layout, Function(item)))


class Pipeline:
    """All preprocessing of one env: from its observation, or its emulator, to a float32 frame."""

    def __init__(
        self,
        items: Sequence[Any],
        context: Context,
        screen: tuple[int, int],
        accepted: Callable[[Box], bool],
    ) -> None:
        """`accepted` says whether what comes next would take frames of a space."""
        first = _recipe(items[0], context) if items else Recipe(None, context.layout())
        self.source = first.source
        self._space = context.space if first.source is None else _source_space(first.source, screen)
        self._stages = self._bind(first.stages)
        for item in items[1:]:
            self._stages += self._bind(_recipe(item, Context(self._space, laid_out=True)).stages)
        has_function = any(isinstance(stage, Function) for stage in self._stages)
        if has_function and not accepted(float_frames(require_box(self, self._space))):
            self._stages += self._bind([CheckUnit()])
        self.joins_screens = any(isinstance(stage, JoinScreens) for stage in self._stages)
        self.space = float_frames(require_box(self, self._space))
        self._shape = self.space.shape

    def _bind(self, stages: Sequence[Stage]) -> list[Stage]:
        bound = []
        for stage in stages:
            users_code = isinstance(stage, Function) or not is_built_in(stage)
            if users_code and _is_integer_mask(self._space):
                bound += self._bind([AsFloat()])
            bound.append(stage.bind(self._space))
            self._space = output_of(bound[-1], self._space)
            if not is_built_in(stage) and self._space.dtype.kind != "f":
                bound[-1] = CheckWhole(bound[-1])
        return bound

    def apply(self, reading: Any) -> Array:
        """A new frame from an observation or a `source`; from a pair if `joins_screens`."""
        for stage in self._stages:
            reading = stage.apply(reading)
        frame = np.array(reading, np.float32, order="C")
        if frame.shape != self._shape:  # the kernels go by the declared one
            raise ValueError(
                f"A preprocessed frame has shape {frame.shape}, but {self._shape} is declared. "
                "Correct the env's observation_space, or the output_space of your stage."
            )
        return frame

    def trace(self, reading: Any) -> Iterator[tuple[str, Array]]:
        """Each stage's label and output, from the source on. Before a join, the later screen's."""
        yield self.source or "observation", reading[1] if self.joins_screens else reading
        for stage in self._stages:
            if isinstance(stage, JoinScreens):
                yield from stage.trace(reading[1])
            reading = stage.apply(reading)
            yield _label(stage), reading


def _is_integer_mask(space: Space[Any]) -> bool:
    return isinstance(space, Box) and space.dtype != np.float32 and is_binary(space)


def _label(stage: object) -> str:
    """A stage's short name, for pictures."""
    if isinstance(stage, JoinScreens):
        return "Join"
    if isinstance(stage, Function):
        return repr(stage)
    return public_name(stage.stage if isinstance(stage, CheckWhole) else stage)


def _source_space(source: Source, screen: tuple[int, int]) -> Space[Any]:
    shape = (128,) if source == "ram" else (3 if source == "rgb" else 1, *screen)
    return FrameSpace(0, 255, shape, np.uint8)
