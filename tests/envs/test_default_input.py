"""The default input is the same wherever an env is played, and an env's own where it differs."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.box2d import LunarLander
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import TransformObservation, vector

from spikeenv import BatchedEnvironment, GymEnvironment
from spikeenv.encoders import RegularEncoder
from tests.fakes import Sampled, Scripted

ENCODER = RegularEncoder(8)
HOSTS = {
    "single": lambda makers, **options: GymEnvironment(makers[-1](), ENCODER, **options),
    "serial": partial(BatchedEnvironment, encoder=ENCODER),
    "workers": partial(BatchedEnvironment, encoder=ENCODER, parallel=2),
    "sync": lambda makers, **options: BatchedEnvironment(
        SyncVectorEnv(makers), None, ENCODER, **options
    ),
    "async": lambda makers, **options: BatchedEnvironment(
        AsyncVectorEnv(makers), None, ENCODER, **options
    ),
}
lander = partial(gymnasium.make, "LunarLander-v3")


def first_frame(host, makers, **options):
    """That of the last env, with the seed 1."""
    with HOSTS[host](makers, **options) as env:
        if host == "single":
            return env.reset(seed=1)[1]["gym_obs"]
        return env.reset(seed=2 - len(makers))[1]["gym_obs"][-1]


def by_declared_space(env):
    space = env.observation_space
    return (env.reset(seed=1)[0] - space.low) / (space.high - space.low)


class Degrees(CartPoleEnv):
    def __init__(self):
        super().__init__()
        high = np.float32([4.8, 5, 24, 300])
        self.observation_space = spaces.Box(-high, high)

    def reset(self, **kwargs):
        observation, info = super().reset(**kwargs)
        return observation * np.float32([1, 1, 57.3, 57.3]), info


class Positions(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-0.5, 0.5, (2,))

    def reset(self, **kwargs):
        observation, info = super().reset(**kwargs)
        return observation[::2], info


class OwnLander(LunarLander):
    pass


def halved_lander():
    return TransformObservation(lander(), lambda x: x / 2, None)


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("make", [Degrees, Positions, OwnLander, halved_lander])
def test_a_subclass_or_a_wrapper_is_scaled_by_its_declared_space(make, host):
    assert first_frame(host, [make] * 2) == pytest.approx(by_declared_space(make()), abs=1e-6)


@pytest.mark.parametrize("host", list(HOSTS)[1:])
@pytest.mark.parametrize("name", ["LunarLander-v3", "Hopper-v5"])
def test_every_batch_gives_the_tuned_input(name, host):
    makers = [partial(gymnasium.make, name)] * 2
    declared = GymEnvironment(name, preprocess="auto").reset(seed=1)[1]["gym_obs"]
    expected = first_frame("single", makers)
    assert np.array_equal(first_frame(host, makers), expected)
    assert not np.array_equal(expected, declared)


@pytest.mark.parametrize("host", ["sync", "async"])
def test_no_env_is_scaled_by_the_ranges_of_another(host):
    expected = by_declared_space(halved_lander())
    assert first_frame(host, [lander, halved_lander]) == pytest.approx(expected, abs=1e-6)


def test_envs_whose_tuned_inputs_differ_in_shape_are_told_the_fix():
    with pytest.raises(ValueError, match=r"environment 1 has the frames.*preprocess='auto'"):
        first_frame("serial", [lander, halved_lander])
    assert first_frame("serial", [lander, halved_lander], preprocess="auto").shape == (8,)


def test_a_vector_wrapper_that_changes_observations_is_scaled_by_its_declared_space():
    halved = vector.TransformObservation(SyncVectorEnv([lander]), lambda x: x / 2)
    frames = BatchedEnvironment(halved, encoder=ENCODER).reset(seed=1)[1]["gym_obs"]
    assert frames[0] == pytest.approx(by_declared_space(halved_lander()), abs=1e-6)


@pytest.mark.parametrize("wrap", [lambda env: env, vector.FlattenObservation])
@pytest.mark.parametrize(
    "space_of",
    [
        lambda n: spaces.Box(0, n, (1,)),
        lambda n: spaces.Dict(x=spaces.Box(-n, 0, (1,))),
        lambda n: spaces.Discrete(3, start=n),
    ],
    ids=["box", "dict", "discrete"],
)
def test_a_ready_env_whose_bounds_differ_is_refused(space_of, wrap):
    def ready(*bounds):
        makers = [partial(Sampled, space_of(n)) for n in bounds]
        return wrap(SyncVectorEnv(makers, observation_mode="different"))

    with pytest.raises(ValueError, match=r"different bounds.*env_fns"):
        BatchedEnvironment(ready(2, 10))
    assert BatchedEnvironment(ready(2, 2)).num_envs == 2


def test_its_functions_give_each_env_its_own_bounds():
    makers = [partial(Scripted, spaces.Box(0, n, (1,)), [np.float32([n / 2])]) for n in (2, 10)]
    ready = SyncVectorEnv(makers, observation_mode="different")
    assert BatchedEnvironment(ready.unwrapped.env_fns).reset()[0].flatten().tolist() == [0.5, 0.5]
