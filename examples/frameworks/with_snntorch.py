"""snnTorch on a batch of CartPoles: a policy-gradient update at each step.

It shows the wiring only; docs/agents.md has agents that learn.
"""

import snntorch
import torch

import spikeenv
from spikeenv.encoders import BernoulliEncoder
from spikeenv.preprocess import Population

torch.manual_seed(0)
env = spikeenv.BatchedEnvironment(
    "CartPole-v1", 4, BernoulliEncoder(time=8), preprocess=["auto", Population(10)], time_first=True
)
synapses, readout = torch.nn.Linear(40, 32), torch.nn.Linear(32, 2)
neurons = snntorch.Leaky(beta=0.9, threshold=0.5)
optimizer = torch.optim.Adam([*synapses.parameters(), *readout.parameters()], lr=1e-3)
initial_weights = synapses.weight.detach().clone()

membrane = torch.zeros(env.num_envs, 32)
spikes, info = env.reset(seed=0)  # (T, B, 40)
for _ in range(50):
    membrane = membrane.detach().masked_fill(info["first"][:, None], 0)
    counts = 0
    for spikes_now in spikes:
        fired, membrane = neurons(synapses(spikes_now), membrane)
        counts = counts + fired
    policy = torch.distributions.Categorical(logits=readout(counts))
    actions = policy.sample()
    spikes, rewards, terminated, _, info = env.step(actions)

    optimizer.zero_grad()
    (-policy.log_prob(actions) * rewards.masked_fill(terminated, -10)).mean().backward()
    optimizer.step()
env.close()
print(f"largest weight change: {(synapses.weight - initial_weights).abs().max():.4f}")
