"""Stable-Baselines3's PPO or DQN learns CartPole through a layer of snnTorch neurons.

Its buffers hold packed frames and keys, from which the feature extractor makes the env's spikes.
"""

import argparse
import math

import gymnasium
import numpy as np
import snntorch
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import LinearSchedule

import spikeenv
from spikeenv.encoders import RegularEncoder
from spikeenv.preprocess import Population


class PackedObservation(gymnasium.Wrapper):
    """Observes the 8 bytes of the key, then the packed frame, in place of their spikes."""

    def __init__(self, env):
        super().__init__(env)
        self.codec = env.get_wrapper_attr("codec")
        # Bytes survive the cast to float32 that every observation gets. A whole key would not.
        size = 8 + self.codec.record_size
        self.observation_space = gymnasium.spaces.Box(0, 255, (size,), np.uint8)

    def reset(self, *, seed=None, options=None):
        _, info = self.env.reset(seed=seed, options=options)
        return self._pack(info), info

    def step(self, action):
        _, reward, terminated, truncated, info = self.env.step(action)
        return self._pack(info), reward, terminated, truncated, info

    def _pack(self, info):
        key = np.array([info["spike_key"]], np.int64).view(np.uint8)
        return np.concatenate([key, self.codec.pack(info["delta_obs"][None])[0]])


class SpikingExtractor(BaseFeaturesExtractor):
    """Packed observations to the env's spikes, and those to the rates of LIF neurons."""

    def __init__(self, observation_space, codec, neurons=128):
        super().__init__(observation_space, features_dim=neurons)
        self.codec = codec
        self.synapses = torch.nn.Linear(math.prod(codec.frame_space.shape), neurons)
        self.neurons = snntorch.Leaky(beta=0.9)

    def forward(self, observations):
        packed = observations.byte()
        if not packed.float().equal(observations):
            raise ValueError("Packed observations were rescaled. Give VecNormalize norm_obs=False.")
        packed = packed.cpu().numpy()
        keys = packed[:, :8].copy().view(np.int64)[:, 0]
        spikes = self.codec.encode(self.codec.unpack(packed[:, 8:]), keys)  # (B, T, ...)
        currents = self.synapses(spikes.flatten(2).to(observations))
        membrane, counts = torch.zeros_like(currents[:, 0]), 0
        for current in currents.unbind(1):
            fired, membrane = self.neurons(current, membrane)
            counts = counts + fired
        return counts / currents.shape[1]


def policy_for(codec):
    return {
        "features_extractor_class": SpikingExtractor,
        "features_extractor_kwargs": {"codec": codec},
        "net_arch": [64],
    }


def cartpole():
    preprocess = ["auto", Population(10)]
    env = spikeenv.SpikeObservation("CartPole-v1", RegularEncoder(time=4), preprocess=preprocess)
    return PackedObservation(env)


ALGORITHMS = {"ppo": PPO, "dqn": DQN}
SETTINGS = {
    "ppo": {
        "learning_rate": LinearSchedule(2e-3, 0, end_fraction=1),
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 8,
        "gamma": 0.98,
        "gae_lambda": 0.8,
    },
    "dqn": {
        "learning_rate": LinearSchedule(2e-3, 0, end_fraction=1),
        "buffer_size": 100_000,
        "batch_size": 128,
        "n_steps": 10,
        "train_freq": 1,
        "target_update_interval": 500,
        "exploration_fraction": 0.2,
    },
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", nargs="?", choices=ALGORITHMS, default="ppo")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=60_000)
    parser.add_argument("--games", type=int, default=20, help="games in the final evaluation")
    args = parser.parse_args()
    algorithm, settings = ALGORITHMS[args.algorithm], SETTINGS[args.algorithm]

    envs = make_vec_env(cartpole, n_envs=16)
    policy = policy_for(envs.get_attr("codec")[0])
    model = algorithm("MlpPolicy", envs, policy_kwargs=policy, seed=args.seed, **settings)
    model.learn(args.steps)

    unseen = make_vec_env(cartpole, n_envs=args.games, seed=args.seed + 1000)
    score, _ = evaluate_policy(model, unseen, n_eval_episodes=args.games)
    print(f"mean score of {args.games} greedy games: {score:.1f}")


if __name__ == "__main__":
    main()
