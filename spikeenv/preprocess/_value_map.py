"""What a stage does to values, and how they are followed through several stages."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class ValueMap:
    """What a stage does to values. With no arguments, it changes each by itself and in its place.

    An entry is an element of a vector, or a channel of an image.

    Attributes:
        sources: For each entry of the output, the index of the input's that it is made from.
        labels: A word for each of those. Without `sources`, one for each whole frame, where the
            output is several side by side.
        centres: For each of `sources`, the centre of its receptive field, or NaN if it is none.
        low, high: The inputs that it tells apart, as a number or one for each entry.
        scale, offset: An output x stands for the input `offset + scale * x`. Likewise.
        mixes: Whether it moves or blends values. They keep their units.
    """

    sources: Any = None
    labels: Sequence[str] = ()
    centres: Any = None
    low: Any = -math.inf
    high: Any = math.inf
    scale: Any = 1.0
    offset: Any = 0.0
    mixes: bool = False


class InPlace:
    """A stage that changes each value by itself."""

    def value_map(self, space: Space[Any]) -> ValueMap:
        return ValueMap()


class Mixing:
    """A stage that moves or blends values."""

    def value_map(self, space: Space[Any]) -> ValueMap:
        return ValueMap(mixes=True)


def users_map(stage: Any, space: Space[Any]) -> ValueMap | None:
    """That of a user's stage. One inherited from a built-in stage may no longer be true."""
    if type(stage).value_map.__module__.startswith("spikeenv."):
        return None
    if (found := stage.value_map(space)) is None:
        return None
    if not isinstance(found, ValueMap):
        raise TypeError(f"{stage}.value_map must return a ValueMap or None, got {found!r}.")
    given, made = space.shape or (1,), stage.output_space(space).shape
    if found.sources is None:
        fits = found.mixes or math.prod(made) == math.prod(given) * (len(found.labels) or 1)
    else:
        entries = np.arange(math.prod(given) // math.prod(made[1:]))
        counts = {np.size(own) for own in (found.labels, found.centres) if own is not None}
        fits = np.shape(found.sources) == made[:1] and np.isin(found.sources, entries).all()
        fits = fits and counts <= {0, made[0]}
    if not fits:
        raise ValueError(
            f"The value_map of {stage} does not lead from shape {given} to {made}. Give sources, "
            "labels and centres for each entry of the output, or only a label for each whole frame."
        )
    return found


class Traced(NamedTuple):
    """A bound stage between its two spaces, with its map if that is known."""

    stage: Any
    space: Space[Any]
    output: Box
    map: ValueMap | None

    @property
    def is_by_value(self) -> bool:
        """Whether each output is known to be made from one input."""
        return self.map is not None and not self.map.mixes


def traced(stages: Iterable[Any], spaces: Sequence[Any]) -> list[Traced]:
    """Bound `stages`, given the space before each and after the last."""
    each = zip(stages, spaces, spaces[1:], strict=False)
    return [Traced(stage, space, output, stage.value_map(space)) for stage, space, output in each]


def origins(steps: Iterable[Traced], size: int) -> Array | None:
    """For each flat output of `steps`, its place among their `size` inputs; None if that is lost.

    A stage that does not say is taken to give whole frames side by side, if its size allows that.
    """
    places, copies = np.arange(size), 1
    for _, space, output, value_map in steps:
        if value_map and value_map.sources is not None:
            entries = np.tile(places, copies).reshape(-1, math.prod(output.shape[1:]))
            places = entries[np.asarray(value_map.sources, int)].ravel()
        copies, rest = divmod(math.prod(output.shape), len(places))
        if rest or (value_map and value_map.mixes and output.shape[1:] != (space.shape or ())[1:]):
            return None
    return np.tile(places, copies)
