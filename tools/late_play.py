"""Screens from late in a game, reached by random play with the lives topped up."""

from collections.abc import Sequence

import ale_py
import numpy as np
from ale_py import roms

from spikeenv._core.aliases import Array
from spikeenv.preprocess import Stage

_STRETCH = 30  # steps between the screens that are kept
_SKIP = 4
_CHANCE_OF_NEW_ACTION = 0.2  # held actions get further than fresh ones


def late_screens(game: str, steps: int, tries: int = 1, seed: int = 0) -> tuple[Array, Array]:
    """Pairs of screens as palette indices, `(N, 2, H, 160)`, and their palette, `(256, 3)`.

    Each stretch of play is tried up to `tries` times until it scores, which reaches later levels.
    """
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale = ale_py.ALEInterface()
    ale.setInt("random_seed", seed)
    ale.loadROM(roms.get_rom_path(game))
    random = np.random.default_rng(seed)
    pairs, palette = [], np.zeros((256, 3), np.uint8)
    for _ in range(max(steps // _STRETCH, 1)):
        start = ale.cloneState()
        for _ in range(tries):
            ale.restoreState(start)
            if _play_stretch(ale, random) > 0 and not ale.game_over():
                break
        if ale.game_over():
            ale.reset_game()
        pair = []
        for _ in range(2):
            ale.act(ale_py.Action.NOOP)
            pair.append(ale.getScreen())
            palette[pair[-1]] = ale.getScreenRGB()
        pairs.append(pair)
    return np.array(pairs), palette


def _play_stretch(ale: ale_py.ALEInterface, random: np.random.Generator) -> int:
    actions = ale.getMinimalActionSet()
    score = 0
    for step in range(_STRETCH):
        if step == 0 or random.random() < _CHANCE_OF_NEW_ACTION:
            action = actions[random.integers(len(actions))]
        lives, ram = ale.lives(), ale.getRAM()
        score += sum(ale.act(action) for _ in range(_SKIP))
        if ale.lives() < lives and not ale.game_over():
            _give_life_back(ale, ram, lives)
    return score


def _give_life_back(ale: ale_py.ALEInterface, ram: Array, lives: int) -> None:
    """Find by trial the byte of the earlier `ram` that counts the lives, and put it back."""
    state = ale.cloneState()
    for address in np.flatnonzero(ram != ale.getRAM()):
        ale.setRAM(int(address), int(ram[address]))
        ale.act(ale_py.Action.NOOP)
        if ale.lives() == lives:
            return
        ale.restoreState(state)


def most_varied(pairs: Array, count: int) -> list[int]:
    """The indices, in order, of the `count` pairs whose colours differ most from each other."""
    colours = np.sqrt([np.bincount(pair.ravel(), minlength=256) for pair in pairs])
    chosen = [len(pairs) - 1]
    distance = np.full(len(pairs), np.inf)
    while len(chosen) < count:
        distance = np.minimum(distance, np.linalg.norm(colours - colours[chosen[-1]], axis=1))
        chosen.append(int(distance.argmax()))
    return sorted(chosen)


def joined_frame(stages: Sequence[Stage], pair: Array) -> Array:
    """The frame, `(1, 80, 80)`, that an env with these stages gives for a pair of screens."""
    earlier, later = pair[:, None]
    for stage in stages:
        earlier, later = stage.apply(earlier), stage.apply(later)
    return np.maximum(earlier, later)
