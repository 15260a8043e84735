"""The files that `train` leaves beside its checkpoint."""

import json
import os
import warnings
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from spikeenv import plot
from spikeenv.training._agent import Agent
from spikeenv.training._checkpoint_file import replace_with
from spikeenv.training._run import Run
from spikeenv.training._stored import SUMMARY
from spikeenv.training._task import Task

_CURVE, GIF = "curve.png", "play.gif"
_GIF_STEPS = 150


def check_free(folder: Path) -> None:
    """Refuse, before any work, a folder with files that would be lost."""
    for name in ("checkpoint.pt", SUMMARY, _CURVE, GIF):
        if os.path.lexists(folder / name):
            raise FileExistsError(
                f"{folder} already holds a {name}. Choose another folder, or if it is from "
                "an earlier run, give resume=True (--resume)."
            )


def write_summary(folder: Path, agent: Agent, run: Run, arguments: dict[str, Any]) -> None:
    """Write the curve, and then the summary, which marks the run as evaluated."""
    figure = Figure(figsize=(5, 3), layout="constrained")
    ax = run.learning_curve(baseline=agent.random_scores.mean(), ax=figure.add_subplot())
    ax.set_title(arguments["env"], parse_math=False)
    replace_with(folder / _CURVE, lambda file: figure.savefig(file, dpi=150, format="png"))
    summary = {
        **arguments,
        "steps": agent.steps,
        "score": agent.scores.mean(),
        "random_score": agent.random_scores.mean(),
        "costs": agent.costs,
        "cpu_seconds": agent.cpu_seconds,
        "scores": agent.scores.tolist(),
        "random_scores": agent.random_scores.tolist(),
    }
    text = json.dumps(summary, indent=2) + "\n"
    replace_with(folder / SUMMARY, lambda file: file.write(text.encode()))


def write_gif(folder: Path, agent: Agent, task: Task, progress: bool) -> None:
    """Draw the agent at play beside its input spikes, unless that is done or cannot be."""
    if (folder / GIF).exists() or not task.renders:
        return
    try:
        with task.single(render_mode="rgb_array", **agent.env_options) as env:
            gif = gif_of(env, agent.policy, progress)
    except Exception as error:  # each renderer has its own errors for a missing library or display
        warnings.warn(f"There is no {GIF}, since the env did not render: {error}", stacklevel=3)
        return
    replace_with(folder / GIF, lambda file: file.write(gif))


def gif_of(env: Any, policy: Any, progress: bool, seed: int = 0) -> bytes:
    """The first steps of play, at the env's own speed."""
    fps = min(env.metadata.get("render_fps") or 15, 50)
    return plot.episode(env, _GIF_STEPS, seed=seed, policy=policy, fps=fps, progress=progress).gif
