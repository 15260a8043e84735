"""Checkpoints that f52a766 wrote go on as they did there. Their file is never remade."""

import gzip
import io
from pathlib import Path

import gymnasium
import minatar.gym
import minigrid  # noqa: F401
import pytest
import torch
from norse.torch import ConstantCurrentLIFEncoder

from spikeenv import BatchedEnvironment, GymEnvironment
from spikeenv.encoders import PoissonEncoder
from tests.envs.test_checkpoints import play

if "MinAtar/Breakout-v1" not in gymnasium.registry:
    minatar.gym.register_envs()

FILE = Path(__file__).with_name("checkpoints_f52a766.pt.gz")  # each state and its next steps
# The env, the autoreset mode of a batch, and whether the default input has changed since.
CASES = {
    "lander": ("LunarLanderContinuous-v3", None, True),
    "minigrid": ("MiniGrid-LavaGapS5-v0", "hold", True),
    "minatar": ("MinAtar/Breakout-v1", "same_step", False),
    "casino": ("ALE/Casino-v5", None, True),
    "casino second": (["ALE/Pong-v5", "ALE/Casino-v5"], "next_step", True),
    "norse": ("CartPole-v1", "hold", False),
}


def make(case, **options):
    env, mode, _ = CASES[case]
    encoder = ConstantCurrentLIFEncoder(32) if case == "norse" else PoissonEncoder(2, max_rate=500)
    if mode is None:
        return GymEnvironment(env, encoder, **options)
    options["env_kwargs"] = {"full_action_space": True} if isinstance(env, list) else None
    return BatchedEnvironment(env, 2, encoder, autoreset=mode, **options)


@pytest.mark.filterwarnings("ignore::spikeenv.SpikeWarning")
@pytest.mark.parametrize("case", CASES)
def test_it_goes_on_with_the_same_spikes_or_names_the_argument_under_which_it_does(case):
    saved = torch.load(io.BytesIO(gzip.decompress(FILE.read_bytes())), weights_only=True)
    (state, expected), options = saved[case], {}
    if CASES[case][2]:
        with pytest.raises(ValueError, match="preprocess='auto'"):
            make(case).load_state_dict(state)
        options = {"preprocess": "auto"}
    env = make(case, **options)
    env.load_state_dict(state)
    assert play(env, len(expected)) == expected
