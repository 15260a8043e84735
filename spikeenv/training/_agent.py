"""A trained agent: an env that gives its input spikes, and a network that acts on them."""

import math
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import torch

from spikeenv._core.aliases import Array, Info
from spikeenv._core.arguments import flag, real_number, whole_number
from spikeenv._core.threads import one_torch_thread
from spikeenv.training._evaluate import scores_under_noise
from spikeenv.training._network import Actor, Player
from spikeenv.training._nir import export
from spikeenv.training._task import Task


@dataclass(frozen=True, eq=False)
class Agent:
    """What `train` and `load` return. `print` it for a summary.

    Attributes:
        network: The torch module, from spikes `(T, B, ...)` to logits or means `(B, outputs)`.
            One with memory also takes and returns its state.
        env_options: Those with which an env gives its input spikes. They hold the encoder, and
            the statistics and fields that were learned.
        scores: Those of its evaluation, `(games,)`, with its best action at each step.
        random_scores: Those of random play, from the same seeds.
        costs: The means over a decision in that evaluation: "input_spikes", "accumulates",
            "multiply_accumulates", "dense", and "energy" in joules. Also the network's "footprint"
            in bytes, "connection_sparsity" and "activation_sparsity". NaN where unknown.
        steps: The env steps that it was trained for.
        games: The learning curve: for each game in training, the steps at its end and its score.
        cpu_seconds: The time that this process, and any that it resumed, worked on it.
    """

    _task: Task = field(repr=False)
    _actor: Actor = field(repr=False)
    _player: Player = field(repr=False)
    network: torch.nn.Module = field(repr=False)
    env_options: dict[str, Any] = field(repr=False)
    games: list[tuple[int, float]] = field(repr=False)
    scores: Array
    random_scores: Array = field(repr=False)
    costs: dict[str, float]
    steps: int
    cpu_seconds: float

    def policy(self, spikes: Any, info: Info) -> Any:
        """The best action on one env's `spikes`, or a batch's, made with `**env_options`.

        With memory, call it once for each observation, in order. It forgets at `info["first"]`.
        """
        return self._player(spikes, info)

    def evaluate(
        self,
        *,
        games: int = 20,
        seed: int = 0,
        drop: float = 0.0,
        jitter: float = 0.0,
        sample: bool = False,
    ) -> Array:
        """The scores `(games,)` of whole games, from the env seeds `seed`, `seed + 1`, ...

        Each input spike is lost with the chance `drop`, and moved by a Gaussian time of deviation
        `jitter` ms. With `sample`, actions are drawn as in training.
        """
        games, seed = whole_number("games", games, 1), whole_number("seed", seed)
        drop = real_number("drop", drop, minimum=0, maximum=1)
        jitter = real_number("jitter", jitter, minimum=0)
        if jitter and self._actor.spikes.encoder.steps == 1:
            raise ValueError(
                "jitter moves spikes within their window, and this agent's has one time step. "
                "Leave jitter out, or use drop."
            )
        policy = Player(self._actor, flag("sample", sample))
        envs = self._task.scoring_batch(games, autoreset="hold", **self.env_options)
        with envs, one_torch_thread():
            return scores_under_noise(envs, policy, self.network, seed, drop, jitter)[0]

    def to_nir(self, path: str | PathLike[str] | None = None) -> Any:
        """The built-in network as a `nir.NIRGraph`, which is also written to a `path` in ".nir".

        Its `metadata` has "dt" in seconds, "T", when to "reset", and the "action" that the mean
        output stands for. A graph that does not choose the agent's actions in play is refused.
        """
        with self._task.single(**self.env_options) as env, one_torch_thread():
            return export(self._actor, env, path)

    def __str__(self) -> str:
        costs = self.costs
        shares = {"weights": "connection_sparsity", "activations": "activation_sparsity"}
        zeros = [f"{costs[k]:.1%} of the {name}" for name, k in shares.items() if costs[k] >= 0]
        lines = {
            "score": _spread(self.scores),
            "random play": _spread(self.random_scores),
            "input spikes": f"{costs['input_spikes']:,.1f} a decision",
            "operations": f"{costs['accumulates']:,.0f} accumulates and "
            f"{costs['multiply_accumulates']:,.0f} multiply-accumulates a decision, "
            f"of {costs['dense']:,.0f} if dense",
            "energy": f"{costs['energy'] * 1e9:,.1f} nJ a decision, in the synapses alone",
            "footprint": f"{costs['footprint']:,.0f} bytes",
            "sparsity": f"{' and '.join(zeros)} are zero",
            "trained": f"{self.steps:,} env steps in {self.cpu_seconds:,.0f} s of CPU time",
        }
        if math.isnan(costs["footprint"]):
            del lines["footprint"]
        if not zeros:
            del lines["sparsity"]
        return "\n".join(f"{name:14}{text}" for name, text in lines.items())


def _spread(scores: Array) -> str:
    return (
        f"mean {scores.mean():.5g}, sd {scores.std():.3g}, from {scores.min():.5g} to "
        f"{scores.max():.5g}, over {len(scores)} games"
    )
