"""The base class of preprocessing stages."""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import is_list, set_fields, whole_number
from spikeenv._core.limits import check_size
from spikeenv._core.spaces import (
    dtype_space,
    is_binary,
    looks_channels_last,
    stacks_on_first_axis,
)
from spikeenv.preprocess._value_map import ValueMap


@dataclass(frozen=True)
class Stage(ABC):
    """An immutable callable from one NumPy frame, `(C, H, W)` or `(L,)`, to another.

    To write one, subclass this as a frozen dataclass and define `apply` and `output_space`.
    Every stage takes the keyword `input_shape`: if given, any other input is refused.

    >>> Crop(top=1, right=2)(np.arange(12).reshape(1, 3, 4))
    array([[[4, 5],
            [8, 9]]])
    """

    input_shape: tuple[int, ...] | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if self.input_shape is not None:
            if not is_list(self.input_shape):
                raise TypeError(f"input_shape must be a tuple of sizes, got {self.input_shape!r}.")
            sizes = tuple(whole_number("input_shape", size, 1) for size in self.input_shape)
            set_fields(self, input_shape=sizes)

    def __call__(self, frame: Any) -> Array:
        """Check a stored frame and return the stage's output for it.

        A mask comes back as bool, so that a later stage does not take it for bytes from 0 to 255.
        """
        array = np.asarray(frame)
        if looks_channels_last(array.shape) and not self.input_shape:
            raise ValueError(
                f"Stages take (C, H, W), and a frame of shape {array.shape} looks like (H, W, C). "
                "Give frame.transpose(2, 0, 1), or confirm the shape with input_shape=."
            )
        space = dtype_space(array)
        stage = self.bind(space)
        declared = stage.output_space(space)
        in_doubt = array.ndim not in (0, 1, 3) and not self.input_shape
        if in_doubt and stacks_on_first_axis(self, array.shape, declared.shape):
            raise ValueError(
                f"{type(self).__name__} takes one frame, (C, H, W) or (L,), got shape "
                f"{array.shape}. Give an HxW image as frame[None], and a batch frame by frame."
            )
        output = stage.apply(array)
        return output.astype(bool) if declared.dtype == np.uint8 and is_binary(declared) else output

    def bind(self, space: Space[Any]) -> "Stage":
        """This stage for inputs from `space`, with the defaults that depend on it filled in.

        >>> Rescale().bind(gymnasium.spaces.Box(-2, 2, (3,)))
        Rescale(low=-2.0, high=2.0)
        """
        if self.input_shape is not None and space.shape != self.input_shape:
            raise ValueError(
                f"{self} expects input of shape {self.input_shape}, got {space.shape}. Images are "
                "(C, H, W); change input_shape or the stages before it."
            )
        return self

    @abstractmethod
    def apply(self, frame: Any) -> Array:
        """The output for a frame of the space that this stage was bound to. Leaves it as it is.

        A built-in stage also takes any leading axes before the frame's own.
        """

    @abstractmethod
    def output_space(self, space: Space[Any]) -> Box:
        """The space of the outputs for inputs from `space`; a ValueError if it does not fit."""

    def value_map(self, space: Space[Any]) -> ValueMap | None:
        """What it does to values from `space`, for `diagnose`, `split` and plots, if known."""
        return None

    def _with(self, **values: object) -> Self:
        """A copy with these attributes, of the same class whatever its constructor takes."""
        twin = copy.copy(self)
        vars(twin).pop("_last_bound", None)
        set_fields(twin, **values)
        return twin

    def _check_output_size(self, shape: tuple[int, ...], units: int = 1) -> None:
        factors = {"values": math.prod(shape), "units a value": units}
        check_size(f"One frame from {type(self).__name__}", factors, 4)

    def _bound_to_shape(self, frame: Array, *needed: str) -> Any:
        """For `apply` without `bind`, which is right only if the `needed` arguments were given."""
        shape, bound = vars(self).get("_last_bound", (None, None))
        if shape != frame.shape:
            if any(getattr(self, name) is None for name in needed):
                raise ValueError(
                    f"{self} takes its {' and '.join(needed)} from a space. Call apply on "
                    "stage.bind(space), or give them."
                )
            bound = self.bind(dtype_space(frame))
            set_fields(self, _last_bound=(frame.shape, bound))  # binding takes 100 calls' time
        return bound
