import numpy as np
import pytest

from spikeenv import stats
from spikeenv._measure import probe


def test_r2_is_the_share_of_variance_that_is_linear_in_the_features():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 4000, 3))
    labels = np.stack(
        [x[:, 0] - 2 * x[:, 1] + 7, x[:, 0] + noise[:, 0], noise[:, 1], 0 * x[:, 0]], 1
    )
    r2 = stats.linear_probe(x, labels, np.arange(4000) // 400)
    np.testing.assert_allclose(r2, [1, 0.5, 0, np.nan], atol=0.025)


def test_knowing_the_episode_earns_nothing():
    episodes = np.arange(600) // 30
    features = np.eye(20)[episodes]
    labels = np.random.default_rng(0).normal(size=20)[episodes]
    assert stats.linear_probe(features, labels, episodes) < 0.01
    assert stats.linear_probe(features, labels, np.arange(600) % 5) > 0.99  # a leaky split


@pytest.mark.parametrize("width", [5, 80])
def test_both_forms_of_the_ridge_solve_the_normal_equations(width):
    random = np.random.default_rng(0)
    x, y, fit = random.normal(size=(60, width)), random.normal(size=(60, 2)), np.arange(60) < 40
    centred, mean = x - x[fit].mean(0), y[fit].mean(0)
    gram = centred[fit].T @ centred[fit]
    for share, guesses in zip(probe._PENALTIES, probe._ridge_path(x, y, fit), strict=True):
        penalty = share * np.linalg.norm(gram, 2) * np.eye(width)
        weights = np.linalg.solve(gram + penalty, centred[fit].T @ (y[fit] - mean))
        np.testing.assert_allclose(guesses, centred @ weights + mean, atol=1e-6)


def test_unknown_labels_are_left_out_and_constant_features_predict_the_mean():
    x = np.random.default_rng(0).normal(size=300)
    labels, episodes = np.where(np.arange(300) % 4, x, np.nan), np.arange(300) // 100
    assert stats.linear_probe(x, labels, episodes) > 0.97
    assert -0.1 < stats.linear_probe(np.ones(300), labels, episodes) <= 0


def test_refusals():
    x = np.arange(10.0)
    with pytest.raises(ValueError, match="3 or more episodes, got 2"):
        stats.linear_probe(x, x, x // 5)
    with pytest.raises(ValueError, match=r"\(10,\), \(9,\) and \(10,\)"):
        stats.linear_probe(x, x[1:], x)
    with pytest.raises(ValueError, match="finite"):
        stats.linear_probe(x * np.nan, x, x)
