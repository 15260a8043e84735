"""Proposes a row of games.toml from recorded play, to be refined on its contact sheet."""

import json

import numpy as np

from spikeenv._core.aliases import Array
from spikeenv._envs.rollout import frames_of
from spikeenv._frames.atari.games import GameEntry, entry_stages, game_ids
from spikeenv._inspect.motion import MotionCounter, edge_map, moved
from spikeenv._inspect.survey import survey
from tools.check import STEPS, Verdict
from tools.late_play import joined_frame, late_screens

_READINGS: list[GameEntry] = [
    {"rule": "row"},
    {"rule": "frame"},
    {"rule": "frame", "scenery_share": 0.03},
    {"rule": "edges"},
]
_TALLEST_DIGITS = 22  # rows
_MARGIN = 2  # rows


def propose(game: str, late_steps: int, seed: int = 0) -> GameEntry:
    """The sparsest reading of the playfield that meets the criteria, or else the nearest."""
    early = _early_screens(game, seed)
    late, _ = late_screens(game, late_steps, seed=seed)
    crop = playfield(np.concatenate([early[::5], late]))
    rows = [{"crop": crop, **reading} for reading in _READINGS]
    return min(rows, key=lambda row: _rank(row, early))


def playfield(pairs: Array) -> list[int]:
    """The box around all that moves in `(N, 2, H, 160)`, less the score displays.

    A score is a thin band of change in the top or bottom sixth of the screen.
    """
    height = pairs.shape[2]
    edges = (pairs[..., 9:] != pairs[..., 8:-1]).any(axis=1)  # the first 8 columns hold artefacts
    active = (edges[1:] != edges[:-1]).any(axis=(0, 2))
    bands = np.flatnonzero(np.diff(np.r_[False, active, False])).reshape(-1, 2)
    in_play = [
        (top, bottom)
        for top, bottom in bands.tolist()
        if bottom - top > _TALLEST_DIGITS or height / 6 < (top + bottom) / 2 < height * 5 / 6
    ] or [(0, height)]
    top, bottom = max(in_play[0][0] - _MARGIN, 0), min(in_play[-1][1] + _MARGIN, height)
    left = 0 if pairs[:, :, top:bottom, :8].any() else 8
    return [top, bottom, left, 160]


def as_toml(game: str, row: GameEntry) -> str:
    """The row as a line of games.toml."""
    fields = ", ".join(f"{key} = {json.dumps(value)}" for key, value in row.items())
    return f"{game} = {{ {fields} }}"


def _early_screens(game: str, seed: int) -> Array:
    """The pairs of palette screens of the steps that the check plays, `(N, 2, H, 160)`."""
    steps = survey(game_ids()[game], STEPS, seed, "binary")
    return np.array([np.concatenate(frames_of(step.env).reading) for step in steps])


def _rank(row: GameEntry, pairs: Array) -> tuple[int, float]:
    stages, counter = entry_stages(row), MotionCounter()
    edges = [edge_map(pair[:, None]) for pair in pairs]
    for step, pair in enumerate(pairs):
        moving = step > 0 and moved(edges[step], edges[step - 1])
        counter.add(joined_frame(stages, pair), moving=moving)
    return len(Verdict(counter).faults), counter.density
