"""CartPole by PPO, with a spiking policy: the library's reference agent, called from Python.

python examples/cartpole_ppo.py --seed 0
"""

import argparse
from pathlib import Path

import spikeenv
from spikeenv.encoders import RegularEncoder
from spikeenv.training import train

ENV_ID = "CartPole-v1"


def play_one_game(agent, seed):
    with spikeenv.GymEnvironment(ENV_ID, **agent.env_options) as env:
        spikes, info = env.reset(seed=seed)
        while "game" not in info:
            spikes, _, _, _, info = env.step(agent.policy(spikes, info))
    return info["game"]["score"]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=100_000, help="env steps to train for")
    parser.add_argument("--games", type=int, default=100, help="episodes to evaluate on")
    parser.add_argument("--out", type=Path, help="default: runs/cartpole-SEED")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint")
    args = parser.parse_args(argv)

    agent = train(
        ENV_ID,
        RegularEncoder(time=5),
        steps=args.steps,
        seed=args.seed,
        folder=args.out or Path(f"runs/cartpole-{args.seed}"),
        resume=args.resume,
        games=args.games,
    )
    print(agent)
    print(f"One more game scores {play_one_game(agent, seed=args.games):g}.")


if __name__ == "__main__":
    main()
