import hashlib
import io
import zipfile
from functools import partial
from pathlib import Path

import gymnasium
import pytest
import torch
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from spikeenv import BatchedEnvironment, EpisodeRules, GymEnvironment
from spikeenv.encoders import BernoulliEncoder, PoissonEncoder
from spikeenv.preprocess import Population
from spikeenv.temporal import EventCamera, FrameStack, Trail
from tests.fakes import Noise, Sampled, ScriptedGame
from tests.stages.test_temporal import Peak

HERE = Path(__file__).parent
BOX = spaces.Box(-1, 1, (3,))


class Echoing(Sampled):
    """Its reward is the sum of all numbers in all actions so far."""

    def reset(self, **kwargs):
        self.total = 0.0
        return super().reset(**kwargs)

    def step(self, action):
        self.total += float(spaces.flatten(self.action_space, action).sum())
        return super().step(action)[0], self.total, False, False, {}


def atari(game, rows=None, **options):
    rules = EpisodeRules(noop_max=5, life_loss="continue", fire=True, unstick_after=3)
    options = {"encoder": PoissonEncoder(2), "history_length": 2, "episode": rules, **options}
    options["env_kwargs"] = {"max_num_frames_per_episode": 500}
    return BatchedEnvironment(game, rows, **options) if rows else GymEnvironment(game, **options)


MAKERS = {
    "breakout": lambda: atari("ALE/Breakout-v5"),
    "random-skip": lambda: atari("Breakout-v0"),
    "qbert": lambda: atari("ALE/Qbert-v5"),
    "tetris": lambda: atari("ALE/Tetris-v5"),
    "batch": lambda: atari("ALE/Breakout-v5", 2, parallel=2),
    "pendulum": lambda: BatchedEnvironment("Pendulum-v1", 2, PoissonEncoder(4), temporal=Trail()),
}


def play(env, steps):
    """A digest of each step's spikes, rewards, endings and scores."""
    digests = []
    for _ in range(steps):
        *results, info = env.step(env.action_space.sample())
        if isinstance(env, GymEnvironment) and any(results[2:]):
            results.append(env.reset()[0])
        raw = b"".join(torch.as_tensor(result).numpy().tobytes() for result in results)
        score = torch.as_tensor(info.get("game", {}).get("score", 0)).tolist()
        digests.append((hashlib.sha256(raw).hexdigest(), score))
    return digests


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@pytest.mark.parametrize("name", MAKERS)
def test_another_env_continues_identically(name):
    """That it does so in another process, the stored states show."""
    with MAKERS[name]() as env, MAKERS[name]() as other:
        env.reset(seed=0)
        for steps in (30, 70):  # into the first game, and into a later one
            play(env, steps)
            other.load_state_dict(through_a_file(env.state_dict()))
            assert play(other, 40) == play(env, 40)


@pytest.mark.parametrize("mode", ["next_step", "same_step", "hold"])
def test_every_moment_can_be_saved_and_workers_may_differ(mode):
    rules = EpisodeRules(1, "continue", fire=True, frameskip=2)
    options = {
        "autoreset": mode,
        "episode": rules,
        "temporal": [Peak(), EventCamera(), FrameStack(2)],
    }
    env = BatchedEnvironment(Noise, 3, BernoulliEncoder(2), **options)
    with BatchedEnvironment(Noise, 3, BernoulliEncoder(2), parallel=2, **options) as other:
        spikes, _ = env.reset()
        for _ in range(12):
            state = env.state_dict()
            expected = play(env, 4)
            assert other.load_state_dict(through_a_file(state))[0].equal(spikes)
            assert play(other, 4) == expected
            env.load_state_dict(state)
            spikes = env.step([0, 1, 2])[0]


def test_loading_shows_no_frames_and_restores_the_history():
    frames = []
    env, other = (
        atari("ALE/Pong-v5"),
        atari("ALE/Pong-v5", on_frame=frames.append, preprocess="binary"),
    )
    env.reset(seed=0)
    play(env, 20)
    other.load_state_dict(env.state_dict())
    assert (frames, other.episode_step_count) == ([], 20)
    assert all(map(torch.equal, other.history.values(), env.history.values()))


def test_a_version_1_state_still_loads():
    saved = torch.load(HERE / "state_v1.pt", weights_only=True)
    for name, (state, expected) in saved.items():
        with MAKERS[name]() as env:
            env.load_state_dict(state)
            assert play(env, len(expected)) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": "Acrobot-v1"}, "env was 'CartPole-v1' and is 'Acrobot-v1'"),
        ({"delta": 2}, "temporal.delta was 1 and is 2"),
        ({"preprocess": ["auto", Population(2)]}, r"preprocess was \['auto'\] and is"),
        ({"encoder": PoissonEncoder(3)}, "encoder.time was 2"),
        ({"episode": EpisodeRules(frameskip=2)}, "episode.frameskip was None"),
        ({"num_envs": 1}, "num_envs was None and is 1"),
    ],
)
def test_another_configuration_is_refused_by_name_and_loses_nothing(changes, message):
    options = {"env": "CartPole-v1", "encoder": PoissonEncoder(2), "history_length": 2}
    kind = BatchedEnvironment if "num_envs" in changes else GymEnvironment
    env, target, twin = GymEnvironment(**options), *(kind(**options | changes) for _ in range(2))
    for each in (env, target, twin):
        each.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        target.load_state_dict(env.state_dict())
    assert play(target, 3) == play(twin, 3)


@pytest.mark.parametrize(
    "actions",
    [BOX, spaces.Dict(a=BOX, b=spaces.Tuple([spaces.Discrete(3), BOX]))],
    ids=["box", "dict"],
)
def test_a_long_episode_is_saved_in_no_more_tensors_than_a_short_one(actions):
    def entries(state):
        torch.save(state, file := io.BytesIO())
        return len(zipfile.ZipFile(file).namelist())

    env, other = (BatchedEnvironment(partial(Echoing, BOX, actions), 2) for _ in range(2))
    env.reset(seed=0)
    play(env, 1)
    short = entries(env.state_dict())
    play(env, 100)
    state = env.state_dict()
    assert entries(state) == short
    other.load_state_dict(through_a_file(state))
    assert play(other, 3) == play(env, 3)


def test_foreign_and_newer_states_are_refused():
    env = GymEnvironment("CartPole-v1")
    with pytest.raises(ResetNeeded):
        env.state_dict()
    env.reset()
    with pytest.raises(ValueError, match="format version 2"):
        env.load_state_dict({**env.state_dict(), "version": 2})
    for foreign in ("state.pt", torch.nn.Linear(1, 1).state_dict()):
        with pytest.raises(ValueError, match="not the state of a spikeenv env"):
            env.load_state_dict(foreign)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GymEnvironment(ScriptedGame()), "ScriptedGame.*replayable = True"),
        (lambda: GymEnvironment(gymnasium.wrappers.NormalizeReward(Noise())), "NormalizeReward"),
        (lambda: BatchedEnvironment(gymnasium.make_vec("CartPole-v1", 2)), "ready vector env"),
    ],
)
def test_an_env_that_cannot_be_saved_says_so_and_plays_on(make, message):
    env = make()
    env.reset(seed=0)
    with pytest.raises(TypeError, match=f"cannot be saved.*{message}|{message} cannot be saved"):
        env.state_dict()
    assert len(play(env, 1)) == 1


def test_a_replay_that_goes_astray_is_caught():
    game = ScriptedGame()
    game.replayable = True  # untrue: it counts its games
    env = GymEnvironment(game)
    env.reset()
    with pytest.raises(RuntimeError, match="another observation"):
        env.load_state_dict(env.state_dict())
    with pytest.raises(ResetNeeded):
        env.step(0)


@pytest.mark.parametrize("where", ["on_frame", "preprocess"])
def test_a_step_cut_short_is_not_saved(where):
    armed = []

    def interrupt(frame):
        if armed:
            raise armed.pop()
        return frame

    env = GymEnvironment("ALE/Pong-v5", **{where: interrupt})
    env.reset(seed=0)
    armed.append(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        env.step(0)
    with pytest.raises(RuntimeError, match="cut short"):
        env.state_dict()
    spikes, _ = env.reset(seed=0)
    assert env.load_state_dict(env.state_dict())[0].equal(spikes)


def test_the_stored_names_of_chains_and_callable_encoders_stay_as_they_are():
    def twice(frame):
        return frame.expand(2, -1)

    env = GymEnvironment("CartPole-v1", twice, temporal=[FrameStack(2), FrameStack(3)])
    env.reset(seed=0)
    config = env.state_dict()["config"]
    stages = [{"n": n, "axis": "channel", "type": "FrameStack"} for n in (2, 3)]
    assert config["temporal"] == {"stages": stages, "type": "Chain"}
    function = {"type": "twice"}
    assert config["encoder"] == {
        "time": 2.0,
        "dt": 1.0,
        "function": function,
        "type": "CallableEncoder",
    }
