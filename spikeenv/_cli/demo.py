"""`spikeenv demo`: play at random, report the spikes, and draw them into a GIF."""

import argparse
import os
from importlib.util import find_spec
from time import perf_counter

import numpy as np
from tqdm import tqdm

from spikeenv._cli._options import (
    add_env_options,
    check_output,
    history_options,
    named_encoder,
    named_preprocess,
    typed_path,
)
from spikeenv._core.arguments import whole_number
from spikeenv._core.spaces import within_unit
from spikeenv._envs.rollout import Moment, play
from spikeenv._envs.single import GymEnvironment
from spikeenv.plot._episode import animate, gif_path

_MOST_DRAWN = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default %(default)s)"
    add("id", nargs="?", default="ALE/Breakout-v5", metavar="ID", help="the env" + default)
    add_env_options(parser, history=None)
    add("--steps", type=int, default=120, metavar="N", help="steps to play" + default)
    add("--seed", type=int, default=0, metavar="N", help="for the game and the spikes" + default)
    add("-o", "--output", default="demo.gif", metavar="GIF", help="the file" + default)


def run(arguments: argparse.Namespace) -> None:
    steps = whole_number("--steps", arguments.steps, 1)
    seed = whole_number("--seed", arguments.seed)
    output = gif_path(typed_path(arguments.output))
    check_output(output)
    with _make(arguments) as env:
        # The game is played twice, so that neither compiling nor rendering is on the clock.
        moments = [Moment.of(env, info) for info in play(env, min(steps, _MOST_DRAWN) + 1, seed)]
        spikes, speed = _measure(env, steps, seed)
    title = "encoder input" if moments[0].preprocessed is None else "difference frame"
    animate(moments, env.codec, fps=15, progress=True, input_title=title).save(output)

    neurons, encoder = moments[0].frame.size, env.encoder
    rate = 1000 * spikes / neurons / encoder.time
    shown = "" if len(moments) > steps else f" (the first {len(moments) - 1} steps)"
    print(f"{arguments.id} with {encoder}")
    print(f"shape        {env.observation_space.shape}")
    print(f"firing rate  {rate:.3g} Hz over {neurons:,} neurons, {spikes:,.0f} spikes a frame")
    print(f"speed        {speed:,.0f} steps per second, for the env alone")
    print(f"wrote        {output}{shown}")


def _make(arguments: argparse.Namespace) -> GymEnvironment:
    encoder = named_encoder(arguments.encoder, arguments.time)
    preprocess = named_preprocess(arguments.preprocess, arguments.id, [encoder], arguments.history)
    with GymEnvironment(arguments.id, encoder, preprocess=preprocess) as bare:
        history = arguments.history
        if history is None:  # a vector changes so little in a step that its differences are silent
            history = int(len(bare.frame_space.shape) > 1 and within_unit(bare.frame_space))
        # Gymnasium's own envs draw with pygame, which is optional.
        draws = find_spec("pygame") and "rgb_array" in bare.metadata.get("render_modes", ())
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame looks for a display
    return GymEnvironment(
        arguments.id,
        encoder,
        preprocess=preprocess,
        render_mode="rgb_array" if draws else None,
        **history_options(history, arguments.delta),
    )


def _measure(env: GymEnvironment, steps: int, seed: int) -> tuple[float, float]:
    """The mean spikes a step, and the steps a second."""
    env.reset(seed=seed)
    count, seconds = 0, 0.0
    for _ in tqdm(range(steps), "playing", leave=False, unit="step"):
        action = env.action_space.sample()
        began = perf_counter()
        spikes, _, terminated, truncated, _ = env.step(action)
        seconds += perf_counter() - began
        count += int(np.count_nonzero(spikes.numpy() != 0))
        if terminated or truncated:
            env.reset()
    return count / steps, steps / seconds
