"""Windows under `carry=True`, laid end to end, against one long window and plain loops."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

from spikeenv import GymEnvironment
from spikeenv.encoders import (
    BernoulliEncoder,
    BurstEncoder,
    LatencyEncoder,
    LIFEncoder,
    PhaseEncoder,
    PoissonEncoder,
    RankOrderEncoder,
    RegularEncoder,
    RepeatEncoder,
)
from spikeenv.temporal import FrameStack, SigmaDelta
from tests import peers
from tests.fakes import Scripted


def env_of(frames, encoder, **options):
    frames = np.float32(frames)
    game = Scripted(spaces.Box(0, 1, frames.shape[1:]), frames)
    return GymEnvironment(game, encoder, **{"preprocess": None, "carry": True, **options})


def played(frames, encoder, windows=None, **options):
    """The spikes `(windows * T, N)` of an env that observes the `frames` in turn."""
    env = env_of(frames, encoder, **options)
    steps = range((windows or len(frames)) - 1)
    return torch.cat([env.reset(seed=0)[0][0], *(env.step(0)[0][0] for _ in steps)]).numpy()


def longer(encoder, windows):
    return dataclasses.replace(encoder, time=encoder.time * windows)


@pytest.mark.parametrize("steps", [1, 3, 8, 9, 20])
@pytest.mark.parametrize(
    ("kind", "arguments", "gain"),
    [
        (RegularEncoder, {}, 1),
        (RegularEncoder, {"max_prob": 0.3}, 0.7),
        (LIFEncoder, {}, 1),
        (LIFEncoder, {"refractory": 5, "tau": 7.3, "threshold": 0.3}, 0.9),
    ],
)
def test_a_constant_input_gives_the_spikes_of_one_long_window(kind, arguments, gain, steps):
    encoder, windows = kind(steps, **arguments), 240 // steps
    values = [*np.random.default_rng(0).random(300), *np.arange(101) / 100]
    if kind is LIFEncoder:  # the inputs at which a spike comes a step sooner, and their neighbours
        edges = longer(encoder, windows)._table.clip(0, 1)
        values += [*edges, *np.nextafter(edges, np.float32(0)), np.float32(encoder.threshold)]
    expected = longer(encoder, windows)(np.float32(values) * gain, seed=0).numpy()
    assert expected.any()
    assert np.array_equal(played([values], encoder, windows, max_prob=gain), expected)


@pytest.mark.parametrize("steps", [1, 5, 12])
def test_a_changing_input_gives_the_spikes_of_a_plain_loop(steps):
    frames = np.random.default_rng(1).integers(0, 257, (60, 40)) / 256  # exact in binary
    lif, v, rest, charge = LIFEncoder(steps, tau=10, threshold=0.2, refractory=2), 0, 0, 0
    regular, leaky = [], []
    for x in frames.repeat(steps, 0):
        charge = charge + x
        regular.append(charge >= 1)
        charge -= regular[-1]
        v = np.where(rest > 0, 0, v + (1 - math.exp(-1 / 10)) * (x - v))
        leaky.append(v >= 0.2)
        v, rest = np.where(leaky[-1], 0, v), np.where(leaky[-1], 2, rest - 1)
    assert np.array_equal(played(frames, RegularEncoder(steps)), regular)
    assert np.array_equal(played(frames, lif), leaky)


def test_lif_follows_norses_neuron_within_a_step():
    norse = peers.load("norse.torch.functional.lif")
    frames = np.random.default_rng(2).uniform(0.2, 1, (40, 30))
    ours = played(frames, LIFEncoder(5, tau=20, threshold=0.15))
    # Norse takes Euler steps, so it gets the time constant for which they are exact.
    rate, zero = torch.tensor(1000 * (1 - math.exp(-1 / 20))), torch.tensor(0.0)
    parameters = norse.LIFParameters(tau_mem_inv=rate, v_th=torch.tensor(0.15), v_leak=zero)
    v, theirs = torch.zeros(30), []
    for x in torch.tensor(frames.repeat(5, 0), dtype=torch.float32):
        fired, v = norse.lif_current_encoder(x, v, parameters, dt=0.001)
        theirs.append(fired.numpy())
    for own, other in zip(ours.T, np.transpose(theirs), strict=True):
        assert np.abs(np.flatnonzero(own) - np.flatnonzero(other)).max() <= 1


def test_the_rates_at_one_time_step_a_window():
    hertz = played([[0.8, 1.0]], LIFEncoder(1, refractory=5), 4200).mean(0) * 1000
    assert hertz.round().tolist() == [143, 167]
    assert played([[0.99]], RegularEncoder(1), 1000).sum() == 990


@pytest.mark.parametrize("temporal", [None, SigmaDelta(20), [FrameStack(1), SigmaDelta(20)]])
def test_a_faint_input_fires_evenly_and_not_on_a_windows_last_step(temporal):
    times = np.flatnonzero(played([[0.04]], RegularEncoder(20), 50, temporal=temporal))
    assert (len(times), set(np.diff(times))) == (40, {25})


@pytest.mark.parametrize("steps", [1, 4, 10])
def test_poisson_keeps_its_rate_and_its_refractory_period_across_borders(steps):
    encoder, values = PoissonEncoder(steps, refractory=5), [1.0] * 200 + [0.3] * 200
    spikes = played([values], encoder, 500 // steps)
    # The error of either mean is below 0.7 Hz.
    assert spikes.reshape(-1, 2, 200).mean((0, 2)) * 1000 == pytest.approx([100, 30], abs=2)
    assert min(np.diff(np.flatnonzero(train)).min() for train in spikes.T) == 6
    first, info = env_of([values], encoder).reset(seed=0)
    assert first[0].equal(encoder(values, seed=info["spike_key"]))


@pytest.mark.parametrize("encoder", [RegularEncoder(3), LIFEncoder(3, refractory=4)])
def test_a_reset_starts_the_neurons_afresh(encoder):
    env = env_of([[0.2, 0.5, 0.9]], encoder)
    expected = [env.reset()[0], env.step(0)[0]]
    assert all(map(torch.equal, [env.reset()[0], env.step(0)[0]], expected))
    assert not expected[0].equal(expected[1])


@pytest.mark.parametrize(
    "encoder", [None, RepeatEncoder(2), BernoulliEncoder(2), PoissonEncoder(9)]
)
def test_codes_with_no_memory_are_the_same_with_and_without_it(encoder):
    frames = np.random.default_rng(0).random((20, 9))
    assert np.array_equal(played(frames, encoder), played(frames, encoder, carry=False))


@pytest.mark.parametrize(
    "encoder", [LatencyEncoder(8), BurstEncoder(8), RankOrderEncoder(8), PhaseEncoder(8), torch.abs]
)
def test_codes_that_count_from_a_windows_start_refuse_it(encoder):
    with pytest.raises(ValueError, match=r"carry=True cannot be used with.*leave carry out"):
        env_of([[0.5]], encoder)


@pytest.mark.parametrize(
    ("encoder", "options", "fix", "suits_binary"),
    [
        (LIFEncoder(1, refractory=5), {}, "carry=True", False),
        (LIFEncoder(4, refractory=4), {}, "carry=True", False),
        (LIFEncoder(1), {}, "carry=True", True),
        (PoissonEncoder(1, refractory=5), {}, "carry=True", False),
        (RegularEncoder(1), {}, "carry=True", True),
        (RegularEncoder(0.5, dt=0.5), {}, "carry=True", True),
        (RegularEncoder(4), {"max_prob": 0.2}, "carry=True", False),
        (LatencyEncoder(1), {}, "longer time", True),
        (BurstEncoder(1), {}, "longer time", True),
        (RankOrderEncoder(1), {}, "longer time", True),
    ],
)
def test_a_window_too_short_for_its_law_is_refused(encoder, options, fix, suits_binary):
    with pytest.raises(ValueError, match=fix):
        env_of([[0.5]], encoder, carry=False, **options)
    if suits_binary:
        assert GymEnvironment("FrozenLake-v1", encoder, **options).reset()[0].sum() == 1
    else:
        with pytest.raises(ValueError, match=fix):
            GymEnvironment("FrozenLake-v1", encoder, **options)


def test_a_checkpoint_with_a_short_window_opens_under_a_subclass_of_the_same_name():
    unchecked = type("RegularEncoder", (RegularEncoder,), {})
    env = GymEnvironment("CartPole-v1", unchecked(1))
    env.reset()
    stored = {"time": 1.0, "dt": 1.0, "max_prob": 1.0, "type": "RegularEncoder"}
    assert env.state_dict()["config"]["encoder"] == stored
