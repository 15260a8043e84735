"""Stages that code a value by where it lies in a range, by default the declared one."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import real_number, set_fields, whole_number
from spikeenv._core.jit import kernel
from spikeenv._core.spaces import FrameSpace, bounds_of, levels_of, require_box
from spikeenv.preprocess._stage import Stage
from spikeenv.preprocess._value_map import ValueMap

_READ_AS_THEY_ARE = (np.dtype(np.float32), np.dtype(np.uint8))  # each is compiled apart
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_FAR = 2**12  # spans; from here on float32 is off by half a thousandth of one


def _frozen(values: Any) -> Any:
    """A number, or nested tuples of them, so that the stage stays comparable and hashable."""
    return tuple(map(_frozen, values)) if np.ndim(values) else np.asarray(values).item()


class _Ranged:
    """What stages with `low` and `high` share. Each is a number, or one an element or channel."""

    low: Any  # not a union of types, which OmegaConf would refuse in a dataclass
    high: Any
    _has_declared_range = False  # set by `bind`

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
        return ValueError(
            f"{name}'s input declares no finite range. Give {name} a low and a high, or find them "
            "from play with preprocess=spikeenv.fit_stages(env)."
        )


@dataclass(frozen=True)
class Rescale(Stage, _Ranged):
    """Map [low, high] to [0, 1] and clip, as float32 of the same shape.

    Each bound is a number, or one for each element of a vector or channel of an image. It defaults
    to the declared one, never to a frame's own. Elements with an infinite bound pass untouched.

    >>> Rescale(-2, 2)([-1.0, 0.0, 5.0])
    array([0.25, 0.5 , 1.  ], dtype=float32)
    """

    low: Any = None
    high: Any = None
    _terms: ClassVar[tuple[Array | None, Array, int] | None] = None  # set by `bind`

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range()

    def bind(self, space: Space[Any]) -> Self:
        super().bind(space)
        box = require_box(self, space)
        low, high = self._range_for(box)
        if not np.isfinite(high - low).any():
            raise self._no_range_error()
        # float32 cannot tell the values of a narrow range apart if it lies far from 0.
        origin = np.where(np.abs(low) > _FAR * (high - low), low, 0)
        terms = (origin if origin.any() else None, *_terms(low - origin, high - origin, box.shape))
        bound = self._with(low=low, high=high, _terms=terms, _has_declared_range=self.high is None)
        bound._check_range()
        return bound

    def apply(self, frame: Array) -> Array:
        terms = self._terms or self._bound_to_shape(frame, "low", "high")._terms
        origin, columns, run = terms
        if origin is not None:
            frame = frame - origin
        if frame.dtype not in _READ_AS_THEY_ARE:
            frame = frame.astype(np.float32)
        scaled = np.empty(frame.shape, np.float32)
        _rescale(frame.ravel(), columns, run, scaled.ravel())
        return scaled

    def output_space(self, space: Space[Any]) -> Box:
        box, bound = require_box(self, space), self.bind(space)
        bounded = np.isfinite(np.subtract(bound.high, bound.low))
        low, high = bounds_of(box)
        levels = levels_of(box)
        if levels is not None and bounded.ndim == 0:
            unclipped = np.all(levels >= bound.low) and np.all(levels <= bound.high)
            levels = Rescale(bound.low, bound.high).apply(levels) if unclipped else None
        else:
            levels = None
        lowest, highest = np.where(bounded, 0, low), np.where(bounded, 1, high)
        return FrameSpace(lowest, highest, box.shape, levels=levels)

    def value_map(self, space: Space[Any]) -> ValueMap:
        low, high = self._range_for(require_box(self, space))
        bounded = np.isfinite(high - low)
        scale, offset = np.where(bounded, high - low, 1), np.where(bounded, low, 0)
        low, high = np.where(bounded, low, -np.inf), np.where(bounded, high, np.inf)
        return ValueMap(low=low, high=high, scale=scale, offset=offset)


def _terms(low: Array, high: Array, shape: tuple[int, ...]) -> tuple[Array, int]:
    """Offset, span, floor and ceiling, `(groups, 4)`, and how many values in a row share them."""
    bounded = np.isfinite(high - low)
    choices = ((low, 0), (high - low, 1), (0, -np.inf), (1, np.inf))
    terms = np.stack([np.where(bounded, *choice) for choice in choices], -1).astype(np.float32)
    if bounded.ndim > 1 and bounded[0].size > 1:  # bounds that vary within a channel
        terms = np.broadcast_to(terms, (*shape, 4))
    terms = np.array(terms.reshape(-1, 4), order="C")
    return terms, math.prod(shape) // len(terms)


@kernel
def _rescale(values: Array, terms: Array, run: int, out: Array) -> None:
    run = run if len(terms) > 1 else len(values)
    if len(values) % max(run * len(terms), 1):
        raise ValueError("These frames do not have the shape that Rescale was bound to.")
    for first in range(0, len(values), max(run * len(terms), 1)):
        for group in range(len(terms)):
            offset, span = terms[group, 0], terms[group, 1]
            floor, ceiling = terms[group, 2], terms[group, 3]
            for i in range(np.uint64(first + group * run), np.uint64(first + (group + 1) * run)):
                # Not times the inverse, which rounds half of all bytes differently. NaN stays NaN.
                value = (np.float32(values[i]) - offset) / span
                out[i] = floor if value < floor else ceiling if value > ceiling else value


@dataclass(frozen=True)
class Population(Stage, _Ranged):
    """`n` Gaussian receptive fields a value: `(L,)` to `(L*n,)`, `(C, H, W)` to `(C*n, H, W)`.

    Field i gives exp(-(x - c_i)² / (2 sigma²)), with the centres c_i spread evenly from `low` to
    `high` (by default the declared range). `sigma` defaults to their spacing. A value's fields lie
    together. PopSAN's initial code is `Population(10, -3, 3, 0.15 ** 0.5)`.

    >>> Population(3, low=0, high=4)([2.0]).round(2)
    array([0.61, 1.  , 0.61], dtype=float32)
    """

    n: int
    low: Any = None
    high: Any = None
    sigma: float | None = None
    _fields: ClassVar[Any] = None  # set by `bind`

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_range()
        set_fields(self, n=whole_number("n", self.n, 2))
        if self.sigma is not None:
            set_fields(self, sigma=real_number("sigma", self.sigma, above=0))

    def bind(self, space: Space[Any]) -> Self:
        super().bind(space)
        box = require_box(self, space)
        low, high = self._range_for(box)
        if not np.isfinite(high - low).all():
            raise self._no_range_error()
        self._check_output_size(box.shape, self.n)
        # One range for each element of a vector or channel of an image.
        low, high = (np.broadcast_to(b, box.shape).reshape(box.shape[0], -1) for b in (low, high))
        low, high = low.min(1), high.max(1)
        bound = self._with(low=low, high=high, _has_declared_range=self.high is None)
        bound._check_range()
        sigma = (high - low) / (self.n - 1) if self.sigma is None else np.full_like(low, self.sigma)
        centres = np.linspace(low, high, self.n, axis=1).copy()
        pixels, shape = math.prod(box.shape[1:]), (centres.size, *box.shape[1:])
        return bound._with(_fields=(centres, -0.5 / sigma**2, pixels, shape))

    def apply(self, frame: Array) -> Array:
        fields = self._fields or self._bound_to_shape(frame, "low", "high")._fields
        centres, sharpness, pixels, shape = fields
        responses = np.empty(frame.shape[: -len(shape)] + shape, np.float32)
        values = frame if frame.dtype == np.float32 else frame.astype(float)
        _respond(values.ravel(), centres, sharpness, pixels, responses.ravel())
        return responses

    def output_space(self, space: Space[Any]) -> Box:
        self.bind(space)
        shape = require_box(self, space).shape
        return FrameSpace(0, 1, (shape[0] * self.n, *shape[1:]))

    def value_map(self, space: Space[Any]) -> ValueMap:
        centres = (self._fields or self.bind(space)._fields)[0]
        sources, low, high = np.arange(len(centres)).repeat(self.n), centres[:, 0], centres[:, -1]
        return ValueMap(sources=sources, centres=centres.ravel(), low=low, high=high)


@kernel
def _respond(
    values: Array, centres: Array, sharpness: Array, pixels: int, responses: Array
) -> None:
    channels, n = centres.shape
    if len(values) * n != len(responses):
        raise ValueError("These frames do not have the shape that Population was bound to.")
    planes, size = len(values) // pixels, n * pixels
    at_once = min(max(1024 // size, 1), planes)  # so that the exponents stay in the cache
    exponents, channel = np.empty(at_once * size), 0
    for first in range(0, planes, max(at_once, 1)):
        last, at = min(first + at_once, planes), np.uint64(0)
        for plane in range(first, last):
            for i in range(pixels):
                value = values[np.uint64(plane * pixels + i)]
                for field in range(n):
                    distance = value - centres[channel, field]
                    exponents[at + np.uint64(field * pixels + i)] = distance**2 * sharpness[channel]
            at, channel = at + np.uint64(size), 0 if channel + 1 == channels else channel + 1
        _exp(exponents, responses[first * size : last * size])


@kernel
def _exp(exponents: Array, out: Array) -> None:
    """float32(exp(x)) for x up to 0, to the last bit, several times faster than the library's."""
    for i in range(len(out)):
        x, y = (-110.0 if exponents[i] < -110 else exponents[i]) / 256, 0.0
        for term in _TAYLOR:
            y = y * x + term
        for _ in range(8):
            y *= y
        # y is right to 1e-12, so unless it is that near a tie, it rounds as the true value does.
        low, high = np.float32(y * (1 - 1e-11)), np.float32(y * (1 + 1e-11))
        out[i] = low if low == high else np.float32(-1)
    for i in range(len(out)):
        if out[i] < 0:
            out[i] = np.exp(exponents[i])
