"""Gymnasium's and Stable-Baselines3's own tools, on our envs."""

import copy
import io
import multiprocessing

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import RecordEpisodeStatistics, RecordVideo, vector
from stable_baselines3 import PPO
from torch.utils.data import default_collate

from spikeenv import BatchedEnvironment, GymEnvironment, SpikeObservation
from spikeenv.encoders import PoissonEncoder, RegularEncoder
from spikeenv.preprocess import Population

SHORT_PONG = {"render_mode": "rgb_array", "env_kwargs": {"max_episode_steps": 5}}


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped version")
@pytest.mark.parametrize("name", ["CartPole-v1", "BreakoutDeterministic-v4"])
def test_check_env(name):
    env = SpikeObservation(name, PoissonEncoder(4), history_length=1, dtype=np.uint8)
    check_env(env, skip_render_check=True)
    spikes = GymEnvironment(name, PoissonEncoder(4), history_length=1).reset(seed=0)[0]
    assert np.array_equal(env.spec.make().reset(seed=0)[0], spikes[0])


def test_spike_observation_refuses_what_numpy_cannot_give():
    with pytest.raises(ValueError, match="time_first, device and bfloat16"):
        SpikeObservation("CartPole-v1", time_first=True)


def test_stable_baselines_ppo_trains():
    preprocess = ["auto", Population(4)]
    env = SpikeObservation(gymnasium.make("CartPole-v1"), RegularEncoder(4), preprocess=preprocess)
    model = PPO("MlpPolicy", env, n_steps=64, n_epochs=2, seed=0, device="cpu")
    before = model.policy.action_net.weight.clone()
    model.learn(128)
    assert not torch.equal(model.policy.action_net.weight, before)
    assert model.ep_info_buffer


def test_statistics_and_video_of_a_single_env(tmp_path):
    env = GymEnvironment("ALE/Pong-v5", PoissonEncoder(2), **SHORT_PONG)
    env = RecordVideo(RecordEpisodeStatistics(env), str(tmp_path / "v"), disable_logger=True)
    env.reset(seed=0)
    info = [env.step(0) for _ in range(5)][-1][-1]
    assert [frame.shape for frame in env.recorded_frames] == [(210, 160, 3)] * 6
    env.close()
    assert info["episode"]["l"] == info["game"]["length"] == 5
    (video,) = (tmp_path / "v").glob("*.mp4")
    assert imageio_ffmpeg.count_frames_and_secs(video)[0] >= 5


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_statistics_of_a_batch(mode):
    env = vector.RecordEpisodeStatistics(BatchedEnvironment("CartPole-v1", 3, autoreset=mode))
    env.reset(seed=0)
    games = 0
    for _ in range(100):
        info = env.step(env.action_space.sample())[-1]
        if "game" in info:
            games += info["_game"].sum()
            assert np.array_equal(info["episode"]["r"], info["game"]["score"])
            assert np.array_equal(info["episode"]["l"], info["game"]["length"])
    assert len(env.return_queue) == games > 6


WRAPPERS = {
    "normalized": vector.NormalizeReward,
    "normalized and counted": lambda e: vector.RecordEpisodeStatistics(vector.NormalizeReward(e)),
    "clipped": lambda env: vector.ClipReward(env, -3, 3),
    "doubled": lambda env: vector.TransformReward(env, lambda rewards: 2 * rewards),
    "clipped actions": vector.ClipAction,
    "rescaled actions": lambda env: vector.RescaleAction(env, -1, 1),
    "flat": vector.FlattenObservation,
    "flat and normalized": lambda e: vector.NormalizeObservation(vector.FlattenObservation(e)),
    "reshaped": lambda env: vector.ReshapeObservation(env, (3, 4)),
    "bytes": lambda env: vector.DtypeObservation(env, np.uint8),
}


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, AutoresetMode.NEXT_STEP) for name in WRAPPERS]
    + [("normalized", AutoresetMode.SAME_STEP)],
)
def test_a_vector_wrapper_gives_what_it_gives_on_gymnasiums_own_batch(name, mode):
    def make():
        return gymnasium.make("Pendulum-v1", max_episode_steps=3)

    encoder, wrap = RegularEncoder(4), WRAPPERS[name]
    ours = wrap(BatchedEnvironment(make, 2, encoder, autoreset=mode))
    theirs = wrap(
        SyncVectorEnv([lambda: SpikeObservation(make(), encoder)] * 2, autoreset_mode=mode)
    )
    np.testing.assert_array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    for actions in np.linspace(-1, 1, 18, dtype="f").reshape(9, 2, 1):
        for got, expected in zip(ours.step(actions)[:4], theirs.step(actions)[:4], strict=True):
            np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-5)


def test_normalized_rewards_begin_anew_where_an_episode_terminates():
    ours = vector.NormalizeReward(BatchedEnvironment("CartPole-v1", 2))
    theirs = vector.NormalizeReward(gymnasium.make_vec("CartPole-v1", 2, "sync"))
    ours.reset(seed=0), theirs.reset(seed=0)
    for _ in range(30):
        assert ours.step([0, 1])[1].tolist() == pytest.approx(theirs.step([0, 1])[1], rel=1e-5)


@pytest.mark.parametrize("between", [lambda env: env, vector.RecordEpisodeStatistics])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [("DictInfoToList", ()), ("NormalizeObservation", ()), ("RescaleObservation", (-1, 1))],
)
def test_a_vector_wrapper_that_needs_numpy_is_refused_by_name(name, arguments, between):
    env = getattr(vector, name)(between(BatchedEnvironment("CartPole-v1", 2)), *arguments)
    with pytest.raises(TypeError, match=f"{name} needs NumPy"):
        env.reset()


def test_rewards_and_flags_behave_as_plain_tensors_too():
    env = BatchedEnvironment("CartPole-v1", 2)
    env.reset(seed=0)
    _, rewards, terminated, _, _ = env.step([0, 1])
    torch.save(rewards, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    derived = [loaded, copy.deepcopy(rewards), rewards * ~terminated, np.float64(1) * rewards]
    assert [(type(x) is torch.Tensor, x.dtype, x.tolist()) for x in derived] == [
        (True, torch.float32, [1, 1])
    ] * 4
    assert repr(rewards) == "tensor([1., 1.])"


@pytest.mark.parametrize("mode", ["next_step", "disabled", "hold"])
def test_statistics_follow_a_masked_reset(mode):
    env = vector.RecordEpisodeStatistics(BatchedEnvironment("CartPole-v1", 3, autoreset=mode))
    env.reset(seed=0)
    scores = []
    for _ in range(100):
        _, _, terminated, truncated, info = env.step(env.action_space.sample())
        if (terminated | truncated).any():
            scores.extend(info["game"]["score"][info["_game"]])
            env.reset(options={"reset_mask": terminated | truncated})
    assert list(env.return_queue) == list(env.length_queue) == scores
    assert len(scores) > 6


def target(rewards, ended):
    return rewards + 0.5 * ~(ended | ended)


def gradient_of_compiled(rewards, ended):
    weights = torch.ones(2, requires_grad=True)
    loss = torch.compile(lambda w, r, e: (w * target(r, e)).sum(), backend="aot_eager")
    loss(weights, rewards, ended).backward()
    return weights.grad


def through_a_queue(*tensors):
    queue = multiprocessing.SimpleQueue()
    queue.put(tensors)
    return target(*queue.get())


def learnable_copy(rewards, ended):
    rewards = copy.deepcopy(rewards.requires_grad_())
    (rewards * target(rewards, ended).detach()).sum().backward()
    return rewards.grad


USES = {
    "compile": lambda *x: torch.compile(target, backend="aot_eager", fullgraph=True)(*x),
    "compiled gradient": gradient_of_compiled,
    "trace": lambda *x: torch.jit.trace(target, x)(*x),
    "vmap": torch.vmap(target),
    "collate": lambda *x: target(*default_collate([x, x]))[0],
    "queue": through_a_queue,
    "learnable copy": learnable_copy,
    "mask with an array": lambda r, e: r + 0.5 * torch.as_tensor(~(e & np.ones(2, bool))),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")
@pytest.mark.parametrize("use", USES)
def test_rewards_and_flags_go_where_plain_tensors_go(use):
    makers = [lambda n=n: gymnasium.make("CartPole-v1", max_episode_steps=n) for n in (1, 9)]
    env = BatchedEnvironment(makers)
    env.reset(seed=0)
    _, rewards, _, truncated, _ = env.step([0, 1])
    result = USES[use](rewards, truncated)
    assert (type(result) is torch.Tensor, result.tolist()) == (True, [1, 1.5])


def test_video_of_a_batch(tmp_path):
    batch = BatchedEnvironment("ALE/Pong-v5", 2, **SHORT_PONG)
    env = vector.RecordVideo(batch, str(tmp_path / "v"), episode_trigger=lambda n: n == 0)
    env.reset(seed=0)
    for _ in range(7):
        env.step([0, 0])
    env.close()
    (video,) = (tmp_path / "v").glob("*.mp4")
    assert imageio_ffmpeg.count_frames_and_secs(video)[0] >= 5
