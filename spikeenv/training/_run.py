"""What a training script needs besides its algorithm: progress, checkpoints and a curve."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, SupportsFloat

import numpy as np
import torch
from matplotlib.axes import Axes

from spikeenv._core.aliases import Info
from spikeenv._core.arguments import flag, real_number, whole_number
from spikeenv._core.progress import progress_bar
from spikeenv._core.seeding import device_random_states, set_device_random_states
from spikeenv._envs.batch.environment import BatchedEnvironment
from spikeenv._envs.checkpoint import from_checkpoint, to_checkpoint
from spikeenv.plot._frames import axes_or_new
from spikeenv.training._checkpoint_file import CheckpointFile
from spikeenv.training._evaluate import require_scores

_RECENT_GAMES = 20


class Run:
    """One training run: its progress bar, its learning curve, and `folder/checkpoint.pt`.

    Args:
        folder: Where the checkpoint goes. It is made if need be. None if the run never saves.
        envs: The batch that is trained on.
        total_steps: The length of the progress bar, in steps summed over the envs.
        parts: Networks, optimizers and whatever else has `state_dict` and `load_state_dict`.
        logger: A function of a name, a value and `steps`, such as TensorBoard's
            `SummaryWriter().add_scalar`. It gets each game's "score" and "length", and all that
            is given to `log`.
        progress: Whether to show the bar.

    Attributes:
        steps: The steps counted so far, summed over the envs.
        games: For each finished game, `steps` at its end and its unclipped score.
    """

    def __init__(
        self,
        folder: str | PathLike[str] | None,
        envs: BatchedEnvironment,
        *,
        total_steps: int,
        parts: Mapping[str, Any],
        logger: Callable[[str, float, int], object] | None = None,
        progress: bool = True,
    ) -> None:
        require_scores("Run", envs)
        if not isinstance(parts, Mapping):
            raise TypeError("parts must be a dict of names, as in parts={'network': network}.")
        for name, part in parts.items():
            if not (hasattr(part, "state_dict") and hasattr(part, "load_state_dict")):
                raise TypeError(
                    f"The part {name!r} has no state_dict and load_state_dict. Put a bare tensor "
                    "or parameter into an nn.Module."
                )
        if logger is not None and not callable(logger):
            raise TypeError(
                "logger must be a function of a name, a value and a step, such as a "
                f"SummaryWriter's add_scalar, got {logger!r}."
            )
        self.steps = 0
        self.games: list[tuple[int, float]] = []
        self._file = None if folder is None else CheckpointFile(Path(folder).expanduser())
        self._seed = 0
        self._told_fault: str | None = None
        self._envs = envs
        self._total_steps = whole_number("total_steps", total_steps, minimum=1)
        self._parts = dict(parts)
        self._logger, self._progress = logger, flag("progress", progress)
        self._bar: Any = None

    @property
    def _checkpoint(self) -> CheckpointFile:
        if self._file is None:
            raise ValueError("This run has no folder to save to or resume from. Give it one.")
        return self._file

    def start(self, seed: int) -> tuple[torch.Tensor, Info]:
        """Begin a new run. Returns `envs.reset(seed=seed)`. Warns if the envs cannot be saved."""
        if self._file is None:
            return self._envs.reset(seed=seed)
        self._file.check_free()
        self._file.adopt(None)
        observation = self._envs.reset(seed=seed)
        self._seed = max(each or 0 for each in np.ravel(seed).tolist())  # reset also takes a list
        self._warn_of_envs(self._envs_state()[1])
        return observation

    def resume(self) -> tuple[torch.Tensor, Info]:
        """Restore all that `save` wrote. Returns the spikes and info that the envs were at.

        Envs that could not be saved or replayed begin new games, from seeds not used before.
        """
        (saved, digest), path = self._checkpoint.read(), self._checkpoint.path
        if saved["parts"].keys() != self._parts.keys():
            raise ValueError(
                f"{path} holds the parts {list(saved['parts'])}, but this run has "
                f"{list(self._parts)}. Give the parts that it was saved with."
            )
        self._seed = saved.get("seed", 0)
        observation = self._resumed_envs(saved)
        for name, part in self._parts.items():
            part.load_state_dict(saved["parts"][name])
        self.steps, self.games = saved["steps"], saved["games"]
        torch.set_rng_state(saved["torch_random"])
        set_device_random_states(saved.get("device_random", {}))
        self._checkpoint.adopt(digest)
        return observation

    def _resumed_envs(self, saved: dict[str, Any]) -> tuple[torch.Tensor, Info]:
        fault = "was saved without its envs"
        if "env_config" in saved:
            from_checkpoint(saved["env_config"], self._envs._config)  # refuses other envs
        elif saved["envs"] is None and _has_tuned_input(self._envs):
            raise ValueError(
                f"{self._checkpoint.path} is from before preprocess='tuned', which gives these "
                "envs another input than it had. Add preprocess='auto'."
            )
        if saved["envs"] is not None:
            try:
                return self._envs.load_state_dict(saved["envs"])
            except RuntimeError as error:  # other settings are a ValueError, and are refused
                fault = f"has envs that cannot be restored ({error})"
        warnings.warn(f"{self._checkpoint.path} {fault}: they begin new games.", stacklevel=3)
        return self._envs.reset(seed=self._seed + saved["steps"])

    def count(self, info: Info) -> None:
        """Take note of one `envs.step`, from the info that it returned."""
        if self._bar is None:
            self._bar = progress_bar(
                total=self._total_steps,
                initial=self.steps,
                unit="step",
                leave=True,
                mininterval=1,
                smoothing=0,
                disable=not self._progress,
            )
        self.steps += self._envs.num_envs
        if "game" in info:
            for env in np.flatnonzero(info["_game"]):
                score = float(info["game"]["score"][env])
                self.games.append((self.steps, score))
                self.log(score=score, length=info["game"]["length"][env])
            recent = np.mean([score for _, score in self.games[-_RECENT_GAMES:]])
            self._bar.set_postfix_str(f"score {recent:.1f}", refresh=False)
        self._bar.update(min(self.steps, self._total_steps) - self._bar.n)
        if self.steps >= self._total_steps:
            self._bar.close()

    def log(self, **values: SupportsFloat) -> None:
        """Hand numbers to the logger, if there is one, as in `run.log(loss=loss)`."""
        if self._logger is not None:
            for name, value in values.items():
                number = value.item() if isinstance(value, torch.Tensor) else value
                self._logger(name, float(number), self.steps)

    def save(self) -> None:
        """Write the parts, the envs, the scores so far and torch's global generators.

        If the envs cannot be saved, as after Ctrl-C in mid-step, it warns and writes the rest.
        Weights that are not finite are refused.
        """
        parts = {name: part.state_dict() for name, part in self._parts.items()}
        for name, part in self._parts.items():
            weights = part.parameters() if isinstance(part, torch.nn.Module) else ()
            if any(_nans_in(parts[name])) or any(each.isinf().any() for each in weights):
                raise ValueError(
                    f"The part {name!r} holds NaN or infinity after {self.steps:,} steps, so it "
                    f"is not saved, and {self._checkpoint.path} is left as it was. Look for such "
                    "an observation or reward, or lower the learning rate."
                )
        envs, fault = self._envs_state()
        state = {
            "parts": parts,
            "envs": envs,
            "env_config": to_checkpoint(self._envs._config, None),
            "seed": self._seed,
            "steps": self.steps,
            "games": self.games,
            "torch_random": torch.get_rng_state(),
            "device_random": device_random_states(),
        }
        self._checkpoint.write(state)
        self._warn_of_envs(fault)  # after the write, since a filter may make it raise

    def _envs_state(self) -> tuple[dict[str, Any] | None, str | None]:
        """Their state, or else why there is none."""
        try:
            return self._envs.state_dict(), None
        except Exception as error:  # whatever is wrong with the envs, the weights must not be lost
            return None, str(error)

    def _warn_of_envs(self, fault: str | None) -> None:
        if fault not in (None, self._told_fault):
            self._told_fault = fault
            warnings.warn(
                "This run's checkpoint holds the weights and scores, but not the envs, so a "
                f"resumed run begins new games. {fault}",
                stacklevel=3,
            )

    def learning_curve(self, *, baseline: float | None = None, ax: Axes | None = None) -> Axes:
        """Each training game's score and their running mean, with a line for random play's.

        It draws on `ax`, by default that of a new pyplot figure, and returns it.
        """
        baseline = None if baseline is None else real_number("baseline", baseline)
        steps, scores = np.reshape(self.games, (-1, 2)).T
        means = [scores[:end][-_RECENT_GAMES:].mean() for end in range(1, len(scores) + 1)]
        ax = axes_or_new(ax, (5, 3))
        ax.set(xlabel="thousands of env steps", ylabel="score in training")
        (mean,) = ax.plot(steps / 1000, means, label=f"mean of the last {_RECENT_GAMES}")
        ax.plot(steps / 1000, scores, ".", c=mean.get_color(), alpha=0.3, ms=3, label="one game")
        if baseline is not None:
            ax.axhline(baseline, color="gray", linestyle="--", label="random play")
        ax.legend(loc="best", fontsize="small")
        return ax


def _nans_in(state: Any) -> Iterator[bool]:
    if isinstance(state, Mapping | list | tuple):
        for item in state.values() if isinstance(state, Mapping) else state:
            yield from _nans_in(item)
    elif isinstance(state, torch.Tensor) and state.is_floating_point():
        yield bool(state.isnan().any())


def _has_tuned_input(envs: BatchedEnvironment) -> bool:
    is_auto = envs._config["rows"][0]["preprocess"] in (["auto"], ["binary"])
    return envs._frame_options.preprocess == ("tuned",) and not is_auto
