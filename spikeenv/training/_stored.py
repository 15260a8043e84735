"""The run that `train` left in a folder, and the arguments that it was trained with."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from spikeenv import encoders, preprocess, temporal
from spikeenv._core.describe import differences
from spikeenv._frames.rules import EpisodeRules
from spikeenv._wrappers.ids import is_registered
from spikeenv.training._checkpoint_file import CheckpointFile
from spikeenv.training._evaluate import NETWORK_COSTS

SUMMARY, _TIME_LIMIT = "summary.json", "max_episode_steps"
_BUILT_IN: dict[str, Any] = {"EpisodeRules": EpisodeRules, "Chain": lambda stages: stages} | {
    name: getattr(module, name)
    for module in (encoders, preprocess, temporal)
    for name in module.__all__
}


class StoredRun:
    """What a folder holds.

    Attributes:
        checkpoint, summary: The two files. The summary is empty before the run's evaluation.
        env_config: The configuration of one env. Without saved envs, that may be only its name.
        arguments: That and `train`'s own, as plain data. "env" is None unless it is an id.
    """

    def __init__(self, folder: Path | None) -> None:
        if folder is None:
            raise ValueError("resume=True needs the folder of the run to resume.")
        file = CheckpointFile(folder)
        if not file.path.exists():
            raise FileNotFoundError(
                f"There is no checkpoint.pt in {folder}. Give the run's folder, or begin a run "
                "with train, without resume=True (--resume)."
            )
        self.checkpoint, _ = file.read()
        if "notes" not in self.checkpoint["parts"]:
            raise ValueError(f"{folder} is not from train. Open it with a Run of the same parts.")
        try:
            self.summary = json.loads((folder / SUMMARY).read_text())
        except (FileNotFoundError, json.JSONDecodeError):
            self.summary = {}
        self.env_config = {"env": self.summary["env"]} if self.summary else {}
        if envs := self.checkpoint.get("env_config") or self.checkpoint["envs"]:
            self.env_config = envs["config"]["rows"][0]
        self.notes = self.checkpoint["parts"]["notes"]
        given = self.notes.get("given") or _given_for(self.env_config)
        self.arguments = self.env_config | given | self.notes["arguments"]

    @property
    def rules(self) -> EpisodeRules | None:
        """Its env's, if they are known."""
        return self.rebuilt("episode") if "episode" in self.arguments else None

    def rebuilt(self, name: str) -> Any:
        """The argument of this name, if it is made of spikeenv's own stages and encoders."""

        def build(value: Any) -> Any:
            if not isinstance(value, dict):
                return list(map(build, value)) if isinstance(value, list) else value
            fields = {key: build(item) for key, item in value.items()}
            if not isinstance(fields.get("type"), str):
                return fields
            if (kind := fields.pop("type")) not in _BUILT_IN:
                raise ValueError(
                    f"This run's {name} holds your own {kind}, which a folder cannot store. Give "
                    f"{name}= as you did when you trained it."
                )
            return _BUILT_IN[kind](**fields)

        return build(self.arguments[name])

    def figures(self, steps: int, games: int) -> dict[str, Any] | None:
        """The fields of an `Agent` that the summary holds, if it is of these steps and games."""
        summary = self.summary
        if (summary.get("steps"), len(summary.get("scores", ()))) != (steps, games):
            return None
        scores = {name: np.array(summary[name]) for name in ("scores", "random_scores")}
        costs = dict.fromkeys(NETWORK_COSTS, np.nan) | summary["costs"]  # older folders lack these
        return {"costs": costs, "cpu_seconds": summary["cpu_seconds"]} | scores


def _given_for(config: dict[str, Any]) -> dict[str, Any]:
    """The id and `env_kwargs` that make an env of this configuration, for notes that lack them."""
    if "wrappers" not in config or not is_registered(config["env"]):
        return {"env": None}
    limit = {k: v for each in config["wrappers"] for k, v in each.items() if k == _TIME_LIMIT}
    return {"env_kwargs": config["env_kwargs"] | limit}


def require_same(stored: dict[str, Any], current: dict[str, Any]) -> None:
    """Refuse `current` arguments that differ in what is `stored`."""
    if found := list(differences(stored, {key: current.get(key) for key in stored})):
        raise ValueError(
            f"The run in this folder had other arguments: {'; '.join(found[:3])}. Give the same "
            "ones, or choose another folder."
        )
