import itertools
import os
import random
import sys
import tracemalloc
import types

import gymnasium
import h5py
import numpy as np
import pytest
import torch
from gymnasium import spaces

import spikeenv
from spikeenv._cli import main
from spikeenv._recording import writer
from spikeenv.encoders import PoissonEncoder
from tests.fakes import Noise, Sampled, ScriptedGame
from tests.recording.helpers import ENCODER, assert_same_steps, cartpole, rewrite_rows, write_labels


@pytest.fixture
def path(tmp_path):
    return tmp_path / "games.h5"


def test_a_recording_gives_back_what_the_policy_saw_and_what_the_game_paid(path):
    seen = []

    def policy(spikes):
        seen.append(spikes[0])
        return torch.randint(6, (1,))

    options = {"history_length": 2, "max_prob": 0.5, "dtype": torch.uint8, "max_steps": 120}
    recording = spikeenv.record(
        "ALE/SpaceInvaders-v5", path, ENCODER, episodes=2, seed=5, policy=policy, **options
    )
    assert len(recording) == len(seen) == 240
    assert all(torch.equal(i["spikes"], s) for i, s in zip(recording, seen, strict=True))
    assert recording[0]["spikes"].dtype == torch.uint8
    assert recording.config["env"] == "ALE/SpaceInvaders-v5"
    assert recording.action_meanings[:2] == ("NOOP", "FIRE")

    steps, bare = recording.read(120, 240), gymnasium.make("ALE/SpaceInvaders-v5")
    bare.reset(seed=6)
    paid = [bare.step(action)[1] for action in steps["actions"]]
    assert max(paid) > 1
    assert steps["raw_rewards"].tolist() == paid
    assert steps["rewards"].tolist() == np.sign(paid).tolist()
    assert steps["truncated"].nonzero()[0].tolist() == [119]


def test_random_play_is_the_envs_own_and_keeps_the_last_observation(path):
    cartpole(path, seed=7)
    items = iter(spikeenv.Recording(path, with_next=True))
    env = spikeenv.GymEnvironment("CartPole-v1", ENCODER)
    for episode in range(4):
        (spikes, info), terminated = env.reset(seed=7 + episode), False
        while not terminated:
            item, action = next(items), env.action_space.sample()
            assert torch.equal(item["spikes"], spikes[0])
            assert (item["keys"], item["first"]) == (info["spike_key"], info["first"])
            spikes, reward, terminated, _, info = env.step(action)
            assert (item["actions"], item["rewards"]) == (action, reward)
            assert (item["terminated"], item["episode"]) == (terminated, episode)
            assert torch.equal(item["next_spikes"], spikes[0])
    assert next(items, None) is None


@pytest.mark.parametrize(
    ("life_loss", "lengths"), [("ignore", [5, 5]), ("continue", [2, 3, 2, 3]), ("restart", [2, 2])]
)
def test_episodes_counts_games(path, life_loss, lengths):
    rules, game = spikeenv.EpisodeRules(life_loss=life_loss), ScriptedGame((2, 2, 1, 1, 1, 0))
    recording = spikeenv.record(game, path, episodes=2, episode=rules)
    assert recording.episode_lengths.tolist() == lengths
    assert sorted(set(recording.episode_seeds)) == [0, 1]
    assert recording.read()["terminated"].sum() == len(lengths)
    assert recording.complete


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.Box(-1, 1, (2, 2)),
        spaces.Box(-1, 1, (), np.float64),
        spaces.MultiDiscrete([3, 4]),
        spaces.MultiBinary(3),
        spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 1, (2,))),
    ],
    ids=str,
)
def test_actions_of_any_space_are_kept(path, space):
    env = Sampled(spaces.Box(0, 1, (2,)), space)
    stored = spikeenv.record(env, path, episodes=1, max_steps=3)[-1]["actions"].numpy()
    expected = env.action if space.shape is not None else spaces.flatten(space, env.action)
    np.testing.assert_array_equal(stored, np.asarray(expected), strict=True)


def test_an_env_in_any_form_records_the_same(tmp_path):
    expected = cartpole(tmp_path / "id.h5")
    forms = [
        (gymnasium.make("CartPole-v1"), ENCODER),
        (lambda: gymnasium.make("CartPole-v1"), ENCODER),
        (spikeenv.GymEnvironment("CartPole-v1", ENCODER, time_first=True), None),
        (lambda: spikeenv.SpikeObservation("CartPole-v1", ENCODER), None),
    ]
    for index, (env, encoder) in enumerate(forms):
        other = str(tmp_path / "new folder" / f"{index}.h5")
        recording = spikeenv.record(env, other, encoder, episodes=np.int64(4))
        assert recording.path.read_bytes() == expected.path.read_bytes()


def test_a_random_policy_follows_the_seed_and_leaves_the_global_generators(tmp_path):
    def policy(spikes):
        return (random.randrange(2) + np.random.randint(2) + int(torch.randint(2, ()))) % 2

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = states()
    whole = cartpole(tmp_path / "a.h5", policy=policy)
    assert states() == before
    policy(None)
    last = cartpole(tmp_path / "b.h5", policy=policy, seed=3, episodes=1)
    assert last.read()["actions"].tolist() == whole.read(-len(last))["actions"].tolist()


def test_a_report_in_mid_game_does_not_move_the_policys_draws(tmp_path, monkeypatch):
    run = {"policy": lambda spikes: torch.randint(2, ())}
    expected, ticks = cartpole(tmp_path / "a.h5", **run), itertools.count(step=0.3)
    monkeypatch.setattr(writer, "time", types.SimpleNamespace(monotonic=ticks.__next__))
    found = cartpole(tmp_path / "b.h5", on_saved=lambda *counts: torch.rand(3), **run)
    assert_same_steps(found, expected)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_file_that_appears_during_the_first_game_is_spared(path, overwrite):
    with pytest.raises(FileExistsError):
        cartpole(path, overwrite=overwrite, policy=lambda spikes: path.write_text("1"))
    assert [file.read_text() for file in path.parent.iterdir()] == ["1"]


def test_a_policy_that_asks_for_info_gets_it(path):
    class Network(torch.nn.Module):
        def forward(self, spikes, info):
            return int(info["first"])

    steps = cartpole(path, policy=Network()).read()
    assert steps["actions"].tolist() == steps["first"].tolist()


def test_memory_is_flat_within_one_long_episode(path):
    env = Sampled(spaces.Box(0, 255, (100, 100), np.uint8))
    spikeenv.record(env, path, episodes=1, max_steps=1)
    tracemalloc.start()
    recording = spikeenv.record(env, path, episodes=1, max_steps=300, overwrite=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert recording.path.stat().st_size > 3_000_000
    assert peak < 1_000_000


def test_an_existing_file_is_replaced_only_when_asked_and_only_by_a_saved_game(path):
    before = cartpole(path, seed=9).path.read_bytes()
    with pytest.raises(FileExistsError, match="overwrite"):
        cartpole(path)
    with pytest.raises(ValueError, match="not legal"):
        cartpole(path, overwrite=True, policy=lambda spikes: 5)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
    assert cartpole(path, overwrite=True).episode_seeds[0] == 0
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["games.h5", ".games.h5.partial"])
@pytest.mark.parametrize("write", [write_labels, lambda path: path.write_text("precious")])
def test_a_file_that_is_no_recording_is_never_replaced(path, name, write):
    write(users := path.with_name(name))
    before = users.read_bytes()
    with pytest.raises(FileExistsError, match="replaces only its own recordings"):
        cartpole(path, overwrite=True)
    with pytest.raises((FileExistsError, spikeenv.RecordingError), match=name):
        cartpole(path, resume=True)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_a_link_under_the_drafts_name_is_not_written_through(tmp_path, path):
    before = cartpole(other := tmp_path / "other.h5", seed=9).path.read_bytes()
    (tmp_path / ".games.h5.partial").symlink_to(other)
    with pytest.raises(FileExistsError, match="in the way"):
        cartpole(path)
    assert other.read_bytes() == before


@pytest.mark.parametrize(
    "change",
    [
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, 3000),
        lambda path: rewrite_rows(path, compression="gzip"),
    ],
    ids=["empty", "truncated", "compressed"],
)
def test_an_empty_file_or_a_recording_that_does_not_open_can_be_overwritten(path, change):
    change(cartpole(path).path)
    assert cartpole(path, overwrite=True).complete


@pytest.mark.parametrize("planned", [3, 14])
def test_resume_without_episodes_finishes_what_was_planned(tmp_path, planned, capsys):
    def interrupt(games, steps):
        raise KeyboardInterrupt

    paths = [tmp_path / name for name in ("call.h5", "command.h5", "ten.h5")]
    for path in paths:
        with pytest.raises(KeyboardInterrupt):
            cartpole(path, episodes=planned, on_saved=interrupt)
    spikeenv.record("CartPole-v1", paths[0], ENCODER, resume=True)
    words = ["record", "CartPole-v1", "--encoder", "bernoulli", "--time", "6", "--resume", "-o"]
    assert main([*words, str(paths[1])]) == 0
    assert f"saved {planned} of {planned} games" in capsys.readouterr().out
    whole = cartpole(tmp_path / "whole.h5", episodes=planned).path.read_bytes()
    assert paths[0].read_bytes() == paths[1].read_bytes() == whole
    assert main([*words, str(paths[2]), "--episodes", "10"]) == 0
    assert len(spikeenv.Recording(paths[2]).episode_seeds) == 10


@pytest.mark.parametrize("asked", ["resume", "overwrite"])
def test_a_new_run_without_episodes_plays_ten(path, asked):
    if asked == "overwrite":
        cartpole(path)
    assert len(spikeenv.record("CartPole-v1", path, **{asked: True}).episode_seeds) == 10


def test_resume_on_the_users_word_plays_only_what_is_missing(tmp_path, path):
    starts = []

    def policy(spikes, info):
        starts.append(info["first"])
        return 0

    cartpole(path, episodes=2, policy=policy, resume=True)
    cartpole(path, episodes=5, policy=policy, resume=True, verify=False)
    cartpole(path, episodes=3, policy=policy, resume=True, verify=False)
    assert sum(starts) == 5
    whole = cartpole(tmp_path / "whole.h5", episodes=5, policy=policy)
    assert path.read_bytes() == whole.path.read_bytes()


class Agent:
    """Pushes left, but for one decision of one game. Its class is all that a file can name."""

    def __init__(self, odd_game=None):
        self.odd_game, self.game = odd_game, -1

    def __call__(self, spikes, info):
        self.game += info["first"]
        return int(info["first"] and self.game == self.odd_game)


@pytest.mark.parametrize(("odd_game", "episodes"), [(0, 6), (2, 6), (3, 6), (1, 4)])
def test_resume_refuses_a_policy_of_the_same_name_that_differs_in_one_decision(
    path, odd_game, episodes
):
    before = cartpole(path, policy=Agent()).path.read_bytes()
    state = torch.get_rng_state()
    with pytest.raises(ValueError, match=r"policy or the env has changed.*verify=False"):
        cartpole(path, episodes=episodes, policy=Agent(odd_game), resume=True)
    assert path.read_bytes() == before
    assert torch.get_rng_state().equal(state)


def test_a_policy_with_a_generator_of_its_own_resumes_as_if_unbroken(tmp_path, path):
    def run(path, episodes):
        generator = np.random.default_rng(0)
        cartpole(path, episodes=episodes, policy=lambda _: generator.integers(2), resume=True)
        return path.read_bytes()

    run(path, 2)
    assert run(path, 5) == run(tmp_path / "whole.h5", 5)


def test_resume_refuses_an_env_or_a_function_that_changed_under_its_name(path):
    def run(gravity=9.8, gain=1.0, episodes=3):
        env = gymnasium.make("CartPole-v1")
        env.unwrapped.gravity = gravity
        stages = [lambda frame: gain * frame]
        return spikeenv.record(env, path, episodes=episodes, preprocess=stages, resume=True)

    run(episodes=2)
    for change in ({"gravity": 1.6}, {"gain": 0.5}):
        with pytest.raises(ValueError, match="has changed"):
            run(**change)
    assert run().episode_seeds.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "words", ["CartPole-v1", "LunarLander-v3", "ALE/Pong-v5 --preprocess gray84"]
)
def test_the_commands_default_spikes_keep_the_frame(path, words):
    assert main(["record", *words.split(), f"-o={path}", "--episodes=1", "--max-steps=15"]) == 0
    items = list(spikeenv.Recording(path))
    rates = torch.stack([item["spikes"].mean(0) for item in items])
    frames = torch.stack([item["frames"] for item in items])
    assert (rates - frames).var(0).sum() < 0.02 * frames.var(0).sum()


def test_a_file_holds_what_the_default_input_stood_for(path):
    recording = spikeenv.record("LunarLander-v3", path, ENCODER, episodes=1, max_steps=2)
    assert recording.config["preprocess"][-1]["type"] == "Population"
    assert b"tuned" not in path.read_bytes()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed was 0"),
        ({"max_prob": 0.5}, "max_prob"),
        ({"encoder": PoissonEncoder(6)}, "PoissonEncoder"),
        ({"policy": max}, "policy"),
    ],
)
def test_resume_refuses_other_arguments(path, change, named):
    before = cartpole(path).path.read_bytes()
    with pytest.raises(ValueError, match=named):
        cartpole(path, episodes=6, resume=True, **change)
    assert path.read_bytes() == before


def test_resume_spares_what_a_user_added_to_the_file(path):
    with h5py.File(cartpole(path).path, "r+") as file:
        file["labels"] = np.arange(1000)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="edited"):
        cartpole(path, episodes=6, resume=True)
    assert path.read_bytes() == before
    assert spikeenv.Recording(path).complete


def test_a_file_being_written_can_be_read_but_not_written(path):
    reports = []

    def on_saved(games, steps):
        recording = spikeenv.Recording(path)
        assert (len(recording.episode_lengths), len(recording)) == (games, steps)
        reports.append(recording.complete)
        for asked in ("resume", "overwrite"):
            with pytest.raises(OSError, match="in use"):
                cartpole(path, **{asked: True})

    cartpole(path, on_saved=on_saved)
    assert (reports[0], reports[-1]) == (False, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episodes": 0}, "episodes must be at least 1"),
        ({"episodes": 2.5}, "episodes must be an integer"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"seed": 2**63 - 1}, "below 2"),
        ({"max_steps": 0}, "max_steps"),
        ({"overwrite": "no"}, "True or False"),
        ({"overwrite": True, "resume": True}, "not both"),
        ({"policy": "random"}, "policy must be a function"),
        ({"policy": lambda spikes: 2}, "not legal"),
        ({"history": 2}, "history_length"),
        ({"shard_size": 2}, "Ray"),
        ({"ray": True}, "'local:N'"),
        ({"ray": "local:0"}, "'local:N'"),
        ({"ray": "locale"}, "'local:N'"),
    ],
)
def test_bad_arguments_are_named_and_leave_no_file(path, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cartpole(path, **arguments)
    assert list(path.parent.iterdir()) == []


def test_envs_and_paths_that_cannot_be_recorded_are_refused(path):
    with pytest.raises(TypeError, match="one env"):
        spikeenv.record(spikeenv.BatchedEnvironment("CartPole-v1", 2), path)
    with pytest.raises(TypeError, match="gives spikes already"):
        spikeenv.record(spikeenv.GymEnvironment(Noise()), path, ENCODER)
    with pytest.raises(TypeError, match="live env"):
        spikeenv.record(Noise(), path, ray="local")
    with pytest.raises(ValueError, match="no fixed size"):
        spikeenv.record(Sampled(spaces.Discrete(2), spaces.Text(5)), path)
    with pytest.raises(TypeError, match="encoder comes third"):
        spikeenv.record("CartPole-v1", ENCODER)
    with pytest.raises(FileExistsError, match="folder"):
        cartpole(path.parent, overwrite=True)


@pytest.mark.parametrize(("package", "extra"), [("h5py", "record"), ("ray", "ray")])
def test_a_missing_extra_says_what_to_install(path, monkeypatch, capsys, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    assert main(["record", "CartPole-v1", "-o", str(path), "--ray", "local"]) == 2
    assert f'pip install ".[{extra}]"' in capsys.readouterr().err
    assert not path.exists()


def test_the_command_records_resumes_and_refuses(tmp_path, path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "agent.py").write_text("RIGHT = 1\ndef push(spikes):\n    return RIGHT\n")
    words = ["record", "CartPole-v1", "-o", str(path), "--encoder", "bernoulli", "--time", "6"]
    words += ["--seed", "2", "--policy", f"{tmp_path / 'agent.py'}:push", "--episodes"]
    assert main([*words, "2"]) == 0
    assert main([*words, "4"]) == 2
    assert "exists" in capsys.readouterr().err
    assert main([*words, "4", "--resume"]) == 0
    recording = spikeenv.Recording(path)
    assert f"holds 4 games, {len(recording)} steps" in capsys.readouterr().out
    assert_same_steps(recording, cartpole(tmp_path / "b.h5", seed=2, policy=lambda spikes: 1))
    assert recording.codec.encoder == ENCODER
    (tmp_path / "agent.py").write_text("def push(spikes):\n    return 0\n")
    assert main([*words, "5", "--resume"]) == 2
    assert "has changed" in capsys.readouterr().err
    assert main([*words, "5", "--resume", "--no-verify"]) == 0
    for policy, message in (("push", "FILE.py:NAME"), ("math:push", "no function named 'push'")):
        assert main([*words, "4", "--policy", policy]) == 2
        error = capsys.readouterr().err
        assert message in error and "Traceback" not in error


def test_the_command_finds_a_module_beside_it_and_shows_its_faults(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "faulty_agent.py").write_text("def act(spikes):\n    return int('left')\n")
    assert main(["record", "CartPole-v1", "-o", "a.h5", "--policy", "faulty_agent:act"]) == 2
    assert 'faulty_agent.py", line 2' in capsys.readouterr().err


@pytest.mark.parametrize(("encoder", "lowest"), [("regular", 0), ("repeat", -1)])
def test_the_command_rescales_a_signed_preset_only_where_needed(path, encoder, lowest):
    words = ["record", "ALE/Pong-v5", "-o", str(path), "--episodes", "1", "--max-steps", "2"]
    assert main([*words, "--preprocess", "ram", "--encoder", encoder]) == 0
    assert spikeenv.Recording(path).read()["frames"].min() == lowest


@pytest.mark.parametrize(
    ("name", "hint"), [("num_episodes", "'episodes'"), ("steps", "'max_steps'"), ("fire", "Rules")]
)
def test_a_misspelt_argument_gets_the_right_hint(path, name, hint):
    with pytest.raises(TypeError, match=f"no argument '{name}'.*{hint}"):
        spikeenv.record("CartPole-v1", path, **{name: 1})


def test_a_recording_tells_the_window_of_an_encoder_that_it_cannot_make(path):
    class Own(spikeenv.encoders.RegularEncoder):
        pass

    spikeenv.record("CartPole-v1", path, Own(8, 0.5), episodes=1)
    encoder = spikeenv.Recording(path).codec.encoder
    assert (encoder.time, encoder.dt, encoder.steps) == (8, 0.5, 16)


def test_a_subclass_whose_step_would_be_passed_by_is_refused(tmp_path):
    class Remapped(spikeenv.GymEnvironment):
        def step(self, action):
            return super().step(1 - action)

    with pytest.raises(TypeError, match="pass by the step or reset of Remapped"):
        spikeenv.record(Remapped("CartPole-v1"), tmp_path / "r.h5")


def test_an_encoder_with_a_generator_of_its_own_is_refused(path):
    own = np.random.default_rng(0)
    with pytest.raises(ValueError, match="other spikes each time"):
        spikeenv.record("CartPole-v1", path, lambda x: own.random((1, 4)) < x.numpy())
    assert not path.exists()
