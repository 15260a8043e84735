"""A trained agent, and the figures that it is judged by."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from spikeenv._core.aliases import Array, Info
from spikeenv._envs.batch.environment import BatchedEnvironment
from spikeenv.nn import count_operations
from spikeenv.training._evaluate import evaluate, first_scores
from spikeenv.training._network import Actor

# Some envs have no time limit, and a policy that is stuck in one would never finish.
LONGEST_GAME = 10_000
_COSTED_DECISIONS, _COSTED_AT_ONCE = 4096, 256


@dataclass(frozen=True, eq=False)
class Agent:
    """What `train` returns. `print` it for a summary.

    Attributes:
        network: The spiking actor, a torch module: `network(frames, keys)` gives logits or means.
        env_options: The options with which an env gives the frames that it was trained on.
        scores: Those of its evaluation, `(games,)`, with its best action at each step.
        random_scores: Those of random play, from the same seeds.
        costs: The means over a decision in that evaluation: "input_spikes", "accumulates",
            "multiply_accumulates", "dense", and "energy" in joules.
        steps: The env steps that it was trained for.
        games: The learning curve: for each game in training, the steps at its end and its score.
        cpu_seconds: The time that this process, and any that it resumed, worked on it.
    """

    network: Actor = field(repr=False)
    env_options: dict[str, Any] = field(repr=False)
    scores: npt.NDArray[np.float64]
    random_scores: npt.NDArray[np.float64] = field(repr=False)
    costs: dict[str, float]
    steps: int
    games: list[tuple[int, float]] = field(repr=False)
    cpu_seconds: float

    def policy(self, spikes: object, info: Info) -> Any:
        """The best action for one env, or the actions for a batch, made with `**env_options`.

        The network makes its own spikes, from the frames and keys in `info`.
        """
        return best_actions(self.network, info)

    def __str__(self) -> str:
        costs = self.costs
        lines = {
            "score": _spread(self.scores),
            "random play": _spread(self.random_scores),
            "input spikes": f"{costs['input_spikes']:,.1f} a decision",
            "operations": f"{costs['accumulates']:,.0f} accumulates and "
            f"{costs['multiply_accumulates']:,.0f} multiply-accumulates a decision, "
            f"of {costs['dense']:,.0f} if dense",
            "energy": f"{costs['energy'] * 1e9:,.1f} nJ a decision, in the synapses alone",
            "trained": f"{self.steps:,} env steps in {self.cpu_seconds:,.0f} s of CPU time",
        }
        return "\n".join(f"{name:14}{text}" for name, text in lines.items())


def _spread(scores: Array) -> str:
    return (
        f"mean {scores.mean():.5g}, sd {scores.std():.3g}, from {scores.min():.5g} to "
        f"{scores.max():.5g}, over {len(scores)} games"
    )


@torch.no_grad()
def best_actions(network: Actor, info: Info) -> Any:
    """What `network` plays on the observation, or the batch of them, in `info`."""
    if not np.ndim(info["spike_key"]):
        batch = {"delta_obs": info["delta_obs"][None], "spike_key": [info["spike_key"]]}
        return best_actions(network, batch)[0]
    frames = torch.tensor(info["delta_obs"], device=network.readout.weight.device)
    return network.head.actions(network.head.best(network(frames, info["spike_key"])))


def assess(network: Actor, envs: BatchedEnvironment) -> dict[str, Any]:
    """An agent's `scores`, `random_scores` and `costs`, from a game in each row of `envs`."""
    sample = _EvenSample()

    def choose(spikes: torch.Tensor, info: Info, playing: Array) -> Any:
        sample.add(info["delta_obs"][playing], info["spike_key"][playing])
        return best_actions(network, info)

    scores = first_scores(envs, choose, 0, LONGEST_GAME)
    return {
        "scores": scores,
        "random_scores": evaluate(envs, None, max_steps=LONGEST_GAME),
        "costs": _costs(network, *map(np.concatenate, zip(*sample.steps, strict=True))),
    }


class _EvenSample:
    """The frames and keys of every n-th step, where n doubles whenever there are too many."""

    def __init__(self) -> None:
        self.steps: list[tuple[Array, Array]] = []
        self._seen, self._stride = 0, 1

    def add(self, frames: Array, keys: Array) -> None:
        if not self._seen % self._stride:
            self.steps.append((frames, keys))
            if sum(len(keys) for _, keys in self.steps) > _COSTED_DECISIONS:
                self.steps, self._stride = self.steps[::2], 2 * self._stride
        self._seen += 1


@torch.no_grad()
def _costs(network: Actor, frames: Array, keys: Array) -> dict[str, float]:
    spikes = 0
    parts = (torch.split(torch.from_numpy(array), _COSTED_AT_ONCE) for array in (frames, keys))
    with count_operations(network) as operations:
        for some_frames, their_keys in zip(*parts, strict=True):
            network(some_frames, their_keys)
            spikes += int(network.spikes(network.inputs(some_frames), their_keys).count_nonzero())
    totals = {
        "input_spikes": spikes,
        "accumulates": operations.accumulates,
        "multiply_accumulates": operations.multiply_accumulates,
        "dense": operations.dense,
        "energy": operations.energy(),
    }
    return {name: total / len(keys) for name, total in totals.items()}
