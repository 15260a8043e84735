"""Box spaces that cost no memory and can declare the few values their frames take."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from numpy.typing import ArrayLike, DTypeLike

from spikeenv._core.aliases import Array

BINARY = np.array([0, 1], np.float32)
# Some envs declare the largest float32 where they mean no bound.
_LARGEST_REAL_BOUND = 1e30
# Nor are the ends of int32, int64 and their unsigned kin real bounds, also once a stage has made
# floats of them: scaled by these, all ordinary values would become one.
_INTEGER_ENDS = np.array([2.0**31, 2.0**32, 2.0**63, 2.0**64], np.float32)


class FrameSpace(Box):
    """A Box whose bounds are broadcast views; a plain Box holds four full-size arrays.

    `levels`, if given, lists every value that an element can take, evenly spaced and rising.
    """

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        shape: tuple[int, ...],
        dtype: DTypeLike = np.float32,
        levels: Array | None = None,
    ) -> None:
        kind: Any = np.dtype(dtype)
        super().__init__(0, 1, (1,), kind)
        lowest, highest = _compact(low).astype(kind), _compact(high).astype(kind)
        self._shape = tuple(int(size) for size in shape)
        self.low, self.high = np.broadcast_to(lowest, shape), np.broadcast_to(highest, shape)
        self.bounded_below = np.broadcast_to(lowest > -np.inf, shape)
        self.bounded_above = np.broadcast_to(highest < np.inf, shape)
        self.levels = levels

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (_compact(self.low), _compact(self.high), self.shape, self.dtype, self.levels)
        return type(self), arguments, {"_np_random": self._np_random}


def _compact(bound: ArrayLike) -> Array:
    """The smallest array that broadcasts back to `bound`, found without reading a view whole."""
    array = np.asarray(bound)
    array = np.asarray(array[tuple(slice(None if step else 1) for step in array.strides)])
    return np.asarray(array.flat[0]) if array.size and (array == array.flat[0]).all() else array


def levels_of(space: Box) -> Array | None:
    """The at most 256 values that `space` declares, as float32; None if it declares no such set."""
    if np.issubdtype(space.dtype, np.floating):
        return getattr(space, "levels", None)
    low, high = value_range(space)
    return np.arange(low, high + 1, dtype=np.float32) if high - low < 256 else None


def is_binary(space: Box) -> bool:
    """Whether every element is declared to be 0 or 1."""
    levels = levels_of(space)
    return levels is not None and bool(np.isin(levels, BINARY).all())


def value_range(space: Box) -> tuple[float, float]:
    """The lowest and highest value of any element."""
    return _compact(space.low).min().item(), _compact(space.high).max().item()


def within_unit(space: Box) -> bool:
    """Whether every element is declared within [0, 1]."""
    low, high = value_range(space)
    return low >= 0 and high <= 1


def bounds_of(space: Box) -> tuple[Array, Array]:
    """Compact float64 bounds that broadcast to the shape; infinite where there is no real one."""
    return _real_bound(space.low), _real_bound(space.high)


def _real_bound(declared: Array) -> Array:
    bound = _compact(declared).astype(np.float64)
    size = np.minimum(np.abs(bound), _LARGEST_REAL_BOUND).astype(np.float32)
    is_open = (np.abs(bound) > _LARGEST_REAL_BOUND) | np.isin(size, _INTEGER_ENDS)
    return np.where(is_open, np.copysign(np.inf, bound), bound)


def reshaped(space: Box, shape: tuple[int, ...]) -> FrameSpace:
    """The space of frames of another shape that hold the same kind of values."""
    return FrameSpace(*value_range(space), shape, space.dtype, levels_of(space))


def side_by_side(boxes: Sequence[Box]) -> FrameSpace:
    """The space of a flat frame that holds one frame from each of the `boxes`."""
    low, high = (
        np.concatenate([getattr(box, end).ravel() for box in boxes]) for end in ("low", "high")
    )
    each: list[Any] = [levels_of(box) for box in boxes]
    levels: Any = None if any(own is None for own in each) else np.unique(np.concatenate(each))
    return FrameSpace(low, high, low.shape, levels=None if np.size(levels) > 256 else levels)


def dtype_space(frame: Array) -> FrameSpace:
    """All that a frame with no declared space says of itself: its shape and its dtype's range."""
    if frame.dtype == np.bool_:
        return FrameSpace(0, 1, frame.shape, np.bool_)
    if np.issubdtype(frame.dtype, np.integer):
        limits = np.iinfo(frame.dtype)
        return FrameSpace(limits.min, limits.max, frame.shape, frame.dtype)
    if np.issubdtype(frame.dtype, np.floating):
        return FrameSpace(-np.inf, np.inf, frame.shape, frame.dtype)
    raise TypeError(f"A frame must be an array of numbers, got dtype {frame.dtype}.")


def as_box(space: Space[Any]) -> Space[Any]:
    """A space of whole numbers as the Box of their values; any other space as it is."""
    if isinstance(space, Discrete):
        return FrameSpace(space.start, space.start + space.n - 1, (1,), np.int64)
    if isinstance(space, MultiDiscrete):
        return FrameSpace(space.start, space.start + space.nvec - 1, space.shape, np.int64)
    if isinstance(space, MultiBinary):
        return FrameSpace(0, 1, space.shape, np.int8)
    return space


def as_declared(values: Any, space: Space[Any]) -> Array:
    """Lists and scalars as an array in the space's dtype, unless that would cut their values."""
    array = np.asarray(values)
    declared = array.astype(space.dtype)
    return declared if declared.dtype.kind == "f" or np.array_equal(declared, array) else array


def as_array(values: Any, space: Space[Any]) -> Array:
    """A batch of values of the Box `space`, which may be a list, as one array `(B, ...)`."""
    if type(values) is np.ndarray:
        return values
    one = values[0]
    if type(one) is not np.ndarray:
        return as_declared(values, space)
    if len(values) == 1:
        return one[None]
    # `stack` keeps an image's strides, and `array` is quicker over many small vectors.
    return np.stack(values) if one.ndim > 1 else np.array(values)


def is_built_in(stage: object) -> bool:
    """Whether spikeenv wrote this stage's class."""
    return type(stage).__module__.startswith("spikeenv.")


def output_of(stage: Any, space: Space[Any]) -> Box:
    """The space that `stage` declares for inputs from `space`.

    Users cannot see `levels`, so a stage of theirs that returns its input space does not keep them.
    """
    box = stage.output_space(space)
    if not isinstance(box, Box):
        raise TypeError(f"{stage}.output_space must return a gymnasium Box, got {box!r}.")
    return box if is_built_in(stage) else FrameSpace(box.low, box.high, box.shape, box.dtype)


def float_frames(space: Box) -> FrameSpace:
    """`space` for the same values as float32."""
    return FrameSpace(*bounds_of(space), space.shape, levels=levels_of(space))


def public_name(stage: object) -> str:
    """The name of a stage's class, as messages and pictures give it."""
    return type(stage).__name__.removeprefix("_")


def require_box(user: object, space: Space[Any]) -> Box:
    """`space`, which the stage `user` needs to be a Box."""
    if not isinstance(space, Box):
        raise ValueError(
            f"{public_name(user)} needs an array, but its input is {space}. "
            "Put 'auto' before it in the list, or a function that picks the array."
        )
    return space


def image_shape(user: object, shape: tuple[int, ...] | None) -> tuple[int, int, int]:
    """`shape` as (channels, height, width), which the stage `user` needs it to be."""
    if shape is None or len(shape) != 3:
        raise ValueError(
            f"{public_name(user)} needs an image of shape (C, H, W), but its input has shape "
            f"{shape}. Use it on an env with pixels; give a stored HxW frame as frame[None]."
        )
    return shape[0], shape[1], shape[2]


def looks_channels_last(shape: tuple[int, ...]) -> bool:
    """Whether a stored frame of this shape is far more likely (H, W, C) than (C, H, W)."""
    return len(shape) == 3 and shape[2] == 3 and shape[0] > 4


def stacks_on_first_axis(stage: object, given: tuple[int, ...], output: tuple[int, ...]) -> bool:
    """Whether a built-in `stage` has taken the first axis for channels, and multiplied them."""
    return is_built_in(stage) and len(output) == len(given) and output[0] != given[0]
