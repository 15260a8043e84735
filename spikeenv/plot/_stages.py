"""One observation at every stage, from the screen to the spikes."""

import math

import numpy as np
from matplotlib.axes import Axes

from spikeenv._core.aliases import Array
from spikeenv._envs.rollout import SpikingEnv, frames_of, require_spiking, screen_of
from spikeenv.plot._episode import refuse_recording
from spikeenv.plot._frames import axes_or_new, draw_frame, shown_range
from spikeenv.plot._raster import draw_spikes, label_raster, train_of

_MOST_COLUMNS = 5


def stages(env: SpikingEnv, *, ax: Axes | None = None) -> list[Axes]:
    """The env's last observation after each preprocessing stage and the temporal one, and its
    spikes. Returns the panels.

    They share out the room of `ax`; by default they are on a new pyplot figure.
    """
    refuse_recording("stages", env)
    env = require_spiking("stages", env)
    latest, encoder = frames_of(env).latest(), env.encoder
    shown = drawable_stages(env)
    frames = in_colour(shown, screen_of(env)) if shown else []
    if (temporal := frames_of(env).temporal) is not None:
        shown.append((type(temporal.stage).__name__.lstrip("_"), latest["delta_obs"]))
        frames.append(latest["delta_obs"])

    panels = _panels(ax, len(frames) + 1)
    for panel, (label, output), frame in zip(panels, shown, frames, strict=False):
        draw_frame(panel, frame, *shown_range(frame))
        panel.set_title(f"{label}\n{'x'.join(map(str, output.shape))}", size=9, parse_math=False)
    train = train_of(env.codec, latest["delta_obs"], latest["spike_key"])
    draw_spikes(panels[-1], train, encoder.dt)
    label_raster(panels[-1], len(train), train.shape[1], encoder.dt)
    panels[-1].set_title(f"{type(encoder).__name__.lstrip('_')}\nT={encoder.steps}", size=9)
    return panels


def drawable_stages(env: SpikingEnv) -> list[tuple[str, Array]]:
    """Each stage's label and output. The observation is left out unless it is a vector: a picture
    is not yet `(C, H, W)`, and a tuple or a dict cannot be drawn."""
    return [
        (label, np.array(frame))
        for label, frame in frames_of(env).trace()
        if label != "observation" or (isinstance(frame, np.ndarray) and frame.ndim == 1)
    ]


def in_colour(stages: list[tuple[str, Array]], screen: Array | None) -> list[Array]:
    """The stages' frames, with palette indices in the colours that they have on `screen`."""
    frames = [frame for _, frame in stages]
    if stages[0][0] == "palette" and screen is not None:
        palette = np.zeros((3, 256), np.uint8)
        palette[:, frames[0][0]] = screen
        for place, (label, frame) in enumerate(stages):
            if label not in ("palette", "Crop"):
                break
            frames[place] = palette[:, frame[0]]
    return frames


def _panels(ax: Axes | None, count: int) -> list[Axes]:
    rows = math.ceil(count / _MOST_COLUMNS)
    columns = math.ceil(count / rows)
    whole = axes_or_new(ax, (2.3 * columns + 0.5, 2.8 * rows))
    if (room := whole.get_subplotspec()) is None:
        raise ValueError("stages divides ax, which must be a subplot, as plt.subplots() gives.")
    grid, figure = room.subgridspec(rows, columns), whole.figure
    whole.remove()
    return [figure.add_subplot(grid[place]) for place in range(count)]
