"""The examples of docs/frameworks.md, each on the real library."""

import functools
import multiprocessing
import re
import runpy
import sys
from pathlib import Path

import gymnasium
import pytest
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import spikeenv
from examples.frameworks import sparse_first_layer
from examples.frameworks import with_stable_baselines3 as sb3
from examples.frameworks.sparse_first_layer import SparseLinear
from spikeenv.encoders import BernoulliEncoder
from spikeenv.temporal import FrameStack
from tests import peers

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples" / "frameworks"
# Gray or continuous frames, so that the key decides which neurons fire.
GAMES = {
    "CartPole-v1": {},
    "Pendulum-v1": {"env_kwargs": {"max_episode_steps": 7}},
    "ALE/Pong-v5": {"preprocess": "crop42", "env_kwargs": {"max_episode_steps": 13}},
}


@pytest.fixture
def torchrl():
    if torch.__version__ < "2.11":
        pytest.skip("TorchRL needs torch 2.11")
    start_method = multiprocessing.get_start_method(allow_none=True)
    import torchrl.collectors
    import torchrl.envs

    yield torchrl
    multiprocessing.set_start_method(start_method, force=True)  # its import sets "spawn"


def test_the_page_quotes_the_examples():
    page = (ROOT / "docs" / "frameworks.md").read_text()
    quotes = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    sources = [path.read_text() for path in EXAMPLES.glob("*.py")]
    assert quotes
    assert [quote for quote in quotes if not any(quote in source for source in sources)] == []


@pytest.mark.parametrize("library", ["snntorch", "spikingjelly", "norse", "bindsnet"])
def test_snn_example_changes_weights_and_meets_new_episodes(library, capsys, monkeypatch):
    peers.load(library)
    step, new_episodes = spikeenv.BatchedEnvironment.step, []

    def watched_step(env, actions):
        result = step(env, actions)
        new_episodes.append(result[-1]["first"].any())
        return result

    monkeypatch.setattr(spikeenv.BatchedEnvironment, "step", watched_step)
    runpy.run_path(str(EXAMPLES / f"with_{library}.py"))
    assert float(capsys.readouterr().out.split()[-1]) > 1e-3
    assert any(new_episodes)


def batch_of(game, autoreset, **options):
    options |= GAMES[game]
    return spikeenv.BatchedEnvironment(game, 2, BernoulliEncoder(4), autoreset=autoreset, **options)


def assert_replays(data, batch, seed):
    """TorchRL's `(B, steps)` of data are what `batch`, under "disabled", gives for its actions."""
    batch.reset(seed=seed)  # as set_seed does; the rollout then resets again
    spikes, info = batch.reset()
    for step in data.unbind(1):
        assert step["observation"].equal(spikes)
        assert step["is_init"][:, 0].equal(info["first"])
        if "spike_key" in step:
            assert batch.encode(step["delta_obs"], step["spike_key"].flatten()).equal(spikes)
        spikes, rewards, terminated, truncated, info = batch.step(step["action"])
        assert step["next", "observation"].equal(spikes)
        assert step["next", "reward"][:, 0].equal(rewards)
        assert step["next", "terminated"][:, 0].equal(terminated)
        assert step["next", "truncated"][:, 0].equal(truncated)
        if (terminated | truncated).any():
            spikes, info = batch.reset(options={"reset_mask": terminated | truncated})
    assert data["is_init"][:, 1:].any()


def test_torchrl_example(torchrl):
    example = runpy.run_path(str(EXAMPLES / "with_torchrl.py"))
    assert example["data"]["observation"].shape == (4, 50, 8, 4)
    direct = spikeenv.BatchedEnvironment(
        "CartPole-v1", 4, BernoulliEncoder(8), autoreset="disabled"
    )
    assert_replays(example["data"], direct, seed=0)


@pytest.mark.parametrize(
    ("game", "autoreset"),
    [
        *((game, "disabled") for game in GAMES),
        ("CartPole-v1", "hold"),
        ("CartPole-v1", "same_step"),
    ],
)
def test_torchrl_rolls_out_what_the_batch_gives(torchrl, game, autoreset):
    torch.manual_seed(0)
    env = torchrl.envs.GymWrapper(batch_of(game, autoreset)).append_transform(
        torchrl.envs.InitTracker()
    )
    env.set_seed(5)
    assert_replays(env.rollout(40, break_when_any_done=False), batch_of(game, "disabled"), seed=5)


def test_torchrl_collects_frames_and_keys_from_workers(torchrl):
    torch.manual_seed(0)
    batch = batch_of("CartPole-v1", "disabled", parallel=2, start_method="fork")
    env = torchrl.envs.GymWrapper(batch).auto_register_info_dict()
    env = env.append_transform(torchrl.envs.InitTracker())
    env.set_seed(5)
    collector = torchrl.collectors.Collector(env, None, frames_per_batch=40, total_frames=80)
    data = torch.cat([part.clone() for part in collector], dim=1)
    collector.shutdown()
    assert batch.closed
    assert data["spike_key"].dtype == torch.int64
    assert_replays(data, batch_of("CartPole-v1", "disabled"), seed=5)


def test_torchrl_refuses_next_step(torchrl):
    with pytest.raises(RuntimeError, match="SAME_STEP or DISABLED"):
        torchrl.envs.GymWrapper(batch_of("CartPole-v1", "next_step"))


class SpikeLog(gymnasium.Wrapper):
    """Keeps the bytes of every observation."""

    def __init__(self, env, seen):
        super().__init__(env)
        self.seen = seen

    def reset(self, **arguments):
        return self._log(self.env.reset(**arguments))

    def step(self, action):
        return self._log(self.env.step(action))

    def _log(self, result):
        self.seen.add(result[0].tobytes())
        return result


def spiking(game):
    return spikeenv.SpikeObservation(game, BernoulliEncoder(4), **GAMES[game])


@pytest.mark.parametrize(
    ("algorithm", "settings", "game"),
    [
        (PPO, {"n_steps": 32, "batch_size": 32, "n_epochs": 1}, "CartPole-v1"),
        (DQN, {"buffer_size": 64, "learning_starts": 40, "n_steps": 3}, "ALE/Pong-v5"),
    ],
    ids=["ppo", "dqn"],
)
def test_stable_baselines_learns_from_the_very_spikes_of_the_env(algorithm, settings, game):
    given, read, trained_on = set(), set(), set()
    env = sb3.PackedObservation(SpikeLog(spiking(game), given))
    model = algorithm("MlpPolicy", env, policy_kwargs=sb3.policy_for(env.codec), seed=0, **settings)

    def note(layer, inputs):
        trains = {train.numpy().tobytes() for train in inputs[0]}
        (trained_on if torch.is_grad_enabled() else read).update(trains)

    layers = [m.synapses for m in model.policy.modules() if isinstance(m, sb3.SpikingExtractor)]
    for layer in layers:
        layer.register_forward_pre_hook(note)
    before = layers[0].weight.clone()
    model.learn(64)
    assert read | trained_on <= given
    assert len(trained_on) > 40
    assert model.ep_info_buffer
    assert not layers[0].weight.equal(before)


def test_a_pong_transition_takes_two_packed_stacks_and_their_keys():
    env = spikeenv.SpikeObservation("ALE/Pong-v5", BernoulliEncoder(8), temporal=FrameStack(4))
    env = sb3.PackedObservation(env)
    policy = sb3.policy_for(env.codec)
    buffer = DQN("MlpPolicy", env, policy_kwargs=policy, buffer_size=10).replay_buffer
    size = buffer.observations.nbytes + buffer.next_observations.nbytes
    assert size == 10 * 2 * (4 * 80 * 80 // 8 + 8)


def test_a_saved_model_loads_with_a_fresh_codec(tmp_path):
    env = sb3.cartpole()
    model = PPO("MlpPolicy", env, policy_kwargs=sb3.policy_for(env.codec), seed=0)
    model.save(tmp_path / "model.zip")
    codec = sb3.cartpole().codec
    fresh = {"policy_kwargs": sb3.policy_for(codec)}
    loaded = PPO.load(tmp_path / "model.zip", custom_objects=fresh)
    observations = torch.from_numpy(env.reset(seed=0)[0][None])
    assert loaded.policy.features_extractor.codec is codec
    values = model.policy.predict_values(observations)
    assert values.any() and loaded.policy.predict_values(observations).equal(values)


def test_normalized_bytes_are_refused():
    envs = VecNormalize(make_vec_env(sb3.cartpole, n_envs=2))
    model = PPO("MlpPolicy", envs, policy_kwargs=sb3.policy_for(envs.get_attr("codec")[0]))
    with pytest.raises(ValueError, match="norm_obs=False"):
        model.learn(1)


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_stable_baselines_example(algorithm, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["example", algorithm, "--steps", "200", "--games", "2"])
    sb3.main()
    assert 8 <= float(capsys.readouterr().out.split()[-1]) <= 500


@functools.cache
def pong_spikes():
    encoder = BernoulliEncoder(3, max_prob=0.5)
    with spikeenv.BatchedEnvironment("ALE/Pong-v5", 2, encoder, dtype=torch.bool) as envs:
        envs.reset(seed=0)
        return [envs.step([2, 3])[0] for _ in range(20)][-1].flatten(2)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    "make_spikes",
    [
        pong_spikes,
        lambda: torch.tensor([[0, 0, 0], [1, 0, 1], [0, 0, 0], [1, 1, 1], [0, 0, 0]]).bool(),
        lambda: torch.zeros(2, 3, 5, dtype=torch.bool),
        lambda: (torch.rand(4, 3, 50) < 0.2).transpose(0, 1)[..., ::2],
    ],
    ids=["pong", "silent rows", "silence", "strided"],
)
def test_sparse_layer_has_the_outputs_and_gradients_of_linear(make_spikes, bias):
    torch.manual_seed(0)
    spikes = make_spikes()
    dense = torch.nn.Linear(spikes.shape[-1], 7, bias=bias, dtype=torch.float64)
    sparse = SparseLinear(dense)
    expected, got = dense(spikes.double()), sparse(spikes)
    torch.testing.assert_close(got, expected)
    upstream = torch.randn_like(expected)
    wanted = torch.autograd.grad(expected, [*dense.parameters()], upstream)
    weight, *others = torch.autograd.grad(got, [*sparse.parameters()], upstream)
    torch.testing.assert_close((weight.T, *others), wanted)


@pytest.mark.parametrize("spikes", [torch.full((2, 6), 0.5), torch.ones(2, 2, 3).bool()])
def test_sparse_layer_refuses_analog_values_and_unflattened_frames(spikes):
    with pytest.raises(ValueError, match=r"Need bool \(\.\.\., 6\)"):
        SparseLinear(torch.nn.Linear(6, 2))(spikes)


def test_sparse_layer_example(capsys):
    sparse_first_layer.main()
    assert 0 < int(capsys.readouterr().out.split()[-1]) < 200
