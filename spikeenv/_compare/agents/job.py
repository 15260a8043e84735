"""One run of a comparison: a training and a seed, and the result that it leaves."""

import inspect
import json
import math
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from spikeenv._compare.agents.evaluation import Evaluation, parts_of
from spikeenv._compare.agents.folders import Training
from spikeenv._compare.encoders.budget import Spending, dial_of
from spikeenv._compare.encoders.played import played
from spikeenv._core.seeding import seeded_globals
from spikeenv._core.threads import one_torch_thread
from spikeenv._envs.single import GymEnvironment
from spikeenv.training import train
from spikeenv.training._checkpoint_file import replace_with
from spikeenv.training._evaluate import encoders_in
from spikeenv.training._settings import TRAINING_SEEDS

_RESULT, _SETTING = "result.json", "setting.json"
_PILOT_SHARE, _PILOT_DECISIONS = 0.1, 2000


@dataclass(frozen=True)
class Job:
    """All that a worker needs."""

    name: str
    training: Training
    seed: int
    evaluation: Evaluation

    def run(self, folder: Path) -> dict[str, Any]:
        """Train and evaluate the agent. The figures are the same in any process."""
        given = self.training
        with one_torch_thread():
            setting = self._setting(folder / _SETTING)
            encoder = replace(given.encoder, **setting) if setting else given.encoder
            with seeded_globals(self.seed):
                agent = self._trained(encoder, given.steps, self.seed, folder)
                figures = self.evaluation.of(agent, given.env, encoder, given.options, given.steps)
        if not math.isfinite(figures["score"]):
            raise ValueError(f"The score is {figures['score']}. Check the rewards and the actions.")
        for name, value in setting.items():
            figures["setting"] = f"{name}={value:g}"
        return figures

    def _trained(self, encoder: Any, steps: int, seed: int, folder: Path) -> Any:
        given = self.training
        learner = _reference_agent if given.train is None else given.train
        keywords = keywords_for(learner, folder, steps=steps, seed=seed, **given.options)
        return learner(given.env, encoder, **keywords)

    def _setting(self, path: Path) -> dict[str, float]:
        """The encoder's setting that spends the budget in the play of a briefly trained pilot.

        Only training tells what the encoder will see: the z-scores, the fields, and the states that
        an agent visits. All seeds get the same pilot, and `path` keeps the setting for a resume.
        """
        given = self.training
        if given.budget is None or (dial := dial_of(given.encoder)) is None:
            return {}
        if not path.exists():
            with seeded_globals(0), tempfile.TemporaryDirectory() as name:
                steps = math.ceil(_PILOT_SHARE * given.steps)
                pilot = self._trained(given.encoder, steps, 0, Path(name))
                policy, network, options = parts_of(pilot, given.encoder, given.options)
                if encoders_in(network):
                    raise ValueError("budget sets the env's encoder, but this network has its own.")
                source = given.env() if callable(given.env) else given.env
                with GymEnvironment(source, **options) as env:
                    frames = played(env, policy, labels=False, carry=env._frame_options.carry)
                    sample = frames.sample(_PILOT_DECISIONS, TRAINING_SEEDS)
            tuned = Spending([sample]).tuned(given.encoder, given.budget).encoder
            path.write_text(json.dumps({dial[0]: getattr(tuned, dial[0])}))
        return dict(json.loads(path.read_text()))

    def keep(self, folder: Path, figures: dict[str, Any]) -> None:
        """Write the file that marks the run as finished."""
        result = {"format": "spikeenv-agent-result", "version": 1, "training": self.training.stored}
        result |= {"seed": self.seed, "evaluation": asdict(self.evaluation), "figures": figures}
        text = json.dumps(result, indent=2) + "\n"
        replace_with(folder / _RESULT, lambda file: file.write(text.encode()))

    def kept(self, folder: Path) -> dict[str, Any] | None:
        """The figures that `keep` wrote, if they are from the same evaluation and hold a score."""
        if not (path := folder / _RESULT).exists():
            return None
        try:
            result = json.loads(path.read_text())
            version, evaluation, figures = (result[k] for k in ("version", "evaluation", "figures"))
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a run's result. Move it out to run again.") from error
        if version != 1:
            raise ValueError(f"{path} is from a later spikeenv. Upgrade, or give another folder.")
        is_usable = evaluation == asdict(self.evaluation) and math.isfinite(figures["score"])
        return dict(figures) if is_usable else None


def keywords_for(train: Callable[..., Any], folder: Path, /, **keywords: Any) -> dict[str, Any]:
    """Those that `train` is called with. It gets `folder` only if it names one."""
    takes_folder = "folder" in inspect.signature(train).parameters
    return keywords | {"folder": folder} if takes_folder else keywords


def _reference_agent(env: Any, encoder: Any, *, folder: Path, **arguments: Any) -> Any:
    """`training.train`, going on from what an interrupted attempt left."""
    resume = (folder / "checkpoint.pt").exists()
    return train(env, encoder, folder=folder, resume=resume, progress=False, **arguments)
