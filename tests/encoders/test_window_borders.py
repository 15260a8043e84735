"""What docs/encoders.md says of windows that are laid end to end."""

import numpy as np
import pytest
import torch

from spikeenv.encoders import BernoulliEncoder, LIFEncoder, PoissonEncoder


def intervals(encoder, windows, neurons):
    """All intervals, in steps, under a constant input of 1."""
    spikes = encoder.encode(torch.ones(windows, neurons), range(windows)).flatten(0, 1)
    return np.concatenate([np.diff(np.flatnonzero(train)) for train in spikes.T.numpy()])


@pytest.mark.parametrize("encoder", [PoissonEncoder(5), BernoulliEncoder(5, max_prob=0.1)])
def test_codes_with_no_memory_run_on_unbroken(encoder):
    gaps = intervals(encoder, 4000, 50)
    shares = np.bincount(gaps)[1:21] / len(gaps)
    assert np.allclose(shares, 0.1 * 0.9 ** np.arange(20), atol=0.004)  # 4 standard errors


def test_dead_time_starts_afresh():
    # There are d pairs of steps that lie d apart across a border, each with chance 0.1 squared.
    too_short = sum(range(1, 6)) * 0.1**2 / (20 * 0.1)
    gaps = intervals(PoissonEncoder(20, refractory=5), 1000, 50)
    assert too_short == pytest.approx(0.075)
    assert (gaps <= 5).mean() == pytest.approx(too_short, abs=0.004)
    assert intervals(PoissonEncoder(20_000, refractory=5), 1, 50).min() == 6


def test_lif_starts_afresh():
    assert intervals(LIFEncoder(20, refractory=5), 3, 1)[:8].tolist() == [6, 6, 6, 2] * 2
