"""How well a linear read-out recovers labels in episodes that it has not seen."""

import math
from typing import Any

import numpy as np
import torch

from spikeenv._core.aliases import Array
from spikeenv._core.host import on_host
from spikeenv._spikes.layouts import as_numbers

FEWEST_EPISODES = 3
_FOLDS = 5
# Ridge penalties, as shares of the largest eigenvalue. The first leaves just the mean.
_PENALTIES = np.array([1e9, *np.logspace(1, -6, 15)])
_NEARLY = 1.02


def linear_probe(features: Any, labels: Any, episode_ids: Any) -> Array:
    """The R² `(K,)` of ridge regression from `features` `(N, ...)` to `labels` `(N, K)` or `(N,)`.

    `episode_ids`, `(N,)`, says which episode each row is from. Neighbouring frames are near copies,
    so whole episodes are dealt into five folds, or as many as there are, at least three. Each fold
    is predicted by the mean of two fits, which each leave out it and one of its neighbours, and
    those neighbours pick the penalty. Features are centred, not scaled, and predictions stay within
    the range of the fitted labels. Rows with a NaN label are left out; a constant label gives NaN.
    """
    return r2_from(*held_out_errors(features, labels, episode_ids))


def r2_from(missed: Array, spread: Array) -> Array:
    """The R² `(K,)`, from what `held_out_errors` gives."""
    r2: Array = 1 - missed.sum(0) / spread.sum(0)
    return r2


def standard_error(missed: Array, spread: Array) -> float:
    """That of the labels' mean R², by the jackknife over episodes."""
    varies = ~np.isnan(spread[0])
    missed, spread = missed[:, varies], spread[:, varies]
    if not varies.any():
        return math.nan
    without_each = ((missed.sum(0) - missed) / (spread.sum(0) - spread)).mean(1)
    return math.sqrt((len(missed) - 1) * without_each.var())


def held_out_errors(features: Any, labels: Any, episode_ids: Any) -> tuple[Array, Array]:
    """Each episode's squared errors, `(E, K)`: of the probe, and of the labels' means."""
    inputs, targets = as_numbers("features", features), as_numbers("labels", labels)
    groups = np.asarray(on_host(episode_ids))
    if groups.ndim != 1 or not inputs.shape[:1] == targets.shape[:1] == groups.shape:
        raise ValueError(
            "linear_probe needs features (N, ...), labels (N,) or (N, K), and episode_ids (N,), "
            f"got {inputs.shape}, {targets.shape} and {groups.shape}."
        )
    if not inputs.size or not np.isfinite(inputs).all() or np.isinf(targets).any():
        raise ValueError("features must be finite and not empty, and labels finite or NaN.")
    targets = targets.reshape(len(groups), -1).astype(np.float64)
    known = ~np.isnan(targets).any(1)
    inputs, targets = inputs.reshape(len(groups), -1)[known].astype(np.float64), targets[known]
    names, episode = np.unique(groups[known], return_inverse=True)
    if len(names) < FEWEST_EPISODES:
        raise ValueError(
            f"The probe is split by episode, so it needs labels in {FEWEST_EPISODES} or more "
            f"episodes, got {len(names)}. Give it more episodes."
        )

    inputs = inputs[:, np.ptp(inputs, axis=0) > 0]
    folds = min(_FOLDS, len(names))
    fold, predicted = episode % folds, np.empty_like(targets)
    # paths[k] is fitted without the folds k - 1 and k.
    paths = [
        _ridge_path(inputs, targets, fit).clip(targets[fit].min(0), targets[fit].max(0))
        for fit in ((k - fold) % folds > 1 for k in range(folds))
    ]
    for k in range(folds):
        before, after = paths[k], paths[(k + 1) % folds]
        checks = (before, fold == (k - 1) % folds), (after, fold == (k + 1) % folds)
        errors = np.sum([np.square(p[:, rows] - targets[rows]).sum(1) for p, rows in checks], 0)
        # The strongest penalty that is nearly the best: weak ones fail badly on unseen states.
        best = (errors <= _NEARLY * errors.min(0)).argmax(0)
        guesses = (before[:, fold == k] + after[:, fold == k]) / 2
        predicted[fold == k] = np.take_along_axis(guesses, best[None, None], 0)[0]
    means = np.where(np.ptp(targets, axis=0) > 0, targets.mean(0), np.nan)
    missed, spread = np.zeros((2, len(names), targets.shape[1]))
    np.add.at(missed, episode, np.square(predicted - targets))
    np.add.at(spread, episode, np.square(means - targets))
    return missed, spread


def _ridge_path(inputs: Array, targets: Array, fit: Array) -> Array:
    """Every row's prediction under each penalty, `(penalties, N, K)`, from the rows in `fit`."""
    # In torch, whose threads can be limited; NumPy's spin, and crawl on a busy machine.
    shifted, mean = inputs - inputs[fit].mean(0), targets[fit].mean(0)
    centred, x, y = map(torch.from_numpy, (shifted, shifted[fit], targets[fit] - mean))
    wide = x.shape[1] > len(x)  # decompose the smaller of the two Gram matrices
    values, vectors = torch.linalg.eigh(x @ x.T if wide else x.T @ x)
    along = vectors.T @ (y if wide else x.T @ y)
    penalties = _PENALTIES * (values.numpy().max(initial=0) or 1)
    weights = vectors @ torch.hstack([along / (values + p)[:, None] for p in penalties])
    guesses = (centred @ (x.T @ weights if wide else weights)).numpy()
    path: Array = guesses.reshape(len(inputs), len(penalties), -1).swapaxes(0, 1) + mean
    return path
