"""What the keys of a row do, on a screen of 80 by 80 that the shrinking leaves as it is."""

import numpy as np
import pytest

from spikeenv._frames.atari.games import entry_stages
from tools.late_play import joined_frame

WALL, SPRITE = (slice(0, 20), slice(0, 80)), (slice(40, 44), slice(10, 14))


def densities(wall=6, **row):
    """How much of a wide wall, of a small sprite of colour 30, and of the rest is lit."""
    screen = np.zeros((90, 90), np.uint8)
    playfield = screen[10:, 10:]
    playfield[WALL], playfield[SPRITE] = wall, 30
    stages = entry_stages({"crop": [10, 90, 10, 90], "rule": "frame", **row})
    frame = joined_frame(stages, np.stack([screen, screen]))[0]
    return frame[WALL].mean(), frame[SPRITE].mean(), frame[playfield == 0].mean()


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({}, (1, 1, 0)),
        ({"background": [6]}, (0, 1, 0)),
        ({"faint": [6]}, (0.25, 1, 0)),
        ({"scenery": [6]}, (0.5, 1, 0)),
        ({"scenery": [0]}, (1, 1, 0)),
        ({"scenery_share": 0.3}, (1, 1, 0)),
        ({"scenery_share": 0.1, "background_share": 0.2}, (0, 1, 0)),
        ({"scenery_share": 0.1, "faint": [6]}, (0.25, 1, 0)),
        ({"background_share": 0, "solid": [30]}, (0, 1, 0)),
        ({"hide": [[50, 52, 20, 24]]}, (1, 0.5, 0)),
        ({"zones": [{"box": [10, 20, 10, 90], "rule": "row"}]}, (0.5, 1, 0)),
    ],
    ids=str,
)
def test_textures(row, expected):
    assert densities(**row) == expected


@pytest.mark.parametrize("wall", [6, 74, 255])
def test_scenery_by_share_survives_recolouring(wall):
    assert densities(wall, scenery_share=0.1) == (0.5, 1, 0)


def test_a_misspelt_key_is_refused():
    with pytest.raises(TypeError, match="senery"):
        densities(senery=[6])
