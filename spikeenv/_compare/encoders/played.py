"""An env as the source of a comparison, and what the probe is asked to read from its spikes."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium.spaces import Box

from spikeenv._compare.encoders.sample import (
    Changes,
    Sample,
    Source,
    named_columns,
    room_for,
    signal_shape,
)
from spikeenv._core.aliases import Array, Info
from spikeenv._envs.policies import Policy
from spikeenv._envs.rollout import SpikingEnv, frames_of, play
from spikeenv._spikes.layouts import as_numbers

Labeller: TypeAlias = Callable[[Any, Info], Any]

# Where each game's RAM holds the positions.
_ADDRESSES = {
    "breakout": {"ball_x": 99, "ball_y": 101, "paddle": 72},
    "pong": {"ball_x": 49, "ball_y": 54, "paddle": 51},
}
# The ball's x and y on the playfield. RAM goes on moving it after it has left the screen.
_IN_PLAY = {"breakout": (range(256), range(1, 185)), "pong": (range(50, 205), range(1, 256))}
# Long games are cut short to give the probe ten episodes, but not before play has got going.
_PROBE_EPISODES, _SHORTEST_EPISODE, _SHORTEST_STRETCH = 10, 50, 10


def played(env: SpikingEnv, policy: Policy | None, labels: Any, carry: bool) -> Source:
    """Each seed plays its own games."""
    if not (labels is None or labels is False or callable(labels)):
        raise TypeError(
            "With an env, labels must be a function of (env, info), None for the built-in "
            "labels or False for none. Arrays of labels go with stored frames."
        )
    by_episode = built_in_labeller(env) if labels is None else labels
    # Nobody asked for these labels, so no game is cut short for them: stretches stand in.
    by_stretch = _observed_vector(env) if labels is None and not by_episode else None
    observer, gain = frames_of(env).observer, env.codec.max_prob
    labeller, space, before = by_episode or by_stretch, observer.input_space, signal_shape(env)

    def sample(count: int, seed: int) -> Sample:
        frames, first, answers = room_for(count, space.shape), np.empty(count, bool), []
        signal = None if before is None else room_for(count, before)
        share = math.ceil(count / _PROBE_EPISODES)
        longest = max(share, _SHORTEST_EPISODE) if by_episode else None
        for place, info in enumerate(play(env, count, seed, policy, longest)):
            frames[place], first[place] = observer.inputs[0] * gain, info["first"]
            if signal is not None:
                signal[place] = info["gym_obs"]
            answers.append(_as_row(labeller(env, info)) if labeller else {})
        if any(answer.keys() != answers[0].keys() for answer in answers):
            raise ValueError("labels must give the same labels for every frame, NaN where unknown.")
        columns = {name: np.concatenate([row[name] for row in answers]) for name in answers[0]}
        groups = np.arange(count) // max(share, _SHORTEST_STRETCH) if by_stretch else first.cumsum()
        changes = None if signal is None else Changes(frames, signal, first)
        columns = {} if by_stretch and groups[-1] < 2 else columns
        return Sample(frames, first, groups, columns, changes, carry)

    hides_signal = frames_of(env).given_temporal is not None and before is None
    return Source(str(frames_of(env).config["env"]), space, gain, carry, hides_signal, sample)


def _as_row(answer: Any) -> dict[str, Array]:
    """One frame's labels, copied, as columns `(1,)`."""
    is_named = isinstance(answer, Mapping)
    return named_columns({k: [v] for k, v in answer.items()} if is_named else [answer], 1)


def built_in_labeller(env: SpikingEnv) -> Labeller | None:
    """The labeller of `env`'s game, if it has one."""
    game = getattr(env.unwrapped, "_game", None)
    if not hasattr(env.unwrapped, "ale") or game not in _ADDRESSES:
        return None
    addresses, (columns, rows) = _ADDRESSES[game], _IN_PLAY[game]

    def positions(env: Any, info: Info) -> dict[str, float]:
        ram = env.unwrapped.ale.getRAM().tolist()
        in_play = ram[addresses["ball_x"]] in columns and ram[addresses["ball_y"]] in rows
        return {name: float(ram[place]) if in_play else np.nan for name, place in addresses.items()}

    return positions


def _observed_vector(env: SpikingEnv) -> Labeller | None:
    """A labeller that gives the raw observation, if that is a vector."""
    observed = frames_of(env)
    space = observed.pipeline.context.space
    if observed.pipeline.source or not isinstance(space, Box) or len(space.shape) != 1:
        return None

    def observation(env: Any, info: Info) -> dict[str, Array]:
        values = as_numbers("The observation", observed.reading)
        return {"observation": np.where(np.isfinite(values), values, np.nan)}

    return observation
