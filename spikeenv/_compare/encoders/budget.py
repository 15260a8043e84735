"""Sets a built-in encoder to spend a given number of spikes a frame."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from spikeenv import encoders
from spikeenv._compare.encoders.sample import Sample
from spikeenv._measure.windows import windows
from spikeenv.encoders import Encoder

_TYPICAL_VALUES = 2**14


class Tuned(NamedTuple):
    """The encoder that comes nearest to a budget, and its `setting` in words, if it has one.

    `reached` says whether that setting meets the budget on average.
    """

    encoder: Encoder
    setting: str
    reached: bool


class Spending:
    """Tunes encoders for the frames of some `samples`."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples, batches = samples, [sample.frames for sample in samples]
        lit = np.sort(np.concatenate([frames[frames > 0] for frames in batches]))
        # Each code with a setting treats elements alike, so their quantiles stand for the frames.
        count = min(len(lit), _TYPICAL_VALUES)
        self._typical = lit[(2 * np.arange(count) + 1) * len(lit) // (2 * count or 1)]
        frames = sum(map(len, batches))
        self._worth, self._total = len(lit) / (count or 1) / frames, lit.sum(dtype=float) / frames

    def tuned(self, encoder: Encoder, budget: float) -> Tuned:
        """`encoder` at its nearest to `budget`, or as it is if no setting spends its spikes."""
        if (dial := dial_of(encoder)) is None:
            return Tuned(encoder, "", reached=False)
        name, values = dial

        def spent(value: float) -> float:
            try:
                return self._spent(replace(encoder, **{name: value}))
            except ValueError:  # a burst that would outlast the window
                return math.inf

        above = bisect.bisect_left(values, budget, key=spent)
        best = min(values[max(above - 1, 0) : above + 1], key=lambda v: abs(spent(v) - budget))
        tuned = replace(encoder, **{name: best})
        return Tuned(tuned, f"{name}={best:g}", is_near(spent(best), budget))

    def _spent(self, encoder: Encoder) -> float:
        if isinstance(encoder, encoders.PoissonEncoder):
            return float(encoder.max_rate * encoder.time / 1000 * self._total)
        if isinstance(encoder, encoders.BernoulliEncoder):
            return float(encoder.max_prob * encoder.steps * self._total)
        if self._samples[0].carry:  # the spikes then depend on the frames' order
            return float(np.mean([_carried_spikes(encoder, sample) for sample in self._samples]))
        parts = np.array_split(self._typical, 1 + encoder.steps // 256)
        return self._worth * sum(int(encoder(p, 0).count_nonzero()) for p in parts if len(p))


def _carried_spikes(encoder: Encoder, sample: Sample) -> float:
    keys = np.arange(len(sample.frames))
    chunks = windows(encoder, sample.frames, keys, sample.first, dtype=torch.bool)
    return sum(np.count_nonzero(spikes) for _, spikes in chunks) / len(keys)


def is_near(spikes: float, budget: float, tolerance: float = 0.05) -> bool:
    """Whether `spikes` meets `budget`."""
    return abs(spikes - budget) <= tolerance * budget


def dial_of(encoder: Encoder) -> tuple[str, Sequence[Any]] | None:
    """The setting that spends spikes, and its values from the thriftiest up. No window grows."""
    match encoder:
        case encoders.PoissonEncoder(dt=dt, refractory=refractory):
            return "max_rate", _round_numbers(1000 / (dt + refractory))
        case encoders.BernoulliEncoder() | encoders.RegularEncoder():
            return "max_prob", _round_numbers(1)
        case encoders.LIFEncoder():
            return "threshold", _round_numbers(0.9999)[::-1]
        case encoders.BurstEncoder():
            return "max_spikes", range(1, encoder.steps + 1)
        case encoders.PhaseEncoder(dt=dt):
            return "time", [steps * dt for steps in range(1, encoder.steps + 1)]
    return None


def _round_numbers(highest: float) -> list[float]:
    """Those of four digits, from a millionth up to `highest`."""
    numbers = (np.arange(1000, 10_000) / 10.0 ** np.arange(9, -1, -1)[:, None]).ravel()
    return [*numbers[numbers < highest].tolist(), highest]
