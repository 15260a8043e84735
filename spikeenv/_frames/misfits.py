"""Says in words how an observation fails to fit its declared space."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from spikeenv._core.aliases import Array
from spikeenv._core.nested import ArraySpace, Path, part_at, part_name
from spikeenv._core.spaces import as_box, bounds_of

Leaves: TypeAlias = Iterable[tuple[Path, Space[Any]]]

FIX = "Correct the env's observation_space, or change what it gives with TransformObservation."
# Physics overshoots a little: some of Gymnasium's own envs pass their bounds by this much.
_TOLERATED_SHARE = 0.5


def misfit(parts: Leaves, observation: Any, *, of_form_only: bool = False) -> str | None:
    """The first part that does not fit. `of_form_only` lets values by that can still be read."""
    for path, space in parts:
        try:
            value = part_at(observation, path)
        except (LookupError, TypeError):
            return f"{part_name(path)} is missing from the {type(observation).__name__} given."
        reason = _wrong_form(space, value) or (
            None if of_form_only else _wrong_values(space, value)
        )
        if reason:
            return f"{part_name(path)} {reason}."
    return None


def quick_test(space: Space[Any]) -> Callable[[Any], bool]:
    """Says whether a whole batch of values of `space` surely fits. If not, ask `misfit` of each."""
    box = as_box(space)
    if not isinstance(box, spaces.Box):
        return lambda _: False
    low, high = _tolerated(box)
    return lambda values: (
        isinstance(values, np.ndarray)
        and values.shape[1:] == space.shape
        and (box.dtype.kind == "f" or values.dtype.kind != "f" or not (values % 1).any())
        and bool(((values >= low) & (values <= high)).all())
    )


def _tolerated(box: spaces.Box) -> tuple[Array, Array]:
    low, high = bounds_of(box)
    slack = (box.dtype.kind == "f") * np.nan_to_num(_TOLERATED_SHARE * (high - low), posinf=1e-3)
    return low - slack, high + slack


def _wrong_form(space: Space[Any], value: Any) -> str | None:
    if isinstance(space, spaces.Text) and not isinstance(value, str):
        return f"is {value!r:.60}, but text is declared"
    if not isinstance(space, ArraySpace):
        return None
    try:
        array = np.asarray(value)
    except ValueError:
        return "has rows of different lengths"
    if array.dtype.kind not in "biuf":
        return f"is {value!r:.60}, but numbers are declared"
    if array.shape != space.shape and not (array.size == 1 and space.shape in ((), (1,))):
        return f"has shape {array.shape}, but {space.shape} is declared"
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        box: Any = as_box(space)
        if ((array < box.low) | (array > box.high)).any():
            return f"is {array.tolist()!r:.60}, which is not in {space}"
    return None


def _wrong_values(space: Space[Any], value: Any) -> str | None:
    if isinstance(space, spaces.Text):
        fits = len(value) <= space.max_length and set(value) <= space.character_set
        return (
            None if fits else f"is {value!r:.60}, of which {space!r:.40}... drops some characters"
        )
    box = as_box(space)
    if not isinstance(box, spaces.Box) or 0 in box.shape:
        return None
    array = np.asarray(value)
    if array.dtype.kind == "f" and np.isnan(array).any():
        return "holds NaN"
    if box.dtype.kind != "f" and array.dtype.kind == "f" and (array % 1).any():
        found = f"from {array.min():.3g} to {array.max():.3g}"
        return f"holds fractions, {found}, but {box.dtype} is declared"
    low, high = _tolerated(box)
    if not (outside := (array < low) | (array > high)).any():
        return None
    value, start, end = (
        np.broadcast_to(x, outside.shape)[outside][0] for x in (array, *bounds_of(box))
    )
    return f"holds {value:.4g}, where {start:.4g} to {end:.4g} is declared"
