"""The stage that makes one vector of an observation that is no array."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.nested import ArraySpace, Part, Path, leaves, part_name, parts_at
from spikeenv._core.spaces import as_box, require_box
from spikeenv.preprocess._stage import Stage
from spikeenv.preprocess._value_map import Mixing


@dataclass(frozen=True)
class Flatten(Mixing, Stage):
    """Each observation of a batch as one vector, `(B, L)`, in Gymnasium's order of parts.

    Parts of no fixed size are left out. With `one_hot`, discrete values get a unit each.
    """

    kept: tuple[tuple[Path, Space[Any]], ...]
    one_hot: bool

    @classmethod
    def of(cls, space: Space[Any], one_hot: bool) -> "Flatten":
        kept = tuple((path, leaf) for path, leaf in leaves(space) if has_fixed_size(leaf))
        if not kept:
            raise ValueError(
                f"Observations from {space} have no fixed size. Give preprocess a function "
                "that turns one into an array of fixed shape."
            )
        return cls(kept, one_hot)

    def apply(self, frame: Any) -> Array:
        return np.concatenate([self._flat(p, leaf, parts_at(frame, p)) for p, leaf in self.kept], 1)

    def _flat(self, path: Path, leaf: Space[Any], values: Any) -> Array:
        """One part of N observations, as `(N, size)`."""
        if isinstance(leaf, spaces.Text):
            return np.array([_character_codes(leaf, text) for text in values], np.int32)
        if not isinstance(leaf, ArraySpace):
            return np.array([spaces.flatten(leaf, value) for value in values])
        box: Any = as_box(leaf)
        flat = np.asarray(values).reshape(len(values), box.low.size)
        if not (self.one_hot and isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)):
            return flat.astype(box.dtype)
        lowest, counts = box.low.ravel(), (box.high - box.low + 1).ravel()
        places = flat.astype(np.int64) - lowest
        if (places < 0).any() or (places >= counts).any():
            raise ValueError(f"{part_name(path)} holds a value that is not in {leaf}.")
        units = np.zeros((len(flat), counts.sum()), leaf.dtype)
        units[np.arange(len(flat))[:, None], places + counts.cumsum() - counts] = 1
        return units

    def output_space(self, space: Space[Any]) -> Box:
        parts = [leaf if self.one_hot else as_box(leaf) for _, leaf in self.kept]
        return require_box(self, spaces.flatten_space(spaces.Tuple(parts)))

    def parts(self) -> list[Part]:
        """Where each part lies in the vector."""
        found, start = [], 0
        for path, leaf in self.kept:
            read = leaf if self.one_hot else as_box(leaf)
            keeps_shape = isinstance(read, Box | spaces.MultiBinary) and read.shape
            found.append(Part(path, start, keeps_shape or (spaces.flatdim(read),)))
            start = found[-1].stop
        return found


def has_fixed_size(space: Space[Any]) -> bool:
    """Whether every value of `space` flattens to a vector of one length."""
    try:
        spaces.flatten_space(space)
    except NotImplementedError:  # a custom space
        return False
    return space.is_np_flattenable


def _character_codes(space: spaces.Text, text: str) -> list[int]:
    """As Gymnasium flattens text, but a character outside the space counts as padding."""
    padding, known = len(space.character_set), space.character_set
    codes = [int(space.character_index(c)) if c in known else padding for c in text]
    return (codes + [padding] * space.max_length)[: space.max_length]
