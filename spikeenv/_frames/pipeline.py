"""Turns the `preprocess` argument into stages bound to one env's observations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.blame import blame
from spikeenv._core.nested import Part, Path, children, leaves, unstacked
from spikeenv._core.spaces import (
    FrameSpace,
    as_array,
    float_frames,
    is_binary,
    is_built_in,
    require_box,
    value_range,
    within_unit,
)
from spikeenv._frames.atari.join import JoinScreens
from spikeenv._frames.misfits import FIX, misfit
from spikeenv._frames.parts import Parts, chosen_parts, parts_after
from spikeenv._frames.presets import PRESETS, Context, Recipe
from spikeenv.preprocess import Axes, Stage
from spikeenv.preprocess._adapters import AsFloat, CheckUnit, EachFrame, Function, bound_for_batches
from spikeenv.preprocess._flatten import Flatten
from spikeenv.preprocess._value_map import Traced, traced

# Whether what comes next would take frames of a space, from the part that the other arguments name.
Accepts: TypeAlias = Callable[..., bool]


class Pipeline:
    """All preprocessing of one env: from its observation, or its emulator, to a float32 frame.

    Attributes:
        source: What it reads of the emulator, or None for the observation.
        input_space, space: Those of what it reads, and of its frames.
        stages, spaces: The bound stages, and the space before each and after the last.
        parts: Where each part of a Dict or Tuple lies in the frame; empty if they are mixed.
    """

    def __init__(self, items: Sequence[Any], context: Context, accepted: Accepts) -> None:
        self.context = context
        for_parts = accepted if len(items) == 1 else lambda *_: True
        first = _recipe(items[0], context, for_parts) if items else Recipe(None, context.layout())
        self.source = first.source
        self.input_space = context.space_of(first.source)
        self.stages: list[Stage] = []
        self.spaces: list[Any] = [self.input_space]
        self._add(*first.stages)
        for item in items[1:]:
            self._add(*_recipe(item, Context(self.spaces[-1], laid_out=True), accepted).stages)
        has_function = any(isinstance(stage, Function) for stage in self.stages)
        if has_function and not accepted(float_frames(self.spaces[-1])):
            self._add(CheckUnit())
        self.space = float_frames(require_box(self, self.spaces[-1]))
        self.joins_screens = any(isinstance(stage, JoinScreens) for stage in self.stages)
        self.parts: list[Part] = parts_after(self.traced) if children(context.space) else []
        self._reads_array = isinstance(self.input_space, Box) and not self.joins_screens

    def _add(self, *stages: Stage) -> None:
        for stage in stages:
            if _runs_users_code(stage) and _is_integer_mask(self.spaces[-1]):
                self._add(AsFloat())
            bound, space = bound_for_batches(stage, self.spaces[-1])
            self.stages.append(bound)
            self.spaces.append(space)

    @cached_property
    def traced(self) -> list[Traced]:
        """What each stage does to values."""
        return traced(self.stages, self.spaces)

    def outputs(self, readings: Any) -> Iterator[Any]:
        """A batch of what it reads, and then what each stage makes of that."""
        yield (frames := as_array(readings, self.input_space) if self._reads_array else readings)
        for stage in self.stages:
            yield (frames := stage.apply(frames))

    def apply(self, readings: Any) -> Array:
        """New float32 frames `(B, ...)` from a list or Gymnasium's batch of what it reads.

        That is observations, or a `source`; pairs of those if it `joins_screens`.
        """
        frames = as_array(readings, self.input_space) if self._reads_array else readings
        for stage in self.stages:
            frames = stage.apply(frames)
        made = np.array(frames, np.float32, order="C")
        if made.shape[1:] != self.space.shape:  # the kernels go by the declared one
            raise ValueError(
                f"A preprocessed frame has shape {made.shape[1:]}, but {self.space.shape} is "
                "declared. Correct the env's observation_space, or the output_space of your stage."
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
                if not any(map(_runs_users_code, self.stages)):
                    return blame(ValueError(f"{reason} {FIX}"), place)
                error.add_note(reason)
            return blame(error, place)
        return error

    def branches(self, path: Path = (), final: bool = False) -> Iterator[tuple[Path, "Pipeline"]]:
        """The pipeline of each part that `preprocess={...}` lists; else just this one.

        With `final`, parts that later stages read together stay together: the frames of these
        branches lie side by side in this one's.
        """
        if self.stages and isinstance(self.stages[0], Parts) and not (final and self.stages[1:]):
            for key, pipeline in self.stages[0].pipelines.items():
                yield from pipeline.branches((*path, key), final=final)
        else:
            yield path, self

    def leaves(self) -> Iterator[tuple[Path, Space[Any]]]:
        """The innermost parts of the observation that are read."""
        for path, branch in self.branches():
            first = branch.stages[0] if branch.stages else None
            own = first.kept if isinstance(first, Flatten) else leaves(branch.input_space)
            yield from (((*path, *rest), leaf) for rest, leaf in own)


def _recipe(item: Any, context: Context, accepted: Accepts) -> Recipe:
    if isinstance(item, str):
        if item == "tuned":
            raise ValueError(
                "'tuned' reads an env's whole observation. Put it first, or use 'auto'."
            )
        return PRESETS[item].recipe(context)
    if isinstance(item, Mapping):
        chosen = chosen_parts(item, context).items()
        pipelines = {key: _of_part(key, items, part, accepted) for key, (items, part) in chosen}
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


def _of_part(key: object, items: Sequence[Any], context: Context, accepted: Accepts) -> Pipeline:
    """Refuses the part by name, also if it is its range that what comes next would refuse."""
    try:
        pipeline = Pipeline(items, context, lambda space, *path: accepted(space, key, *path))
    except ValueError as error:
        raise ValueError(f"In preprocess[{key!r}]: {error}") from error
    space, unit = pipeline.space, FrameSpace(0, 1, pipeline.space.shape)
    if not (within_unit(space) or accepted(space, key)) and accepted(unit, key):
        low, high = value_range(space)
        raise ValueError(
            f"Frames in [0, 1] are needed, but preprocess[{key!r}] gives [{low:g}, {high:g}]. End "
            "its list with Rescale(low, high), or give preprocess=spikeenv.fit_stages(env)."
        )
    return pipeline


def _runs_users_code(stage: Stage) -> bool:
    if isinstance(stage, Parts):
        return any(_runs_users_code(s) for own in stage.pipelines.values() for s in own.stages)
    return not is_built_in(stage) or isinstance(stage, Function | EachFrame)


def _is_integer_mask(space: Space[Any]) -> bool:
    return isinstance(space, Box) and space.dtype != np.float32 and is_binary(space)
