"""Where a frame's neurons lie, and what to call them."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import is_list, whole_number
from spikeenv.plot._meaning import Meaning, numbered

# (top, bottom, left, right) in each plane of an image, or (start, stop) in a vector.
Region: TypeAlias = tuple[int, ...]


class Neurons:
    """One for each value of a frame `(L,)` or `(..., H, W)`, numbered in flat order.

    Attributes:
        meanings: One for each element of a vector, or each plane of an image.
        sides: What a region is cut from: `(L,)` or `(H, W)`.
        is_colour: Whether the planes are red, green and blue. Spikes alone never say so.
    """

    def __init__(self, shape: Sequence[int], meanings: list[Meaning] | None = None) -> None:
        self.shape = tuple(shape) or (1,)
        self.meanings = meanings or numbered(self.shape, "neuron")
        self.count, self.sides = math.prod(self.shape), self.shape[-2:]
        self.is_image = len(self.shape) > 1
        names = list(map(str, self.meanings)) if self.shape[:-2] == (3,) else None
        self.is_colour = meanings is not None and names == ["channel 0", "channel 1", "channel 2"]

    def checked(self, region: Any) -> Region:
        """A user's `region`, in which None is the frame's edge."""
        names = ("top", "bottom", "left", "right") if self.is_image else ("start", "stop")
        wanted = f"For frames of shape {self.shape}, region must be ({', '.join(names)})"
        if not is_list(region) or len(region) != len(names):
            raise ValueError(f"{wanted}, got {region!r}.")
        edges = [edge for side in self.sides for edge in (0, side)]
        ends = tuple(
            edge if end is None else whole_number(f"region's {name}", end)
            for name, end, edge in zip(names, region, edges, strict=True)
        )
        if not all(a < b <= n for a, b, n in zip(ends[::2], ends[1::2], self.sides, strict=True)):
            raise ValueError(
                f"{wanted} within {tuple(edges)}, as the ends of slices that are not empty; got "
                f"{region!r}."
            )
        return ends

    def inside(self, region: Region | None) -> Array:
        """The numbers of the neurons in `region`, or of all."""
        numbers = np.arange(self.count)
        if region is None:
            return numbers
        cut: Any = (..., *map(slice, region[::2], region[1::2]))
        inside: Array = numbers.reshape(self.shape)[cut]
        return inside.ravel()

    def around(self, numbers: Array) -> Region:
        """The smallest region that holds these neurons."""
        places = np.unravel_index(numbers % math.prod(self.sides), self.sides)
        return tuple(end for axis in places for end in (int(axis.min()), int(axis.max()) + 1))

    def name(self, number: int) -> str:
        """A neuron's channel and (row, column), or the value that it stands for."""
        if not self.is_image:
            return str(self.meanings[number])
        plane, place = divmod(int(number), math.prod(self.sides))
        return f"{self.meanings[plane]} {divmod(place, self.sides[1])}".strip()

    def describe(self, region: Region) -> str:
        """A region in words."""
        if not self.is_image:
            first, last = region[0], region[1] - 1
            if first == last or region == self.group_around(first):
                return self.name(first) if first == last else self.meanings[first].value
            return f"{self.name(first)} to {self.name(last)}"
        return ", ".join(
            f"{word} {start}" if stop == start + 1 else f"{word}s {start} to {stop - 1}"
            for word, start, stop in zip(("row", "column"), region[::2], region[1::2], strict=True)
        )

    @cached_property
    def _group_of(self) -> Array:
        """For each neuron, the number of its row of pixels, or of the value that it stands for."""
        if self.is_image:
            return np.arange(self.count) // self.sides[1]
        values = np.array([meaning.value for meaning in self.meanings])
        return np.concatenate([[0], np.cumsum(values[1:] != values[:-1])])

    def group_around(self, number: int) -> Region:
        """The region of the neurons that are in one group with this one."""
        return self.around(np.flatnonzero(self._group_of == self._group_of[number]))

    def group_edges(self, numbers: Array) -> Array:
        """Where each group starts among `numbers`, and last where they end."""
        return np.flatnonzero(np.diff(self._group_of[numbers], prepend=-1, append=-1))

    def labels(self, numbers: Array, most: int) -> list[tuple[float, str]]:
        """Rows of a raster of `numbers`, and their labels, of which there is room for `most`.

        Each neuron gets its own if they all fit. If not, groups do.
        """
        if len(numbers) <= most:
            return [(row, self.name(number)) for row, number in enumerate(numbers)]
        edges, room = self.group_edges(numbers), len(numbers) / most
        if len(edges) > most + 1:  # some must go without, so the rest may as well have air
            room *= 1.8
        labels: list[tuple[float, str]] = []
        for start, stop in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
            middle = (start + stop - 1) / 2
            if not labels or middle - labels[-1][0] >= room:
                labels.append((middle, self._group_name(int(numbers[start]))))
        return labels

    def caption(self, numbers: Array, most: int) -> str:
        """How to read those labels."""
        if not self.is_image:
            return ""
        left, right = self.around(numbers)[2:]
        return "(row, column)" if len(numbers) <= most else f"columns {left} to {right - 1}"

    def _group_name(self, number: int) -> str:
        if not self.is_image:
            return self.meanings[number].value
        plane, row = divmod(number // self.sides[1], self.sides[0])
        return f"{self.meanings[plane]} row {row}".strip()
