"""CartPole by spiking DQN, with Ray actors that send packed frames and keys to one learner.

python examples/ray_actors.py --ray local:2

The learner makes the spikes again from what it gets. Each piece of play follows from its seed and
the weights alone, so training is the same with any number of actors, also if Ray restarts one.
The network, the buffer and the update are those of dqn_replay.py.
"""

import argparse
import copy
import itertools
from pathlib import Path

import dqn_replay as dqn
import ray
import torch
from ray.util import ActorPool
from tqdm import tqdm

import spikeenv

CONFIG = dqn.CONFIGS["cartpole"]
OPTIONS = {**CONFIG.options, "time_first": True}
GAMES_A_PIECE, PIECES_A_ROUND = 2, 4  # larger rounds can use more actors, but on staler weights

# The other machines of a cluster do not have that file, so send its code along.
ray.cloudpickle.register_pickle_by_value(dqn)


@ray.remote(num_cpus=1, max_restarts=3, max_task_retries=3)
class Actor:
    def __init__(self):
        self.envs = spikeenv.BatchedEnvironment(
            CONFIG.env, GAMES_A_PIECE, autoreset="hold", **OPTIONS
        )
        self.network = dqn.QNetwork(
            self.envs.single_frame_space.shape, self.envs.single_action_space.n
        )

    def describe(self):
        """All that the learner needs to know of the env."""
        return self.envs.codec, self.envs.single_action_space.n

    def play(self, weights, epsilon, seed):
        """The entries of one game in each env, game after game, as NumPy arrays."""
        self.network.load_state_dict(weights)
        torch.manual_seed(seed)
        spikes, info = self.envs.reset(seed=seed)
        steps = [dqn.entries_at_reset(self.envs.codec, info)]
        ended = torch.zeros(GAMES_A_PIECE, dtype=torch.bool)
        playing = [~ended]
        while not ended.all():
            playing.append(~ended)
            actions = dqn.act(self.network, spikes, epsilon)
            spikes, rewards, terminated, truncated, info = self.envs.step(actions)
            steps.append(dqn.entries(self.envs.codec, info, actions, rewards, terminated))
            ended = terminated | truncated
        real = torch.stack(playing, 1)
        return {n: torch.stack([step[n] for step in steps], 1)[real].numpy() for n in steps[0]}


def train(actors, steps, seed):
    """The network after about `steps` env steps."""
    torch.manual_seed(seed)
    codec, actions = ray.get(actors[0].describe.remote())
    network = dqn.QNetwork(codec.frame_space.shape, actions)
    target = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters())
    replay = dqn.Replay(codec, CONFIG.capacity, stride=1)
    seeds = itertools.count(dqn.TRAINING_SEEDS * (1 + seed), GAMES_A_PIECE)
    pool, updates, received = ActorPool(actors), 0, 0

    def catch_up():
        """Make the updates that the steps received so far have earned."""
        nonlocal updates
        while updates < (min(replay.count, steps) - CONFIG.warm_up) // CONFIG.num_envs:
            progress = updates * CONFIG.num_envs / steps
            optimizer.param_groups[0]["lr"] = CONFIG.learning_rate * (1 - progress)
            dqn.learn(network, target, optimizer, replay, CONFIG)
            updates += 1
            if updates % CONFIG.target_every == 0:
                target.load_state_dict(network.state_dict())

    with tqdm(total=steps, unit="step", mininterval=1, smoothing=0) as bar:
        while replay.count < steps:
            weights, epsilon = ray.put(network.state_dict()), dqn.epsilon_at(replay.count / steps)
            jobs = [(weights, epsilon, next(seeds)) for _ in range(PIECES_A_ROUND)]
            pieces = pool.map(lambda actor, job: actor.play.remote(*job), jobs)
            catch_up()  # while the actors play
            for piece in pieces:  # in the order of the jobs, whoever finished first
                replay.add({name: torch.tensor(values) for name, values in piece.items()})
                received += sum(values.nbytes for values in piece.values())
            bar.update(min(replay.count, steps) - bar.n)
    catch_up()
    print(f"received {received / replay.count:.0f} bytes a step")
    return network


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ray", default="local", help="local, local:CPUS, auto or HOST:PORT")
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=CONFIG.steps, help="env steps to train for")
    parser.add_argument("--games", type=int, default=100, help="episodes to evaluate on")
    parser.add_argument("--out", type=Path, help="default: runs/ray-SEED")
    args = parser.parse_args(argv)
    weights = (args.out or Path(f"runs/ray-{args.seed}")) / "network.pt"
    if weights.exists():
        parser.error(f"{weights} holds an earlier run. Delete it, or choose another --out.")
    torch.set_num_threads(1)  # more are slower on a network this small

    with spikeenv.connect_ray(args.ray):
        if not 1 <= args.actors <= (cpus := ray.cluster_resources().get("CPU", 0)):
            parser.error(f"--actors must be from 1 to {cpus:g}, the CPUs that this Ray has.")
        network = train([Actor.remote() for _ in range(args.actors)], args.steps, args.seed)
    weights.parent.mkdir(parents=True, exist_ok=True)
    torch.save(network.state_dict(), weights)
    dqn.report(network, CONFIG.env, OPTIONS, args.games)


if __name__ == "__main__":
    main()
