"""TorchRL rolls out a batch of CartPoles under a policy that reads their spikes."""

import torch
from tensordict.nn import TensorDictModule
from torchrl.envs import GymWrapper, InitTracker

import spikeenv
from spikeenv.encoders import BernoulliEncoder

batch = spikeenv.BatchedEnvironment("CartPole-v1", 4, BernoulliEncoder(8), autoreset="disabled")
env = GymWrapper(batch, categorical_action_encoding=True).append_transform(InitTracker())
env.set_seed(0)

synapses = torch.nn.Linear(4, 2)
policy = TensorDictModule(
    lambda spikes: synapses(spikes).sum(1).argmax(-1), in_keys=["observation"], out_keys=["action"]
)
data = env.rollout(50, policy, break_when_any_done=False)
env.close()
print(data["observation"].shape)  # (B, 50 steps, T, 4)
