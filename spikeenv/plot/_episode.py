"""An episode as an animation: screen, frames and spikes side by side."""

import base64
import io
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.transforms import BboxBase

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import flag, real_number, whole_number
from spikeenv._core.progress import progress_bar
from spikeenv._envs.policies import Policy, checked_policy
from spikeenv._envs.rollout import Moment, play, require_spiking
from spikeenv._recording.dataset import Recording
from spikeenv._spikes.codec import SpikeCodec
from spikeenv.plot._frames import draw_frame, panel_width, pixels_of, shown_range
from spikeenv.plot._gif import save_gif
from spikeenv.plot._raster import draw_spikes, label_raster, train_of

# Every picture is in memory until the GIF is written.
MOST_STEPS = 2000
_INPUT = "encoder input"


@dataclass(frozen=True)
class Animation:
    """A looping GIF. As the last value of a notebook's cell, it plays."""

    gif: bytes = field(repr=False)

    def save(self, path: str | PathLike[str]) -> None:
        """Write it to `path`, which must end in .gif."""
        gif_path(path).write_bytes(self.gif)

    def _repr_html_(self) -> str:
        data = base64.b64encode(self.gif).decode()
        return f'<img alt="an animation of spikes" src="data:image/gif;base64,{data}">'


def gif_path(path: str | PathLike[str]) -> Path:
    """`path`, which must name a GIF."""
    if Path(path).suffix.lower() != ".gif":
        raise ValueError(f"An animation is a GIF, so its path must end in .gif, got {str(path)!r}.")
    return Path(path).expanduser()


def episode(
    source: object,
    /,
    steps: int = 100,
    *,
    seed: int = 0,
    policy: Policy | None = None,
    start: int = 0,
    fps: float = 15,
    progress: bool = False,
) -> Animation:
    """Animate `steps` observations, from the `start`-th on. Needs no display and no ffmpeg.

    Args:
        source: A `GymEnvironment` or `SpikeObservation`, which is reset with `seed` and played,
            on into the next episode if need be; or a `Recording`.
        policy: A function from the env's spikes to an action, which also gets `info` if it has a
            parameter of that name. None plays at random.
        fps: Pictures a second on average, at most 50.
        progress: Show a progress bar.
    """
    steps, start = whole_number("steps", steps, 1), whole_number("start", start)
    fps, seed = real_number("fps", fps, minimum=0.1, maximum=50), whole_number("seed", seed)
    progress, policy = flag("progress", progress), checked_policy(policy)
    if steps > MOST_STEPS:
        raise ValueError(
            f"steps must be at most {MOST_STEPS}, got {steps}. Draw a long game in parts, by start."
        )
    if isinstance(source, Recording):
        if policy is not None:
            raise ValueError("A recording has been played already. Leave policy out.")
        moments, codec = recorded_moments(source, start, steps), source.codec
    else:
        env = require_spiking("episode", source)
        infos = itertools.islice(play(env, start + steps, seed, policy), start, None)
        moments, codec = [Moment.of(env, info) for info in infos], env.codec
    return animate(moments, codec, fps=fps, progress=progress, start=start)


def refuse_recording(user: str, env: object) -> None:
    """Say how to draw a recording, if `user`, which needs an env, was given one."""
    if isinstance(env, Recording):
        raise TypeError(
            f"{user} needs an env, not a Recording. Open that with plot.episode or plot.explorer, "
            "or give recording[i]['spikes'] with the layout 'T' to a plot such as plot.raster."
        )


def recorded_moments(recording: Recording, start: int, steps: int) -> list[Moment]:
    """Up to `steps` observations of a recording, which holds no screens."""
    if start >= recording.steps:
        raise ValueError(f"start is {start}, but the recording has {recording.steps} steps.")
    data = recording.read(start, start + steps)
    return [
        Moment(None, None, f, int(k)) for f, k in zip(data["frames"], data["keys"], strict=True)
    ]


def animate(
    moments: Sequence[Moment],
    codec: SpikeCodec,
    *,
    fps: float,
    progress: bool,
    start: int = 0,
    input_title: str = _INPUT,
) -> Animation:
    """The animation of observations that `codec` encodes."""
    pictures = _pictures(moments, codec, start, input_title)
    gif = io.BytesIO()
    with progress_bar(pictures, "drawing", len(moments), disable=not progress) as shown:
        save_gif(gif, shown, fps)
    return Animation(gif.getvalue())


def panels_of(moment: Moment) -> dict[str, Array]:
    """The pictures that `moment` has, by their titles."""
    frames = {"screen": moment.screen, "preprocessed": moment.preprocessed}
    frames[_INPUT] = moment.frame
    return {title: frame for title, frame in frames.items() if frame is not None}


def _pictures(
    moments: Sequence[Moment], codec: SpikeCodec, start: int, input_title: str
) -> Iterator[Array]:
    encoder, first = codec.encoder, panels_of(moments[0])
    ranges = {
        "screen": (0.0, 255.0),
        "preprocessed": shown_range([m.preprocessed for m in moments if "preprocessed" in first]),
        _INPUT: shown_range([m.frame for m in moments], codec.frame_space),
    }
    widths = [*(panel_width(frame) for frame in first.values()), 3.2]
    figure = Figure(
        figsize=(sum(widths) + 1.2, 3), dpi=100, layout=ConstrainedLayoutEngine(w_pad=0.08)
    )
    canvas: Any = FigureCanvasAgg(figure)
    *frame_axes, spike_axes = figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]
    panels = dict(zip(first, frame_axes, strict=True))

    # Axes and labels are drawn once, for laying out text takes ten times as long as the rest.
    for title, ax in panels.items():
        draw_frame(ax, first[title], *ranges[title]).set_visible(False)
        ax.set_title(input_title if title == _INPUT else title)
    label_raster(spike_axes, encoder.steps, moments[0].frame.size, encoder.dt)
    spike_axes.set_title("spikes")
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)

    for number, moment in enumerate(moments, start):
        canvas.restore_region(background)
        train = train_of(codec, moment.frame, moment.key)
        picture = np.asarray(canvas.buffer_rgba())[..., :3]
        drawn = [draw_spikes(spike_axes, train, encoder.dt)]
        drawn.append(figure.text(0.01, 0.04, f"step {number}", color="dimgray"))
        for title, frame in panels_of(moment).items():
            if frame.ndim > 1:
                _paste(picture, pixels_of(frame, *ranges[title]), panels[title].bbox)
            else:
                drawn.append(draw_frame(panels[title], frame, *ranges[title]))
        for artist in drawn:
            figure.draw_artist(artist)
            artist.remove()
        yield picture.copy()


def _paste(picture: Array, pixels: Array, box: BboxBase) -> None:
    """Fill `box` of `picture` with `pixels`, which Matplotlib would do far more slowly."""
    left, bottom, right, top = (round(edge) for edge in box.extents)
    method = cv2.INTER_NEAREST_EXACT if len(pixels) <= top - bottom else cv2.INTER_AREA
    resized = cv2.resize(pixels, (right - left, top - bottom), interpolation=method)
    picture[len(picture) - top : len(picture) - bottom, left:right] = resized
