"""What a few seeds show. `tools/interval_coverage.py` simulates how often each answer is right."""

from collections.abc import Sequence

import numpy as np
import scipy.stats

from spikeenv._compare.table import mean_and_sd
from spikeenv._core.aliases import Array

# The chance of any false win in a table. It is a little under 5%, since the shuffles are a sample.
_FALSE_WINS = 0.048
_SHUFFLES = 2000


def mean_and_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The mean, and the ends of Student's 95% interval for it. One value has no interval."""
    mean, sd = mean_and_sd(values)
    reach = float(scipy.stats.t.ppf(0.975, len(values) - 1)) * sd / len(values) ** 0.5
    return mean, mean - reach, mean + reach


def wins(groups: Sequence[Array], tests: int) -> Array:
    """Whether, by each of C columns, one of G `groups` `(C, seeds)` beats another: `(C, G, G)`.

    A pair's Welch t must exceed the largest of any pair and column in nearly all shuffles of the
    runs among the groups (Westfall and Young 1993). Tables of t would not do: three runs that all
    fail by chance look like a sure loss. The risk of a false win is shared among `tests` calls.
    """
    shuffled = scipy.stats.permutation_test(
        groups,
        lambda *samples, axis: _welch(samples).max((-2, -1)),
        vectorized=True,
        n_resamples=_SHUFFLES * tests,
        axis=-1,
        rng=0,
    )
    largest = shuffled.null_distribution.max(1)
    bar = np.quantile(largest, 1 - _FALSE_WINS / tests, method="inverted_cdf")
    beats: Array = _welch(groups) > bar * (1 + 1e-9)  # a tie is no win, however it was rounded
    return beats


def _welch(samples: Sequence[Array]) -> Array:
    """The t of each pair of G samples `(..., seeds)`, as `(..., G, G)`."""
    means = np.stack([sample.mean(-1) for sample in samples], -1)
    variances = np.stack([sample.var(-1, ddof=1) / sample.shape[-1] for sample in samples], -1)
    # The floor keeps rounding errors from telling apart runs that all score the same.
    variances += (1e-9 * means) ** 2 + 1e-300
    gaps = means[..., None] - means[..., None, :]
    t: Array = gaps / np.sqrt(variances[..., None] + variances[..., None, :])
    return t
