"""The default input is the same wherever an env is played, and an env's own where it differs."""

from functools import partial

import gymnasium
import minatar.gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.box2d import LunarLander
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import TransformObservation, vector

from spikeenv import BatchedEnvironment, GymEnvironment, SpikeWarning, fit_stages
from spikeenv.encoders import BernoulliEncoder, RegularEncoder, RepeatEncoder
from spikeenv.temporal import DeltaHistory, FrameStack, SigmaDelta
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


def play(env, steps=100):
    env.reset(seed=0)
    for _ in range(steps):
        env.step(env.action_space.sample())


def test_minatars_cube_of_ten_planes_is_read_channels_last():
    env = GymEnvironment(minatar.gym.BaseEnv("seaquest"), ENCODER, keep_raw=True)
    info = env.reset(seed=0)[1]
    assert np.array_equal(info["gym_obs"], info["raw_obs"].transpose(2, 0, 1))


def test_an_env_that_stays_low_is_at_fault_only_if_it_stands_apart():
    def batch(peaks):
        values = (np.float32([[0], [peak]]) for peak in peaks)
        return HOSTS["serial"]([partial(Scripted, spaces.Box(0, 1, (1,)), own) for own in values])

    with pytest.warns(SpikeWarning, match="sub-environment 3 changes"):
        play(batch([0.9, 0.5, 0.15, 0.1]))
    with pytest.raises(ValueError, match="sub-environment 3 changes"):
        play(batch([0.9, 0.5, 0.7, 0.1]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("space", "values"),
    [
        (spaces.Box(0, 255, (16, 16, 3), np.uint8), np.linspace(0, 1, 1536).reshape(2, 16, 16, 3)),
        (spaces.Box(0, 1, (1,)), np.linspace(0, 255, 40)[:, None]),
        (spaces.Box(0, 3, (1,), int), np.arange(9)[:, None]),
    ],
    ids=["fractions", "beyond", "symbols"],
)
def test_fitted_stages_settle_a_contradicted_space(space, values):
    make = partial(Scripted, space, values)
    with pytest.raises(ValueError, match=r"is declared.*fit_stages"):
        play(GymEnvironment(make(), ENCODER))
    play(GymEnvironment(make(), ENCODER, preprocess=fit_stages(make, steps=100)))


@pytest.mark.filterwarnings("ignore::spikeenv.SpikeWarning")
@pytest.mark.parametrize("options", [{}, {"carry": True}, {"temporal": SigmaDelta(8)}])
def test_a_refused_observation_does_not_fail_the_next_reset(options):
    values = np.float32([[0.5], [np.nan]])
    env = GymEnvironment(Scripted(spaces.Box(0, 1, (1,)), values), ENCODER, **options)
    first = env.reset()[0]
    with pytest.raises(ValueError, match=r"(?i)nan"):
        env.step(0)
    assert env.reset()[0].equal(first)


def shapes_of(env):
    return {key: part.shape[2:] for key, part in env.split(env.reset(seed=0)[0]).items()}


def test_temporal_stages_by_part_leave_out_no_more_than_auto_does():
    space = spaces.Dict(
        at=spaces.Box(0, 1, (3,)), name=spaces.Text(4), route=spaces.Sequence(spaces.Discrete(2))
    )
    env = GymEnvironment(Sampled(space), ENCODER, temporal={"at": FrameStack(2)})
    assert shapes_of(env) == {"at": (6,), "name": (4,)}
    with pytest.warns(SpikeWarning, match="'route'.* left out"):
        play(env)


ROBOT = spaces.Dict(joints=spaces.Box(-1, 1, (3,)), mode=spaces.Discrete(4))


@pytest.mark.parametrize(
    "options",
    [
        {"encoder": ENCODER, "temporal": {"mode": DeltaHistory(1)}},
        {"encoder": ENCODER, "temporal": {"joints": SigmaDelta(8)}},
        {"encoder": {"joints": ENCODER, "mode": RepeatEncoder(8)}},
    ],
)
def test_a_parts_function_is_checked_for_that_parts_own_stage_and_encoder(options):
    fine, beyond = (
        GymEnvironment(Sampled(ROBOT), preprocess={"joints": function, "mode": "auto"}, **options)
        for function in (abs, lambda x: x + 5)
    )
    assert shapes_of(fine) == {"joints": (3,), "mode": (4,)}
    with pytest.raises(ValueError, match=r"where \[0, 1\] is needed"):
        beyond.reset()


def test_one_time_step_is_enough_for_a_part_that_is_binary():
    env = GymEnvironment(Sampled(ROBOT), {"joints": BernoulliEncoder(1), "mode": RegularEncoder(1)})
    assert env.split(env.reset(seed=0)[0])["mode"].sum() == 1
    with pytest.raises(ValueError, match=r"'joints'.*carry=True"):
        GymEnvironment(Sampled(ROBOT), {"joints": RegularEncoder(1), "mode": RegularEncoder(1)})


class Highest:
    highest = 0

    def __call__(self, frame):
        self.highest = np.maximum(self.highest, frame)
        return self.highest


def constants(*values):
    return [partial(Scripted, spaces.Box(0, 1, (1,)), [np.float32([value])]) for value in values]


def test_each_env_has_its_own_copy_of_an_object_among_the_temporal_stages():
    frames = HOSTS["serial"](constants(1, 0.875), temporal=[Highest()]).reset()[1]["delta_obs"]
    assert frames.tolist() == [[1], [0.875]]


def test_a_function_among_the_temporal_stages_names_the_env_that_it_fails_on():
    with pytest.raises(ValueError, match="Raised by sub-environment 1"):
        HOSTS["serial"](constants(0.25, 0.75, 0.5), temporal=[lambda x: 2 * x]).reset()


def test_encoders_by_part_write_on_the_device():
    encoders = {"joints": BernoulliEncoder(8), "mode": ENCODER}
    spikes, _ = GymEnvironment(Sampled(ROBOT), encoders, device="meta", time_first=True).reset()
    assert spikes.is_meta and spikes.shape == (8, 1, 7)


def test_the_fix_for_a_parts_axes_names_the_part():
    space = spaces.Dict(board=spaces.Box(0, 1, (8, 8, 20)))
    with pytest.raises(ValueError, match=r"preprocess=\{'board': \[spikeenv.preprocess.Axes\('HWC"):
        GymEnvironment(Sampled(space), ENCODER, temporal={"board": FrameStack(2)})
