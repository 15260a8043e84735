"""Follows observed values through a pipeline to their neurons, and samples both during play."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from spikeenv._core.aliases import Array
from spikeenv._core.nested import Part, Path, part_at
from spikeenv._frames.parts import Parts
from spikeenv._frames.pipeline import Pipeline
from spikeenv.preprocess._flatten import Flatten
from spikeenv.preprocess._value_map import Traced, ValueMap, origins

_SAMPLED_OUTPUTS = 2**15  # neurons times T, of one part; but at least 400 values are followed


@dataclass(frozen=True)
class Inputs:
    """V values of one part over N observations, with the M neurons that stand for them."""

    path: Path
    shape: tuple[int, ...]  # of all the part's values
    places: Array  # (V,), flat in `shape`
    values: Array  # (N, V)
    coding: list[Traced]  # the stages from the values to the neurons' inputs
    ranges: Array  # (2, V): the ends of what the first of those tells apart
    owners: Array  # (M,), rising: each neuron's place among the V
    drives: Array  # (N, M): what the encoder got
    rates: Array  # (N, M): the share of time steps with a spike
    estimates: Array  # (N, M): what the encoder decodes

    def by_value(self, join: np.ufunc, by_neuron: Array) -> Array:
        """`(..., M)` as `(..., V)`, with each value's neurons joined."""
        return join.reduceat(by_neuron, self.owners.searchsorted(range(len(self.places))), -1)


class InputSampler:
    """Samples the part of the frame that `pipeline` makes, from `start` on.

    The observed values are what the last stage that mixes values gives: a user who shrinks a
    picture has chosen to lose that detail.
    """

    def __init__(
        self, path: Path, pipeline: Pipeline, start: int, steps: int, places: Array
    ) -> None:
        """`places` has each neuron's place in the frame before the temporal stage."""
        traced = pipeline.traced
        mixing = max((i + 1 for i, step in enumerate(traced) if not step.is_by_value), default=0)
        self._path, self._pipeline, self._mixing = path, pipeline, mixing
        self._coding, self._shape = traced[mixing:], pipeline.spaces[mixing].shape or (1,)
        last = traced[mixing - 1].stage if mixing else None
        self._parts = (
            last.parts() if isinstance(last, Parts | Flatten) else [Part((), 0, self._shape)]
        )
        kept = last.kept if isinstance(last, Flatten) and last.one_hot else ()
        self._one_hot = {p: s for p, s in kept if isinstance(s, Discrete | MultiDiscrete)}

        owners: Any = origins(self._coding, size := math.prod(self._shape))
        neurons = np.flatnonzero((places >= start) & (places < start + len(owners)))
        owners = owners[places[neurons] - start]
        most = max(400, _SAMPLED_OUTPUTS * size // (steps * max(len(neurons), 1)))
        choose = np.random.default_rng(0).choice
        each = (np.arange(part.start, part.stop) for part in self._parts)
        picks = [choose(own, min(most, len(own)), replace=False) for own in each]
        sampled = np.flatnonzero(np.isin(owners, np.concatenate(picks)))
        sampled = sampled[owners[sampled].argsort(kind="stable")]
        self._neurons = neurons[sampled]
        self._places, self._owners = np.unique(owners[sampled], return_inverse=True)
        self._is_frame = None if self._coding else start + self._places
        self._seen: list[tuple[Array, Array, Array]] = []

    def add(self, reading: Any, frame: Array, drive: Array, train: Array) -> None:
        """One observation, its flat frames before and after the temporal stage, and its spikes."""
        if self._is_frame is not None:
            values = frame[self._is_frame]
        else:
            outputs = self._pipeline.outputs([part_at(reading, self._path)])
            values = np.asarray(next(islice(outputs, self._mixing, None))).flat[self._places]
        self._seen.append((values, drive[self._neurons], train.take(self._neurons, 1)))

    def inputs(self, decode: Callable[[Path, Array], Array], counted: Array) -> Iterator[Inputs]:
        """Each part's values that changed in one of the `counted` observations, `(N,)` bool.

        `decode` reads the spikes `(N, T, M)` of the part at a path.
        """
        values, drives = (np.array([seen[n] for seen in self._seen], float) for n in (0, 1))
        varies, ranges = (values[1:] != values[:-1])[counted[1:]].any(0), self._ranges()
        for part in self._parts:
            chosen = varies & (self._places >= part.start) & (self._places < part.stop)
            if not chosen.any():
                continue
            neurons = np.flatnonzero(chosen[self._owners])
            trains = np.array([seen[2].take(neurons, 1) for seen in self._seen])
            inputs = Inputs(
                path := (*self._path, *part.path),
                part.shape,
                self._places[chosen] - part.start,
                values[:, chosen],
                self._coding,
                ranges[:, chosen],
                (chosen.cumsum() - 1)[self._owners[neurons]],
                drives[:, neurons],
                np.count_nonzero(trains, 1) / trains.shape[1],
                decode(path, trains),
            )
            symbols = self._one_hot.get(part.path)
            yield inputs if symbols is None else _by_symbol(inputs, symbols)

    def _ranges(self) -> Array:
        first, by_entry = self._coding[0].map if self._coding else None, len(self._shape) - 1
        ends = [np.array(getattr(first or ValueMap(), name)) for name in ("low", "high")]
        ends = [end.reshape(-1, *[1] * by_entry) if end.ndim == 1 else end for end in ends]
        return np.array([np.broadcast_to(end, self._shape).flat[self._places] for end in ends])


def _by_symbol(units: Inputs, space: Any) -> Inputs:
    """The one-hot units that "auto" makes of a discrete part, as that part's own values."""
    sizes = np.ravel(space.n if isinstance(space, Discrete) else space.nvec)
    of_units = sizes.cumsum().searchsorted(units.places, "right")
    places, owners = np.unique(of_units, return_inverse=True)
    values = (units.values * (1 + units.places)) @ np.eye(len(places))[owners]
    changes = {"shape": space.shape or (1,), "places": places, "values": values}
    ranges = np.outer([-np.inf, np.inf], np.ones(len(places)))
    return replace(units, owners=owners[units.owners], ranges=ranges, **changes)
