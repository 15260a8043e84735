"""What a few seeds show. `tools/interval_coverage.py` simulates how often each answer is right."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.stats

from spikeenv._compare.table import mean_and_sd
from spikeenv._core.aliases import Array

# The chance of any false win in a table. It leaves a margin to the 5% that the docs promise.
_FALSE_WINS = 0.04
_SHUFFLES = 2000


def mean_and_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The mean, and the ends of Student's 95% interval for it. One value has no interval."""
    mean, sd = mean_and_sd(values)
    reach = float(scipy.stats.t.ppf(0.975, len(values) - 1)) * sd / len(values) ** 0.5
    return mean, mean - reach, mean + reach


def wins(groups: Sequence[Array], tests: int) -> Array:
    """Whether, by each of C columns, one of G `groups` `(C, seeds)` beats another: `(C, G, G)`.

    A pair's Welch t must pass two tests, which share their risk with the other of `tests` calls.
    It must exceed the largest t of any pair and column in nearly all shuffles of the runs among the
    groups (Westfall and Young 1993). That holds for equal groups whatever their scores are like,
    even where three runs all fail by chance. And it must pass Welch's own test, with Bonferroni's
    correction for the pairs, since one group far from the others makes the shuffles lenient.
    """
    shuffled = scipy.stats.permutation_test(
        groups,
        lambda *samples, axis: _welch(samples)[0].max((-2, -1)),
        vectorized=True,
        n_resamples=_SHUFFLES * tests,
        axis=-1,
        rng=0,
    )
    risk, (t, freedom) = _FALSE_WINS / tests, _welch(groups)
    bar = np.quantile(shuffled.null_distribution.max(1), 1 - risk, method="inverted_cdf")
    is_rare = t > bar * (1 + 1e-9)  # a tie is no win, however it was rounded
    beats: Array = is_rare & (2 * scipy.stats.t.sf(t, freedom) < risk / math.comb(len(groups), 2))
    return beats


def _welch(samples: Sequence[Array]) -> tuple[Array, Array]:
    """The t and its degrees of freedom, `(..., G, G)`, of each pair of G samples `(..., seeds)`."""
    counts = np.array([sample.shape[-1] for sample in samples])
    means = np.stack([sample.mean(-1) for sample in samples], -1)
    variances = np.stack([sample.var(-1, ddof=1) for sample in samples], -1) / counts
    # The floor keeps rounding errors from telling apart runs that all score the same.
    variances += (1e-9 * means) ** 2 + 1e-100
    both, doubts = (
        v[..., None] + v[..., None, :] for v in (variances, variances**2 / (counts - 1))
    )
    return (means[..., None] - means[..., None, :]) / np.sqrt(both), both**2 / doubts
