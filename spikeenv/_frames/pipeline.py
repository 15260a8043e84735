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
from spikeenv._frames.presets import PRESETS, Context, Recipe, Source
from spikeenv.encoders._arguments import one_of
from spikeenv.encoders._jit import kernel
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
        self.joins_screens = first.before_join is not None
        self._space = context.space if first.source is None else _source_space(first.source, screen)
        self._before_join = self._bind(first.before_join or ())
        self._stages = self._bind(first.stages)
        for item in items[1:]:
            self._stages += self._bind(_recipe(item, Context(self._space, laid_out=True)).stages)
        has_function = any(isinstance(stage, Function) for stage in self._stages)
        if has_function and not accepted(float_frames(require_box(self, self._space))):
            self._stages += self._bind([CheckUnit()])
        self._shortcut = first.shortcut
        self.gives_mask = self.joins_screens and not self._stages and _is_integer_mask(self._space)
        self._ends_fresh = bool(self._stages) and _gives_fresh_floats(self._stages[-1])
        self.space = float_frames(require_box(self, self._space))

    def _bind(self, stages: Sequence[Stage]) -> list[Stage]:
        bound = []
        for stage in stages:
            users_code = isinstance(stage, Function) or not is_built_in(stage)
            if users_code and _is_integer_mask(self._space):
                bound += self._bind([AsFloat()])
            bound.append(stage._bound_to(self._space))
            self._space = output_of(bound[-1], self._space)
            if not is_built_in(stage) and self._space.dtype.kind != "f":
                bound[-1] = CheckWhole(bound[-1])
        return bound

    def __call__(self, reading: Any) -> Array:
        """A fresh frame from an observation or a `source`; from a pair if `joins_screens`."""
        if self.joins_screens:
            reading = self._joined(*reading)
        for stage in self._stages:
            reading = stage.apply(reading)
        if self._ends_fresh:
            return reading  # type: ignore[no-any-return]
        return _fresh_float32(np.asarray(reading))

    def mask(self, screens: tuple[Array, Array]) -> Array:
        """Where `gives_mask` holds, the same frame as bools."""
        return self._shortcut(*screens) if self._shortcut else self._joined(*screens).view(bool)

    def _joined(self, earlier: Array, later: Array) -> Array:
        if self._shortcut:
            return self._shortcut(earlier, later).view(np.uint8)
        for stage in self._before_join:
            earlier, later = stage.apply(earlier), stage.apply(later)
        joined: Array = np.maximum(earlier, later)
        return joined

    def trace(self, reading: Any) -> Iterator[tuple[str, Array]]:
        """Each stage's label and output, from the source on. Before a join, the later screen's."""
        if self.joins_screens:
            earlier, reading = reading
        yield self.source or "observation", reading
        for stage in self._before_join:
            earlier, reading = stage.apply(earlier), stage.apply(reading)
            yield label(stage), reading
        if self.joins_screens:
            reading = np.maximum(earlier, reading)
            yield "Join", reading
        for stage in self._stages:
            reading = stage.apply(reading)
            yield label(stage), reading


def _gives_fresh_floats(stage: Stage) -> bool:
    return is_built_in(stage) and stage._fresh_floats  # a user's subclass may not


def _is_integer_mask(space: Space[Any]) -> bool:
    return isinstance(space, Box) and space.dtype != np.float32 and is_binary(space)


def _fresh_float32(frame: Array) -> Array:
    if frame.ndim == len(frame) == 3 and frame.strides[::2] == (1, 3) and frame.dtype == np.uint8:
        return _planes(np.ascontiguousarray(frame.transpose(1, 2, 0)))
    return frame.astype(np.float32, order="C")


@kernel
def _planes(pixels: Array) -> Array:
    """Interleaved RGB bytes as float32 `(3, H, W)`, several times faster than NumPy."""
    planes = np.empty((3, *pixels.shape[:2]), np.float32)
    # Sorted as bytes first: LLVM makes slow code of sorting and converting in one loop.
    red, green, blue = line = np.empty((3, pixels.shape[1]), np.uint8)
    for y in range(len(pixels)):
        rgb = pixels[y].ravel()
        for x in range(len(red)):
            red[x], green[x], blue[x] = rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2]
        for channel in range(3):
            source, target = line[channel], planes[channel, y]
            for x in range(len(red)):
                target[x] = source[x]
    return planes


def label(stage: object) -> str:
    """A stage's short name, for pictures."""
    if isinstance(stage, Function):
        return repr(stage)
    return public_name(stage.stage if isinstance(stage, CheckWhole) else stage)


def _source_space(source: Source, screen: tuple[int, int]) -> Space[Any]:
    shape = (128,) if source == "ram" else (3 if source == "rgb" else 1, *screen)
    return FrameSpace(0, 255, shape, np.uint8)
