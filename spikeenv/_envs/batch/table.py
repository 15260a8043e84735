"""The table with each row's last observation, which workers share with their parent."""

from typing import Any

import numpy as np

from spikeenv._core.aliases import Array, Info
from spikeenv._frames.observe import OBSERVATION_KEYS, ObserveFrames

FRAME_KEYS = ("gym_obs", "delta_obs")


def entry_type(frames: ObserveFrames) -> np.dtype[Any]:
    """One row's entry: the `OBSERVATION_KEYS`, then what its last step gave."""
    dtype = bool if frames.holds_masks else np.float32
    fields: list[Any] = [
        ("gym_obs", dtype, frames.preprocessed_space.shape),
        ("delta_obs", dtype, frames.frame_space.shape),
        ("spike_key", np.int64),
        ("first", bool),
        ("reward", np.float32),
        ("raw_reward", np.float64),
        ("terminated", bool),
        ("truncated", bool),
    ]
    return np.dtype(fields, align=True)


def observation_at(table: Array, row: int) -> Info:
    """The `OBSERVATION_KEYS` of one row, with float32 frames."""
    entry = table[row]
    return {
        key: entry[key].astype(np.float32) if key in FRAME_KEYS else entry[key].item()
        for key in OBSERVATION_KEYS
    }


def hold(table: Array, rows: list[int]) -> None:
    """Have finished `rows` give zeros and no reward, with their flags as they are."""
    for key in (*FRAME_KEYS, "first", "reward", "raw_reward"):
        table[key][rows] = 0
