"""`spikeenv demo`: play at random, report the spikes, and draw them into a GIF."""

import argparse
import os
import warnings
from time import perf_counter

from spikeenv._cli._options import add_env_options, env_arguments, typed_path
from spikeenv._core.arguments import whole_number
from spikeenv._core.outputs import check_output, write_picture
from spikeenv._core.progress import progress_bar
from spikeenv._envs.rollout import frames_of
from spikeenv._envs.single import GymEnvironment
from spikeenv._wrappers.ids import make_env
from spikeenv.plot._animation import gif_path
from spikeenv.plot._episode import episode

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
    check_output(output, "spikeenv demo")
    encoder, options = env_arguments(arguments)
    mode = render_mode(arguments.id)
    with GymEnvironment(arguments.id, encoder, render_mode=mode, **options) as env:
        # The game is played twice, so that neither compiling nor rendering is on the clock.
        animation = episode(env, min(steps, _MOST_DRAWN) + 1, seed=seed, progress=True)
        spikes, speed = _measure(env, steps, seed)
    write_picture(output, animation.gif, "spikeenv demo")

    neurons = frames_of(env).observer.input_space.low.size
    rate = 1000 * spikes / neurons / encoder.time
    print(f"{arguments.id} with {encoder}")
    print(f"shape        {env.observation_space.shape}")
    print(f"firing rate  {rate:.3g} Hz over {neurons:,} neurons, {spikes:,.0f} spikes a frame")
    print(f"speed        {speed:,.0f} steps per second, for the env alone")
    print(f"wrote        {output}" + f" (the first {_MOST_DRAWN} steps)" * (steps > _MOST_DRAWN))


def render_mode(env_id: str) -> str | None:
    """None unless the env can draw itself here, which may need pygame, OpenGL or a display."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame looks for a display
    try:
        with warnings.catch_warnings(action="ignore"), make_env(env_id, "rgb_array", {}) as env:
            env.reset(seed=0)
            screen = env.render()
    except Exception as error:  # each renderer has its own errors
        print(f"The GIF will have no screen, since the env does not render here: {error}")
        return None
    return None if screen is None else "rgb_array"


def _measure(env: GymEnvironment, steps: int, seed: int) -> tuple[float, float]:
    """The mean spikes a step, and the steps a second."""
    env.reset(seed=seed)
    count, seconds = 0, 0.0
    for _ in progress_bar(range(steps), "playing", unit="step"):
        action = env.action_space.sample()
        began = perf_counter()
        spikes, _, terminated, truncated, _ = env.step(action)
        seconds += perf_counter() - began
        count += int((spikes.numpy() != 0).sum())
        if terminated or truncated:
            env.reset()
    return count / steps, steps / seconds
