import math

import numpy as np
import pytest
import torch

from spikeenv import stats
from spikeenv.encoders import BernoulliEncoder, PoissonEncoder, RegularEncoder

# (T=6, 3 neurons): spikes at steps 0, 1, 4; at step 3; and none.
TRAIN = np.array([[1, 1, 0, 0, 1, 0], [0, 0, 0, 1, 0, 0], [0, 0, 0, 0, 0, 0]]).T
SQUARE = np.random.default_rng(0).random((6, 6, 2, 3)) < 0.4  # B = T, so no shape can tell
OF_TRAINS = [
    stats.spike_count,
    stats.rate,
    stats.population_rate,
    stats.sparsity,
    stats.first_spike_time,
    stats.fano_factor,
    stats.intervals,
    stats.interval_cv,
]


def coins(p, shape):
    return np.random.default_rng(1).random(shape) < p


def test_figures_of_a_worked_example():
    close = np.testing.assert_allclose
    close(stats.spike_count(TRAIN, "T"), [[3, 1, 0]])
    close(stats.rate(TRAIN, "T", dt=0.5), [[1000, 1000 / 3, 0]])
    close(stats.population_rate(TRAIN, "T", dt=2), np.array([[1, 1, 0, 1, 1, 0]]) * 500 / 3)
    close(stats.sparsity(TRAIN, "T"), [1 / 3])
    close(stats.first_spike_time(TRAIN, "T", dt=0.5), [[0, 1.5, np.nan]])
    close(stats.intervals(TRAIN, "T", dt=0.5), [0.5, 1.5])
    close(stats.interval_cv(TRAIN, "T"), [[math.sqrt(2) / 2, np.nan, np.nan]])
    close(stats.fano_factor([TRAIN, 0 * TRAIN], "BT"), [3, 1, np.nan])


@pytest.mark.parametrize("statistic", OF_TRAINS)
def test_the_stated_layout_decides(statistic):
    expected = statistic(SQUARE, "BT")
    np.testing.assert_array_equal(statistic(SQUARE.swapaxes(0, 1), "TB"), expected)
    assert not np.array_equal(statistic(SQUARE, "TB"), expected, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8, torch.bool])
def test_tensors_of_every_spike_dtype(dtype):
    spikes = torch.tensor(SQUARE).to(dtype).requires_grad_(dtype.is_floating_point)
    np.testing.assert_array_equal(stats.spike_count(spikes, "BT"), SQUARE.sum(1))


def test_a_single_neuron_and_silence():
    assert stats.rate([1, 0, 1, 0], "T") == [500]
    assert stats.interval_cv([1, 0, 1, 0, 1], "T") == [0]
    assert stats.intervals(np.zeros((4, 2)), "T").size == 0
    assert np.isnan(stats.interval_cv(np.zeros((4, 2)), "T")).all()


@pytest.mark.parametrize("p", [0.05, 0.5])
def test_coin_tosses_match_the_binomial_and_geometric_laws(p):
    trials, long = coins(p, (200, 50, 100)), coins(p, (20_000, 20))
    assert stats.rate(trials, "BT", dt=0.5).mean() == pytest.approx(2000 * p, rel=0.015)
    assert stats.fano_factor(trials, "BT").mean() == pytest.approx(1 - p, abs=0.03)
    assert stats.sparsity(trials, "BT").mean() == pytest.approx((1 - p) ** 50, abs=0.006)
    waits = np.arange(50)
    mean_wait = np.average(waits, weights=(1 - p) ** waits)
    assert np.nanmean(stats.first_spike_time(trials, "BT")) == pytest.approx(mean_wait, rel=0.03)
    assert stats.intervals(long, "T").mean() == pytest.approx(1 / p, rel=0.02)
    assert stats.interval_cv(long, "T").mean() == pytest.approx(math.sqrt(1 - p), abs=0.02)


def test_dead_time_and_a_clock():
    # An interval is 4 dead steps plus a geometric wait with chance 1/6.
    spikes = PoissonEncoder(20_000, max_rate=100, refractory=4)(torch.ones(10), seed=0)
    assert stats.intervals(spikes, "T").min() == 5
    assert stats.interval_cv(spikes, "T").mean() == pytest.approx(math.sqrt(30) / 10, abs=0.015)
    clock = RegularEncoder(40).encode(torch.full((3, 2), 0.25), [0, 1, 2])
    assert (stats.interval_cv(clock, "BT") == 0).all()
    assert (stats.fano_factor(clock, "BT") == 0).all()


def test_reconstruction_error_of_a_rate_code_is_binomial():
    encoder, frames = BernoulliEncoder(25), torch.full((2, 20_000), 0.3)
    errors = stats.reconstruction_error(frames, encoder.decode(encoder.encode(frames, [0, 1])))
    assert errors == pytest.approx([math.sqrt(0.3 * 0.7 / 25)] * 2, rel=0.02)


def test_ssim_of_flat_images_is_the_luminance_term():
    ones = np.ones((1, 2, 9, 9))
    expected = (2 * 0.2 * 0.6 + 0.01**2) / (0.2**2 + 0.6**2 + 0.01**2)
    assert stats.ssim(0.2 * ones, 0.6 * ones) == pytest.approx([expected])
    assert stats.ssim(51 * ones, 153 * ones, data_range=255) == pytest.approx([expected])
    assert np.isnan(stats.ssim(np.ones((2, 50)), np.ones((2, 50)))).all()
    assert np.isnan(stats.ssim(ones[..., :6], ones[..., :6])).all()


def test_dropping_only_removes_and_at_the_stated_rate():
    spikes = coins(0.5, (100, 4, 500))
    before = spikes.copy()
    kept = stats.drop_spikes(spikes, "TB", 0.3, seed=1)
    assert (spikes == before).all() and (kept <= spikes).all()
    assert kept.sum() / spikes.sum() == pytest.approx(0.7, abs=0.005)
    assert (kept == stats.drop_spikes(spikes, "TB", 0.3, seed=1)).all()
    assert (kept != stats.drop_spikes(spikes, "TB", 0.3, seed=2)).any()
    assert not stats.drop_spikes(spikes, "TB", 1).any()


def test_jitter_has_the_stated_spread_in_ms_and_stays_on_its_neuron():
    spikes = np.zeros((101, 2, 10_000), np.float32)
    spikes[50] = 1
    moved = stats.jitter_spikes(spikes, "TB", 2, dt=0.5, seed=0)
    assert (moved.sum(0) == 1).all()
    assert moved.argmax(0).mean() == pytest.approx(50, abs=0.1)
    assert moved.argmax(0).std() == pytest.approx(math.sqrt(16 + 1 / 12), rel=0.02)


@pytest.mark.parametrize("noisy", [stats.drop_spikes, stats.jitter_spikes])
def test_noise_without_a_seed_follows_torchs_generator(noisy):
    spikes = coins(0.5, (20, 100))
    with torch.random.fork_rng():
        torch.manual_seed(1)
        first, second = noisy(spikes, "T", 0.5), noisy(spikes, "T", 0.5)
        torch.manual_seed(1)
        noisy(spikes, "T", 0.5, seed=0)  # which must draw nothing from torch
        assert (noisy(spikes, "T", 0.5) == first).all() and (first != second).any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.bool])
@pytest.mark.parametrize("noisy", [stats.drop_spikes, stats.jitter_spikes])
def test_noise_on_a_tensor_gives_a_tensor_that_the_same_network_takes(noisy, dtype):
    found = noisy(torch.tensor(SQUARE).to(dtype), "TB", 0.5, seed=0)
    expected = noisy(SQUARE, "TB", 0.5, seed=0)
    assert isinstance(expected, np.ndarray) and found.float().tolist() == expected.tolist()
    assert found.is_contiguous()
    assert found.dtype == (torch.tensor(expected).dtype if dtype is torch.bool else dtype)


def test_jittered_spikes_merge_or_add_up_within_the_window():
    full = np.ones((5, 100))
    assert (stats.jitter_spikes(full, "T", 3, merge=False).sum(0) == 5).all()
    merged = stats.jitter_spikes(full, "T", 3)
    assert merged.max() == 1 and merged.sum() < full.sum()
    assert (stats.jitter_spikes(TRAIN, "T", 0) == TRAIN).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.rate(TRAIN, "batch"), "'BT' for an env's"),
        (lambda: stats.rate(TRAIN, True), "layout must name"),
        (lambda: stats.rate([0, 1], "BT"), r"\(B, T, ...\)"),
        (lambda: stats.rate(np.zeros((1, 0, 3)), "BT"), "no empty axis"),
        (lambda: stats.rate(0.5 * TRAIN, "T"), "hold 0.5.*spikes != 0"),
        (lambda: stats.rate(1000 * TRAIN, "T"), "hold 1000.*spikes != 0"),
        (lambda: stats.rate([np.nan, 1], "T"), "hold nan"),
        (lambda: stats.rate(TRAIN, "T", dt=0), "dt must be"),
        (lambda: stats.rate("spikes", "T"), "array of numbers"),
        (lambda: stats.rate((torch.ones(1, 3), {}), "BT"), "spikes must be"),
        (lambda: stats.fano_factor(TRAIN, "T"), "two or more trials"),
        (lambda: stats.drop_spikes(TRAIN, "T", 20), "probability"),
        (lambda: stats.reconstruction_error(TRAIN, TRAIN[0]), "one shape"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_gradient_passes_all_but_the_dropped_spikes():
    spikes = torch.ones(2, 10, 5, requires_grad=True)
    kept = stats.drop_spikes(spikes, "TB", 0.5, seed=0)
    kept.sum().backward()
    assert kept.equal(stats.drop_spikes(spikes.detach(), "TB", 0.5, seed=0))
    assert spikes.grad.equal(kept) and 30 < kept.sum() < 70
