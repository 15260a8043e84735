"""Checks an env's first observations for signs that its frames will not carry the task."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium import spaces

from spikeenv._core.aliases import Array
from spikeenv._core.nested import ArraySpace, Path, leaves, part_name, parts_at, unstacked
from spikeenv._core.spaces import as_box, bounds_of, value_range
from spikeenv._frames.misfits import FIX, misfit, quick_test
from spikeenv._frames.pipeline import Pipeline
from spikeenv.preprocess._adapters import Function
from spikeenv.preprocess._axes import ChannelsFirst, guessed_order, is_doubtful, likeliest_order
from spikeenv.preprocess._value_map import Traced

FIT = "Give preprocess=spikeenv.fit_stages(env), with the env or its id."
OBSERVATIONS = 100
# Least shares of the declared range: that which a part's values use together, and that which the
# liveliest uses by itself. The latter is small also in sound envs, such as MountainCar.
_LEAST_SHARE, _LEAST_SHARE_OF_ONE = 0.05, 0.002
_HOPELESS_SHARE = 1e-4
_CHANGES_THAT_SHOULD_FIRE = 10  # a rate code may miss a few by chance


class Report(NamedTuple):
    """What the first observations showed.

    Attributes:
        contradiction: How an observation does not fit its space, if one does not.
        doubts: Sentences on what may be wrong.
        too_faint: Those of the doubts that are certain faults, if the frames become spikes.
        changing: For each part, the numbers of the envs in which it changed enough to cause spikes.
    """

    contradiction: str | None
    doubts: list[str]
    changing: dict[Path, Array]
    too_faint: Sequence[str] = ()


class _Part:
    """One part so far in each env; with its extremes, if it is scaled by its declared `bounds`."""

    def __init__(self, count: int, bounds: tuple[Array, Array] | None) -> None:
        self.changes, self._bounds = np.full(count, -1), bounds
        self._last = self._lowest = self._highest = np.empty(0)

    def add(self, values: Array, counts: Array, envs: Array | slice) -> None:
        if not len(self._last):
            shape = (len(self.changes), *values.shape[1:])
            self._last, self._lowest, self._highest = np.full((3, *shape), np.nan, np.float32)
        if self.changes.min() < _CHANGES_THAT_SHOULD_FIRE:
            values = values.astype(np.float32, copy=False)
            differs = (values != self._last[envs]).reshape(len(values), -1).any(1)
            self.changes[envs] += differs & (counts | (self.changes[envs] < 0))
            self._last[envs] = values
        if self._bounds is not None:
            self._lowest[envs] = np.fmin(self._lowest[envs], values)
            self._highest[envs] = np.fmax(self._highest[envs], values)

    def narrow_use(self) -> tuple[int, str, bool] | None:
        """The first env, if any, that uses little of its range; how; and if that is a sure fault.

        It is for a few symbols in a Box of bytes, and for values that no code can tell apart.
        """
        if self._bounds is None:
            return None
        low, high = (np.broadcast_to(bound, self._last.shape[1:]) for bound in self._bounds)
        if not (scaled := np.isfinite(high - low) & (high > low)).any():
            return None
        start, end = (
            (x[:, scaled] - low[scaled]) / (high - low)[scaled]
            for x in (self._lowest, self._highest)
        )
        together, widest = end.max(1) - start.min(1), (end - start).max(1)
        is_narrow = (together < _LEAST_SHARE) | (widest < _LEAST_SHARE_OF_ONE)
        for env in np.flatnonzero(is_narrow & (widest > 0) & (self.changes > 0)).tolist():
            share = together[env] if together[env] < _LEAST_SHARE else widest[env]
            text = (
                f"stays within {self._lowest[env].min():.4g} to {self._highest[env].max():.4g}, "
                f"which is {share:.1%} of the declared range that it is scaled by"
            )
            are_symbols = (high - low == 255).all() and end[env].max() < _LEAST_SHARE
            is_lively = self.changes[env] >= _CHANGES_THAT_SHOULD_FIRE
            return env, text, is_lively and (are_symbols or widest[env] < _HOPELESS_SHARE)
        return None


class InputChecks:
    """Give `see` each batch of observations until there is a `report`."""

    def __init__(self, pipeline: Pipeline, numbers: Array | None, *, is_auto: bool) -> None:
        """`numbers` are those of the envs in their batch, or None for one env alone.

        Under `is_auto` it was not the user who left any part out.
        """
        self.report: Report | None = None
        self._pipeline, self._is_batch = pipeline, numbers is not None
        self._numbers = np.zeros(1, int) if numbers is None else numbers
        self._seen = np.zeros(len(self._numbers), int)
        self._leaves = {} if pipeline.source else dict(pipeline.leaves())
        self._wanted = [((), pipeline)] if is_auto else list(pipeline.branches())
        overruled = {path for path, branch in pipeline.branches() if _has_own_range(branch)}
        self._trusted = {path: leaf for path, leaf in self._leaves.items() if path not in overruled}
        self._tests = {path: quick_test(leaf) for path, leaf in self._trusted.items()}
        scaled = {
            (*path, *rest): bounds_of(leaf)
            for path, branch in pipeline.branches()
            for rest, leaf in leaves(branch.input_space)
            if isinstance(leaf, spaces.Box) and _scales_by_declared(branch) and not branch.source
        }
        paths = [path for path, leaf in self._leaves.items() if isinstance(leaf, ArraySpace)]
        self._parts = {
            path: _Part(len(self._seen), scaled.get(path))
            for path in ([()] if pipeline.source else paths)
        }

    def see(self, readings: Any, frames: Array, is_restart: Array, envs: Array | None) -> None:
        """Take note of the `envs`' readings and frames. A change at a restart does not count."""
        places = slice(None) if envs is None else envs
        if not self._seen.any() and (doubts := doubtful_axes(self._pipeline)):
            self.report = Report(None, doubts, {})
            return
        columns = {(): frames} if self._pipeline.source else self._columns(readings)
        if not all(fits(columns.get(path)) for path, fits in self._tests.items()):
            each = unstacked(self._pipeline.input_space, readings)
            for number, observation in zip(self._numbers[places], each, strict=True):
                if reason := misfit(self._trusted.items(), observation):
                    self.report = Report(f"{self._where(number)}{reason} {FIX}", [], {})
                    return
        for path, values in columns.items():
            self._parts[path].add(values, ~is_restart, places)
        self._seen[places] += 1
        if self._seen.max() == OBSERVATIONS:
            self.report, self._parts = self._last_report(), {}

    def _last_report(self) -> Report:
        changing, narrow, too_faint = {}, [], []
        for path, part in self._parts.items():
            changing[path] = self._numbers[part.changes >= _CHANGES_THAT_SHOULD_FIRE]
            if found := part.narrow_use():
                env, text, is_certain = found
                narrow.append(f"{self._where(self._numbers[env])}{part_name(path)} {text}. {FIT}")
                too_faint += narrow[-1:] if is_certain else []
        return Report(None, [*narrow, *self._left_out()], changing, too_faint)

    def _columns(self, readings: Any) -> dict[Path, Array]:
        """The values `(B, ...)` of each part that makes an array of its declared size."""
        columns = {}
        for path in self._parts:
            # What does not can still reach a user's function. `misfit` then says what is wrong.
            with suppress(LookupError, TypeError, ValueError):
                values, shape = np.asarray(parts_at(readings, path)), self._leaves[path].shape
                if values.dtype.kind in "biuf" and values[0].size == math.prod(shape or ()):
                    columns[path] = values
        return columns

    def _where(self, number: int) -> str:
        return f"In sub-environment {number}, " if self._is_batch else ""

    def _left_out(self) -> list[str]:
        return [
            f"{part_name((*path, *rest))} has no fixed size, and is left out. List the parts to "
            "keep in preprocess={...}, with a function for this one if it is needed."
            for path, branch in self._wanted
            for rest, _ in leaves(branch.input_space)
            if not branch.source and (*path, *rest) not in self._leaves
        ]


def _first_change(pipeline: Pipeline) -> Traced | None:
    """The first stage that does more than move the values."""
    return next((s for s in pipeline.traced if not s.map or not s.map.mixes or s.map.labels), None)


def _scales_by_declared(pipeline: Pipeline) -> bool:
    step = _first_change(pipeline)
    return bool(step and getattr(step.stage, "_has_declared_range", False))


def _has_own_range(pipeline: Pipeline) -> bool:
    """Whether it overrules the declared range, so that a wrong one does no harm."""
    step = _first_change(pipeline)
    # CartPole's ranges are ours, and hold only for the values that it declares.
    if not (step and step.map) or _scales_by_declared(pipeline) or pipeline.context.task:
        return False
    ends = np.min(step.map.low), np.max(step.map.high)
    return bool(np.isfinite(ends).all()) and ends != value_range(cast(Any, as_box(step.space)))


def doubtful_axes(pipeline: Pipeline) -> list[str]:
    """A sentence for each image whose axes were guessed, and may well be otherwise."""
    found = []
    for path, branch in pipeline.branches():
        first = branch.stages[0] if branch.stages else None
        shape: Any = (
            first.guessed_shape if isinstance(first, Function) else branch.input_space.shape
        )
        if isinstance(first, ChannelsFirst | Function) and is_doubtful(shape):
            fix = f"[spikeenv.preprocess.Axes({likeliest_order(shape)!r}), 'auto']"
            fix = "".join(f"{{{key!r}: " for key in path) + fix + ", ...}" * len(path)
            found.append(
                f"The axes {shape} of {part_name(path)} are read as {guessed_order(shape)!r}, "
                f"by a guess. State them in its first stage, as in preprocess={fix}."
            )
    return found
