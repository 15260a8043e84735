"""Measures one encoder on one sample of frames."""

import math
from collections import defaultdict
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch

from spikeenv import stats
from spikeenv._compare.encoders.sample import Sample
from spikeenv._core.aliases import Array
from spikeenv._core.seeding import seeded_globals
from spikeenv._core.threads import one_torch_thread
from spikeenv._measure import probe
from spikeenv._measure.fidelity import Noise, fidelity
from spikeenv._measure.windows import windows
from spikeenv._spikes.layouts import fano_of_counts
from spikeenv.encoders import Encoder

_STUDIED_VALUES, _FEWEST_STUDIED, _FEWEST_CARRIED_STEPS = 2**17, 16, 256
_FANO_FRAMES, _FANO_TRIALS = 8, 12
_TIMED_FRAMES = 30
_PROBE_CELLS = 400


@one_torch_thread()
def measure(
    encoder: Encoder, sample: Sample, seed: int, span: float, drop: float, jitter: float
) -> dict[str, float]:
    """Every column's figure. `span` is the width of the frames' range."""
    frames = sample.frames
    random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2,)))
    keys = random.integers(2**63, size=len(frames))
    # Costly figures are means over frames, for which a random part does.
    count = max(_STUDIED_VALUES // frames[0].size, _FEWEST_STUDIED)
    part = random.permutation(len(frames))[:count]
    if sample.carry:  # in a row, and long enough for intervals
        count = min(max(count, _FEWEST_CARRIED_STEPS // encoder.steps), len(frames))
        part = random.integers(len(frames) - count + 1) + np.arange(count)
    noises = _noises(drop, jitter, encoder.dt, sample.carry)
    with seeded_globals(seed):  # a plain callable gets no key
        recovered, step_weights = _recovered(encoder, sample, noises, seed)
        activity, features = _read_all(encoder, sample, keys, step_weights)
        timed = np.resize(part, _TIMED_FRAMES)
        return {
            **recovered,
            **activity,
            "fano": _fano(encoder, sample, part[:_FANO_FRAMES], random),
            **_study(encoder, sample, part, keys[part], random, span, noises),
            "encode_us": _microseconds(encoder, frames[timed], keys[timed], sample.carried(timed)),
            **_probe(features, sample),
        }


def _noises(drop: float, jitter: float, dt: float, carry: bool) -> dict[str, Noise]:
    """Each by the ending of its columns. A carried spike may move into another window."""

    def moved(spikes: Array, seed: int) -> Any:
        trains = spikes.reshape(1, -1, *spikes.shape[2:]) if carry else spikes
        trains = stats.jitter_spikes(trains, "BT", jitter, dt=dt, seed=seed, merge=False)
        return trains.reshape(spikes.shape)

    return {
        "_dropped": lambda spikes, seed: stats.drop_spikes(spikes, "BT", drop, seed=seed),
        "_jittered": moved,
    }


def _recovered(
    encoder: Encoder, sample: Sample, noises: dict[str, Noise], seed: int
) -> tuple[dict[str, float], Array | None]:
    """The `r2_input` columns and, for the probe, the weights by which time steps tell a frame."""
    frames, signal, first = sample.changes or (sample.frames, None, sample.first)
    fit = partial(fidelity, encoder, seed=seed, carry=sample.carry)
    r2, weights = fit(frames, signal=signal, first=first, noises=[*noises.values()])
    if sample.labels and sample.changes:
        weights = fit(sample.frames, first=sample.first).step_weights
    columns = {f"r2_input{end}": figure for end, figure in zip(["", *noises], r2, strict=True)}
    return columns, weights if sample.labels else None


def _read_all(
    encoder: Encoder, sample: Sample, keys: Array, step_weights: Array | None
) -> tuple[dict[str, float], Array]:
    """The activity over all frames, and the probe's features `(N, 2, cells)`.

    Those are each cell's spike count, and its sum under `step_weights`, if there are any.
    """
    frames, steps, neurons = sample.frames, encoder.steps, sample.frames[0].size
    readings = [np.ones(steps)] if step_weights is None else [np.ones(steps), step_weights]
    weights = torch.from_numpy(np.array(readings, np.float32))
    spike_total, active_total, features = 0.0, 0, []
    for _, spikes in windows(encoder, frames, keys, sample.carried()):
        sums = (weights @ spikes.view(-1, steps, neurons)).numpy()
        counts = stats.spike_count(spikes != 0, "BT") if encoder.analog else sums[:, 0]
        spike_total += float(counts.sum(dtype=np.float64))
        active_total += int(np.count_nonzero(counts != 0))
        if step_weights is not None:
            features.append(_pooled(sums.reshape(-1, 2, *frames.shape[1:])))
    spikes_a_frame = spike_total / len(frames)
    activity = {
        "spikes": spikes_a_frame,
        "rate": 1000 * spikes_a_frame / neurons / encoder.time,
        "sparsity": 1 - active_total / frames.size,
    }
    return activity, np.concatenate(features) if features else np.empty(0)


def _pooled(sums: Array) -> Array:
    """`(B, 2, ...)` as `(B, 2, cells)`, with each plane of an image summed in square blocks.

    With a weight for each pixel, the probe would know only the places that it was fitted on.
    """
    if sums.ndim > 3:
        side = math.ceil(math.sqrt(math.prod(sums.shape[-2:]) / _PROBE_CELLS))
        planes = torch.from_numpy(sums).flatten(0, -3)
        blocks = torch.nn.functional.avg_pool2d(planes, side, ceil_mode=True, divisor_override=1)
        return blocks.numpy().reshape(len(sums), 2, -1)
    return sums


def _probe(features: Array, sample: Sample) -> dict[str, float]:
    if not sample.labels:
        return {}
    labels = np.stack(list(sample.labels.values()), 1)
    counts, timed = (
        np.array(probe.held_out_errors(features[:, reading], labels, sample.episode_ids))
        for reading in (0, 1)
    )
    # The weights serve the frame, and a label may lie in what they pass over.
    best = np.where(probe.r2_from(*counts) > probe.r2_from(*timed), counts, timed)
    r2 = probe.r2_from(*best)
    each = {f"r2({name})": float(figure) for name, figure in zip(sample.labels, r2, strict=True)}
    return {
        "r2_counts": _mean(probe.r2_from(*counts)),
        "r2": _mean(r2),
        "r2_se": probe.standard_error(*best),
        **(each if len(each) > 1 else {}),
    }


def _fano(encoder: Encoder, sample: Sample, part: Array, random: np.random.Generator) -> float:
    trials = []
    for keys in random.integers(2**63, size=(len(part), _FANO_TRIALS)).T.copy():
        chunks = windows(encoder, sample.frames[part], keys, sample.carried(part))
        trials.append(np.concatenate([stats.spike_count(each != 0, "BT") for _, each in chunks]))
    return _mean(np.array([fano_of_counts(counts) for counts in np.stack(trials, 1)]))


def _study(
    encoder: Encoder,
    sample: Sample,
    part: Array,
    keys: Array,
    random: np.random.Generator,
    span: float,
    noises: dict[str, Noise],
) -> dict[str, float]:
    """The timing of the spikes of the frames in `part`, and the fidelity of what they decode to."""
    found: defaultdict[str, list[Array]] = defaultdict(list)
    frames, carried, dt = sample.frames[part], sample.carried(part), encoder.dt
    for at, sent in windows(encoder, frames, keys, carried):
        spikes, seed = sent.numpy(), int(random.integers(2**63))
        if carried is None:
            found["cv"].append(stats.interval_cv(spikes != 0, "BT"))
            found["first_spike"].append(stats.first_spike_time(spikes != 0, "BT", dt=dt))
        else:  # an episode's windows are one train, and the start of each means nothing
            episodes = np.split(spikes != 0, np.flatnonzero(carried[at][1:]) + 1)
            found["cv"] += [stats.interval_cv(np.concatenate(each), "T") for each in episodes]
            found["first_spike"].append(np.array([math.nan]))
        spoilt = {suffix: noise(spikes, seed) for suffix, noise in noises.items()}
        for suffix, trains in {"": spikes, **spoilt}.items():
            estimates = encoder.decode(torch.from_numpy(trains))
            found[f"rmse{suffix}"].append(stats.reconstruction_error(frames[at], estimates))
            found[f"ssim{suffix}"].append(stats.ssim(frames[at], estimates, data_range=span))
    return {column: _mean(np.concatenate(values)) for column, values in found.items()}


def _microseconds(encoder: Encoder, frames: Array, keys: Array, carried: Array | None) -> float:
    """The median time for one frame, as an env asks for it."""
    ends = [perf_counter() for _ in windows(encoder, frames, keys, carried, size=1)]
    return 1e6 * float(np.median(np.diff(ends)))


def _mean(values: Array) -> float:
    """The mean of the values that are defined; NaN if none is."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else math.nan
