"""Measures one encoder on one sample of frames."""

import math
from collections import defaultdict
from collections.abc import Iterator
from time import perf_counter

import numpy as np
import torch

from spikeenv import stats
from spikeenv._compare.encoders.sample import Sample
from spikeenv._core.aliases import Array
from spikeenv._core.seeding import seeded_globals
from spikeenv._core.threads import one_torch_thread
from spikeenv._measure import probe
from spikeenv._measure.fidelity import Noise, fidelity
from spikeenv._spikes.layouts import fano_of_counts
from spikeenv.encoders import Encoder

_CHUNK_VALUES = 2**21  # spikes are made this many at a time, which keeps them in the cache
_STUDIED_VALUES, _FEWEST_STUDIED = 2**17, 16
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
    part = random.permutation(len(frames))[
        : max(_STUDIED_VALUES // frames[0].size, _FEWEST_STUDIED)
    ]
    noises = _noises(drop, jitter, encoder.dt)
    with seeded_globals(seed):  # a plain callable gets no key
        recovered, step_weights = _recovered(encoder, sample, noises, seed)
        activity, features = _read_all(encoder, frames, keys, step_weights)
        return {
            **recovered,
            **activity,
            "fano": _fano(encoder, frames[part[:_FANO_FRAMES]], random),
            **_study(encoder, frames[part], keys[part], random, span, noises),
            "encode_us": _microseconds(encoder, frames[part], keys[part]),
            **_probe(features, sample),
        }


def _noises(drop: float, jitter: float, dt: float) -> dict[str, Noise]:
    """Each by the ending of its columns."""
    return {
        "_dropped": lambda spikes, seed: stats.drop_spikes(spikes, "BT", drop, seed=seed),
        "_jittered": lambda spikes, seed: stats.jitter_spikes(
            spikes, "BT", jitter, dt=dt, seed=seed, merge=False
        ),
    }


def _recovered(
    encoder: Encoder, sample: Sample, noises: dict[str, Noise], seed: int
) -> tuple[dict[str, float], Array | None]:
    """The `r2_input` columns and, for the probe, the weights by which time steps tell a frame."""
    frames, signal, first = sample.changes or (sample.frames, None, sample.first)
    r2, weights = fidelity(
        encoder, frames, signal=signal, first=first, noises=[*noises.values()], seed=seed
    )
    if sample.labels and sample.changes:
        weights = fidelity(encoder, sample.frames, first=sample.first, seed=seed).step_weights
    columns = {f"r2_input{end}": figure for end, figure in zip(["", *noises], r2, strict=True)}
    return columns, weights if sample.labels else None


def _chunks(encoder: Encoder, frames: Array, keys: Array) -> Iterator[tuple[Array, Array]]:
    """A few frames `(B, ...)` at a time, with their float32 spikes `(B, T, ...)`."""
    size = max(_CHUNK_VALUES // (frames[0].size * encoder.steps), 1)
    for at in range(0, len(frames), size):
        some = frames[at : at + size]
        yield some, encoder.encode(some, keys[at : at + size]).numpy()


def _read_all(
    encoder: Encoder, frames: Array, keys: Array, step_weights: Array | None
) -> tuple[dict[str, float], Array]:
    """The activity over all frames, and the probe's features `(N, 2, cells)`.

    Those are each cell's spike count, and its sum under `step_weights`, if there are any.
    """
    steps, neurons = encoder.steps, frames[0].size
    readings = [np.ones(steps)] if step_weights is None else [np.ones(steps), step_weights]
    weights = torch.from_numpy(np.array(readings, np.float32))
    spike_total, active_total, features = 0.0, 0, []
    for some, spikes in _chunks(encoder, frames, keys):
        sums = (weights @ torch.from_numpy(spikes).view(len(some), steps, neurons)).numpy()
        counts = stats.spike_count(spikes != 0, "BT") if encoder.analog else sums[:, 0]
        spike_total += float(counts.sum(dtype=np.float64))
        active_total += int(np.count_nonzero(counts != 0))
        if step_weights is not None:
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
    noises: dict[str, Noise],
) -> dict[str, float]:
    """The timing of the spikes, and the fidelity of what they decode to."""
    found: defaultdict[str, list[Array]] = defaultdict(list)
    for some, spikes in _chunks(encoder, frames, keys):
        fired, seed, dt = spikes != 0, int(random.integers(2**63)), encoder.dt
        found["cv"].append(stats.interval_cv(fired, "BT"))
        found["first_spike"].append(stats.first_spike_time(fired, "BT", dt=dt))
        spoilt = {suffix: noise(spikes, seed) for suffix, noise in noises.items()}
        for suffix, trains in {"": spikes, **spoilt}.items():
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
