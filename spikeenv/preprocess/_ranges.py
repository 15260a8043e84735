"""Stages that code a value by where it lies in a range, by default the declared one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from spikeenv._core.aliases import Array
from spikeenv._core.spaces import FrameSpace, bounds_of, levels_of, require_box
from spikeenv.encoders._arguments import real_number, set_fields, whole_number
from spikeenv.encoders._jit import kernel
from spikeenv.preprocess._stage import Stage


def _frozen(values: Any) -> Any:
    """A number, or nested tuples of them, so that the stage stays comparable and hashable."""
    return tuple(map(_frozen, values)) if np.ndim(values) else np.asarray(values).item()


class _Ranged:
    """What stages with `low` and `high` share. Each is a number, or one an element or channel."""

    low: Any
    high: Any

    def _check_range(self) -> None:
        for name in ("low", "high"):
            if (bound := getattr(self, name)) is not None:
                values = np.asarray(bound)
                if values.dtype.kind not in "iuf" or np.isnan(values).any():
                    raise TypeError(f"{name} must be a number or a list of them, got {bound!r}.")
                set_fields(self, **{name: _frozen(values.astype(float))})
        if self.low is None or self.high is None:
            return
        shapes = {np.shape(self.low), np.shape(self.high)} - {()}
        ranks = {len(shape) for shape in shapes}
        if (ranks == {1} and len(shapes) > 1) or not np.less(self.low, self.high).all():
            raise ValueError(
                f"{type(self).__name__} needs a low below each high, got low={self.low}, "
                f"high={self.high}."
            )

    def _range_for(self, box: Box) -> tuple[Array, Array]:
        """`low` and `high`, or the declared bounds in their place, ready to broadcast."""
        low, high = (
            declared if given is None else self._fitted(np.asarray(given), box.shape)
            for given, declared in zip((self.low, self.high), bounds_of(box), strict=True)
        )
        if self.high is None:
            high = np.where(high == low, low + 1, high)  # an element declared constant
        return low, high

    def _fitted(self, bound: Array, shape: tuple[int, ...]) -> Array:
        if bound.shape == shape[:1]:
            return bound.reshape(-1, *[1] * (len(shape) - 1))
        fits = bound.ndim == len(shape) and all(
            size in (1, wanted) for size, wanted in zip(bound.shape, shape, strict=True)
        )
        if bound.ndim and not fits:
            raise ValueError(
                f"{type(self).__name__} got bounds of shape {bound.shape} for frames of shape "
                f"{shape}. Give one number, or {shape[0]} of them."
            )
        return bound

    def _no_range_error(self) -> ValueError:
        name = type(self).__name__
        return ValueError(f"{name}'s input declares no finite range. Give {name} a low and a high.")


@dataclass(frozen=True)
class Rescale(Stage, _Ranged):
    """Map [low, high] to [0, 1] and clip, as float32 of the same shape.

    Each bound is a number, or one for each element of a vector or channel of an image. It defaults
    to the declared one, never to a frame's own. Elements with an infinite bound pass untouched.
    """

    low: ArrayLike | None = None
    high: ArrayLike | None = None
    _fresh_floats = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range()

    def _bound_to(self, space: Space[Any]) -> Self:
        super()._bound_to(space)
        low, high = self._range_for(require_box(self, space))
        if not np.isfinite(high - low).any():
            raise self._no_range_error()
        return replace(self, low=low, high=high)

    @cached_property
    def _terms(self) -> Array:
        """Offset, span, floor and ceiling, `(4, ...)`."""
        low, high = np.asarray(self.low), np.asarray(self.high)
        bounded = np.isfinite(high - low)
        choices = ((low, 0), (high - low, 1), (0, -np.inf), (1, np.inf))
        return np.array([np.where(bounded, *choice) for choice in choices], np.float32)

    def apply(self, frame: Array) -> Array:
        terms = self._terms
        if frame.ndim == 1 and frame.dtype is terms.dtype:  # the checks below cost more than this
            return _rescaled(frame.ravel(), terms)
        if terms.ndim > 2 and terms[0, 0].size > 1:  # bounds that vary within a channel
            terms = np.broadcast_to(terms, (4, *frame.shape)).copy()
        if frame.dtype.char not in "Bf":
            frame = frame.astype(np.float32)
        return _rescaled(np.ascontiguousarray(frame), terms)

    def output_space(self, space: Space[Any]) -> Box:
        box, bound = require_box(self, space), self._bound_to(space)
        bounded = np.isfinite(bound._terms[2])
        low, high = bounds_of(box)
        levels = levels_of(box)
        if levels is not None and bounded.ndim == 0:
            unclipped = np.all(levels >= bound.low) and np.all(levels <= bound.high)
            levels = bound.apply(levels) if unclipped else None
        else:
            levels = None
        lowest, highest = np.where(bounded, 0, low), np.where(bounded, 1, high)
        return FrameSpace(lowest, highest, box.shape, levels=levels)


@kernel
def _rescaled(frame: Array, terms: Array) -> Array:
    columns = terms.reshape(4, -1)
    groups = frame.reshape(columns.shape[1], -1)
    scaled = np.empty(groups.shape, np.float32)
    for group in range(len(groups)):
        offset, span, floor, ceiling = columns[:, group]
        values, out = groups[group], scaled[group]
        for i in range(len(values)):
            # Not times the inverse, which rounds half of all bytes differently. NaN stays NaN.
            value = (np.float32(values[i]) - offset) / span
            out[i] = floor if value < floor else ceiling if value > ceiling else value
    return scaled.reshape(frame.shape)


@dataclass(frozen=True)
class Population(Stage, _Ranged):
    """`n` Gaussian receptive fields a value: `(L,)` to `(L*n,)`, `(C, H, W)` to `(C*n, H, W)`.

    Field i gives exp(-(x - c_i)² / (2 sigma²)), with the centres c_i spread evenly from `low` to
    `high` (by default the declared range). `sigma` defaults to their spacing. A value's fields lie
    together. PopSAN's initial code is `Population(10, -3, 3, 0.15 ** 0.5)`.
    """

    n: int
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    sigma: float | None = None
    _fresh_floats = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range()
        set_fields(self, n=whole_number("n", self.n, 2))
        if self.sigma is not None:
            set_fields(self, sigma=real_number("sigma", self.sigma, above=0))

    def _bound_to(self, space: Space[Any]) -> Self:
        super()._bound_to(space)
        box = require_box(self, space)
        low, high = self._range_for(box)
        if not np.isfinite(high - low).all():
            raise self._no_range_error()
        # One range for each element of a vector or channel of an image.
        rows = [
            np.broadcast_to(bound, box.shape).reshape(box.shape[0], -1) for bound in (low, high)
        ]
        return replace(self, low=rows[0].min(1), high=rows[1].max(1))

    @cached_property
    def _fields(self) -> tuple[Array, Array]:
        low, high = np.asarray(self.low), np.asarray(self.high)
        sigma = (high - low) / (self.n - 1) if self.sigma is None else np.full_like(low, self.sigma)
        return np.linspace(low, high, self.n, axis=1).copy(), -0.5 / sigma**2

    def apply(self, frame: Array) -> Array:
        centres, sharpness = self._fields
        if frame.ndim == 1 and frame.dtype.char != "e":  # numba has no float16
            return _responses(frame, centres, sharpness)
        distances = frame.reshape(len(frame), 1, -1) - centres[:, :, None]
        responses: Array = np.exp(distances**2 * sharpness[:, None, None])
        return responses.astype(np.float32, order="C").reshape(-1, *frame.shape[1:])

    def output_space(self, space: Space[Any]) -> Box:
        self._bound_to(space)
        shape = require_box(self, space).shape
        return FrameSpace(0, 1, (shape[0] * self.n, *shape[1:]))


@kernel
def _responses(values: Array, centres: Array, sharpness: Array) -> Array:
    # On a short vector NumPy's five calls would cost as much as CartPole's own step.
    length, n = centres.shape
    responses = np.empty(length * n, np.float32)
    for i in range(length):
        for j in range(n):
            responses[i * n + j] = np.exp((values[i] - centres[i, j]) ** 2 * sharpness[i])
    return responses
