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
from spikeenv.preprocess._value_map import Traced, origins

_SAMPLED_OUTPUTS = 2**15  # neurons times T, of one part; but at least 400 values are followed


@dataclass(frozen=True)
class Inputs:
    """V values of one part over N observations, with the M neurons that stand for them."""

    path: Path
    shape: tuple[int, ...]  # of all the part's values
    places: Array  # (V,), flat in `shape`
    values: Array  # (N, V)
    coding: list[Traced]  # the stages from the values to the neurons' inputs
    ranges: tuple[Array, Array] | None  # (V,) each: the range of the first of those, if it has one
    owners: Array  # (M,): each neuron's place among the V
    drives: Array  # (N, M): what the encoder got
    rates: Array  # (N, M): the share of time steps with a spike
    estimates: Array  # (N, M): what the encoder decodes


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
        is_one_hot = isinstance(last, Flatten) and last.one_hot
        kept = dict(last.kept) if is_one_hot else {}  # type: ignore[union-attr]
        self._one_hot = {p: s for p, s in kept.items() if isinstance(s, Discrete | MultiDiscrete)}

        owners: Any = origins(self._coding, size := math.prod(self._shape))
        neurons = np.flatnonzero((places >= start) & (places < start + len(owners)))
        owners = owners[places[neurons] - start]
        most = max(400, _SAMPLED_OUTPUTS * size // (steps * max(len(neurons), 1)))
        choose = np.random.default_rng(0).choice
        picks = (
            part.start
            + choose(part.stop - part.start, min(most, part.stop - part.start), replace=False)
            for part in self._parts
        )
        self._places = np.intersect1d(np.concatenate(list(picks)), owners)
        is_sampled = np.isin(owners, self._places)
        self._neurons = neurons[is_sampled]
        self._owners = self._places.searchsorted(owners[is_sampled])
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
        values, drives = (
            np.array([seen[column] for seen in self._seen], float) for column in (0, 1)
        )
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
                ranges and (ranges[0][chosen], ranges[1][chosen]),
                (chosen.cumsum() - 1)[self._owners[neurons]],
                drives[:, neurons],
                np.count_nonzero(trains, 1) / trains.shape[1],
                decode(path, trains),
            )
            symbols = self._one_hot.get(part.path)
            yield inputs if symbols is None else _by_symbol(inputs, symbols)

    def _ranges(self) -> tuple[Array, Array] | None:
        first = self._coding[0].map if self._coding else None
        if first is None or np.isinf([np.max(first.low), np.min(first.high)]).all():
            return None
        ends = np.array(first.low), np.array(first.high)
        # A bound of one axis is by element or channel.
        shaped = (
            end.reshape(-1, *[1] * (len(self._shape) - 1)) if end.ndim == 1 else end for end in ends
        )
        low, high = (np.broadcast_to(end, self._shape).flat[self._places] for end in shaped)
        return low, high


def _by_symbol(units: Inputs, space: Any) -> Inputs:
    """The one-hot units that "auto" makes of a discrete part, as that part's own values."""
    sizes = np.ravel(space.n if isinstance(space, Discrete) else space.nvec)
    places, owners = np.unique(
        sizes.cumsum().searchsorted(units.places, "right"), return_inverse=True
    )
    values = (units.values * (1 + units.places)) @ np.eye(len(places))[owners]
    changes = {"shape": space.shape or (1,), "places": places, "values": values, "ranges": None}
    return replace(units, owners=owners[units.owners], **changes)


def samplers_for(
    pipeline: Pipeline, steps: int, places: Array, path: Path = (), start: int = 0
) -> Iterator[InputSampler]:
    """One for each part that has its own preprocessing, or else one for all."""
    if len(pipeline.stages) != 1 or not isinstance(pipeline.stages[0], Parts):
        yield InputSampler(path, pipeline, start, steps, places)
        return
    for key, own in pipeline.stages[0].pipelines.items():
        yield from samplers_for(own, steps, places, (*path, key), start)
        start += math.prod(own.space.shape)
