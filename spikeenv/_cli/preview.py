"""`spikeenv preview`: draw every stage of a pipeline, with its density and the motion it keeps."""

import argparse
import warnings
from collections import defaultdict
from typing import Any

from matplotlib.figure import Figure
from tqdm import tqdm

from spikeenv._cli._options import (
    add_carry_option,
    check_picture,
    named_encoder,
    named_preprocess,
    save_figure,
    typed_path,
)
from spikeenv._core.aliases import Array
from spikeenv._core.arguments import whole_number
from spikeenv._core.warning import SpikeWarning
from spikeenv._envs.rollout import frames_of
from spikeenv._envs.single import GymEnvironment
from spikeenv._inspect.diagnose import FEWEST_STEPS, diagnose
from spikeenv._inspect.motion import MotionCounter
from spikeenv._inspect.survey import survey
from spikeenv._wrappers.ids import make_env
from spikeenv._wrappers.stack import tuned_for
from spikeenv.encoders import Encoder
from spikeenv.plot._frames import draw_frame, shown_range
from spikeenv.plot._stages import drawable_stages, in_colour


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default %(default)s)"
    add("id", metavar="ID", help="the env, such as ALE/Pong-v5")
    add("--preprocess", default="tuned", metavar="PRESET", help="a preset, or fit" + default)
    add("--encoder", default="regular", metavar="NAME", help="the one to diagnose" + default)
    add("--time", type=float, default=8, metavar="MS", help="its spike time a frame" + default)
    add_carry_option(parser)
    add("--steps", type=int, default=300, metavar="N", help="random steps to play" + default)
    add("--seed", type=int, default=0, metavar="N", help="for the game and the actions" + default)
    add("-o", "--output", default="preview.png", metavar="FILE", help="file" + default)


def run(arguments: argparse.Namespace) -> None:
    steps = whole_number("--steps", arguments.steps, 1)
    seed = whole_number("--seed", arguments.seed)
    output = typed_path(arguments.output)
    check_picture(output, "spikeenv preview")
    encoder = named_encoder(arguments.encoder, arguments.time)
    preprocess = named_preprocess(arguments.preprocess, arguments.id, [], None)
    if preprocess == "tuned" and not encoder.analog:  # the survey plays with no encoder
        with make_env(arguments.id, None, {}) as plain:
            preprocess = tuned_for(plain)

    counters: defaultdict[int, MotionCounter] = defaultdict(MotionCounter)
    shown: list[tuple[str, Array]] = []
    played = survey(arguments.id, steps, seed, preprocess)
    for step in tqdm(played, total=steps + 1, unit="step", leave=False, delay=2, disable=None):
        stages = _stages(step.env)
        for place, (_, frame) in enumerate(stages):
            counters[place].add(frame, moving=step.moving)
        if step.moving or not shown:  # the last moment with something going on
            shown, screens = stages, step.screens

    rows = [
        (label, "x".join(map(str, frame.shape)), f"{counter.density:.1%}", _kept(counter))
        for (label, frame), counter in zip(shown, counters.values(), strict=True)
    ]
    title = (
        f"{arguments.id}, preprocess={arguments.preprocess!r}: "
        f"something moved in {counters[0].moving_steps} of {steps} steps"
    )
    captions = ["{} {}\ndensity {}\nmotion kept {}".format(*row) for row in rows]
    pictures = in_colour(shown, screens[-1] if screens else None)
    save_figure(_figure(title, captions, pictures), output, "spikeenv preview", dpi=120)
    print(title)
    for row in [("stage", "shape", "density", "motion kept"), *rows]:
        print("{:<15}{:<12}{:>8}{:>13}".format(*row))
    if arguments.preprocess in ("fit", "tuned") and not isinstance(preprocess, str):
        print(f"preprocess={preprocess!r}")
    print(f"with {encoder}{' and carry=True' * arguments.carry}:")
    for line in _findings(arguments, encoder, preprocess):
        print(f"  {line}")
    print(f"wrote {output}")


def _stages(env: GymEnvironment) -> list[tuple[str, Array]]:
    """Each stage's label and output, after each part's if the frame joins several."""
    stages = drawable_stages(env)
    parts = [
        (".".join(map(str, part.path)), stages[-1][1][part.start : part.stop].reshape(part.shape))
        for part in frames_of(env).pipeline.parts
    ]
    return [*parts, *stages]


def _findings(arguments: argparse.Namespace, encoder: Encoder, preprocess: Any) -> list[str]:
    env_id, steps = arguments.id, max(arguments.steps, FEWEST_STEPS)
    if isinstance(preprocess, str):
        preprocess = named_preprocess(preprocess, env_id, [encoder], None)
    try:
        env = GymEnvironment(env_id, encoder, preprocess=preprocess, carry=arguments.carry)
    except ValueError as refusal:  # the frames were made, so it is the encoder that refuses them
        return [str(refusal)]
    with env, warnings.catch_warnings(action="ignore", category=SpikeWarning):  # given above
        found = diagnose(env, steps=steps, seed=arguments.seed, progress=False)
    return list(map(str, found)) or ["nothing is silent, saturated, clipped or coarse"]


def _kept(counter: MotionCounter) -> str:
    return "-" if counter.motion_kept is None else f"{counter.motion_kept:.1%}"


def _figure(title: str, captions: list[str], frames: list[Array]) -> Figure:
    figure = Figure(figsize=(max(1.9 * len(frames), 7), 3.3), layout="constrained")
    figure.suptitle(title, fontsize=10, parse_math=False)
    axes = figure.subplots(1, len(frames), squeeze=False)[0]
    for ax, caption, frame in zip(axes, captions, frames, strict=True):
        draw_frame(ax, frame, *shown_range(frame))
        ax.set_title(caption, fontsize=9)
    return figure
