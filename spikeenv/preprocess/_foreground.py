"""The stage that tells objects from their background."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import is_list, one_of, real_number, set_fields
from spikeenv._core.spaces import FrameSpace, image_shape, require_box, value_range
from spikeenv.preprocess._foreground_rules import RULES, find_objects
from spikeenv.preprocess._stage import Stage


@dataclass(frozen=True)
class Foreground(Stage):
    """1 on objects and 0 on the background: `(C, H, W)` to a mask `(1, H, W)`.

    Colours are compared exactly, so this suits flat graphics, before any resizing that blends.

    Args:
        rule: which pixels are objects.
            `"row"`: those unlike the most common colour of their row, which suits striped skies.
            `"frame"`: those unlike the most common colour of the frame, which keeps wide objects.
            `"edges"`: those unlike their neighbour to the left or above, which draws outlines.
            `"fixed"`: all that are not listed in `background`.
        background: colours that are 0 under any rule, in the frame's own values. Each is a number,
            or one number a channel: `[0, (142, 142, 142)]` is black and a gray.
    """

    rule: str = "row"
    background: Any = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("rule", self.rule, RULES)
        set_fields(self, background=_colour(self.background))
        if not isinstance(self.background, tuple):
            raise TypeError(
                "background must be a list of colours, such as [0] or [(0, 0, 0)], got "
                f"{self.background}."
            )
        if self.rule == "fixed" and not self.background:
            raise ValueError("The rule 'fixed' needs background colours, such as background=[0].")

    def apply(self, frame: Array) -> Array:
        *leading, channels, height, width = frame.shape
        if channels == 1 and frame.dtype == np.uint8:
            codes, background = np.ascontiguousarray(frame), self._background_bytes
        else:
            codes, background = self._numbered(np.moveaxis(frame, -3, 0).reshape(channels, -1))
        rule, planes = RULES.index(self.rule), codes.reshape(-1, height, width)
        lit = np.array([find_objects(plane, rule, background) for plane in planes], np.uint8)
        return lit.reshape(*leading, 1, height, width)

    def output_space(self, space: Space[Any]) -> Box:
        box = require_box(self, space)
        channels, height, width = image_shape(self, box.shape)
        if not channels * height * width:
            raise ValueError(f"Foreground got an image of shape {box.shape}, which has no pixels.")
        if len(self.background) == channels > 1 and all(np.ndim(c) == 0 for c in self.background):
            raise ValueError(
                f"background={self.background} could be one colour or {channels} grays. Give each "
                f"colour with all its channels, as in background=[{self.background}]."
            )
        low, high = value_range(box)
        whole = not np.issubdtype(box.dtype, np.floating)
        for colour in self.background:
            values = np.asarray(colour)
            if values.shape not in ((), (channels,)):
                raise ValueError(
                    f"The background colour {colour} has {values.size} values, but the frames "
                    f"have {channels} channel(s). Give one number, or one for each channel."
                )
            if values.min() < low or values.max() > high or (whole and (values % 1).any()):
                raise ValueError(
                    f"The background colour {colour} cannot occur in {box.dtype} frames from "
                    f"{low:g} to {high:g}. Give it in the frames' own values."
                )
        return FrameSpace(0, 1, (1, height, width), np.uint8)

    @cached_property
    def _background_bytes(self) -> Array:
        return np.array([np.ravel(colour)[0] for colour in self.background], np.uint8)

    def _numbered(self, pixels: Array) -> tuple[Array, Array]:
        """For `(C, N)` pixels, a number for each one's colour, and those of the background."""
        # Flat graphics have far fewer runs of one colour than pixels, so only runs are sorted.
        starts = np.flatnonzero(np.r_[True, (pixels[:, 1:] != pixels[:, :-1]).any(axis=0)])
        order = np.lexsort(pixels[::-1, starts])
        colours = pixels[:, starts[order]]
        ranks = np.r_[0, (colours[:, 1:] != colours[:, :-1]).any(axis=0).cumsum()]
        numbers = np.empty(len(starts), np.int32)
        numbers[order] = ranks
        codes = numbers.repeat(np.diff(starts, append=pixels.shape[1]))
        listed = np.zeros(len(starts), np.bool_)
        for colour in self.background:
            listed |= (colours == np.array(colour, pixels.dtype).reshape(-1, 1)).all(axis=0)
        return codes, np.unique(ranks[listed]).astype(np.int32)


def _colour(given: Any) -> Any:
    """A plain number, whole if it can be, or a tuple of those."""
    if is_list(given) or getattr(given, "ndim", 0) > 0:
        return tuple(map(_colour, given))
    number = real_number("A background colour's value", given)
    return int(number) if number.is_integer() else number
