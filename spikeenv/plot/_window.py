"""One observation's spikes as they unfold."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import real_number
from spikeenv._spikes.layouts import Layout, one_train
from spikeenv.plot._animation import MOST_STEPS, Animation, animation_of
from spikeenv.plot._frame_panel import FramePanel
from spikeenv.plot._neurons import Neurons
from spikeenv.plot._raster_panel import AXIS_HEIGHT, RasterPanel, compact
from spikeenv.plot._sheet import Area, Sheet

_FRAME, _RASTER = Area(12, 34, 280, 240), Area(410, 34, 330, 240)


def window(
    spikes: Any, layout: Layout, *, row: int = 0, dt: float = 1.0, fps: float = 15
) -> Animation:
    """Animate the T time steps of one observation: neurons light up in their places, beside the
    raster. Needs no display and no ffmpeg.

    Args:
        spikes, layout, row, dt: As for `raster`.
        fps: Time steps a second on average, at most 50.
    """
    train, dt = one_train(spikes, layout, row), real_number("dt", dt, above=0)
    fps = real_number("fps", fps, minimum=0.1, maximum=50)
    if len(train) > MOST_STEPS:
        raise ValueError(
            f"window draws at most {MOST_STEPS} time steps, got {len(train)}. Give a slice of "
            f"them, and check that the layout is {layout!r}."
        )
    return animation_of(_pictures(train, dt), fps)


def _pictures(train: Array, dt: float) -> Iterator[Image.Image]:
    neurons, train = Neurons(train.shape[1:]), compact(train.reshape(len(train), -1))
    frame = FramePanel(neurons, _FRAME, (0, 1))
    raster = RasterPanel(neurons, neurons.inside(None), _RASTER)
    for tick in range(len(train)):
        sheet = Sheet(_RASTER.right + 24, _RASTER.bottom + AXIS_HEIGHT)
        frame.draw_spikes(sheet, np.zeros(neurons.shape), train, dt, tick)
        raster.draw(sheet, train, dt, tick)
        raster.label_rows(sheet, _RASTER.left - _FRAME.right)
        yield sheet.image
