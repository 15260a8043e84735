"""ALE's gray screen at a fraction of the cost of asking for it."""

import itertools

import numpy as np
from ale_py import ALEInterface

from spikeenv._core.aliases import Array
from spikeenv._core.jit import kernel

_UNKNOWN = -1


class GrayReader:
    """Gives what `getScreenGrayscale` would, by converting only the rows that have changed.

    A game can end on any frame, so every frame of a skip must be read, and asking ALE for all four
    would take a seventh of a step. ALE does not tell its palette, which is learnt colour by colour.
    """

    def __init__(self, ale: ALEInterface) -> None:
        self._ale = ale
        self._gray_of_colour = np.full(256, _UNKNOWN, np.int16)
        self._colours = ale.getScreen()
        # Two pictures in turn, each with the colours that it was last painted from.
        self._pictures = itertools.cycle(
            [(ale.getScreenGrayscale()[None], ale.getScreen()) for _ in range(2)]
        )

    def __call__(self) -> Array:
        """The screen as uint8 `(1, H, W)`, which the call after the next overwrites."""
        gray, painted = next(self._pictures)
        self._ale.getScreen(self._colours)
        if not _repaint(gray, painted, self._colours, self._gray_of_colour):
            gray[0], painted[:] = self._ale.getScreenGrayscale(), self._colours
            self._gray_of_colour[painted] = gray[0]
        return gray


@kernel
def _repaint(gray: Array, painted: Array, colours: Array, gray_of_colour: Array) -> bool:
    """Bring `gray` and `painted` up to `colours`; False if a colour is not known yet."""
    for y in range(len(colours)):
        old, new, out = painted[y], colours[y], gray[0, y]
        changed = np.uint8(0)
        for x in range(len(new)):
            changed = np.uint8(changed | (old[x] ^ new[x]))
        if changed:
            for x in range(len(new)):
                if gray_of_colour[new[x]] == _UNKNOWN:
                    return False
                old[x], out[x] = new[x], gray_of_colour[new[x]]
    return True
