"""Watches an env's first observations for signs that its frames will not carry the task."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from spikeenv._core.aliases import Array
from spikeenv._core.nested import ArraySpace, Path, leaves, part_at, part_name
from spikeenv._core.spaces import bounds_of
from spikeenv._frames.misfits import MEND, misfit
from spikeenv._frames.pipeline import Pipeline
from spikeenv.preprocess import Axes, Crop, Grayscale, Mask, Subsample
from spikeenv.preprocess._adapters import Function
from spikeenv.preprocess._axes import ChannelsFirst, guessed_order, is_doubtful, likeliest_order
from spikeenv.preprocess._flatten import Flatten

FIT = "Give preprocess=spikeenv.fit_stages(env), with the env or its id."
_OBSERVATIONS = 100
# Shares of the declared range: that of all a part's values together, and that of each by itself,
# which is small also in sound envs, such as MountainCar.
_SLIVER, _SLIVER_OF_EACH = 0.05, 0.002
_CHANGES_THAT_SHOULD_FIRE = 10  # a rate code may miss a few by chance
_KEEP_THE_RANGE = (Axes, ChannelsFirst, Flatten, Crop, Mask, Subsample, Grayscale)


class Report(NamedTuple):
    """What is wrong, in sentences, and the parts that changed often enough to cause spikes."""

    faults: list[str]
    changing: list[Path]


@dataclass
class _Seen:
    """One part so far, with each element's extremes if it is scaled by its declared `bounds`."""

    bounds: tuple[Array, Array] | None = None
    last: Any = None
    changes: int = 0
    lowest: Any = None
    highest: Any = None

    def add(self, value: Any, may_change: bool) -> None:
        if self.changes < _CHANGES_THAT_SHOULD_FIRE:
            self.changes += (
                may_change and self.last is not None and not np.array_equal(value, self.last)
            )
            self.last = np.array(value)
        if self.bounds is not None:
            self.lowest = np.minimum(value, value if self.lowest is None else self.lowest)
            self.highest = np.maximum(value, value if self.highest is None else self.highest)

    def sliver(self) -> str | None:
        if self.bounds is None or not self.changes:
            return None
        low, high, lowest, highest = np.broadcast_arrays(*self.bounds, self.lowest, self.highest)
        scaled = np.isfinite(high - low) & (high > low)
        if not scaled.any():
            return None
        start, end = ((x[scaled] - low[scaled]) / (high - low)[scaled] for x in (lowest, highest))
        together, widest = end.max() - start.min(), (end - start).max()
        if not widest or (together >= _SLIVER and widest >= _SLIVER_OF_EACH):
            return None
        share = together if together < _SLIVER else widest
        return (
            f"stays within {lowest.min():.4g} to {highest.max():.4g}, which is "
            f"{share:.1%} of the declared range that it is scaled by"
        )


class Watch:
    """Give `see` each observation until there is a `report`."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.report: Report | None = None
        self._pipeline, self._count = pipeline, 0
        self._leaves = [] if pipeline.source else list(pipeline.leaves())
        self._seen = {path: _Seen() for path, leaf in self._leaves if isinstance(leaf, ArraySpace)}
        for path, branch in () if pipeline.source else pipeline.branches():
            for rest, leaf in leaves(branch.input_space) if _scales_by_declared(branch) else ():
                if isinstance(leaf, spaces.Box):
                    self._seen[(*path, *rest)].bounds = bounds_of(leaf)
        if pipeline.source:
            self._seen[()] = _Seen()

    def see(self, observation: Any, frame: Array | None, is_restart: bool) -> None:
        """Take note of an observation, and of its frame where the emulator is read.

        Where a temporal stage has a restart, it sends nothing for the change of observation.
        """
        faults = [] if self._count else doubtful_axes(self._pipeline)
        if reason := misfit(self._leaves, observation):
            faults.append(f"{reason} {MEND}")
        if faults:
            self.report = Report(faults, [])
            return
        for path, seen in self._seen.items():
            seen.add(frame if self._pipeline.source else part_at(observation, path), not is_restart)
        self._count += 1
        if self._count == _OBSERVATIONS:
            slivers = {path: seen.sliver() for path, seen in self._seen.items()}
            faults = [f"{part_name(path)} {text}. {FIT}" for path, text in slivers.items() if text]
            changing = [p for p, s in self._seen.items() if s.changes >= _CHANGES_THAT_SHOULD_FIRE]
            self.report = Report([*faults, *self._left_out()], changing)
            self._seen = {}

    def _left_out(self) -> list[str]:
        read = {path for path, _ in self._leaves}
        return [
            f"{part_name((*path, *rest))} has no fixed size, and is left out. List the parts to "
            "keep in preprocess={...}, with a function for this one if it is needed."
            for path, branch in self._pipeline.branches()
            for rest, _ in leaves(branch.input_space)
            if not branch.source and (*path, *rest) not in read
        ]


def _scales_by_declared(pipeline: Pipeline) -> bool:
    """Whether the first stage that changes the values takes its range from the space."""
    changing = (stage for stage in pipeline.stages if type(stage) not in _KEEP_THE_RANGE)
    return bool(getattr(next(changing, None), "_has_declared_range", False))


def doubtful_axes(pipeline: Pipeline) -> list[str]:
    """A sentence for each image whose axes were guessed, and may well be otherwise."""
    found = []
    for path, branch in pipeline.branches():
        first = branch.stages[0] if branch.stages else None
        shape: Any = (
            first.guessed_shape if isinstance(first, Function) else branch.input_space.shape
        )
        if isinstance(first, ChannelsFirst | Function) and is_doubtful(shape):
            found.append(
                f"The axes {shape} of {part_name(path)} are read as {guessed_order(shape)!r}, "
                "by a guess. State them in the first stage of its preprocess list, as in "
                f"spikeenv.preprocess.Axes({likeliest_order(shape)!r})."
            )
    return found
