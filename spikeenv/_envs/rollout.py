"""Plays one env, for the comparison and the pictures."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from spikeenv._core.aliases import Array, Env, Info
from spikeenv._core.seeding import seeded_globals
from spikeenv._envs.policies import Policy, chooser
from spikeenv._envs.single import GymEnvironment, SpikeObservation
from spikeenv._wrappers.base import find_wrapper
from spikeenv._wrappers.observe import ObserveFrames

SpikingEnv: TypeAlias = GymEnvironment | SpikeObservation

_TALLEST_SCREEN = 250


def require_spiking(user: str, env: object) -> SpikingEnv:
    """`env`, which `user` needs to be one env that gives spikes."""
    if not isinstance(env, SpikingEnv):
        raise TypeError(
            f"{user} needs one env that gives spikes, such as "
            f"spikeenv.GymEnvironment('ALE/Pong-v5', encoder), with no wrapper on it; got {env!r}."
        )
    return env


def frames_of(env: SpikingEnv) -> ObserveFrames:
    """What `env` wraps: all of it as far as its frames."""
    return find_wrapper(env, ObserveFrames)


def play(
    env: SpikingEnv,
    count: int,
    seed: int,
    policy: Policy | None = None,
    longest_episode: int | None = None,
) -> Iterator[Info]:
    """The info of `count` observations, over as many episodes as that takes.

    `policy` maps the env's observation to an action; None plays at random. If it has a parameter
    named `info`, it gets that too.
    """
    return (info for _, info in play_with_spikes(env, count, seed, policy, longest_episode))


def play_with_spikes(
    env: Env,
    count: int,
    seed: int,
    policy: Policy | None,
    longest_episode: int | None = None,
) -> Iterator[tuple[Any, Info]]:
    """As `play`, with each observation before its info, and for any env."""
    choose = None if policy is None else chooser(policy)
    spikes, info = env.reset(seed=seed)
    yield spikes, info
    over, length = False, 1
    with nullcontext() if policy is None else seeded_globals(seed):
        for _ in range(count - 1):
            if over or length == longest_episode:
                (spikes, info), over, length = env.reset(), False, 1
            else:
                action = env.action_space.sample() if choose is None else choose(spikes, info)
                spikes, _, terminated, truncated, info = env.step(action)
                over, length = terminated or truncated, length + 1
            yield spikes, info


def screen_of(env: SpikingEnv) -> Array | None:
    """What a player would see now, as uint8 `(3, H, W)`; None if the env draws nothing."""
    screen: Array
    if hasattr(env.unwrapped, "ale"):
        screen = env.unwrapped.ale.getScreenRGB()
    elif env.render_mode == "rgb_array":
        picture = Image.fromarray(env.render())
        picture.thumbnail((picture.width, _TALLEST_SCREEN), Image.Resampling.BOX)
        screen = np.array(picture)
    else:
        return None
    return screen.transpose(2, 0, 1)
