"""One run of a comparison: an env, an encoder and a seed, and the folder that keeps it."""

import functools
import hashlib
import inspect
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from spikeenv._compare.agents.evaluation import Evaluation
from spikeenv._compare.agents.identity import identity
from spikeenv._compare.arguments import encoder_name
from spikeenv._core.seeding import seeded_globals
from spikeenv._core.spaces import is_built_in
from spikeenv._core.threads import one_torch_thread
from spikeenv.training import train

_RESULT = "result.json"


def reference_agent(env: Any, encoder: Any, *, folder: Path, **arguments: Any) -> Any:
    """`training.train`, going on from what an interrupted attempt left."""
    resume = (folder / "checkpoint.pt").exists()
    return train(env, encoder, folder=folder, resume=resume, progress=False, **arguments)


@dataclass(frozen=True)
class Job:
    """All that a worker needs.

    Attributes:
        spec: What the env's id is registered as here, which another process may not know.
    """

    env_name: str
    env: Any
    spec: EnvSpec | None
    encoder_name: str
    encoder: Any
    seed: int
    steps: int
    train: Callable[..., Any]
    options: Mapping[str, Any]
    evaluation: Evaluation

    def __str__(self) -> str:
        return f"{self.env_name} with {self.encoder_name}, seed {self.seed}"

    @functools.cached_property  # training may change the objects, and must not move the folder
    def training(self) -> dict[str, Any]:
        """What decides the agent, but for the seed. A function's code is beyond it."""
        return {
            "env": identity(self.env),
            "encoder": identity(self.encoder),
            "steps": self.steps,
            "train": None if self.train is reference_agent else identity(self.train),
            "options": identity(self.options),
        }

    def folder_in(self, root: Path) -> Path:
        """The run's own folder. Other settings give another, so no run stands in for another."""
        digest = hashlib.sha256(json.dumps(self.training, sort_keys=True).encode()).hexdigest()
        env = self.env if isinstance(self.env, str) else self.env_name
        # The user's names too, for those of their objects that `identity` cannot tell apart.
        code = encoder_name(self.encoder, []) if is_built_in(self.encoder) else self.encoder_name
        names = [re.sub(r"[^A-Za-z0-9]+", "-", name)[:100] for name in (env, code)]
        return root / "_".join([*names, digest[:10]]) / f"seed-{self.seed}"

    def keywords(self, folder: Path) -> dict[str, Any]:
        """Those that `train` is called with. It gets `folder` only if it names one."""
        takes_folder = "folder" in inspect.signature(self.train).parameters
        keywords = {"steps": self.steps, "seed": self.seed, **self.options}
        return keywords | {"folder": folder} if takes_folder else keywords

    def run(self, folder: Path) -> dict[str, Any]:
        """Train and evaluate the agent. The figures are the same in any process."""
        if self.spec is not None:
            gymnasium.registry[self.spec.id] = self.spec
        with one_torch_thread(), seeded_globals(self.seed):
            agent = self.train(self.env, self.encoder, **self.keywords(folder))
            return self.evaluation.of(agent, self.env, self.encoder, self.options, self.steps)

    def keep(self, folder: Path, figures: dict[str, Any]) -> None:
        """Write the file that marks the run as finished."""
        result = {"format": "spikeenv-agent-result", "version": 1, "training": self.training}
        result |= {"seed": self.seed, "evaluation": asdict(self.evaluation), "figures": figures}
        draft = folder / f".{_RESULT}.partial"
        draft.write_text(json.dumps(result, indent=2) + "\n")
        draft.replace(folder / _RESULT)

    def kept(self, folder: Path) -> dict[str, Any] | None:
        """The figures that `keep` wrote, if they are from the same evaluation."""
        if not (path := folder / _RESULT).exists():
            return None
        try:
            result = json.loads(path.read_text())
            version, evaluation, figures = (result[k] for k in ("version", "evaluation", "figures"))
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a run's result. Move it out to run again.") from error
        if version != 1:
            raise ValueError(f"{path} is from a later spikeenv. Upgrade, or give another folder.")
        return dict(figures) if evaluation == asdict(self.evaluation) else None
