"""How much of a signal one fitted decoder recovers from any encoder's spikes.

The decoder is ridge regression from each time step of an element's own neurons to its value. All
elements share the weights, so that a pixel that is rarely lit is read as well as any, and each has
its own mean, so that a background earns nothing.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import torch

from spikeenv._core.aliases import Array
from spikeenv._core.seeding import seeded_globals
from spikeenv._core.spaces import is_built_in
from spikeenv._core.threads import one_torch_thread
from spikeenv._measure.windows import windows
from spikeenv.encoders import Encoder

# From spikes (B, T, N) and a seed to spikes that have met some noise.
Noise: TypeAlias = Callable[[Array, int], Array]

_FOLDS, _STRETCHES = 5, 20
_MOST_FRAMES, _MOST_WEIGHTS, _FEWEST_ELEMENTS = 4096, 512, 8
_FITTED_VALUES, _CHUNK_VALUES = 2**21, 2**22
_PENALTIES = torch.logspace(3, -9, 25, dtype=torch.float64, device="cpu")


class Fidelity(NamedTuple):
    """The R² of the spikes as sent and under each noise, and the weights `(T,)` of the former."""

    r2: list[float]
    step_weights: Array


def lines_up(frame: tuple[int, ...], signal: tuple[int, ...]) -> bool:
    """Whether a frame's shape is one or more blocks, such as ON and OFF, of the signal's shape."""
    rest = signal[1:]
    return frame[len(frame) - len(rest) :] == rest and not math.prod(frame) % math.prod(signal)


def fidelity(
    encoder: Encoder,
    frames: Array,
    *,
    signal: Array | None = None,
    first: Array | None = None,
    noises: Sequence[Noise] = (),
    seed: int = 0,
    carry: bool = False,
) -> Fidelity:
    """Fit and score a decoder of the spikes of `frames`, `(N, ...)`, and one for each noise.

    `first`, `(N,)`, marks where episodes begin. Those frames are not scored: Pong, for one, draws
    them in other colours, which would make most of the variance.

    `signal` is what a temporal stage made the frames of. They must then be consecutive, and the
    decoder also reads the sum of all that a neuron has sent in the episode. R² is NaN if the signal
    does not vary, or does not line up. With `carry`, the frames are consecutive too.
    """
    has_memory = signal is not None
    stride = 1 if has_memory or carry else math.ceil(len(frames) / _MOST_FRAMES)
    used = slice(0, stride * _MOST_FRAMES, stride)
    first = (np.zeros(len(frames), bool) if first is None else first)[used]
    frames, signal = frames[used], (frames if signal is None else signal)[used]
    scored = ~first | (first.mean() > 0.5)  # where episodes are one step long, there is no other
    blocks, carried = frames[0].size // signal[0].size, first if carry else None
    steps_a_bin = math.ceil(encoder.steps * blocks * (1 + has_memory) / _MOST_WEIGHTS) or 1
    bins = np.arange(0, encoder.steps, steps_a_bin)
    most = max(_FITTED_VALUES // (len(frames) * len(bins) * max(blocks, 1)), _FEWEST_ELEMENTS)
    elements = _varying(signal.reshape(len(signal), -1)[scored], most)
    if not len(elements) or not lines_up(frames.shape[1:], signal.shape[1:]):
        return Fidelity([math.nan] * (1 + len(noises)), np.ones(encoder.steps))
    neurons = (elements[:, None] + signal[0].size * np.arange(blocks)).ravel()
    targets, fits = [signal.reshape(len(signal), -1)[:, elements]], []
    if has_memory and first[1:].any():  # a change code need not tell where an episode began
        starts = np.maximum.accumulate(first * np.arange(len(first)))
        targets.append(targets[0] - targets[0][starts])
    with one_torch_thread(), seeded_globals(seed):
        for trains in _binned_trains(encoder, frames, carried, neurons, bins, noises, seed):
            inputs = trains.swapaxes(1, 2).reshape(len(frames), len(elements), -1)
            if has_memory:
                inputs = np.concatenate([inputs, _sums_since(first, inputs)], 2)
            each = (_cross_validated(inputs[scored], t[scored], len(bins)) for t in targets)
            fits.append(max(each, key=lambda fit: fit[0]))
    step_weights = fits[0][1][: len(bins)].repeat(steps_a_bin)[: encoder.steps]
    return Fidelity([r2 for r2, _ in fits], step_weights)


def _varying(values: Array, most: int) -> Array:
    """The columns that vary, or `most` of them, spread evenly from the calmest to the liveliest."""
    columns = np.flatnonzero((values != values[0]).any(0))
    if len(columns) <= most:
        return columns
    ranked = columns[values.var(0)[columns].argsort(kind="stable")]
    chosen: Array = ranked[(2 * np.arange(most) + 1) * len(ranked) // (2 * most)]
    return chosen


def _binned_trains(
    encoder: Encoder,
    frames: Array,
    carried: Array | None,
    neurons: Array,
    bins: Array,
    noises: Sequence[Noise],
    seed: int,
) -> list[Array]:
    """The spikes `(N, bins, neurons)` as sent, and under each noise."""
    random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(3,)))
    size, chunks = max(_CHUNK_VALUES // (frames[0].size * encoder.steps), 1), []
    cheapest = {"dtype": torch.bool} if is_built_in(encoder) and not encoder.analog else {}
    # Each chunk draws its keys, and then the seed of its noise.
    draws = random.integers(2**63, size=(math.ceil(len(frames) / size), min(size, len(frames)) + 1))
    keys = draws[:, :-1].ravel()[: len(frames)]
    trains = windows(encoder, frames, keys, carried, size, **cheapest)
    for (_, spikes), drawn in zip(trains, draws, strict=True):
        sent = spikes.numpy().reshape(len(spikes), encoder.steps, -1).take(neurons, 2)
        sent = sent.astype(np.float32)
        versions = [sent, *(noise(sent, int(drawn[len(sent)])) for noise in noises)]
        is_binned = len(bins) < encoder.steps
        chunks.append([np.add.reduceat(v, bins, 1) for v in versions] if is_binned else versions)
    return [np.concatenate(version) for version in zip(*chunks, strict=True)]


def _sums_since(first: Array, inputs: Array) -> Array:
    return np.concatenate([episode.cumsum(0) for episode in np.split(inputs, first.nonzero()[0])])


def _cross_validated(inputs: Array, targets: Array, bins: int) -> tuple[float, Array]:
    """The R² on held-out frames, and the mean weights, from `(N, E, F)` to `(N, E)`.

    Neighbouring frames are near copies, so stretches of them are held out together. The error is
    set against that of the fitted means alone, which is why silence scores exactly 0.
    """
    joined = np.empty((*targets.shape, inputs.shape[2] + 1))  # in C order, so that parts flatten
    data = torch.from_numpy(np.concatenate([inputs, targets[..., None]], 2, out=joined))
    if not (centre := data.mean(0)).isfinite().all():
        return math.nan, np.ones(inputs.shape[2])
    data -= centre
    fold = np.arange(len(data)) * min(_STRETCHES, len(data)) // len(data) % _FOLDS
    parts = [data[fold == place] for place in np.unique(fold)]
    products = [part.flatten(0, 1).T @ part.flatten(0, 1) for part in parts]
    all_products, missed, spread, weights = torch.stack(products).sum(0), 0.0, 0.0, []
    basis = _smooth_basis(bins, inputs.shape[2] // bins)
    for held, held_products in zip(parts, products, strict=True):
        fitted = len(data) - len(held)
        means = -held.sum(0) / fitted  # of the fitted frames, since all frames sum to 0
        scatter = all_products - held_products - fitted * means.T @ means
        weights.append(
            basis[:-1, :-1] @ _ridge(basis.T @ scatter @ basis, (fitted - 1) * len(means))
        )
        wanted = held[..., -1] - means[:, -1]
        guessed = held[..., :-1] @ weights[-1] - means[:, :-1] @ weights[-1]
        missed += float((wanted - guessed).square().sum())
        spread += float(wanted.square().sum())
    return max(0.0, 1 - missed / spread) if spread else 0.0, torch.stack(weights).mean(0).numpy()


def _smooth_basis(bins: int, trains: int) -> torch.Tensor:
    """One in which a ridge penalty favours like weights for nearby steps. The target comes last.

    Otherwise a timing code would pay for each step at which the fitted frames never fired.
    """
    times = torch.arange(bins, dtype=torch.float64, device="cpu") / bins
    each = torch.linalg.cholesky(torch.exp(-(times[:, None] - times).abs()))
    blocks = [*[each] * trains, each.new_ones(1, 1)]
    basis: torch.Tensor = torch.block_diag(*blocks)  # type: ignore[no-untyped-call]
    return basis


def _ridge(scatter: torch.Tensor, samples: int) -> torch.Tensor:
    """The weights, from the centred products of the inputs and, last, the target.

    The penalty is picked by generalised cross-validation (Golub, Heath and Wahba 1979).
    """
    values, vectors = torch.linalg.eigh(scatter[:-1, :-1])
    if values[-1] <= 0:
        return torch.zeros_like(values)
    along, inverses = vectors.T @ scatter[:-1, -1], 1 / (values + values[-1] * _PENALTIES[:, None])
    errors = scatter[-1, -1] - (along**2 * inverses * (2 - values * inverses)).sum(1)
    freedom = (samples - (values * inverses).sum(1)).clamp(min=1e-9)
    weights: torch.Tensor = vectors @ (along * inverses[(errors.abs() / freedom**2).argmin()])
    return weights
