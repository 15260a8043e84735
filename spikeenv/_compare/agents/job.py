"""One run of a comparison: an env, an encoder and a seed, and the result that it leaves."""

import inspect
import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from spikeenv._compare.agents.evaluation import Evaluation
from spikeenv._compare.agents.folders import Training
from spikeenv._core.seeding import seeded_globals
from spikeenv._core.threads import one_torch_thread
from spikeenv.training import train

_RESULT = "result.json"


@dataclass(frozen=True)
class Job:
    """All that a worker needs."""

    training: Training
    seed: int
    evaluation: Evaluation

    def __str__(self) -> str:
        return f"{self.training.env_name} with {self.training.encoder_name}, seed {self.seed}"

    def run(self, folder: Path) -> dict[str, Any]:
        """Train and evaluate the agent. The figures are the same in any process."""
        given = self.training
        env, encoder, steps, options = given.env, given.encoder, given.steps, given.options
        learner = _reference_agent if given.train is None else given.train
        keywords = keywords_for(learner, folder, steps=steps, seed=self.seed, **options)
        with one_torch_thread(), seeded_globals(self.seed):
            agent = learner(env, encoder, **keywords)
            figures = self.evaluation.of(agent, env, encoder, options, steps)
        if not math.isfinite(figures["score"]):
            raise ValueError(f"The score is {figures['score']}. Check the rewards and the actions.")
        return figures

    def keep(self, folder: Path, figures: dict[str, Any]) -> None:
        """Write the file that marks the run as finished."""
        result = {"format": "spikeenv-agent-result", "version": 1, "training": self.training.stored}
        result |= {"seed": self.seed, "evaluation": asdict(self.evaluation), "figures": figures}
        draft = folder / f".{_RESULT}.partial"
        draft.write_text(json.dumps(result, indent=2) + "\n")
        draft.replace(folder / _RESULT)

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
