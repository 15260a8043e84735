"""What stages say of values, and that `diagnose`, `split` and the plots' names follow it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

import spikeenv
from spikeenv import GymEnvironment
from spikeenv.encoders import RegularEncoder
from spikeenv.plot._clip import played
from spikeenv.preprocess import OneHot, Population, Rescale, Stage, ValueMap
from spikeenv.preprocess._learned_fields import LearnedFields
from spikeenv.temporal import FrameStack, StepForward, TemporalStage
from tests.fakes import Sampled, Scripted

pytestmark = pytest.mark.filterwarnings("ignore::spikeenv.SpikeWarning")


@dataclass(frozen=True)
class Thermometer(Stage):
    """Two units a value, which fill one after the other."""

    def apply(self, frame):
        return (2 * frame[:, None] - [0, 1]).clip(0, 1).ravel()

    def output_space(self, space):
        return Box(0, 1, (2 * space.shape[0],))

    def value_map(self, space):
        count = space.shape[0]
        sources, labels = np.arange(count).repeat(2), ["lower", "upper"] * count
        return ValueMap(sources=sources, labels=labels, low=0, high=1)


class Unknown(Thermometer):
    value_map = Stage.value_map


@dataclass(frozen=True)
class WithLast(TemporalStage):
    """Each value, followed by what it was."""

    def start(self, frame):
        return self.step(frame, frame)

    def step(self, frame, state):
        return np.c_[frame, state].ravel(), frame

    def output_space(self, space):
        return Box(0, 1, (2 * space.shape[0],))

    def value_map(self, space):
        count = space.shape[0]
        return ValueMap(sources=np.arange(count).repeat(2), labels=["now", "last"] * count)


def findings(values, **options):
    env = Scripted(Box(-np.inf, np.inf, values.shape[1:]), np.float32(values))
    found = spikeenv.diagnose(GymEnvironment(env, RegularEncoder(16), **options), steps=200)
    return [(finding.kind, *finding.inputs) for finding in found]


def names(**options):
    env = GymEnvironment(Sampled(Box(0, 1, (2,))), **options)
    return [str(meaning) for meaning in played(env, 1, 0).frames.neurons.meanings]


EVEN = np.random.default_rng(0).random((200, 3))


def test_diagnose_follows_a_users_stages_to_the_observed_value():
    values = EVEN * [1, 2, 0.01]
    expected = [("silent", "observation[2]"), ("clipped", "observation[1]")]
    assert findings(values, preprocess=Thermometer()) == expected
    assert findings(values, preprocess=Rescale(0, 1), temporal=WithLast()) == expected
    assert findings(values, preprocess=Unknown()) == [("silent", "observation[4]")]  # of its own


def test_names_follow_a_users_stages():
    each = [f"observation[{i}] {unit}" for i in (0, 1) for unit in ("lower", "upper")]
    assert names(preprocess=Thermometer()) == each
    assert names(preprocess=Unknown()) == [f"element {i}" for i in range(4)]
    assert names(temporal=WithLast())[:2] == ["observation[0] now", "observation[0] last"]
    stacked = names(preprocess=Thermometer(), temporal=FrameStack(2))
    assert stacked == [f"{age} {name}" for age in ("1 ago", "now") for name in each]


def test_split_follows_a_users_stage():
    space = Dict(a=Box(0, 1, (3,)), b=Box(0, 1, (2, 2)))
    env = GymEnvironment(Sampled(space), preprocess=["auto", Thermometer()], keep_raw=True)
    info = env.reset(seed=0)[1]
    parts = env.split(info["delta_obs"])
    assert (parts["a"].shape, parts["b"].shape) == ((6,), (2, 4))
    for key, values in info["raw_obs"].items():
        assert np.allclose(parts[key].ravel(), Thermometer().apply(values.ravel()))
    for options in {"preprocess": ["auto", Unknown()]}, {"temporal": WithLast()}:
        env = GymEnvironment(Sampled(space), **options)
        with pytest.raises(ValueError, match="no separate parts"):
            env.split(env.reset(seed=0)[0])


def test_split_follows_one_hot_units_of_unequal_numbers():
    space = Dict(a=Box(0, np.int8([1, 2]), dtype=np.int8), b=Box(0, 3, (2,), np.int8))
    env = GymEnvironment(Scripted(space, [{"a": [1, 0], "b": [3, 0]}]), preprocess=OneHot())
    parts = env.split(env.reset()[1]["delta_obs"])
    assert (parts["a"].tolist(), parts["b"].tolist()) == ([0, 1, 1, 0, 0], [0, 0, 0, 1, 1, 0, 0, 0])


def test_a_subclass_does_not_inherit_what_may_be_false_of_it():
    class Reversed(Population):
        def apply(self, frame):
            return super().apply(frame)[::-1]

    assert names(preprocess=Population(2))[0] == "observation[0] ≈ 0"
    assert names(preprocess=Reversed(2))[0] == "element 0"


@pytest.mark.parametrize(
    "wrong",
    [
        ValueMap(),
        ValueMap(sources=[0, 1]),
        ValueMap(sources=[0, 1, 2, 3]),
        ValueMap(sources=[0, 0, 1, 1], labels=["lower", "upper"]),
        [0, 0, 1, 1],
    ],
)
def test_a_map_that_does_not_fit_its_stage_is_refused(wrong):
    stage = type("Wrong", (Thermometer,), {"value_map": lambda self, space: wrong})()
    with pytest.raises((ValueError, TypeError), match="value_map"):
        names(preprocess=stage)


@pytest.mark.parametrize("option", ["preprocess", "temporal"])
def test_learned_fields_are_judged_together_and_named_by_their_centres(option):
    def through_fields(shape, mean):
        centres = tuple(np.linspace(-3, 3, 7))
        fields = LearnedFields(shape, (1,), (mean,), (0.5,), 5, (centres,), ((0.5,) * 7,))
        return {"preprocess": None, option: fields}

    assert findings(EVEN, **through_fields((3,), 0.5)) == []
    assert findings(EVEN, **through_fields((3,), 9)) == [("silent", "observation[1]")]
    expected = [f"observation[1] ≈ {centre:g}" for centre in np.linspace(-1, 2, 7)]
    assert names(**through_fields((2,), 0.5)) == [*expected, "observation[0]"]


def test_a_trained_agents_fields_are_no_fault():
    agent = spikeenv.training.load(Path(__file__).parents[1] / "training/cartpole_f52a766")
    env = GymEnvironment("CartPole-v1", **agent.env_options)
    assert "silent" not in [finding.kind for finding in spikeenv.diagnose(env, steps=200)]


def test_each_part_is_followed_through_its_own_temporal_stage():
    space = Dict(a=Box(0, 1, (1,)), b=Box(0, 1, (2,)), c=Box(0, 1, (1,)))
    observations = [{"a": x[:1], "b": x[1:] * [1, 0.01], "c": x[:1]} for x in EVEN]
    temporal = {"a": StepForward(5), "b": WithLast()}
    env = GymEnvironment(Scripted(space, observations), RegularEncoder(16), temporal=temporal)
    step, faint = spikeenv.diagnose(env, steps=200)
    assert (step.kind, step.inputs, faint.inputs) == (
        "silent",
        ("observation['a']",),
        ("observation['b'][1]",),
    )
    assert "StepForward(threshold=0.5" in step.mend and "StepForward" not in faint.mend
    shown = [str(meaning) for meaning in played(env, 1, 0).frames.neurons.meanings]
    assert shown == ["UP a", "DOWN a", "b[0] now", "b[0] last", "b[1] now", "b[1] last", "c"]
