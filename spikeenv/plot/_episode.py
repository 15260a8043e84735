"""An episode as an animation: screen, frames and spikes side by side."""

from PIL import Image

from spikeenv._core.arguments import flag, real_number, whole_number
from spikeenv._core.progress import progress_bar
from spikeenv._envs.policies import Policy, checked_policy
from spikeenv._envs.rollout import require_spiking
from spikeenv._recording.dataset import Recording
from spikeenv._spikes.codec import SpikeCodec
from spikeenv.plot._animation import MOST_STEPS, Animation, animation_of
from spikeenv.plot._clip import Clip, Frames, played, stored
from spikeenv.plot._frame_panel import draw_input, draw_screen
from spikeenv.plot._frames import picture_parts
from spikeenv.plot._neurons import Neurons
from spikeenv.plot._raster_panel import AXIS_HEIGHT, RasterPanel, train_of
from spikeenv.plot._sheet import FAINT_INK, Area, Sheet

_PANEL = Area(12, 28, 240, 240)
_GAP, _NAMES = 12, 116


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
        clip, codec, parts = stored(source, start, steps), source.codec, {}
    else:
        env = require_spiking("episode", source)
        clip, codec = played(env, steps, seed, policy, start), env.codec
        parts = picture_parts(env, clip.frames.values)
    inputs = {"preprocessed": clip.preprocessed} if clip.temporal and not parts else {}
    inputs |= {
        f"encoder input: {name}": Frames(part, clip.frames.space, Neurons(part.shape[1:]))
        for name, part in parts.items()
    } or {clip.frames.title: clip.frames}
    pictures = (_picture(clip, inputs, codec, step, start) for step in range(len(clip.keys)))
    with progress_bar(pictures, "drawing", len(clip.keys), disable=not progress) as shown:
        return animation_of(shown, fps)


def _picture(
    clip: Clip, inputs: dict[str, Frames], codec: SpikeCodec, step: int, start: int
) -> Image.Image:
    screen, neurons = clip.screens[step], clip.frames.neurons
    count, stride = (screen is not None) + len(inputs), _PANEL.width + _GAP
    areas = (_PANEL._replace(left=_PANEL.left + place * stride) for place in range(count))
    spikes = _PANEL._replace(left=count * stride + _NAMES)
    sheet = Sheet(spikes.right + 2 * _GAP, spikes.bottom + AXIS_HEIGHT)
    if screen is not None:
        draw_screen(sheet, next(areas), screen)
    for area, (title, frames) in zip(areas, inputs.items(), strict=True):
        draw_input(sheet, area, title, frames, frames.values[step])
    train = train_of(codec, clip.coded[step], int(clip.keys[step]))
    raster = RasterPanel(neurons, neurons.inside(None), spikes)
    raster.draw(sheet, train, codec.encoder.dt, tick=len(train))
    raster.label_rows(sheet, _NAMES)
    sheet.title(spikes, "spikes")
    sheet.write((_GAP, spikes.bottom + 28), f"step {start + step}", 100, "lm", colour=FAINT_INK)
    return sheet.image
