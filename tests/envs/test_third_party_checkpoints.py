"""Checkpoints of envs that nobody has vouched for go on with the same game, or are refused."""

import time

import gymnasium
import minatar.gym
import minigrid
import numpy as np
import pytest
import torch
from gymnasium import spaces

from spikeenv import BatchedEnvironment, GymEnvironment
from spikeenv.encoders import PoissonEncoder
from tests.envs.test_checkpoints import play, through_a_file

if "MinAtar/Breakout-v1" not in gymnasium.registry:
    minatar.gym.register_envs()

pytestmark = pytest.mark.filterwarnings("ignore::spikeenv.SpikeWarning")


@pytest.mark.parametrize(
    "make",
    [
        lambda: GymEnvironment("MiniGrid-Dynamic-Obstacles-5x5-v0", PoissonEncoder(2)),
        lambda: GymEnvironment(
            minigrid.wrappers.ImgObsWrapper(gymnasium.make("MiniGrid-LavaGapS5-v0"))
        ),
        lambda: GymEnvironment("MinAtar/Breakout-v1", env_kwargs={"sticky_action_prob": 0.5}),
        lambda: BatchedEnvironment("MinAtar/Asterix-v1", 2, PoissonEncoder(2)),
    ],
    ids=["minigrid", "its wrapper", "minatar", "minatar batch"],
)
def test_they_go_on_with_the_same_game_in_a_new_env_and_a_used_one(make):
    env, used = make(), make()
    env.reset(seed=0), used.reset(seed=9)
    for _ in range(2):
        play(env, 43), play(used, 11)  # over several unseeded resets
        state, new = through_a_file(env.state_dict()), make()
        new.load_state_dict(state), used.load_state_dict(state)
        assert play(new, 40) == play(used, 40) == play(env, 40)


class Bandit(gymnasium.Env):
    """It always observes 0. `draw` gives its rewards."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, draw):
        self.draw = draw

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.draw(), False, False, {}


def test_randomness_out_of_sight_is_caught_though_the_observation_matches():
    hidden = np.random.default_rng(0).random
    env = GymEnvironment(Bandit(hidden))
    env.reset(seed=0)
    env.step(0)
    with pytest.raises(RuntimeError, match="depends on more than np_random"):
        GymEnvironment(Bandit(hidden)).load_state_dict(env.state_dict())


def test_a_map_drawn_when_the_env_is_made_must_be_the_same():
    env, other = (GymEnvironment("FrozenLake-v1", env_kwargs={"map_name": None}) for _ in range(2))
    env.reset(seed=0)
    state = through_a_file(env.state_dict())
    assert not np.array_equal(env.unwrapped.desc, other.unwrapped.desc)
    with pytest.raises(RuntimeError, match="has another 'desc'"):
        other.load_state_dict(state)
    expected = play(env, 20)
    env.load_state_dict(state)
    assert play(env, 20) == expected


def test_an_unknown_wrapper_on_atari_is_still_refused_at_saving():
    class Mine(gymnasium.Wrapper):
        pass

    env = GymEnvironment(Mine(gymnasium.make("ale_py:ALE/Pong-v5")))
    env.reset(seed=0)
    with pytest.raises(TypeError, match="Mine may keep state"):
        env.state_dict()


class Hiding(Bandit):
    """At each reset it draws an attribute that no observation shows."""

    def __init__(self, name, draw):
        self.name, self.draw = name, draw

    def reset(self, *, seed=None, options=None):
        setattr(self, self.name, self.draw())
        return super().reset(seed=seed)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("goal", [0.25, 0.5]),
        ("goal_id", [3, 4]),
        ("maze_size", [np.ones(2), np.zeros(2)]),
        ("is_left", [True, False]),
        ("jackpot", [2e9, 3e9]),
    ],
)
def test_whatever_is_hidden_must_be_the_same(name, values):
    env, other = (GymEnvironment(Hiding(name, lambda x=x: x)) for x in values)
    env.reset(seed=0)
    with pytest.raises(RuntimeError, match=f"has another '{name}'.*replayable = True"):
        other.load_state_dict(env.state_dict())


@pytest.mark.parametrize("where", ["class", "instance"])
def test_a_user_may_vouch_for_an_env_after_it_was_saved(where):
    class Timed(Bandit):
        def reset(self, *, seed=None, options=None):
            self.started_at = time.time()
            return super().reset(seed=seed)

        def step(self, action):
            return 0, self.np_random.random(), False, False, {}

    env, other = GymEnvironment(Timed(None)), GymEnvironment(Timed(None))
    env.reset(seed=0), env.reset(), env.step(0)
    state, expected = through_a_file(env.state_dict()), play(env, 3)
    with pytest.raises(RuntimeError, match="has another 'started_at'"):
        other.load_state_dict(state)
    if where == "class":
        Timed.replayable = True
        other = GymEnvironment(Timed(None))
    other.unwrapped.replayable = True
    other.load_state_dict(state)
    assert play(other, 3) == expected


@pytest.mark.parametrize("name", ["LunarLander-v3", "FrozenLake-v1", "MiniGrid-LavaGapS5-v0"])
def test_a_state_moves_between_envs_that_render_and_envs_that_do_not(name):
    env, plain = GymEnvironment(name, render_mode="rgb_array"), GymEnvironment(name)
    spikes, _ = env.reset(seed=0)
    env.render()
    assert plain.load_state_dict(env.state_dict())[0].equal(spikes)
    assert env.load_state_dict(plain.state_dict())[0].equal(spikes)


def test_odd_attributes_and_options_stop_neither_play_nor_a_load():
    def make():
        game, rooms = Bandit(lambda: 1.0), [{}, {}]
        rooms[0]["next"], rooms[1]["next"] = rooms[::-1]
        vars(game).update(rooms=rooms)
        vars(game).update(names=np.array(["a"], "T"), table=np.zeros(2, [("x", object)]))
        return GymEnvironment(game)

    env = make()
    env.reset(options={"goal": torch.ones(2, requires_grad=True) * 2})
    env.reset(seed=0)
    assert make().load_state_dict(env.state_dict())[1]["first"]


def test_an_endless_episode_is_not_noted_for_ever(monkeypatch):
    monkeypatch.setattr("spikeenv._wrappers.journal._LONGEST_UNVOUCHED", 3)
    env = GymEnvironment(Bandit(lambda: 1.0))
    env.reset(seed=0)
    play(env, 4)
    with pytest.raises(TypeError, match="over 3 steps long"):
        env.state_dict()
