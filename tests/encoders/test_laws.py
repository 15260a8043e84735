"""Each law against worked-out values or a direct simulation, and each `decode`."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch

from spikeenv import encoders as e
from tests.encoders.samples import ALL, DTYPES, every_encoder, every_spiking_encoder

GRAYS = torch.arange(256) / 255


def times(encoder, values):
    """The steps at which each value fires."""
    return [train.nonzero()[:, 0].tolist() for train in encoder(values, seed=0).T]


def round_trip(encoder, x):
    return encoder.decode(encoder.encode(x[None], [0]))[0]


def test_null_and_repeat_hand_on_any_values():
    x = torch.tensor([[-3.5, 0.0], [0.25, 255.0]])
    assert torch.equal(e.NullEncoder()(x), x[None])
    assert torch.equal(e.RepeatEncoder(3)(x), torch.stack([x, x, x]))
    precise = torch.tensor([0.1], dtype=torch.float64)
    assert e.NullEncoder()(precise, dtype=torch.float64).item() == 0.1


@pytest.mark.parametrize("time_first", [False, True])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_repeat_holds_the_frames_in_every_dtype(dtype, time_first):
    rows = [[0, 1, 1], [1, 0, 0]] if dtype is torch.bool else [[0, 3, 255], [128, 1, 7]]
    spikes = e.RepeatEncoder(4).encode(rows, [0, 1], dtype=dtype, time_first=time_first)
    assert spikes.dtype is dtype
    assert spikes.tolist() == ([rows] * 4 if time_first else [[row] * 4 for row in rows])


def test_bernoulli_compares_the_public_stream_with_its_input():
    frames, keys = torch.linspace(0, 1, 240).view(2, 4, 30), [5, 2**50]
    expected = e.uniform(keys, 9, (4, 30)) < 0.3 * frames[:, None]
    spikes = e.BernoulliEncoder(9, max_prob=0.3).encode(frames, keys, dtype=torch.bool)
    assert torch.equal(spikes, expected)


def test_poisson_at_1000_hz_fires_every_step():
    assert e.PoissonEncoder(1000, max_rate=1000)(torch.ones(50_000), 0, dtype=torch.bool).all()


def test_regular_on_worked_values():
    assert times(e.RegularEncoder(8), [1, 0.5, 0.375, 0.1, 0]) == [
        [0, 1, 2, 3, 4, 5, 6, 7],
        [1, 3, 5, 7],
        [2, 5, 7],
        [],
        [],
    ]


@pytest.mark.parametrize("denominator", [100, 255])
@pytest.mark.parametrize("max_prob", ["1", "0.5", "0.1", "0.7"])
def test_regular_counts_as_exact_fractions_do(denominator, max_prob):
    numerators, gain = np.arange(denominator + 1), Fraction(max_prob)
    spikes = e.RegularEncoder(1000, max_prob=float(gain))(numerators / denominator, 0)
    steps = np.arange(1, 1001)[:, None]
    expected = steps * numerators * gain.numerator // (denominator * gain.denominator)
    np.testing.assert_array_equal(spikes.cumsum(0), expected)


def test_population_with_regular_is_the_code_of_popsan():
    from spikeenv.preprocess import Population

    fields = Population(10, -3, 3, math.sqrt(0.15))(np.zeros(1, np.float32))
    assert times(e.RegularEncoder(5), fields) == [[]] * 4 + [[1, 2, 4]] * 2 + [[]] * 4


@pytest.mark.parametrize(("curve", "expected"), [("linear", [0, 4, 8]), ("log", [0, 2, 5])])
def test_latency_on_worked_values(curve, expected):
    fired = times(e.LatencyEncoder(10, curve=curve), [1, 0.5, 0.1, 0])
    assert fired == [[step] for step in expected] + [[]]


@pytest.mark.parametrize(
    ("time", "dt", "tau"), [(100, 1, 25), (5, 0.1, 2), (2000, 1, 1), (1, 1, 1)]
)
def test_log_latency_follows_its_equation(time, dt, tau):
    encoder, x = e.LatencyEncoder(time, dt, curve="log", tau=tau), GRAYS[1:].double().numpy()
    expected = -tau / dt * np.log(x + (1 - x) * np.exp(-(encoder.steps - 1) * dt / tau))
    assert times(encoder, x) == [[round(step)] for step in expected]


@pytest.mark.parametrize("name", ["latency", "log latency", "rank order", "burst"])
def test_the_faintest_input_still_fires_once(name):
    assert ALL[name]([1e-45, 1e-30, 0, -0.0], 0).sum(0).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("values", "steps", "expected"),
    [
        ([0.2, 0.9, 0.5], 3, [[2], [0], [1]]),
        ([0.2, 0.9, 0.5], 10, [[6], [0], [3]]),
        ([0, 1, 1], 10, [[], [0], [0]]),
        ([0, 0, 0], 10, [[], [], []]),
        ([0.1, 0.2, 0.2, 0.3, 0.4], 2, [[1], [1], [1], [0], [0]]),
    ],
)
def test_rank_order_on_worked_values(values, steps, expected):
    assert times(e.RankOrderEncoder(steps), values) == expected


def test_rank_order_ignores_contrast():
    encoder = e.RankOrderEncoder(50)
    assert torch.equal(encoder(GRAYS, 0), encoder(GRAYS**2 / 3, 0))


def test_phase_sends_the_bits_of_a_byte_again_and_again():
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0)
    np.testing.assert_array_equal(e.PhaseEncoder(20)(GRAYS, 0), np.tile(bits, (3, 1))[:20])
    assert times(e.PhaseEncoder(24, phases=24), [1, 2**-24]) == [list(range(24)), [23]]


def test_burst_on_worked_values():
    encoder = e.BurstEncoder(20, max_spikes=5, min_interval=2, max_interval=10)
    assert times(encoder, [1, 0.75, 0.5, 0.25, 0.2, 0]) == [
        [0, 2, 4, 6, 8],
        [0, 4, 8, 12],
        [0, 6, 12],
        [0, 8],
        [0],
        [],
    ]


@pytest.mark.parametrize("steps", [1, 2, 4, 5, 8, 9, 100])
def test_a_default_burst_always_fits(steps):
    counts = e.BurstEncoder(steps)(GRAYS, 0).sum(0)
    assert counts.tolist() == [math.ceil(Fraction(min(5, steps) * v, 255)) for v in range(256)]


def test_the_shortest_window_allowed_for_a_burst_cuts_none():
    settings = {"max_spikes": 5, "min_interval": 2, "max_interval": 10}
    x = torch.linspace(0, 1, 10_001)
    whole = e.BurstEncoder(50, **settings)(x, 0)
    needed = int(whole.any(1).nonzero().max()) + 1
    assert torch.equal(e.BurstEncoder(needed, **settings)(x, 0), whole[:needed])
    with pytest.raises(ValueError, match=f"would need time={needed} ms"):
        e.BurstEncoder(needed - 1, **settings)


@pytest.mark.parametrize(
    "encoder", [e.LIFEncoder(200), e.LIFEncoder(30, 0.1, tau=5, threshold=0.3, refractory=0.4)]
)
def test_lif_equals_a_simulated_neuron(encoder):
    x, v, rest, expected = GRAYS.double().numpy(), np.zeros(256), np.zeros(256), []
    for _ in range(encoder.steps):
        v = np.where(rest > 0, 0, v + (1 - math.exp(-encoder.dt / encoder.tau)) * (x - v))
        fired = v >= encoder.threshold
        v[fired] = 0
        rest = np.where(fired, round(encoder.refractory / encoder.dt), rest - 1)
        expected.append(fired)
    np.testing.assert_array_equal(encoder(x, 0), expected)


def test_lif_defaults_fire_as_documented():
    fired = times(e.LIFEncoder(1000), [1, 0.5, 0.1, 0.045, 0])
    assert fired == [list(range(n - 1, 1000, n)) for n in (1, 2, 12)] + [[], []]


@pytest.mark.parametrize(
    ("encoder", "worst"),
    [
        (e.NullEncoder(), 0),
        (e.RepeatEncoder(7), 2e-7),
        (e.BernoulliEncoder(10_000, max_prob=0.5), 0.04),
        (e.PoissonEncoder(10_000, 0.5, max_rate=200, refractory=2), 0.07),
        (e.RegularEncoder(100, max_prob=0.5), 1 / 50),
        (e.LatencyEncoder(101), 0.5 / 100),
        (e.LatencyEncoder(101, curve="log"), 0.021),
        (e.RankOrderEncoder(255), 1e-6),
        (e.PhaseEncoder(20), 1e-7),
        (e.PhaseEncoder(4), 1 / 16),
        (e.BurstEncoder(5), 0.1 + 1e-6),
        (e.BurstEncoder(100), 0.1),
        (e.LIFEncoder(1000, 0.1, refractory=0.5), 0.052),
    ],
    ids=repr,
)
def test_decode_is_as_close_as_the_code_allows(encoder, worst):
    estimate = round_trip(encoder, GRAYS)
    assert estimate.dtype is torch.float32
    assert estimate[0] == 0
    assert (estimate - GRAYS).abs().max() <= worst


def test_burst_decode_reads_intervals_as_well_as_counts():
    strong = GRAYS[GRAYS > 0.2]
    assert (round_trip(e.BurstEncoder(100), strong) - strong).abs().max() <= 0.5 / 23 + 1e-6


@every_spiking_encoder
@pytest.mark.parametrize("density", [0, 0.1, 0.9, 1])
def test_decode_of_trains_it_never_made_stays_in_range(encoder, density):
    noise = e.uniform([1, 2], encoder.steps, 500) < density
    estimate = encoder.decode(noise)
    assert ((estimate >= 0) & (estimate <= 1)).all()
    for other in (noise.numpy(), noise.to(torch.uint8), noise.bfloat16(), noise.double()):
        torch.testing.assert_close(encoder.decode(other), estimate)


@every_encoder
def test_decode_refuses_time_first(encoder):
    with pytest.raises(ValueError, match="transpose"):
        encoder.decode(encoder.encode(torch.ones(3, 4), [1, 2, 3], time_first=True))
