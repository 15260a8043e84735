"""Measures one encoder on one sample of frames."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

import numpy as np
import torch

from spikeenv import stats
from spikeenv._analysis.compare.sources import Sample
from spikeenv._core.aliases import Array
from spikeenv._spikes.layouts import fano_of_counts
from spikeenv.encoders import Encoder

_CHUNK_VALUES = 2**21  # spikes are made this many at a time, which keeps them in the cache
_STUDIED_VALUES, _FEWEST_STUDIED = 2**17, 16
_FANO_FRAMES, _FANO_TRIALS = 8, 12
_TIMED_FRAMES = 30
_PROBE_CELLS = 400


@contextmanager
def _one_thread() -> Iterator[None]:
    """The work comes in small pieces, for which threads on a busy machine cost fivefold."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@_one_thread()
def measure(
    encoder: Encoder, sample: Sample, seed: int, span: float, drop: float, jitter: float
) -> dict[str, float]:
    """Every column's figure. `span` is the width of the frames' range."""
    frames = sample.frames
    random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2,)))
    keys = random.integers(2**63, size=len(frames))
    # Costly figures are means over frames, for which a random part does.
    part = random.permutation(len(frames))[
        : max(_STUDIED_VALUES // frames[0].size, _FEWEST_STUDIED)
    ]
    activity, features = _read_all(encoder, frames, keys, bool(sample.labels))
    return {
        **activity,
        "fano": _fano(encoder, frames[part[:_FANO_FRAMES]], random),
        **_study(encoder, frames[part], keys[part], random, span, drop, jitter),
        "encode_us": _microseconds(encoder, frames[part], keys[part]),
        **_probe(features, sample),
    }


def _chunks(encoder: Encoder, frames: Array, keys: Array) -> Iterator[tuple[Array, Array]]:
    """A few frames `(B, ...)` at a time, with their float32 spikes `(B, T, ...)`."""
    size = max(_CHUNK_VALUES // (frames[0].size * encoder.steps), 1)
    for at in range(0, len(frames), size):
        some = frames[at : at + size]
        yield some, encoder.encode(some, keys[at : at + size]).numpy()


def _read_all(
    encoder: Encoder, frames: Array, keys: Array, for_probe: bool
) -> tuple[dict[str, float], Array]:
    """The activity over all frames, and the probe's features `(N, 2, cells)`.

    Those are each cell's spike count, and its count with earlier spikes weighing more.
    """
    steps, neurons = encoder.steps, frames[0].size
    weights = torch.from_numpy(np.array([np.ones(steps), np.linspace(1, 0, steps)], np.float32))
    spike_total, active_total, features = 0.0, 0, []
    for some, spikes in _chunks(encoder, frames, keys):
        sums = (weights @ torch.from_numpy(spikes).view(len(some), steps, neurons)).numpy()
        counts = stats.spike_count(spikes != 0, "BT") if encoder.analog else sums[:, 0]
        spike_total += float(counts.sum(dtype=np.float64))
        active_total += int(np.count_nonzero(counts != 0))
        if for_probe:
            features.append(_pooled(sums.reshape(len(some), 2, *frames.shape[1:])))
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
    counts = stats.linear_probe(features[:, 0], labels, sample.episode_ids)
    both = stats.linear_probe(features, labels, sample.episode_ids)
    each = {f"r2({name})": float(r2) for name, r2 in zip(sample.labels, both, strict=True)}
    return {"r2_counts": _mean(counts), "r2": _mean(both), **(each if len(each) > 1 else {})}


def _fano(encoder: Encoder, frames: Array, random: np.random.Generator) -> float:
    factors = []
    for frame in frames:
        trials = np.broadcast_to(frame, (_FANO_TRIALS, *frame.shape))
        chunks = _chunks(encoder, trials, random.integers(2**63, size=_FANO_TRIALS))
        counts = np.concatenate([stats.spike_count(spikes != 0, "BT") for _, spikes in chunks])
        factors.append(fano_of_counts(counts))
    return _mean(np.array(factors))


def _study(
    encoder: Encoder,
    frames: Array,
    keys: Array,
    random: np.random.Generator,
    span: float,
    drop: float,
    jitter: float,
) -> dict[str, float]:
    """The timing of the spikes, and the fidelity of what they decode to."""
    found: defaultdict[str, list[Array]] = defaultdict(list)
    for some, spikes in _chunks(encoder, frames, keys):
        fired, seed, dt = spikes != 0, int(random.integers(2**63)), encoder.dt
        found["cv"].append(stats.interval_cv(fired, "BT"))
        found["first_spike"].append(stats.first_spike_time(fired, "BT", dt=dt))
        for suffix, trains in {
            "": spikes,
            "_dropped": stats.drop_spikes(spikes, "BT", drop, seed=seed),
            "_jittered": stats.jitter_spikes(spikes, "BT", jitter, dt=dt, seed=seed, merge=False),
        }.items():
            estimates = encoder.decode(torch.from_numpy(trains))
            found[f"rmse{suffix}"].append(stats.reconstruction_error(some, estimates))
            found[f"ssim{suffix}"].append(stats.ssim(some, estimates, data_range=span))
    return {column: _mean(np.concatenate(values)) for column, values in found.items()}


def _microseconds(encoder: Encoder, frames: Array, keys: Array) -> float:
    """The median time for one frame, as an env asks for it."""
    seconds = []
    for turn in range(_TIMED_FRAMES):
        at = turn % len(frames)
        frame, key = frames[at : at + 1], keys[at : at + 1]
        began = perf_counter()
        encoder.encode(frame, key)
        seconds.append(perf_counter() - began)
    return 1e6 * float(np.median(seconds))


def _mean(values: Array) -> float:
    """The mean of the values that are defined; NaN if none is."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else math.nan
