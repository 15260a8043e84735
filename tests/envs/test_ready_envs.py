"""Ready vector envs whose endings and info are not what Gymnasium's plain ones give."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit, vector

from spikeenv import BatchedEnvironment
from spikeenv.encoders import BernoulliEncoder
from tests.fakes import Sampled

MODES = [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP]


@pytest.mark.parametrize("rule", ["life_loss_info", "episodic_life"])
@pytest.mark.parametrize("mode", MODES)
def test_ales_env_begins_an_episode_only_where_its_game_restarts(mode, rule):
    options = {"autoreset_mode": mode, "num_threads": 1, rule: True}
    plain = gymnasium.make_vec("ALE/Breakout-v5", 2, **options)
    steps = []

    class Noting(vector.TransformReward):
        def step(self, actions):
            steps.append(super().step(actions))
            return steps[-1]

    # With 1 added, a reward that is lost shows.
    with BatchedEnvironment(Noting(plain, lambda r: r + 1), clip_rewards=False) as env:
        frame = env.reset(seed=0)[1]["episode_frame_number"]
        endings = restarts = 0
        for _ in range(125):
            _, rewards, terminated, _, info = env.step([1, 1])
            _, own_rewards, own_terminated, _, own = steps[-1]
            restarted, frame = own["episode_frame_number"] < frame, info["episode_frame_number"]
            only_reset = restarted & (mode is AutoresetMode.NEXT_STEP)
            assert np.array_equal(info["first"], restarted)
            assert np.array_equal(rewards, np.where(only_reset, 0, own_rewards))
            assert np.array_equal(terminated, own_terminated)
            if mode is AutoresetMode.SAME_STEP:
                assert np.array_equal(info.get("_final_obs", [False] * 2), restarted)
                # ALE tells only of the game that has begun.
                assert not info.get("final_info", {}).keys() & own.keys()
            endings, restarts = endings + own_terminated.sum(), restarts + restarted.sum()
    assert endings >= 9
    assert restarts == 2 if rule == "life_loss_info" else restarts >= endings - 2


@pytest.mark.parametrize("mode", [*MODES, AutoresetMode.DISABLED])
@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 1, (2,)),
        spaces.Discrete(3),
        spaces.Dict(a=spaces.Box(0, 1, (2,)), b=spaces.Tuple([spaces.Discrete(3)] * 2)),
        spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,))]),
    ],
    ids=["box", "discrete", "dict", "tuple"],
)
def test_info_as_a_list_changes_nothing(space, mode):
    class Reporting(Sampled):
        def step(self, action):
            return *super().step(action)[:4], {"played": int(action), "deep": {"x": 0.5}}

    def limited(steps):
        return TimeLimit(Reporting(space), steps)

    make = partial(SyncVectorEnv, [partial(limited, 2), partial(limited, 3)], autoreset_mode=mode)
    listed, usual = (
        BatchedEnvironment(env, encoder=BernoulliEncoder(4))
        for env in (vector.DictInfoToList(make()), make())
    )
    assert listed.reset(seed=0)[0].equal(usual.reset(seed=0)[0])
    for _ in range(7):
        (*got, info), (*expected, usual_info) = listed.step([0, 1]), usual.step([0, 1])
        assert all(map(torch.equal, got, expected))
        for ours, theirs in zip(*(i.pop("final_obs", ()) for i in (info, usual_info)), strict=True):
            assert ours is theirs or ours.equal(theirs)
        assert info.pop("first").equal(usual_info.pop("first"))
        np.testing.assert_equal(info, usual_info)
        if mode is AutoresetMode.DISABLED:
            mask = {"reset_mask": got[3]}
            assert listed.reset(options=mask)[0].equal(usual.reset(options=mask)[0])
