"""Turns the `preprocess` argument into stages bound to one env's observations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.blame import blame
from spikeenv._core.nested import Part, Path, children, leaves, unstacked
from spikeenv._core.spaces import (
    as_array,
    float_frames,
    is_binary,
    is_built_in,
    public_name,
    require_box,
)
from spikeenv._frames.atari.join import JoinScreens
from spikeenv._frames.misfits import FIX, misfit
from spikeenv._frames.parts import Parts, chosen_parts, parts_after, require_accepted
from spikeenv._frames.presets import PRESETS, Context, Recipe
from spikeenv.preprocess import Axes, Stage
from spikeenv.preprocess._adapters import AsFloat, CheckUnit, EachFrame, Function, bound_for_batches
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
        self._shape = self.space.shape
        self.joins_screens = any(isinstance(stage, JoinScreens) for stage in self.stages)
        self.is_built_in = all(map(_is_built_in, self.stages))
        self.parts: list[Part] = parts_after(self.stages) if children(context.space) else []
        self._reads_array = isinstance(self.input_space, Box) and not self.joins_screens

    def _bind(self, stages: Sequence[Stage]) -> list[Stage]:
        bound = []
        for stage in stages:
            if not _is_built_in(stage) and _is_integer_mask(self._space):
                bound += self._bind([AsFloat()])
            stage, self._space = bound_for_batches(stage, self._space)
            bound.append(stage)
        return bound

    def apply(self, readings: Any) -> Array:
        """New float32 frames `(B, ...)` from a list or Gymnasium's batch of what it reads.

        That is observations, or a `source`; pairs of those if it `joins_screens`.
        """
        frames = as_array(readings, self.input_space) if self._reads_array else readings
        for stage in self.stages:
            frames = stage.apply(frames)
        made = np.array(frames, np.float32, order="C")
        if made.shape[1:] != self._shape:  # the kernels go by the declared one
            raise ValueError(
                f"A preprocessed frame has shape {made.shape[1:]}, but {self._shape} is declared. "
                "Correct the env's observation_space, or the output_space of your stage."
            )
        return made

    def explained(self, error: Exception, readings: Any) -> Exception:
        """For an `error` from `apply`, that of the first reading at fault, with its cause."""
        each = unstacked(self.input_space, readings)
        for place, reading in enumerate(each):
            try:
                if len(each) > 1:
                    self.apply([reading])
                    continue
            except Exception as own:
                error = own
            if reason := not self.source and misfit(self.leaves(), reading, of_form_only=True):
                if self.is_built_in:
                    return blame(ValueError(f"{reason} {FIX}"), place)
                error.add_note(reason)
            return blame(error, place)
        return error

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
        frames = as_array([reading], self.input_space) if self._reads_array else [reading]
        yield self.source or "observation", reading[1] if self.joins_screens else frames[0]
        for stage in self.stages:
            if isinstance(stage, JoinScreens):
                yield from stage.trace(reading[1])
            frames = stage.apply(frames)
            yield _label(stage), frames[0]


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
    return is_built_in(stage) and not isinstance(stage, Function | EachFrame)


def _is_integer_mask(space: Space[Any]) -> bool:
    return isinstance(space, Box) and space.dtype != np.float32 and is_binary(space)


def _label(stage: object) -> str:
    """A stage's short name, for pictures."""
    if isinstance(stage, JoinScreens):
        return "Join"
    if isinstance(stage, Function):
        return repr(stage)
    return public_name(stage.stage if isinstance(stage, EachFrame) else stage)
