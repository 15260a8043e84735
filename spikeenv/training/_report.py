"""The files that `train` leaves beside its checkpoint."""

import json
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from matplotlib.figure import Figure

from spikeenv._envs.rollout import Moment, play, screen_of
from spikeenv._spikes.codec import SpikeCodec
from spikeenv.plot._episode import animate
from spikeenv.training._agent import Agent
from spikeenv.training._run import Run
from spikeenv.training._task import Task

_SUMMARY, _CURVE, _GIF = "summary.json", "curve.png", "play.gif"
_GIF_STEPS = 150


def check_folder(folder: Path | None, resume: bool) -> None:
    """Refuse, before any work, a folder with no run to resume, or with files that would be lost."""
    if resume:
        if folder is None:
            raise ValueError("resume=True needs the folder of the run to resume.")
        if not (folder / "checkpoint.pt").exists():
            raise FileNotFoundError(
                f"There is no checkpoint.pt in {folder} to resume. Give the run's folder, or leave "
                "out resume=True (--resume) to begin a run."
            )
    elif folder is not None:
        for name in ("checkpoint.pt", _SUMMARY, _CURVE, _GIF):
            if os.path.lexists(folder / name):
                raise FileExistsError(
                    f"{folder} already holds a {name}. Choose another folder, or if it is from "
                    "an earlier run, give resume=True (--resume)."
                )


def write(folder: Path, agent: Agent, run: Run, arguments: dict[str, Any]) -> None:
    """Write the curve, and then the summary, which marks the run as finished."""
    figure = Figure(figsize=(5, 3), layout="constrained")
    ax = run.learning_curve(baseline=agent.random_scores.mean(), ax=figure.add_subplot())
    ax.set_title(arguments["env"], parse_math=False)
    figure.savefig(folder / _CURVE, dpi=150)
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
    (folder / _SUMMARY).write_text(json.dumps(summary, indent=2) + "\n")


def stored_figures(folder: Path, steps: int, games: int) -> dict[str, Any] | None:
    """The fields of an `Agent` that the summary holds, if it is of these steps and games."""
    try:
        summary = json.loads((folder / _SUMMARY).read_text())
    except (FileNotFoundError, json.JSONDecodeError):  # the run was stopped before it was whole
        return None
    if (summary["steps"], len(summary["scores"])) != (steps, games):
        return None
    scores = {name: np.array(summary[name]) for name in ("scores", "random_scores")}
    return {name: summary[name] for name in ("steps", "costs", "cpu_seconds")} | scores


def write_gif(folder: Path, agent: Agent, task: Task, progress: bool) -> None:
    """Draw the agent at play, beside what its encoder sees and the spikes that it makes of that."""
    network, moments = agent.network, []
    try:
        with task.rendered() as env:
            if env is None:
                return
            fps = min(env.metadata.get("render_fps") or 15, 50)
            for info in play(env, _GIF_STEPS, 0, agent.policy):
                with torch.no_grad():
                    seen = network.inputs(torch.tensor(info["delta_obs"][None]))[0].numpy()
                moments.append(Moment(screen_of(env), None, seen, info["spike_key"]))
    except Exception as error:  # each renderer has its own errors for a missing library or display
        warnings.warn(f"There is no {_GIF}, since the env did not render: {error}", stacklevel=3)
        return
    codec = SpikeCodec(Box(0, 1, moments[0].frame.shape), network.spikes.encoder)
    animate(moments, codec, fps=fps, progress=progress).save(folder / _GIF)
