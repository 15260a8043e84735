"""One observation at every stage, from the screen to the spikes."""

import math
import textwrap

import numpy as np
from gymnasium.spaces import Box
from matplotlib.axes import Axes

from spikeenv._core.aliases import Array
from spikeenv._core.spaces import public_name
from spikeenv._envs.rollout import SpikingEnv, frames_of, require_spiking, screen_of
from spikeenv._frames.atari.join import JoinScreens
from spikeenv.plot._clip import temporal_name
from spikeenv.plot._frames import axes_or_new, draw_frame, picture_parts, shown_range
from spikeenv.plot._meaning import by_stage, of_inputs
from spikeenv.plot._neurons import Neurons
from spikeenv.plot._spikes import raster
from spikeenv.preprocess._adapters import EachFrame, Function

_MOST_COLUMNS = 5
_MOST_NAMED_VALUES, _MOST_NAMED_PLANES = 17, 9


def stages(env: SpikingEnv, *, ax: Axes | None = None) -> list[Axes]:
    """The env's last observation after each preprocessing stage and the temporal one, and its
    spikes. Returns the panels. Each is drawn on the range that its stage declares, with a scale.

    They share out the room of `ax`; by default they are on a new pyplot figure.
    """
    env = require_spiking("stages", env)
    latest, observer, encoder = frames_of(env).latest(), frames_of(env).observer, env.encoder
    shown, pipeline, inputs = drawable_stages(env), observer.pipeline, latest["gym_obs"]
    # Those begin with what was read, and with the insides of a join, which declare nothing.
    declared = list(zip(pipeline.spaces, by_stage(pipeline), strict=True))[1:]
    declared[:0] = [(None, [])] * (len(shown) - len(declared))
    if (temporal := frames_of(env).given_temporal) is not None:
        inputs = observer.inputs[0] if observer.carry else latest["delta_obs"]
        shown.append((temporal_name(temporal), inputs))
        declared.append((observer.input_space, of_inputs(observer)))
    for name, part in picture_parts(env, inputs[None]).items():
        shown.append((f"its part {name}", part[0]))
        declared.append((observer.input_space, []))

    frames, panels = in_colour(shown, screen_of(env)), _panels(ax, len(shown) + 1)
    each = zip(panels, shown, frames, declared, strict=False)
    for panel, (label, output), frame, (space, meanings) in each:
        if frame.shape == output.shape:
            _draw_values(panel, frame, space, Neurons(frame.shape, meanings))
        else:  # palette indices in their colours
            draw_frame(panel, frame, 0, 255)
        panel.set_title(f"{label}\n{'x'.join(map(str, output.shape))}", size=9, parse_math=False)
    spikes = env.encode(latest["delta_obs"][None], [latest["spike_key"]])
    raster(spikes, "TB" if env.codec.time_first else "BT", dt=encoder.dt, ax=panels[-1])
    window = f"T={encoder.steps}" + ", carried" * bool(observer.carry)
    panels[-1].set_title(f"{public_name(encoder)}\n{window}", size=9)
    return panels


def _draw_values(ax: Axes, frame: Array, space: Box | None, neurons: Neurons) -> None:
    """A frame on its true scale, with the names of its channels or values."""
    low, high = shown_range(frame, space)
    # With one more axis, three channels that are no colours are drawn as planes.
    draw_frame(ax, frame[None] if neurons.is_image and not neurons.is_colour else frame, low, high)
    if neurons.is_image:
        scale = f"range {low:.3g} to {high:.3g}, peak {frame.max():.3g}"
        is_named = 1 < len(neurons.meanings) <= _MOST_NAMED_PLANES and not neurons.is_colour
        planes = textwrap.wrap(" | ".join(map(str, neurons.meanings)), 36) if is_named else []
        ax.set_xlabel("\n".join([*planes, scale]), size=8, parse_math=False)
    elif neurons.meanings[0].value not in ("neuron 0", "element 0"):
        places, names = zip(*neurons.labels(neurons.inside(None), _MOST_NAMED_VALUES), strict=True)
        ax.set_xticks(places, names, rotation=90, size=7, parse_math=False)
        ax.set_xlabel("")


def drawable_stages(env: SpikingEnv) -> list[tuple[str, Array]]:
    """Each stage's label and output for the last observation. Before a join, the later screen's.

    The observation is left out unless it is a vector: a picture is not yet `(C, H, W)`, and a
    tuple or a dict cannot be drawn.
    """
    pipeline, reading = frames_of(env).pipeline, frames_of(env).reading
    batch, *outputs = pipeline.outputs([reading])
    frame = reading[1] if pipeline.joins_screens else batch[0]
    is_drawn = pipeline.source or (isinstance(frame, np.ndarray) and frame.ndim == 1)
    shown = [(str(pipeline.source or "observation"), np.array(frame))] if is_drawn else []
    for stage, output in zip(pipeline.stages, outputs, strict=True):
        for inner in stage.stages if isinstance(stage, JoinScreens) else ():
            shown.append((_label(inner), inner.apply(shown[-1][1])))
        shown.append((_label(stage), np.array(output[0])))
    return shown


def _label(stage: object) -> str:
    if isinstance(stage, JoinScreens | Function):
        return "Join" if isinstance(stage, JoinScreens) else repr(stage)
    return public_name(stage.stage if isinstance(stage, EachFrame) else stage)


def in_colour(stages: list[tuple[str, Array]], screen: Array | None) -> list[Array]:
    """The stages' frames, with palette indices in the colours that they have on `screen`."""
    frames = [frame for _, frame in stages]
    if stages and stages[0][0] == "palette" and screen is not None:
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
    whole = axes_or_new(ax, (2.3 * columns + 0.5, 3.1 * rows))
    if (room := whole.get_subplotspec()) is None:
        raise ValueError("stages divides ax, which must be a subplot, as plt.subplots() gives.")
    grid, figure = room.subgridspec(rows, columns), whole.figure
    whole.remove()
    return [figure.add_subplot(grid[place]) for place in range(count)]
