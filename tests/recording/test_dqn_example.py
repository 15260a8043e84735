import dataclasses
import importlib

import pytest
import torch

import spikeenv
from spikeenv.encoders import BernoulliEncoder
from tests.fakes import Noise
from tests.recording.helpers import EXAMPLES, digest


@pytest.fixture
def dqn(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("dqn_replay")


@pytest.mark.parametrize("lookahead", [1, 3])
def test_the_buffer_gives_just_the_stretches_that_the_agent_saw(dqn, lookahead):
    envs = spikeenv.BatchedEnvironment(Noise, 3, BernoulliEncoder(4))
    replay, steps = dqn.Replay(envs.codec, capacity=50, stride=3), []
    spikes, info = envs.reset(seed=0)
    replay.add(dqn.entries_at_reset(envs.codec, info))
    for _ in range(40):
        actions = torch.from_numpy(envs.action_space.sample())
        later, rewards, terminated, truncated, info = envs.step(actions)
        replay.add(dqn.entries(envs.codec, info, actions, rewards, terminated))
        columns = info["first"], spikes, actions, rewards, terminated, truncated, later
        steps += zip(*columns, strict=True)
        spikes = later

    expected = {}
    for start in range(len(steps) - 47, len(steps) - 3 * (lookahead - 1)):
        was_reset, seen, action, *_ = steps[start]
        total, discount = 0.0, 1.0
        for *_, reward, terminated, truncated, later in steps[start::3][:lookahead]:
            total, discount = total + discount * reward, discount * 0.5 * ~terminated
            outcome = [action, total, discount, later]
            if terminated or truncated:
                break
        if not was_reset:
            expected[digest(seen)] = outcome
    torch.manual_seed(0)
    sampled = zip(*replay.sample(600, lookahead, gamma=0.5), strict=True)
    assert 20 < len(expected) < 47 - 3 * (lookahead - 1)  # some frames were an episode's last
    torch.testing.assert_close({digest(seen): rest for seen, *rest in sampled}, expected)


def test_a_resumed_run_ends_as_an_unbroken_one(dqn, tmp_path, monkeypatch):
    def run(name, *more):
        dqn.main(["--steps", "160", "--games", "2", "--out", str(tmp_path / name), *more])
        return torch.load(tmp_path / name / "checkpoint.pt")["parts"]

    def stop_late(progress, epsilon_at=dqn.epsilon_at):
        if progress > 0.85:
            raise KeyboardInterrupt
        return epsilon_at(progress)

    short = dataclasses.replace(dqn.CONFIGS["cartpole"], num_envs=4, capacity=100, warm_up=80)
    monkeypatch.setitem(dqn.CONFIGS, "cartpole", short)
    monkeypatch.setattr(dqn, "CHECKPOINTS", 4)
    whole = run("whole")
    assert whole["optimizer"]["state"][0]["step"] > 10
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(dqn, "epsilon_at", stop_late)
        run("broken")
    torch.testing.assert_close(
        run("broken", "--resume")["network"], whole["network"], rtol=0, atol=0
    )


def test_the_atari_configuration_trains_on_the_published_input(dqn, tmp_path, monkeypatch):
    config = dqn.CONFIGS["atari"]
    options = {**config.options, "env_kwargs": {"max_episode_steps": 8}}
    short = dataclasses.replace(
        config, options=options, num_envs=1, capacity=16, warm_up=12, batch=4
    )
    monkeypatch.setitem(dqn.CONFIGS, "atari", short)
    monkeypatch.setattr(dqn, "CHECKPOINTS", 1)
    shapes, forward = set(), dqn.QNetwork.forward
    monkeypatch.setattr(
        dqn.QNetwork, "forward", lambda net, x: shapes.add(x[:, 0].shape) or forward(net, x)
    )
    dqn.main(["--config", "atari", "--steps", "12", "--games", "1", "--out", str(tmp_path)])
    parts = torch.load(tmp_path / "checkpoint.pt")["parts"]
    assert shapes == {(8, 4, 84, 84)}
    assert parts["replay"]["columns"]["records"].shape == (16, 4 * 84 * 84)
    assert not torch.equal(*(parts[name]["layers.0.weight"] for name in ("network", "target")))
