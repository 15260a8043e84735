"""Random spike trains against their closed forms. Keys are fixed, so nothing here is flaky."""

import numpy as np
import pytest
import torch
from scipy import stats

from spikeenv.encoders import BernoulliEncoder, PoissonEncoder, _cpu, uniform

SIGMAS = 4.5


def trains(encoder, x, neurons, key=1):
    """Bool (T, neurons) for a frame that is `x` throughout."""
    return encoder(np.full(neurons, x, np.float32), seed=key, dtype=torch.bool).numpy()


def assert_rate(spikes, p):
    assert abs(np.count_nonzero(spikes) - p * spikes.size) <= SIGMAS * np.sqrt(
        spikes.size * p * (1 - p)
    )


def assert_standard_normal(z):
    """Right in mean, in spread and in the extreme that so many values reach."""
    assert abs(z.mean()) < SIGMAS / np.sqrt(z.size)
    assert abs((z**2).mean() - 1) < SIGMAS * np.sqrt(2 / z.size)
    assert abs(z).max() < stats.norm.isf(1e-4 / z.size)


def standardised(spikes, p):
    return (spikes.astype(np.float32) - p) / np.float32(np.sqrt(p * (1 - p)))


def assert_rows_uncorrelated(rows, p):
    scores = standardised(rows, p)
    z = scores @ scores.T / np.sqrt(rows.shape[1])
    assert_standard_normal(z[np.triu_indices(len(rows), 1)].astype(float))


@pytest.mark.parametrize("p", [1e-4, 1e-3, 0.02, 0.3, 0.5, 0.9, 0.9999])
def test_rate(p):
    assert_rate(trains(BernoulliEncoder(2000), p, 50_000), p)


def test_a_probability_of_two_to_the_minus_23_is_resolved():
    draws = (uniform([3], 1000, 10_000) * 2**24).int()
    assert_rate((draws & 1).numpy(), 0.5)  # the last bit is as good as the first
    lowest = uniform([3], 1, 10_000)[0, 0]
    assert not BernoulliEncoder(1)(lowest, seed=3).any()
    assert BernoulliEncoder(1)(lowest + 2**-24, seed=3).all()


@pytest.mark.parametrize("hertz", [1, 20, 100, 1000])
@pytest.mark.parametrize("dt", [1, 0.25])
def test_poisson_keeps_its_rate_in_the_first_quarter_as_in_the_last(hertz, dt):
    spikes = trains(PoissonEncoder(400 * dt, dt, max_rate=hertz), 1, 40_000)
    assert_rate(spikes[:100], hertz * dt / 1000)
    assert_rate(spikes[-100:], hertz * dt / 1000)


@pytest.mark.parametrize("p", [0.01, 0.1, 0.5, 0.9])
@pytest.mark.parametrize("axis", [0, 1], ids=["over time", "over neurons"])
def test_fano_factor(p, axis):
    shape = (500, 40_000) if axis == 0 else (40_000, 500)
    counts = trains(BernoulliEncoder(shape[0]), p, shape[1]).sum(axis)
    kurtosis = (1 - 6 * p * (1 - p)) / (500 * p * (1 - p))
    error = np.sqrt((2 + kurtosis) / len(counts))
    assert counts.var() / counts.mean() == pytest.approx(1 - p, rel=SIGMAS * error)


@pytest.mark.parametrize(("hertz", "dead"), [(50, 0), (400, 0), (50, 5), (200, 3), (400, 1)])
def test_intervals_are_geometric_after_the_dead_time(hertz, dead):
    spikes = trains(PoissonEncoder(10_000, max_rate=hertz, refractory=dead), 1, 500)
    neuron, step = np.nonzero(spikes.T)
    # Only intervals that begin well before the end, which would cut the long ones short.
    intervals = np.diff(step)[(np.diff(neuron) == 0) & (step[:-1] < 9_500)]
    assert intervals.min() == dead + 1
    p = hertz / 1000
    law = stats.geom(p / (1 - p * dead), loc=dead)
    last = int(law.isf(1e-3))
    seen = np.bincount(np.minimum(intervals, last))[dead + 1 :]
    expected = np.append(law.pmf(np.arange(dead + 1, last)), law.sf(last - 1))
    assert stats.chisquare(seen, expected * len(intervals)).pvalue > 1e-4
    assert abs(np.corrcoef(intervals[1:], intervals[:-1])[0, 1]) < SIGMAS / len(intervals) ** 0.5


@pytest.mark.parametrize(
    ("x", "hertz", "dead"), [(1, 100, 5), (0.3, 200, 4), (1, 240, 3), (1, 9, 99)]
)
def test_dead_time_keeps_the_rate_at_every_step_from_the_first(x, hertz, dead):
    spikes = trains(PoissonEncoder(120, max_rate=hertz, refractory=dead), x, 200_000)
    for step in spikes:
        assert_rate(step, x * hertz / 1000)


def test_dead_time_lowers_the_fano_factor_to_that_of_a_renewal_process():
    counts = trains(PoissonEncoder(2000, max_rate=100, refractory=5), 1, 10_000).sum(0)
    hazard = 0.1 / (1 - 0.1 * 5)
    squared_cv = (1 - hazard) / hazard**2 * 0.1**2
    assert counts.var() / counts.mean() == pytest.approx(squared_cv, rel=SIGMAS * 0.0142)


@pytest.mark.parametrize("dead", [1, 2, 4, 6])
def test_the_highest_rate_with_dead_time_is_a_clock_of_random_phase(dead):
    spikes = trains(PoissonEncoder(70, max_rate=1000 / (1 + dead), refractory=dead), 1, 20_000)
    assert (spikes[: dead + 1].sum(0) == 1).all()
    assert (spikes[dead + 1 :] == spikes[: -dead - 1]).all()
    assert_rate(spikes[0], 1 / (1 + dead))


@pytest.mark.parametrize(("p", "key"), [(0.1, 0), (0.5, 2**63 - 1)])
def test_no_two_neurons_are_correlated(p, key):
    assert_rows_uncorrelated(trains(BernoulliEncoder(20_000), p, 600, key).T, p)


@pytest.mark.parametrize(("p", "key"), [(0.1, 0), (0.5, 2**63 - 1)])
def test_no_two_time_steps_are_correlated(p, key):
    assert_rows_uncorrelated(trains(BernoulliEncoder(300), p, 80_000, key), p)


@pytest.mark.parametrize("p", [0.1, 0.5])
@pytest.mark.parametrize(
    "keys",
    [range(128), range(2**32 - 64, 2**32 + 64), [0, *(1 << bit for bit in range(63))]],
    ids=["neighbours", "across the halves", "each bit"],
)
def test_no_two_keys_are_correlated(p, keys):
    frames = np.full((len(keys), 1000), p)
    spikes = BernoulliEncoder(100).encode(frames, keys, dtype=torch.bool)
    assert_rows_uncorrelated(spikes.flatten(1).numpy(), p)


def test_neighbouring_keys_are_not_shifted_or_shuffled_copies():
    # Each row lists one neuron's, or one step's, numbers in rising order.
    numbers = uniform(range(64), 64, 64).numpy()
    for rows in (numbers, numbers.transpose(0, 2, 1)):
        lowest = np.sort(rows.reshape(-1, 64))[:, :2]
        assert len(np.unique(lowest, axis=0)) == len(lowest)


def test_the_corners_of_a_rectangle_of_steps_and_neurons_are_independent():
    spikes = trains(BernoulliEncoder(200), 0.5, 100_000)
    across = spikes[:, ::2] ^ spikes[:, 1::2]
    assert_rows_uncorrelated(across, 0.5)


def test_no_two_neurons_or_steps_share_a_stream():
    # Random 32-bit words would collide about 116 times among a million.
    for numbers in (uniform([5], 3, 10**6)[0].T, uniform([5], 10**6, 3)[0]):
        a, b, c = (numbers * 2**24).numpy().astype(np.int64).T
        assert np.diff(np.sort(a << 39 | b << 15 | c >> 9)).all()


@pytest.mark.parametrize("bit", [0, 15, 16, 30, 31])
def test_neurons_whose_words_differ_in_one_bit_are_independent(bit):
    """The worst case for a short hash; among 7,056 neurons, one frame in six has such a pair."""
    with np.errstate(over="ignore"):
        k0, k1 = _cpu._key_words(np.int64(9))
        words = _cpu._step_words(np.arange(200_000, dtype=np.uint32), k0, k1)
        first, second = (_cpu._draw(word, words) >> 20 for word in (12345, 12345 ^ 1 << bit))
    assert stats.chisquare(np.bincount(first * 16 + second, minlength=256)).pvalue > 1e-4


def test_uniform_is_uniform_in_its_high_and_low_bits():
    draws = (uniform([11], 400, 10_000) * 2**24).int().numpy().ravel()
    for part in (draws >> 12, draws & 4095):
        assert 1e-4 < stats.chisquare(np.bincount(part, minlength=4096)).pvalue < 1 - 1e-4
