"""A first layer that adds up the weights of the inputs that fired, on a batch of Pong games."""

import numpy as np
import torch

import spikeenv
from spikeenv.encoders import BernoulliEncoder
from spikeenv.temporal import FrameDifference


class SparseLinear(torch.nn.Module):
    """What `linear` computes, for bool spikes `(..., inputs)` on the CPU."""

    def __init__(self, linear):
        super().__init__()
        self.weight = torch.nn.Parameter(linear.weight.detach().T.contiguous())  # a row an input
        self.bias = linear.bias

    def forward(self, spikes):
        inputs = len(self.weight)
        if spikes.dtype != torch.bool or spikes.shape[-1] != inputs:
            raise ValueError(f"Need bool (..., {inputs}), got {spikes.dtype} {[*spikes.shape]}.")
        fired = torch.from_numpy(np.flatnonzero(spikes.numpy()))  # faster than torch's nonzero
        starts = torch.searchsorted(fired, torch.arange(0, spikes.numel(), inputs))
        sums = torch.nn.functional.embedding_bag(fired % inputs, self.weight, starts, mode="sum")
        sums = sums.unflatten(0, spikes.shape[:-1])
        return sums if self.bias is None else sums + self.bias


def main():
    options = {"temporal": FrameDifference(), "dtype": torch.bool}
    with spikeenv.BatchedEnvironment("ALE/Pong-v5", 2, BernoulliEncoder(time=8), **options) as envs:
        envs.reset(seed=0)
        for _ in range(30):
            spikes, *_ = envs.step(envs.action_space.sample())
    synapses = SparseLinear(torch.nn.Linear(2 * 80 * 80, 128))
    currents = synapses(spikes.flatten(2))  # (B, T, 128)
    currents.square().mean().backward()
    used = synapses.weight.grad.any(dim=1).sum()
    print(f"inputs with a gradient, of {len(synapses.weight)}: {used}")


if __name__ == "__main__":
    main()
