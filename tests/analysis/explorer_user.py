"""Works the explorer's widgets from Python, as a browser would."""

import html
import io
import re

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from PIL import Image

from spikeenv.plot._explorer.outputs import PickableImage, Words

# The top left corners of square frames in the picture, which are 160 pixels wide.
INPUT, FRAME_A, FRAME_B = (86, 90), (386, 90), (658, 90)
SIDE, CELL = 16, 10  # of `Ball`'s frame in neurons, and of a neuron in pixels


class Ball(gymnasium.Env):
    """A paddle rests in the last row. From step 3 of 8 a ball crosses row 4, one column a step."""

    observation_space, action_space = Box(0, 1, (1, SIDE, SIDE)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = -1
        return self.step(0)[0], {}

    def step(self, action):
        self.steps += 1
        frame = np.zeros((1, SIDE, SIDE), np.float32)
        frame[0, -1, :3] = 1
        frame[0, 4, self.steps] = self.steps >= 3
        return frame, 0.0, self.steps == 8, False, {}


def widgets_in(box):
    for child in getattr(box, "children", ()):
        yield child
        yield from widgets_in(child)


def plain(markup):
    return html.unescape(re.sub("<[^>]*>", "\n", markup))


class User:
    def __init__(self, panel):
        self.panel = panel
        (self.image,) = (w for w in widgets_in(panel) if isinstance(w, PickableImage))
        self.places = [w for w in widgets_in(panel) if isinstance(w, Words)]

    def __getitem__(self, description):
        """The first control of that name, whatever its unit."""
        names = ((getattr(w, "description", ""), w) for w in widgets_in(self.panel))
        return next(w for name, w in names if name.partition(" (")[0] == description)

    def __setitem__(self, description, value):
        self[description].value = value

    @property
    def markup(self):
        return "".join(place.value for place in self.places)

    @property
    def text(self):
        return plain(self.markup)

    @property
    def code(self):
        return plain(re.search('spikeenv-code">(.*)</p>', self.markup, re.DOTALL)[1])

    @property
    def has_picture(self):
        return self.image.layout.display != "none"

    @property
    def pixels(self):
        return np.array(Image.open(io.BytesIO(self.image.png)))

    def lit(self, corner, colour):
        """`(SIDE, SIDE)`: which of `Ball`'s neurons have that colour in one frame."""
        x, y = corner
        middles = self.pixels[y + CELL // 2 : y + 160 : CELL, x + CELL // 2 : x + 160 : CELL]
        return (middles == colour).all(-1)

    def drag(self, start, end=None):
        """From one pixel to another; with no end, a click."""
        self.image._handle_custom_msg([start, end or start], [])
