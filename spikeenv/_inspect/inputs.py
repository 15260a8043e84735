"""Follows observed values through a pipeline to their neurons, and samples both during play."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete, MultiDiscrete

from spikeenv._core.aliases import Array
from spikeenv._core.nested import Part, Path, part_at
from spikeenv._core.spaces import as_array
from spikeenv._frames.parts import Parts
from spikeenv._frames.pipeline import Pipeline
from spikeenv._frames.presets import Centre
from spikeenv.encoders import Encoder
from spikeenv.preprocess import Binarize, OneHot, Population, Rescale, SplitSign, Stage
from spikeenv.preprocess._adapters import AsFloat, CheckUnit
from spikeenv.preprocess._flatten import Flatten

_VALUE_BY_VALUE = (Rescale, Population, OneHot, SplitSign, Binarize, Centre, AsFloat, CheckUnit)
_SAMPLED_OUTPUTS = 2**15  # neurons times T, of one part; but at least 400 values are followed


@dataclass(frozen=True)
class Inputs:
    """V values of one part over N observations, with the M neurons that stand for them."""

    path: Path
    shape: tuple[int, ...]  # of all the part's values
    places: Array  # (V,), flat in `shape`
    values: Array  # (N, V)
    coding: tuple[Stage, ...]  # the stages from the values to the neurons' inputs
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
        self, path: Path, pipeline: Pipeline, start: int, steps: int, copies: Array
    ) -> None:
        """`copies` are the offsets of the frames that a temporal stage puts side by side."""
        stages = pipeline.stages
        cut = max(
            (i + 1 for i, s in enumerate(stages) if type(s) not in _VALUE_BY_VALUE), default=0
        )
        self._path, self._mixing, self._coding = path, stages[:cut], tuple(stages[cut:])
        space = self._space = pipeline.input_space
        self._reads_array = pipeline._reads_array
        for stage in self._mixing:
            space = stage.output_space(space)
        self._shape: tuple[int, ...] = space.shape or (1,)
        last = self._mixing[-1] if self._mixing else None
        self._parts = (
            last.parts() if isinstance(last, Parts | Flatten) else [Part((), 0, self._shape)]
        )

        is_one_hot = isinstance(last, Flatten) and last.one_hot
        kept = dict(last.kept) if is_one_hot else {}  # type: ignore[union-attr]
        self._one_hot = {p: s for p, s in kept.items() if isinstance(s, Discrete | MultiDiscrete)}

        owners = _owners(self._shape, self._coding)
        most = max(
            400, _SAMPLED_OUTPUTS * math.prod(self._shape) // (steps * owners.size * len(copies))
        )
        choose = np.random.default_rng(0).choice
        picks = (
            part.start
            + choose(part.stop - part.start, min(most, part.stop - part.start), replace=False)
            for part in self._parts
        )
        self._places = np.sort(np.concatenate(list(picks)))
        own = np.flatnonzero(np.isin(owners, self._places))
        self._owners = np.tile(self._places.searchsorted(owners[own]), len(copies))
        self._neurons = (copies[:, None] + start + own).ravel()
        self._is_frame = None if self._coding else start + self._places
        self._seen: list[tuple[Array, Array, Array]] = []

    def add(self, reading: Any, frame: Array, drive: Array, train: Array) -> None:
        """One observation, its flat frames before and after the temporal stage, and its spikes."""
        if self._is_frame is not None:
            values = frame[self._is_frame]
        else:
            values = [part_at(reading, self._path)]
            values = as_array(values, self._space) if self._reads_array else values
            for stage in self._mixing:
                values = stage.apply(values)
            values = np.asarray(values).flat[self._places]
        self._seen.append((values, drive[self._neurons], train.take(self._neurons, 1)))

    def inputs(self, encoder: Encoder, counted: Array) -> Iterator[Inputs]:
        """Each part's values that changed in one of the `counted` observations, `(N,)` bool."""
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
                (*self._path, *part.path),
                part.shape,
                self._places[chosen] - part.start,
                values[:, chosen],
                self._coding,
                ranges and (ranges[0][chosen], ranges[1][chosen]),
                (chosen.cumsum() - 1)[self._owners[neurons]],
                drives[:, neurons],
                np.count_nonzero(trains, 1) / trains.shape[1],
                encoder.decode(torch.from_numpy(trains)).numpy().astype(float),
            )
            symbols = self._one_hot.get(part.path)
            yield inputs if symbols is None else _by_symbol(inputs, symbols)

    def _ranges(self) -> tuple[Array, Array] | None:
        first: Any = self._coding[0] if self._coding else None
        if type(first) is OneHot and first.n:
            ends = [np.array(first.low), np.array(first.low + first.n - 1)]
        elif type(first) in (Rescale, Population):
            low, high = np.array(first.low), np.array(first.high)
            is_bounded = np.isfinite(high - low)  # Rescale lets other values pass
            ends = [np.where(is_bounded, low, -np.inf), np.where(is_bounded, high, np.inf)]
        else:
            return None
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


def _owners(shape: tuple[int, ...], coding: tuple[Stage, ...]) -> Array:
    """For each of the stages' flat outputs, the flat place of the value that it stands for."""
    owners = np.arange(math.prod(shape)).reshape(shape)
    for stage in coding:
        if isinstance(stage, Population):
            owners = owners.repeat(stage.n, 0)
        elif isinstance(stage, OneHot) and stage._units:
            owners = owners[stage._units.watched]
        elif isinstance(stage, SplitSign):
            owners = np.concatenate([owners, owners])
    return owners.ravel()


def samplers_for(
    pipeline: Pipeline, steps: int, copies: Array, path: Path = (), start: int = 0
) -> Iterator[InputSampler]:
    """One for each part that has its own preprocessing, or else one for all."""
    if len(pipeline.stages) != 1 or not isinstance(pipeline.stages[0], Parts):
        yield InputSampler(path, pipeline, start, steps, copies)
        return
    for key, own in pipeline.stages[0].pipelines.items():
        yield from samplers_for(own, steps, copies, (*path, key), start)
        start += math.prod(own.space.shape)
