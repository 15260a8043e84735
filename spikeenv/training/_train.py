"""`train`: from an env to a trained spiking agent."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from spikeenv._core.aliases import Info
from spikeenv._core.arguments import flag, one_of, whole_number
from spikeenv._core.describe import describe
from spikeenv._core.seeding import seeded_globals
from spikeenv._core.threads import one_torch_thread
from spikeenv._envs.batch.environment import BatchedEnvironment
from spikeenv._spikes.codec import checked_device
from spikeenv.training import _report
from spikeenv.training._agent import Agent
from spikeenv.training._evaluate import assess
from spikeenv.training._heads import head_for
from spikeenv.training._network import Actor, Player, is_convolutional, network_for
from spikeenv.training._ppo import Learner
from spikeenv.training._run import Run
from spikeenv.training._settings import CHOICES, TRAINING_SEEDS, chosen
from spikeenv.training._stored import StoredRun, require_same
from spikeenv.training._task import ENV_OPTIONS, Task


def train(
    env: str | Callable[[], Any],
    encoder: Any = None,
    *,
    steps: int,
    seed: int = 0,
    folder: str | PathLike[str] | None = None,
    resume: bool = False,
    network: str | Callable[[tuple[int, ...], int], torch.nn.Module] | None = None,
    hidden: int | Sequence[int] | None = None,
    memory: bool = False,
    learning_rate: float | None = None,
    spike_penalty: float = 0.0,
    device: str | torch.device = "cpu",
    fields: str = "auto",
    games: int = 20,
    logger: Callable[[str, float, int], object] | None = None,
    progress: bool = True,
    gif: bool = True,
    **options: Any,
) -> Agent:
    """Train a spiking agent by PPO, on one CPU core, and evaluate it.

    Args:
        env: An id, or a function that makes an env. Its actions must be discrete or a Box.
        encoder: What makes the network's input spikes; by default `RegularEncoder(time=5)`, or
            `time=1` for a binary picture in the built-in convolutional network.
        steps: Env steps to train for, summed over the 16 to 64 envs and rounded up to a multiple.
        seed: Decides the whole run. Torch's global generator is left as it was.
        folder: Gets `checkpoint.pt`, `summary.json`, `curve.png` and `play.gif`. None for no files.
        resume: Go on from the folder's checkpoint. A finished run is only loaded. It keeps its
            `preprocess`, `temporal`, `episode` and built-in `network`, if you leave those out.
        network: The built-in "conv", which pictures get by default, or "dense". Or a class or
            function `network(shape, outputs)` that makes your own module. Its `forward(spikes)`
            maps `(T, B, *shape)` to logits or means `(B, outputs)`. Or its `forward(spikes, state)`
            returns `(outputs, state)`, where `state` is None at first, then any nest of tensors
            with B first, zeroed at each reset.
        hidden: The sizes of the built-in network's dense layers.
        memory: Whether its neurons keep their currents and membranes between decisions.
        learning_rate: Adam's first rate. By default it follows from the spaces.
        spike_penalty: The weight in the loss of the mean rate of the spikes that reach the
            network's layers, such as `Linear` or `Conv2d`.
        device: Where the network is. The envs and the rest of the trainer stay on the CPU.
        fields: Whether the receptive fields of continuous values are "learned" or "fixed". "auto"
            learns them if the encoder passes a gradient. Under `carry`, and with a dict of encoders
            or temporal stages by part, they are fixed stages of the env.
        games: The games of the evaluation, from the env seeds 0, 1, 2, ...
        logger: As for `Run`. It also gets "value_loss", "entropy" and "kl" after each rollout.
        progress: Whether to show progress bars.
        gif: Whether to draw `play.gif`, if the env renders.
        **options: The env options that make frames, such as `preprocess`, `temporal`, `carry`
            and `env_kwargs`, and a batch's `parallel`, `timeout` and `start_method`. Atari gets
            the usual episode rules, unless you give `episode`.
    """
    steps, seed = whole_number("steps", steps), whole_number("seed", seed)
    games, resume = whole_number("games", games, 1), flag("resume", resume)
    bars, gif = flag("progress", progress), flag("gif", gif)
    fields = one_of("fields", fields, ("auto", "learned", "fixed"))
    changes = chosen(network, hidden, memory, learning_rate, spike_penalty)
    device = checked_device(device)
    path = None if folder is None else Path(folder).expanduser()
    stored = StoredRun(path) if resume else None
    if path and not resume:
        _report.check_free(path)
    began = time.process_time()
    with one_torch_thread(), seeded_globals(seed), torch.enable_grad():
        task = Task(env, encoder, network, options, stored, bars)
        changes |= {} if task.network == "dense" else {"network": task.network}
        settings = replace(task.settings, **changes)
        head = head_for(task.action_space)
        inputs, spikes = task.inputs_for(fields, settings)
        arguments = {"seed": seed, "encoder": task.encoder, "learned_fields": inputs.learnable}
        arguments |= changes | ({"carry": True} if task.carry else {})
        notes = _Notes(began, task, describe(arguments), stored)
        torch.default_generator.manual_seed(seed)
        made = network_for((spikes.encoder.steps, *inputs.shape), head.size, settings, device)
        actor = Actor(inputs, spikes, made, head)
        if len(inputs.direct):  # a stored run needs only the buffers that this makes
            seen = [info["delta_obs"] for info in task.play(1 if stored else 1000)[::4]]
            actor.prepare_for(torch.from_numpy(np.stack(seen)))
        if stored and not steps:
            actor.load_state_dict(stored.checkpoint["parts"]["network"])
            run, steps, curve = None, stored.checkpoint["steps"], stored.checkpoint["games"]
        else:
            task.single(**task.options_for(actor)).close()  # what it refuses, it refuses now
            learner = Learner(actor, settings, task.counts_lives)
            with task.batch(settings.num_envs, **task.env_options) as envs:
                total = max(1, math.ceil(steps / envs.num_envs) * envs.num_envs)
                parts = {"notes": notes, **learner.parts}
                run = Run(path, envs, total_steps=total, parts=parts, logger=logger, progress=bars)
                first_seed = TRAINING_SEEDS + seed * envs.num_envs
                _, info = run.resume() if resume else run.start(first_seed)
                if run.steps < steps or not resume:
                    _learn(learner, task, envs, info, run, steps, saves=path is not None)
            steps, curve = run.steps, run.games
        for weights in made.parameters() if is_convolutional(made) else ():
            weights.data = weights.data.contiguous()  # as tools such as torch's pruning need them
        env_options = task.options_for(actor)
        figures = kept = stored.figures(steps, games) if stored else None
        if figures is None:
            with task.scoring_batch(games, **env_options) as envs:
                figures = assess(envs, Player(actor), made)
            figures["cpu_seconds"] = notes.cpu_seconds
        agent = Agent(task, actor, Player(actor), made, env_options, curve, steps=steps, **figures)
        if path and run:
            if stored and stored.summary.get("steps") != steps:  # it shows an earlier agent
                (path / _report.GIF).unlink(missing_ok=True)
            if not kept:
                _report.write_summary(path, agent, run, {"env": task.name, **notes.arguments})
            if gif:
                _report.write_gif(path, agent, task, bars)
    return agent


def load(
    folder: str | PathLike[str], env: str | Callable[[], Any] | None = None, **given: Any
) -> Agent:
    """The agent that `train` left in `folder`. It writes nothing.

    A folder holds no code. So give `env` again if it was a function, and likewise a `network`,
    `encoder`, `preprocess` or `temporal` that was your own.
    """
    stored = StoredRun(Path(folder).expanduser())
    if (env := env or stored.arguments["env"]) is None:
        raise ValueError(f"{folder} cannot store its env. Give that again: load(folder, env).")
    names = {"encoder", "seed", *CHOICES, *ENV_OPTIONS} & stored.arguments.keys()
    names -= {*given, "preprocess", "temporal", *(["env_kwargs"] if callable(env) else [])}
    arguments: dict[str, Any] = {
        "fields": "learned" if stored.arguments["learned_fields"] else "fixed",
        "games": len(stored.summary.get("scores", ())) or 20,
        "progress": False,
    }
    arguments |= {name: stored.rebuilt(name) for name in names} | given
    return train(env, steps=0, folder=folder, resume=True, **arguments)


def _learn(
    learner: Learner,
    task: Task,
    envs: BatchedEnvironment,
    info: Info,
    run: Run,
    steps: int,
    saves: bool,
) -> None:
    """Checkpoints fall between rollouts, where nothing is in flight, so a resumed run is exact."""

    def on_step(info: Info, rewards: torch.Tensor) -> None:
        task.check(info["delta_obs"], rewards.numpy())
        run.count(info)

    task.check(info["delta_obs"], np.zeros(0))
    next_save = -math.inf
    while True:
        if saves and (run.steps >= steps or time.monotonic() >= next_save):
            began = time.monotonic()
            run.save()
            next_save = began + _pause_after(time.monotonic() - began)
        if run.steps >= steps:
            return
        share_done, left = run.steps / steps, math.ceil((steps - run.steps) / envs.num_envs)
        rollout, info = learner.collect(envs, info, left, on_step)
        run.log(**learner.learn(rollout, share_done))


def _pause_after(save_seconds: float) -> float:
    """A checkpoint holds each env's episode so far, and long ones take seconds to write."""
    return max(30, 50 * save_seconds)


class _Notes:
    """The part of a checkpoint that says how its run was made, and how long that has taken."""

    def __init__(
        self, began: float, task: Task, arguments: dict[str, Any], stored: StoredRun | None
    ) -> None:
        """Refuses a `stored` run that was made otherwise."""
        self.arguments, self._began, self._sample = arguments, began, task.sample_of_play()
        env = task.source if isinstance(task.source, str) else None
        self._given = describe({"env": env, "env_kwargs": task.env_options.get("env_kwargs")})
        if stored is None:
            return
        self._began -= stored.notes["cpu_seconds"]
        require_same(dict.fromkeys(CHOICES) | stored.notes["arguments"], arguments)
        # Where names say all, the run still opens after an update has changed the env's physics.
        in_doubt = task.may_hold_code or not stored.arguments["env"]
        then, now = stored.notes.get("sample"), self._sample
        if in_doubt and then and now and not np.allclose(then, now, rtol=1e-4, atol=1e-6):
            raise ValueError(
                "The run in this folder had another env or preprocess: the same play gave other "
                "frames or rewards. Give the same ones, or choose another folder."
            )

    @property
    def cpu_seconds(self) -> float:
        return time.process_time() - self._began

    def state_dict(self) -> dict[str, Any]:
        made = {"arguments": self.arguments, "given": self._given, "sample": self._sample}
        return made | {"cpu_seconds": self.cpu_seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The constructor has read it."""
