"""`train`: from an env to a trained spiking agent."""

import math
import time
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from spikeenv._core.aliases import Info
from spikeenv._core.arguments import flag, one_of, whole_number
from spikeenv._core.describe import describe, differences
from spikeenv._core.seeding import seeded_globals
from spikeenv._core.threads import one_torch_thread
from spikeenv._envs.batch.environment import BatchedEnvironment
from spikeenv.training import _report
from spikeenv.training._agent import Agent, assess
from spikeenv.training._heads import head_for
from spikeenv.training._network import Actor
from spikeenv.training._ppo import Learner
from spikeenv.training._run import Run
from spikeenv.training._settings import ROLLOUT_STEPS, TRAINING_SEEDS, settings_for
from spikeenv.training._task import Task


def train(
    env: str | Callable[[], Any],
    encoder: Any = None,
    *,
    steps: int,
    seed: int = 0,
    folder: str | PathLike[str] | None = None,
    resume: bool = False,
    fields: str = "auto",
    games: int = 20,
    logger: Callable[[str, float, int], object] | None = None,
    progress: bool = True,
    gif: bool = True,
    **options: Any,
) -> Agent:
    """Train the reference spiking agent by PPO, on one CPU core, and evaluate it.

    Args:
        env: An id, or a function that makes an env. Its actions must be discrete or a Box.
        encoder: What makes the network's input spikes; by default `RegularEncoder(time=5)`.
        steps: Env steps to train for, summed over the 16 or 32 envs and rounded up to a multiple.
        seed: Decides the whole run. Torch's global generator is left as it was.
        folder: Gets `checkpoint.pt`, `summary.json`, `curve.png` and `play.gif`. None for no files.
        resume: Go on from the folder's checkpoint. A finished run is only loaded.
        fields: Whether the receptive fields of continuous values are "learned" or "fixed". "auto"
            learns them if the encoder passes a gradient.
        games: The games of the evaluation, from the env seeds 0, 1, 2, ...
        logger: As for `Run`. It also gets "value_loss", "entropy" and "kl" after each rollout.
        progress: Whether to show progress bars.
        gif: Whether to draw `play.gif`, if the env renders.
        **options: The env options that make frames, such as `preprocess`, `temporal`, `episode`
            and `env_kwargs`, and a batch's `parallel`, `timeout` and `start_method`.
    """
    steps, seed = whole_number("steps", steps), whole_number("seed", seed)
    games, resume = whole_number("games", games, 1), flag("resume", resume)
    progress, gif = flag("progress", progress), flag("gif", gif)
    fields = one_of("fields", fields, ("auto", "learned", "fixed"))
    path = None if folder is None else Path(folder).expanduser()
    _report.check_folder(path, resume)
    began = time.process_time()
    with one_torch_thread(), seeded_globals(seed), torch.enable_grad():
        task = Task(env, options, progress)
        settings, head = settings_for(task.action_space), head_for(task.action_space)
        inputs, encoder = task.inputs_for(encoder, fields, settings.field_sigma)
        torch.default_generator.manual_seed(seed)
        network = Actor(inputs, encoder, settings.layers, head)
        if inputs.direct_size:
            network.centre_on(task.random_frames())
        learner = Learner(network, settings)
        notes = _Notes(began, seed=seed, encoder=encoder, learned_fields=inputs.learnable)
        with task.batch(settings.num_envs) as envs:
            total = max(1, math.ceil(steps / envs.num_envs) * envs.num_envs)
            parts = {"notes": notes, **learner.parts}
            run = Run(path, envs, total_steps=total, parts=parts, logger=logger, progress=progress)
            _, info = run.resume() if resume else run.start(TRAINING_SEEDS + seed * envs.num_envs)
            if run.steps < steps or not resume:
                _learn(learner, envs, info, run, steps, saves=path is not None)
        agent_with = partial(Agent, network, task.env_options, games=run.games)
        if path and (figures := _report.stored_figures(path, run.steps, games)):
            return agent_with(**figures)
        with task.batch(games, autoreset="hold") as envs:
            figures = assess(network, envs)
        agent = agent_with(**figures, steps=run.steps, cpu_seconds=notes.cpu_seconds)
        is_only_loaded = resume and not steps
        if path and not is_only_loaded:
            _report.write(path, agent, run, {"env": task.name, **notes.arguments})
            if gif:
                _report.write_gif(path, agent, task, progress)
    return agent


def _learn(
    learner: Learner,
    envs: BatchedEnvironment,
    info: Info,
    run: Run,
    steps: int,
    saves: bool,
) -> None:
    """Checkpoints fall between rollouts, where nothing is in flight, so a resumed run is exact."""
    next_save = -math.inf
    while True:
        if saves and (run.steps >= steps or time.monotonic() >= next_save):
            began = time.monotonic()
            run.save()
            next_save = began + _pause_after(time.monotonic() - began)
        if run.steps >= steps:
            return
        share_done, left = run.steps / steps, math.ceil((steps - run.steps) / envs.num_envs)
        rollout, info = learner.collect(envs, info, min(ROLLOUT_STEPS, left), run.count)
        run.log(**learner.learn(rollout, share_done))


def _pause_after(save_seconds: float) -> float:
    """A checkpoint holds each env's episode so far, and long ones take seconds to write."""
    return max(30, 50 * save_seconds)


class _Notes:
    """The part of a checkpoint that says how its run was made, and how long that has taken."""

    def __init__(self, began: float, **arguments: Any) -> None:
        self.arguments: dict[str, Any] = describe(arguments)
        self._began = began

    @property
    def cpu_seconds(self) -> float:
        return time.process_time() - self._began

    def state_dict(self) -> dict[str, Any]:
        return {"arguments": self.arguments, "cpu_seconds": self.cpu_seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if found := list(differences(state["arguments"], self.arguments)):
            raise ValueError(
                f"The run in this folder had other arguments: {'; '.join(found[:3])}. Give the "
                "same ones, or choose another folder."
            )
        self._began -= state["cpu_seconds"]
