"""The game played is the id's game, and the presets read it rightly."""

import copy
import subprocess
import sys

import cv2
import gymnasium
import numpy as np
import pytest
import skimage
import torch
from gymnasium.wrappers import AtariPreprocessing

import spikeenv
from spikeenv import EpisodeRules, GymEnvironment
from spikeenv._wrappers.ids import make_env
from spikeenv.encoders import PoissonEncoder
from tests import peers


def ram(env):
    return env.unwrapped.ale.getRAM()


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("ALE/Breakout-v5", {}),
        ("Breakout-v0", {"max_episode_steps": 60}),
        ("BreakoutNoFrameskip-v0", {"max_num_frames_per_episode": 150}),
        ("SpaceInvaders-v4", {"max_episode_steps": 90}),
        ("ALE/Pong-v5", {"max_num_frames_per_episode": 301, "difficulty": 1}),
        ("ALE/Breakout-v5", {"continuous": True, "max_episode_steps": 120}),
    ],
)
def test_rewards_ram_and_endings_equal_gymnasiums(name, kwargs):
    env = GymEnvironment(name, env_kwargs=kwargs, keep_raw=True)
    bare = gymnasium.make(name, **kwargs)
    for seed in (5, None):
        assert np.array_equal(env.reset(seed=seed)[1]["raw_obs"], bare.reset(seed=seed)[0])
        over, rewards = False, []
        while not over:
            action = env.action_space.sample()
            _, reward, *flags, info = env.step(action)
            screen, bare_reward, *bare_flags, bare_info = bare.step(action)
            assert (info["raw_reward"], reward, flags) == (
                bare_reward,
                np.sign(bare_reward),
                bare_flags,
            )
            assert np.array_equal(ram(env), ram(bare))
            assert np.array_equal(info["raw_obs"], screen)
            assert bare_info.items() <= info.items()
            over, rewards = any(flags), [*rewards, bare_reward]
        assert info["game"] == {"score": sum(rewards), "length": len(rewards)}


@pytest.mark.parametrize(
    ("name", "history_length", "delta"),
    [
        ("BreakoutDeterministic-v4", 1, 1),
        ("BreakoutDeterministic-v4", 4, 3),
        ("SpaceInvaders-v0", 2, 2),
    ],
)
def test_frames_equal_bindsnets(name, history_length, delta):
    history = {"history_length": history_length, "delta": delta}
    env = GymEnvironment(name, preprocess="bindsnet", **history)
    peer = peers.bindsnet_environment(name, **history)
    for seed in (delta, None):
        assert np.array_equal(env.reset(seed=seed)[1]["gym_obs"][0], peer.reset(seed=seed))
        done = False
        while not done and env.episode_step_count < (60 if seed is None else 250):
            action = env.action_space.sample()
            _, reward, terminated, truncated, info = env.step(action)
            _, peer_reward, done, peer_info = peer.step(action)
            assert np.array_equal(info["gym_obs"][0], peer_info["gym_obs"])
            assert np.array_equal(info["delta_obs"][0], peer_info["delta_obs"])
            assert (reward, terminated or truncated) == (peer_reward, done)
        assert env.episode_step_count == peer.episode_step_count


@pytest.mark.parametrize(
    ("name", "skip", "sticky", "shape"),
    [
        ("PongDeterministic-v0", 4, 0.25, (210, 160, 3)),
        ("SpaceInvadersDeterministic-v4", 3, 0, (210, 160, 3)),
        ("Pong-ram-v0", (2, 5), 0.25, (128,)),
        ("Pong-ramDeterministic-v4", 4, 0, (128,)),
        ("Pong-ramNoFrameskip-v4", 1, 0, (128,)),
        ("ALE/Pong-ram-v5", 4, 0.25, (128,)),
    ],
)
def test_dropped_ids(name, skip, sticky, shape):
    game = GymEnvironment(name, PoissonEncoder(2)).unwrapped
    assert game._frameskip == skip
    assert game.ale.getFloat("repeat_action_probability") == sticky
    assert game.observation_space.shape == shape
    assert name not in gymnasium.registry


def test_a_fresh_process_plays_the_flagship_id_quietly_and_imports_no_more_than_it_needs():
    program = """
import sys, spikeenv._envs.batch.workers.serve
assert "torch" not in sys.modules, "a worker would import torch"
import spikeenv.compat
assert "bindsnet" not in sys.modules
env = spikeenv.GymEnvironment("BreakoutDeterministic-v4")
env.reset()
sticky = env.unwrapped.ale.getFloat("repeat_action_probability")
print(env.step(0)[-1]["episode_frame_number"], sticky, env.action_space.n)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("4 0.0 4\n", "")


def test_frameskip_replaces_the_ids_own():
    for skip, expected in ((4, 4), (np.int64(2), 2)):
        env = GymEnvironment("ALE/Pong-v5", episode=EpisodeRules(frameskip=skip))
        env.reset(seed=np.int64(0))
        assert env.step(np.int32(0))[-1]["episode_frame_number"] == expected


@pytest.mark.parametrize("game", ["Breakout", "Adventure", "AirRaid"])
def test_gray84_equals_atari_preprocessing(game):
    kwargs = {"max_num_frames_per_episode": 300}
    env = GymEnvironment(f"ALE/{game}-v5", preprocess="gray84", env_kwargs=kwargs)
    base = gymnasium.make(f"ALE/{game}-v5", frameskip=1, **kwargs)
    peer = AtariPreprocessing(base, noop_max=0, scale_obs=True)
    info, expected, over = env.reset(seed=1)[1], peer.reset(seed=1)[0], False
    while not over:
        assert np.array_equal(info["gym_obs"][0], expected)
        action = env.action_space.sample()
        *_, terminated, truncated, info = env.step(action)
        expected, over = peer.step(action)[0], terminated or truncated


def bilinear(image, height, width):
    return skimage.transform.resize(image, (height, width), 1, "edge", anti_aliasing=False)


def by_recipe(preset, screen, memory):
    top = (len(screen) - 160) // 2
    return {
        "crop84": lambda: bilinear(screen @ [0.2126, 0.7152, 0.0722], 110, 84)[None, 18:102] / 255,
        "crop42": lambda: bilinear(bilinear(screen.mean(2), 110, 84)[18:102], 42, 42)[None] / 255,
        "rgb80": lambda: (screen[top : top + 160 : 2, ::2].transpose(2, 0, 1) - 128.0) / 128,
        "ram": lambda: (memory - 128.0) / 128,
        None: lambda: screen.transpose(2, 0, 1),
    }[preset]()


@pytest.mark.parametrize("game", ["Seaquest", "Carnival", "Pacman"])
def test_presets_follow_their_recipes_on_screens_of_several_heights(game):
    bare = gymnasium.make(f"ALE/{game}-v5")
    for preset in ("crop84", "crop42", "rgb80", "ram", None, "gray84", "binary"):
        env = GymEnvironment(bare, preprocess=preset, keep_raw=True)
        env.reset()
        for _ in range(5):
            spikes, *_, info = env.step(1)
        assert env.frame_space.contains(info["gym_obs"])
        assert env.observation_space.contains(spikes.numpy())
        assert np.array_equal(env.unpack(env.pack(info["gym_obs"][None]))[0], info["gym_obs"])
        if preset not in ("gray84", "binary"):
            rounding = 2 / 255 if preset in ("crop84", "crop42") else 0
            expected = by_recipe(preset, info["raw_obs"], ram(env))
            np.testing.assert_allclose(info["gym_obs"], expected, rtol=0, atol=rounding)


@pytest.mark.parametrize("last_frame", [201, 202, 203, 204])
def test_the_last_two_frames_are_joined_wherever_in_a_skip_the_game_ends(last_frame):
    # Asteroids draws the rocks on odd frames and the ship on even ones.
    screens = []
    env = GymEnvironment(
        "ALE/Asteroids-v5",
        preprocess="gray84",
        on_frame=screens.append,
        env_kwargs={"max_num_frames_per_episode": last_frame},
    )
    env.reset(seed=0)
    for _ in range(51):
        *_, truncated, info = env.step(0)
        earlier, later = (cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY) for screen in screens[-2:])
        joined = cv2.resize(np.maximum(earlier, later), (84, 84), interpolation=cv2.INTER_AREA)
        assert np.array_equal(info["gym_obs"][0], joined / np.float32(255))
    assert truncated
    assert len(screens) == 1 + last_frame
    assert (earlier > later).any()


def test_a_ready_env_keeps_its_wrappers_and_counts_steps():
    bare = gymnasium.make("ALE/Pong-v5", max_episode_steps=5)
    recorder = gymnasium.wrappers.RecordEpisodeStatistics(bare)
    env = GymEnvironment(gymnasium.wrappers.TransformReward(recorder, lambda r: r + 3))
    by_id = GymEnvironment("ALE/Pong-v5")
    env.reset(seed=0), by_id.reset(seed=0)
    for step in range(5):
        spikes, _, _, truncated, info = env.step(2)
        assert spikes.equal(by_id.step(2)[0])
        assert (truncated, info["raw_reward"]) == (step == 4, 3)
    assert list(recorder.length_queue) == [5]


def test_wrapped_observations_are_a_plain_image():
    wrapped = AtariPreprocessing(gymnasium.make("ALE/Pong-v5", frameskip=1))
    env = GymEnvironment(wrapped, keep_raw=True)
    env.reset(seed=0)
    info = env.step(0)[-1]
    assert np.array_equal(info["gym_obs"][0], info["raw_obs"] / np.float32(255))
    with pytest.raises(ValueError, match="frameskip cannot replace"):
        GymEnvironment(wrapped, episode=EpisodeRules(frameskip=4))


def test_a_wrapper_that_changes_observations_unannounced_is_not_passed_by():
    class Invert(gymnasium.Wrapper):
        def reset(self, **kwargs):
            screen, info = self.env.reset(**kwargs)
            return 255 - screen, info

    with pytest.raises(ValueError, match="ObservationWrapper"):
        GymEnvironment(Invert(gymnasium.make("ALE/Pong-v5"))).reset()


def test_auto_goes_by_the_game_not_the_id():
    unnamed = make_env("ALE/Pong-v5", None, {"obs_type": "grayscale"}).unwrapped
    frames = [GymEnvironment(env).reset(seed=0)[0] for env in (unnamed, "ALE/Pong-v5")]
    assert frames[0].equal(frames[1])
    memory = GymEnvironment("ALE/Pong-v5", env_kwargs={"obs_type": "ram"})
    assert np.array_equal(memory.reset()[1]["gym_obs"], ram(memory) / np.float32(255))


def test_a_copy_that_would_start_a_new_game_is_refused():
    with pytest.raises(TypeError, match="state_dict"):
        copy.deepcopy(spikeenv.GymEnvironment("ALE/Pong-v5"))


@pytest.mark.parametrize(("game", "length", "delta"), [("Breakout", 1, 1), ("MsPacman", 2, 3)])
def test_a_history_held_as_bools_equals_one_of_floats(game, length, delta):
    options = {"history_length": length, "delta": delta, "episode": EpisodeRules(fire=True)}
    quick = GymEnvironment(f"ALE/{game}-v5", **options)
    plain = GymEnvironment(f"ALE/{game}-v5", preprocess=["binary", lambda x: x], **options)
    quick.reset(seed=0), plain.reset(seed=0)
    lit = 0
    for step in range(40):
        ours, theirs = (env.step(step % 4)[4] for env in (quick, plain))
        for key in ("gym_obs", "delta_obs"):
            np.testing.assert_array_equal(ours[key], theirs[key], strict=True)
        lit += ours["delta_obs"].sum() * (step > length * delta)
        ours["gym_obs"][:] = ours["delta_obs"][:] = 1  # a user's edits reach no history
    assert lit > 0
    torch.testing.assert_close(dict(quick.history), dict(plain.history), rtol=0, atol=0)
    saved = [env.state_dict()["state"]["frames"]["temporal"] for env in (quick, plain)]
    torch.testing.assert_close(*saved, rtol=0, atol=0)
