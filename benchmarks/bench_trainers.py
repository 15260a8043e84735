"""The recipes of docs/frameworks.md: bytes in Stable-Baselines3's buffer, and a sparse layer."""

from collections.abc import Iterator

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer

import spikeenv
from benchmarks.timing import Figure, duration, interleaved
from examples.frameworks.sparse_first_layer import SparseLinear
from examples.frameworks.with_stable_baselines3 import PackedObservation
from spikeenv.encoders import BernoulliEncoder
from spikeenv.temporal import FrameDifference, FrameStack

GAME = "ALE/Pong-v5"
INPUTS = {
    "Pong, FrameDifference": (GAME, {"temporal": FrameDifference()}),
    "Pong, a stack of 4": (GAME, {"temporal": FrameStack(4)}),
    "Pong": (GAME, {}),
    "Breakout": ("ALE/Breakout-v5", {}),
    "Breakout, max_prob=0.25": ("ALE/Breakout-v5", {"max_prob": 0.25}),
}


def figures() -> Iterator[Figure]:
    for preset in ("binary", "gray84"):
        yield _transition_size(preset)
    for name, (game, options) in INPUTS.items():
        for observations in (32, 256):
            yield _first_layer(name, _played(game, options, observations))


def _transition_size(preset: str) -> Figure:
    options = {"preprocess": preset, "temporal": FrameStack(4)}
    with spikeenv.SpikeObservation(GAME, BernoulliEncoder(8), **options) as env:
        spikes, packed = _bytes_a_transition(env), _bytes_a_transition(PackedObservation(env))
    return Figure(
        f"Bytes a transition in SB3, spikes over packed frames: Pong, {preset}, stack of 4, T=8",
        spikes / packed,
        f"{spikes:,} against {packed:,}",
    )


def _bytes_a_transition(env: gymnasium.Env) -> int:
    buffer = ReplayBuffer(1, env.observation_space, env.action_space, device="cpu")
    return sum(part.nbytes for part in vars(buffer).values() if isinstance(part, np.ndarray))


def _played(game: str, options: dict, observations: int) -> torch.Tensor:
    """Bool spikes `(observations, T, inputs)` of random play, once the ball is out."""
    encoder = BernoulliEncoder(8)
    with spikeenv.BatchedEnvironment(game, 1, encoder, dtype=torch.bool, **options) as envs:
        envs.reset(seed=0)
        steps = [envs.step(envs.action_space.sample())[0] for _ in range(30 + observations)]
    return torch.cat(steps[30:]).flatten(2)


def _first_layer(name: str, spikes: torch.Tensor) -> Figure:
    dense = torch.nn.Linear(spikes.shape[-1], 128)
    sparse, floats = SparseLinear(dense), spikes.float()

    def train(layer: torch.nn.Module, inputs: torch.Tensor) -> None:
        layer.zero_grad()
        layer(inputs).square().sum().backward()

    work = {"dense": lambda: train(dense, floats), "sparse": lambda: train(sparse, spikes)}
    seconds = interleaved(work, rounds=5)
    return Figure(
        f"Forward and backward, nn.Linear over SparseLinear: {name}, B={len(spikes)}",
        seconds["dense"] / seconds["sparse"],
        f"{floats.mean():.2%} fire; {duration(seconds['dense'])} against "
        f"{duration(seconds['sparse'])}",
    )
