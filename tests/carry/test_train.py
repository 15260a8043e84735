"""`train` under carry, with encoders by part, and with windows that are too short."""

import functools
import shutil

import numpy as np
import pytest
import torch

import spikeenv
from spikeenv.encoders import BernoulliEncoder, LIFEncoder, PoissonEncoder, RegularEncoder
from spikeenv.temporal import FrameStack
from spikeenv.training import _frames, _ppo, _train, load, train
from spikeenv.training._settings import TRAINING_SEEDS
from tests.carry.test_everywhere import BY_PART, robot
from tests.training.test_train import QUICK, STORED, Match, play_one_game, set_defaults

pytestmark = pytest.mark.filterwarnings("ignore:.*hardly fires")
CASES = {
    "regular": ("CartPole-v1", {"encoder": RegularEncoder(1), "carry": True}),
    "lif": ("CartPole-v1", {"encoder": LIFEncoder(11, refractory=3), "carry": True}),
    "no memory": ("CartPole-v1", {"encoder": BernoulliEncoder(1), "carry": True}),
    "poisson": (
        "CartPole-v1",
        {"encoder": PoissonEncoder(3, refractory=4), "carry": True, "temporal": FrameStack(2)},
    ),
    "parts": (robot, BY_PART),
    "carried parts": (robot, {**BY_PART, "carry": True}),
    "fitted parts": (robot, {"temporal": {"joints": FrameStack(2)}}),
}


@pytest.fixture(autouse=True)
def short_fit(monkeypatch):
    monkeypatch.setattr(_frames, "fit_stages", functools.partial(spikeenv.fit_stages, steps=50))


@pytest.mark.parametrize(("env", "options"), CASES.values(), ids=CASES)
def test_the_network_trains_on_the_spikes_of_the_agents_env(env, options, tmp_path, monkeypatch):
    played, learned, actions, learn = [], [], [], _ppo.Learner.learn

    def spied(self, rollout, share_done):
        actions.extend(map(self._actor.head.actions, rollout.choices))
        return learn(self, rollout, share_done)

    def note(module, given):
        if type(module).__name__ == "BuiltInNetwork":
            (learned if torch.is_grad_enabled() else played).append(given[0].transpose(0, 1))

    set_defaults(monkeypatch, rollout_steps=12)
    monkeypatch.setattr(_ppo.Learner, "learn", spied)
    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        agent = train(env, steps=16 * 24, folder=tmp_path, **options, **QUICK)
    loaded = load(tmp_path, env)
    envs = spikeenv.BatchedEnvironment(env, 16, **loaded.env_options)
    given = torch.stack([envs.reset(seed=TRAINING_SEEDS)[0], *(envs.step(a)[0] for a in actions)])
    assert agent.games and given.any() and torch.stack(played[:24]).equal(given[:24])
    windows = {window.numpy().tobytes() for window in given.flatten(0, 1)}
    assert learned and all(w.numpy().tobytes() in windows for batch in learned for w in batch)
    assert np.array_equal(loaded.evaluate(games=2), agent.scores)


def test_an_env_with_a_tuned_input_gets_that():
    options = {"encoder": RegularEncoder(1), "carry": True}
    agent = train("LunarLander-v3", steps=0, **options, **QUICK | {"games": 1})
    envs = (spikeenv.GymEnvironment("LunarLander-v3", **o) for o in (agent.env_options, options))
    assert np.array_equal(*(env.reset(seed=0)[1]["gym_obs"] for env in envs))


def test_a_window_too_short_is_refused_before_a_file_is_written(tmp_path):
    with pytest.raises(ValueError, match="forgets its refractory period"):
        train(Match, LIFEncoder(3, refractory=5), steps=10**6, folder=tmp_path, **QUICK)
    assert not list(tmp_path.iterdir())


def test_a_stored_run_with_a_window_too_short_still_plays(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "run")
    saved, encoder = torch.load(folder / "checkpoint.pt"), LIFEncoder(5, refractory=5)
    own = {"encoder": _train.describe(encoder)}
    saved["parts"]["notes"]["arguments"] |= own | {"learned_fields": False}
    torch.save(saved, folder / "checkpoint.pt")
    agent = load(folder, games=1)
    env = spikeenv.GymEnvironment("CartPole-v1", **agent.env_options)
    spikes, info = env.reset(seed=0)
    assert spikes.equal(encoder.encode(info["delta_obs"][None], [0]))
    assert play_one_game(env, agent.policy) == agent.scores[0]
