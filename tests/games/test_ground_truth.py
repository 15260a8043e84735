"""Balls, shots and bricks are in the frame where the RAM or the screen's colours put them."""

import cv2
import numpy as np

from spikeenv._inspect.survey import survey

STEPS = 1200


def lit_near(frame, y, x, top, bottom):
    """Whether a cell is lit within one cell of screen pixel (y, x), for rows top:bottom."""
    row, column = (y - top) * 80 // (bottom - top), x // 2
    return frame[0, max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2].any()


def with_colour(screens, colour):
    """Where either RGB screen has the colour."""
    images = [screen.transpose(1, 2, 0) for screen in screens]
    return np.any([cv2.inRange(image, colour, colour) for image in images], axis=0)


def test_the_pong_ball_is_present():
    found, mirrored = [], []
    for step in survey("ALE/Pong-v5", STEPS):
        ram = step.env.unwrapped.ale.getRAM().astype(int)
        y, x = ram[54] - 13, ram[49] - 49
        if 34 <= y < 194 and 24 <= x < 136:  # clear of the paddles, which would light the cells
            found.append(lit_near(step.frame, y, x, 34, 194))
            mirrored.append(lit_near(step.frame, y, 159 - x, 34, 194))
    assert len(found) > 500
    assert np.mean(found) >= 0.99
    assert np.mean(mirrored) < 0.1


def test_the_breakout_ball_is_present():
    found, mirrored = [], []
    for step in survey("ALE/Breakout-v5", STEPS):
        ram = step.env.unwrapped.ale.getRAM().astype(int)
        y, x = ram[101] + 10, ram[99] - 49
        if 98 <= y < 184:  # clear of the bricks and the paddle
            found.append(lit_near(step.frame, y, x, 34, 194))
            mirrored.append(lit_near(step.frame, y, 159 - x, 34, 194))
    assert len(found) > 500
    assert np.mean(found) >= 0.99
    assert np.mean(mirrored) < 0.1


def test_each_breakout_brick_is_lit_until_it_is_hit():
    # 6 rows of 18 bricks, each 6 by 8 pixels, from (57, 8). These are their middles.
    ys, xs = np.meshgrid(60 + 6 * np.arange(6), 12 + 8 * np.arange(18), indexing="ij")
    counts = set()
    for step in survey("ALE/Breakout-v5", 400):
        ale = step.env.unwrapped.ale
        if ale.getEpisodeFrameNumber() > 0 and ale.getRAM()[101] + 10 > 105:  # ball out of the way
            standing = step.screens[-1][:, ys, xs].any(axis=0)
            assert np.array_equal(step.frame[0, (ys - 34) // 2, xs // 2], standing)
            counts.add(standing.sum())
    assert max(counts) == 108
    assert len(counts) > 2


def test_space_invaders_shots_are_present_though_they_blink():
    found, on_last_screen = [], []
    for step in survey("ALE/SpaceInvaders-v5", STEPS):
        shots = with_colour(step.screens, (142, 142, 142))
        if shots.any():
            found.append(all(lit_near(step.frame, y, x, 10, 195) for y, x in np.argwhere(shots)))
            on_last_screen.append(with_colour(step.screens[-1:], (142, 142, 142)).any())
    assert len(found) > 500
    assert np.mean(found) >= 0.99
    assert np.mean(on_last_screen) < 0.9


def test_space_invaders_keeps_the_mother_ship_and_drops_the_score_in_its_rows():
    seen = set()
    for step in survey("ALE/SpaceInvaders-v5", STEPS):
        ship = with_colour([screen[:, 10:20] for screen in step.screens], (151, 25, 122)).any()
        shot = with_colour([screen[:, 10:20] for screen in step.screens], (142, 142, 142)).any()
        if not shot:
            assert step.frame[0, :4].any() == ship
            seen.add(bool(ship))
    assert seen == {False, True}
