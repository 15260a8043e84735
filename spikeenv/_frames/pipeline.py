"""Turns the `preprocess` argument into stages bound to one env's observations."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.nested import Part, Path, children, leaves, rows_of
from spikeenv._core.spaces import (
    as_declared,
    float_frames,
    is_binary,
    is_built_in,
    output_of,
    public_name,
    require_box,
)
from spikeenv._frames.atari.join import JoinScreens
from spikeenv._frames.floats import float32_maker
from spikeenv._frames.misfits import MEND, misfit
from spikeenv._frames.parts import Parts, chosen_parts, parts_after, require_accepted
from spikeenv._frames.presets import PRESETS, Context, Recipe
from spikeenv.preprocess import Axes, Stage
from spikeenv.preprocess._adapters import AsFloat, CheckUnit, CheckWhole, Function
from spikeenv.preprocess._flatten import Flatten


class Pipeline:
    """All preprocessing of one env: from its observation, or its emulator, to a float32 frame.

    Attributes:
        source: What it reads of the emulator, or None for the observation.
        input_space, space: Those of what it reads, and of its frames.
        parts: Where each part of a Dict or Tuple lies in the frame; empty if they are mixed.
    """

    def __init__(
        self, items: Sequence[Any], context: Context, accepted: Callable[[Box], bool]
    ) -> None:
        """`accepted` says whether what comes next would take frames of a space."""
        self.context = context
        for_parts = accepted if len(items) == 1 else lambda _: True
        first = _recipe(items[0], context, for_parts) if items else Recipe(None, context.layout())
        self.source = first.source
        self.input_space = self._space = context.space_of(first.source)
        self.stages = self._bind(first.stages)
        for item in items[1:]:
            later = Context(self._space, laid_out=True)
            self.stages += self._bind(_recipe(item, later, accepted).stages)
        has_function = any(isinstance(stage, Function) for stage in self.stages)
        if has_function and not accepted(float_frames(require_box(self, self._space))):
            self.stages += self._bind([CheckUnit()])
        self.space = float_frames(require_box(self, self._space))
        self.joins_screens = any(isinstance(stage, JoinScreens) for stage in self.stages)
        self.is_built_in = all(map(_is_built_in, self.stages))
        self.parts: list[Part] = parts_after(self.stages) if children(context.space) else []
        self._shape, self._as_float32 = (
            self.space.shape,
            float32_maker(require_box(self, self._space)),
        )
        self._reads_array = self.source is None and isinstance(context.space, Box)

    def _bind(self, stages: Sequence[Stage]) -> list[Stage]:
        bound = []
        for stage in stages:
            if not _is_built_in(stage) and _is_integer_mask(self._space):
                bound += self._bind([AsFloat()])
            bound.append(stage.bind(self._space))
            self._space = output_of(bound[-1], self._space)
            if not is_built_in(stage) and self._space.dtype.kind != "f":
                bound[-1] = CheckWhole(bound[-1])
        return bound

    def apply(self, reading: Any) -> Array:
        """A new frame from an observation or a `source`; from a pair if `joins_screens`."""
        try:
            frame = reading
            if self._reads_array and type(frame) is not np.ndarray:
                frame = as_declared(frame, self.input_space)
            for stage in self.stages:
                frame = stage.apply(frame)
            made = self._as_float32(frame)
            if made.shape != self._shape:
                raise _undeclared(made.shape, self._shape)
            return made
        except Exception as error:
            if reason := self.source is None and misfit(self.leaves(), reading, of_form_only=True):
                if self.is_built_in:
                    raise ValueError(f"{reason} {MEND}") from error
                error.add_note(reason)
            raise

    def apply_to_batch(self, readings: Any, count: int, numbers: Iterable[int] = ()) -> Array:
        """New frames `(count, ...)` from Gymnasium's batch of that many observations.

        An error names the row, by its entry in `numbers`.
        """
        try:
            frames = readings
            if self._reads_array and type(frames) is not np.ndarray:
                frames = as_declared(frames, self.input_space)
            for stage in self.stages:
                frames = stage._apply_to_batch(frames, count)
            made = np.array(frames, np.float32, order="C")
            if made.shape != (count, *self._shape):
                raise _undeclared(made.shape[1:], self._shape)
            return made
        except Exception:
            for row, number in enumerate(numbers):
                try:
                    self.apply(rows_of(self.input_space, readings, row))
                except Exception as error:
                    error.add_note(f"Raised by row {number} of the batch.")
                    raise error from error.__cause__
            raise

    def branches(self, path: Path = ()) -> Iterator[tuple[Path, "Pipeline"]]:
        """The pipeline of each part that `preprocess={...}` lists; else just this one."""
        if self.stages and isinstance(self.stages[0], Parts):
            for key, pipeline in self.stages[0].pipelines.items():
                yield from pipeline.branches((*path, key))
        else:
            yield path, self

    def leaves(self) -> Iterator[tuple[Path, Space[Any]]]:
        """The innermost parts of the observation that are read."""
        for path, branch in self.branches():
            first = branch.stages[0] if branch.stages else None
            own = first.kept if isinstance(first, Flatten) else leaves(branch.input_space)
            yield from (((*path, *rest), leaf) for rest, leaf in own)

    def trace(self, reading: Any) -> Iterator[tuple[str, Array]]:
        """Each stage's label and output, from the source on. Before a join, the later screen's."""
        reading = np.asarray(reading) if self._reads_array else reading
        yield self.source or "observation", reading[1] if self.joins_screens else reading
        for stage in self.stages:
            if isinstance(stage, JoinScreens):
                yield from stage.trace(reading[1])
            reading = stage.apply(reading)
            yield _label(stage), reading


def _undeclared(shape: tuple[int, ...], declared: tuple[int, ...]) -> ValueError:
    """The kernels go by the declared shape, so a frame of another must not reach them."""
    return ValueError(
        f"A preprocessed frame has shape {shape}, but {declared} is declared. Correct the env's "
        "observation_space, or the output_space of your stage."
    )


def _recipe(item: Any, context: Context, accepted: Callable[[Box], bool]) -> Recipe:
    if isinstance(item, str):
        if item == "tuned":
            raise ValueError(
                "'tuned' reads an env's whole observation. Put it first, or use 'auto'."
            )
        return PRESETS[item].recipe(context)
    if isinstance(item, Mapping):
        pipelines = {}
        for key, (items, part) in chosen_parts(item, context).items():
            try:
                pipelines[key] = Pipeline(items, part, accepted)
            except ValueError as error:
                raise ValueError(f"In preprocess[{key!r}]: {error}") from error
            require_accepted(key, pipelines[key].space, accepted)
        return Recipe(None, (Parts(pipelines),))
    if isinstance(item, Axes):
        if context.laid_out:
            raise ValueError(f"{item} states the observation's own axes. Put it first in its list.")
        return Recipe(None, (item,))
    if isinstance(item, Stage):
        return Recipe(None, (*context.layout(), item))
    # A function is how users read spaces that are not arrays, so it gets those as they come.
    layout = context.layout() if isinstance(context.space, Box) else ()
    return Recipe(None, (*layout, Function(item)))


def _is_built_in(stage: Stage) -> bool:
    """Whether none of a user's code runs in it."""
    if isinstance(stage, Parts):
        return all(pipeline.is_built_in for pipeline in stage.pipelines.values())
    return is_built_in(stage) and not isinstance(stage, Function | CheckWhole)


def _is_integer_mask(space: Space[Any]) -> bool:
    return isinstance(space, Box) and space.dtype != np.float32 and is_binary(space)


def _label(stage: object) -> str:
    """A stage's short name, for pictures."""
    if isinstance(stage, JoinScreens):
        return "Join"
    if isinstance(stage, Function):
        return repr(stage)
    return public_name(stage.stage if isinstance(stage, CheckWhole) else stage)
