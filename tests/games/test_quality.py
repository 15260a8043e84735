import numpy as np

from spikeenv._inspect.motion import MotionCounter, edge_map, moved


def screen(y=None, x=None, colour=9, ground=0):
    image = np.full((1, 40, 40), ground, np.uint8)
    if y is not None:
        image[0, y : y + 4, x : x + 4] = colour
    return image


def moves(before, after):
    return moved(edge_map(after), edge_map(before))


def test_a_shifted_object_is_motion():
    assert moves([screen(18, 5)] * 2, [screen(18, 8)] * 2)


def test_flicker_is_not_motion():
    assert not moves([screen(18, 5), screen()], [screen(), screen(18, 5)])


def test_recolouring_is_not_motion():
    assert not moves([screen(18, 5)] * 2, [screen(18, 5, colour=3, ground=7)] * 2)


def test_the_top_and_bottom_quarters_do_not_count():
    assert not moves([screen(5, 5)] * 2, [screen(31, 20)] * 2)


def test_eight_pixels_are_motion_and_seven_are_not():
    nothing, pixels = np.zeros(20, bool), np.arange(20)
    assert moved(pixels < 8, nothing)
    assert not moved(pixels < 7, nothing)


def test_tally():
    counter = MotionCounter()
    counter.add(np.array([1, 0]), moving=False)
    assert counter.motion_kept is None
    for frame, moving in ([0, 1], True), ([0, 1], True), ([0, 0], False):
        counter.add(np.array(frame), moving=moving)
    assert (counter.density, counter.motion_kept) == (3 / 8, 1 / 2)
