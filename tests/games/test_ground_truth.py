"""Balls, shots and bricks are in the frame where the RAM or the screen's colours put them."""

import numpy as np

from spikeenv._inspect.survey import survey

STEPS = 600


def lit_near(frame, y, x, top, bottom):
    """Whether a cell is lit within one cell of screen pixel (y, x), for rows top:bottom."""
    row, column = (y - top) * 80 // (bottom - top), x // 2
    return frame[0, max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2].any()


def with_colour(screens, colour):
    """Where each RGB screen has the colour, `(2, H, W)`."""
    red, green, blue = np.ascontiguousarray(np.swapaxes(screens, 0, 1))
    return (red == colour[0]) & (green == colour[1]) & (blue == colour[2])


def test_the_pong_ball_is_present():
    found, mirrored = [], []
    for step in survey("ALE/Pong-v5", STEPS):
        ram = step.env.unwrapped.ale.getRAM().astype(int)
        y, x = ram[54] - 13, ram[49] - 49
        if 34 <= y < 194 and 24 <= x < 136:  # clear of the paddles, which would light the cells
            found.append(lit_near(step.frame, y, x, 34, 194))
            mirrored.append(lit_near(step.frame, y, 159 - x, 34, 194))
    assert len(found) > 250 and all(found)
    assert np.mean(mirrored) < 0.1


def test_the_breakout_ball_is_present_and_each_brick_is_lit_until_it_is_hit():
    # 6 rows of 18 bricks, each 6 by 8 pixels, from (57, 8). These are their middles.
    ys, xs = np.meshgrid(60 + 6 * np.arange(6), 12 + 8 * np.arange(18), indexing="ij")
    found, mirrored, bricks = [], [], set()
    for step in survey("ALE/Breakout-v5", STEPS):
        ale = step.env.unwrapped.ale
        ram = ale.getRAM().astype(int)
        y, x = ram[101] + 10, ram[99] - 49
        if 98 <= y < 184:  # clear of the bricks and the paddle
            found.append(lit_near(step.frame, y, x, 34, 194))
            mirrored.append(lit_near(step.frame, y, 159 - x, 34, 194))
        if ale.getEpisodeFrameNumber() > 0 and y > 105:
            standing = step.screens[-1][:, ys, xs].any(axis=0)
            assert np.array_equal(step.frame[0, (ys - 34) // 2, xs // 2], standing)
            bricks.add(standing.sum())
    assert len(found) > 250 and all(found)
    assert np.mean(mirrored) < 0.1
    assert max(bricks) == 108
    assert len(bricks) > 2


def test_space_invaders_keeps_its_blinking_shots_and_the_mother_ship_but_not_the_score():
    found, on_last_screen, ships = [], [], set()
    for step in survey("ALE/SpaceInvaders-v5", STEPS):
        shots, ship = (with_colour(step.screens, c) for c in ((142, 142, 142), (151, 25, 122)))
        if shots.any():
            places = np.argwhere(shots.any(0))
            found.append(all(lit_near(step.frame, y, x, 10, 195) for y, x in places))
            on_last_screen.append(shots[-1].any())
        if not shots[:, 10:20].any():  # the score's rows
            assert step.frame[0, :4].any() == ship[:, 10:20].any()
            ships.add(bool(ship[:, 10:20].any()))
    assert len(found) > 250 and all(found)
    assert np.mean(on_last_screen) < 0.9
    assert ships == {False, True}
