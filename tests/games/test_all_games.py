"""Every game's row. A hash pins them all, so only a few are played.

`python -m tools.games check` plays all 104.
"""

import hashlib
import json

import numpy as np
import pytest

from spikeenv._frames.atari.games import binary_stages, game_ids, table
from spikeenv._frames.atari.join import JoinObjects, join_of
from tools.check import check

# Each rule, plain and with textures, zones and hidden boxes, and screens of each height.
PLAYED = ["pong", "carnival", "air_raid", "zaxxon", "journey_escape", "pooyan", "qbert", "seaquest"]

# The rows in which each of the Atari-100k games prints its score.
SCORE_ROWS = {
    "alien": (176, 183),
    "amidar": (175, 183),
    "assault": (2, 10),
    "asterix": (184, 191),
    "bank_heist": (179, 186),
    "battle_zone": (180, 188),
    "boxing": (5, 12),
    "breakout": (5, 15),
    "chopper_command": (16, 23),
    "crazy_climber": (21, 38),
    "demon_attack": (7, 16),
    "freeway": (5, 12),
    "frostbite": (10, 18),
    "gopher": (10, 19),
    "hero": (179, 187),
    "jamesbond": (15, 22),
    "kangaroo": (183, 190),
    "krull": (176, 183),
    "kung_fu_master": (20, 27),
    "ms_pacman": (187, 194),
    "pong": (1, 21),
    "private_eye": (8, 15),
    "qbert": (6, 13),
    "road_runner": (0, 12),
    "seaquest": (9, 17),
    "up_n_down": (6, 13),
}


def run(stages, screen):
    for stage in stages:
        screen = stage(screen)
    return screen


def test_every_game_has_one_row():
    assert list(table()) == list(game_ids())
    assert len(table()) == 104


@pytest.mark.parametrize("game", PLAYED)
@pytest.mark.filterwarnings("error::spikeenv.SpikeWarning")
def test_frames_are_sparse_and_keep_motion_with_no_false_alarm(game):
    verdict = check(game)
    assert verdict.faults == []
    assert verdict.counter.density > 0


def test_the_check_fails_frames_that_are_blind():
    assert check("pong", preprocess=["binary", np.ones_like]).faults == [
        "too dense",
        "loses motion",
    ]


def test_the_check_fails_frames_that_flicker():
    random = np.random.default_rng(0)
    verdict = check("basic_math", preprocess=["binary", lambda x: x * random.random(x.shape)])
    assert verdict.faults == ["changes on a still screen"]


@pytest.mark.parametrize("game", SCORE_ROWS)
def test_the_score_is_gone(game):
    blank = np.zeros((1, 210, 160), np.uint8)
    scored = blank.copy()
    digits = scored[:, slice(*SCORE_ROWS[game])]
    digits[:] = np.random.default_rng(0).integers(0, 256, digits.shape)
    assert np.array_equal(run(binary_stages(game), scored), run(binary_stages(game), blank))


def test_zones_and_hidden_boxes_lie_within_their_crops():
    for game, row in table().items():
        top, bottom, left, right = row["crop"]
        for box in [*row.get("hide", []), *(zone["box"] for zone in row.get("zones", []))]:
            assert top <= box[0] < box[1] <= bottom and left <= box[2] < box[3] <= right, game


@pytest.mark.parametrize("game", [None, "a_rom_with_no_row"])
@pytest.mark.parametrize(("channels", "dtype"), [(1, np.uint8), (3, np.uint8), (3, np.float32)])
def test_the_general_rule_keeps_one_pixel_of_any_image(game, channels, dtype):
    image = np.full((channels, 400, 240), 90, dtype)
    image[-1, 203, 31] = 20
    frame = run(binary_stages(game), image)
    assert frame.shape == (1, 80, 80)
    assert np.argwhere(frame).tolist() == [[0, 40, 10]]


def test_the_one_call_join_equals_the_stages_of_every_row_that_has_it():
    random, checked = np.random.default_rng(0), 0
    for game, row in table().items():
        stages = binary_stages(game)
        if isinstance(join := join_of(stages), JoinObjects):
            screens = random.choice([8, *row.get("background", [])], (2, 1, 250, 1)).repeat(160, 3)
            screens = np.where(random.random(screens.shape) < 0.02, 77, screens).astype(np.uint8)
            expected = np.maximum(*(run(stages, screen) for screen in screens))
            assert np.array_equal(join.apply([tuple(screens)])[0], expected), game
            checked += 1
    assert checked >= 20


def test_every_rows_frames_stay_as_released():
    """Stored recordings and trained agents rely on them, and a config only names the preset."""
    places = np.arange(250 * 160).reshape(1, 250, 160)
    screen = np.where(places**2 % 1009 < 40, places // 7 % 128 * 2, places // 8000 * 6)
    digest = hashlib.sha256(json.dumps(table(), sort_keys=True).encode())
    for game in sorted(table()):
        digest.update(run(binary_stages(game), screen.astype(np.uint8)).tobytes())
    assert digest.hexdigest()[:16] == "d683dc9197f8962b"
