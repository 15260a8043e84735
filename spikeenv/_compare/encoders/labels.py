"""What the probe is asked to read from the spikes."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array, Info
from spikeenv._envs.rollout import SpikingEnv, frames_of
from spikeenv._spikes.layouts import as_numbers

Labeller: TypeAlias = Callable[[Any, Info], Any]

# Where each game's RAM holds the positions.
_ADDRESSES = {
    "breakout": {"ball_x": 99, "ball_y": 101, "paddle": 72},
    "pong": {"ball_x": 49, "ball_y": 54, "paddle": 51},
}
# The ball's x and y on the playfield. RAM goes on moving it after it has left the screen.
_IN_PLAY = {"breakout": (range(256), range(1, 185)), "pong": (range(50, 205), range(1, 256))}


def built_in_labeller(env: SpikingEnv) -> Labeller | None:
    """The labeller of `env`'s game, if it has one."""
    game = getattr(env.unwrapped, "_game", None)
    if not hasattr(env.unwrapped, "ale") or game not in _ADDRESSES:
        return None
    addresses, (columns, rows) = _ADDRESSES[game], _IN_PLAY[game]

    def positions(env: Any, info: Info) -> dict[str, float]:
        ram = env.unwrapped.ale.getRAM().tolist()
        in_play = ram[addresses["ball_x"]] in columns and ram[addresses["ball_y"]] in rows
        return {name: float(ram[place]) if in_play else np.nan for name, place in addresses.items()}

    return positions


def observed_vector(env: SpikingEnv) -> Labeller | None:
    """A labeller that gives the raw observation, if that is a vector."""
    observed = frames_of(env)
    space = observed.pipeline.context.space
    if observed.pipeline.source or not isinstance(space, Box) or len(space.shape) != 1:
        return None

    def observation(env: Any, info: Info) -> Array:
        values = as_numbers("The observation", observed.reading)
        return np.where(np.isfinite(values), values, np.nan)

    return observation


def named_columns(labels: Any, count: int) -> dict[str, Array]:
    """Labels `(N,)`, `(N, K)` or a dict of those, as named float columns `(N,)`."""
    columns = {}
    for name, values in labels.items() if isinstance(labels, Mapping) else [("label", labels)]:
        array = as_numbers("labels", values).astype(np.float64)
        if array.shape[:1] != (count,) or not array.size:
            raise ValueError(
                f"labels must have a row for each of the {count} frames, got shape {array.shape}."
            )
        for place, column in enumerate(array.reshape(count, -1).T):
            columns[f"{name}_{place}" if array.size > count else str(name)] = column
    return columns


def stacked(answers: list[Any]) -> dict[str, Array]:
    """A labeller's answers for N frames, as named float columns `(N,)`."""
    rows = [
        named_columns(
            {k: [v] for k, v in answer.items()} if isinstance(answer, Mapping) else [answer], 1
        )
        for answer in answers
    ]
    if any(row.keys() != rows[0].keys() for row in rows):
        raise ValueError("labels must give the same labels for every frame, NaN where unknown.")
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
