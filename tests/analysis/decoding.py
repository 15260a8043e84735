"""Reads observations back from spike counts."""

import numpy as np


def played(env, steps, seed):
    """The spike counts `(N, ...)` and the raw observations of random play."""
    spikes, info = env.reset(seed=seed)
    counts, observations = [], []
    for _ in range(steps):
        counts.append(spikes[0].sum(0).numpy())
        observations.append(info["raw_obs"])
        spikes, _, terminated, truncated, info = env.step(env.action_space.sample())
        if terminated or truncated:
            spikes, info = env.reset()
    return np.array(counts), observations


def linear_decoder(features, values):
    weights = np.linalg.lstsq(np.c_[features, np.ones(len(features))], values, rcond=1e-4)[0]
    return lambda x: x @ weights[:-1] + weights[-1]
