"""Where the compared frames come from: an env that is played, a recording or an array."""

from collections.abc import Mapping
from contextlib import ExitStack, closing, nullcontext
from typing import Any

import gymnasium

from spikeenv._compare.arguments import pipeline_options
from spikeenv._compare.encoders.played import played
from spikeenv._compare.encoders.sample import Source
from spikeenv._compare.encoders.stored import from_array, from_recording
from spikeenv._core.arguments import did_you_mean, flag
from spikeenv._envs.policies import Policy
from spikeenv._envs.rollout import SpikingEnv
from spikeenv._envs.shared import FRAME_OPTIONS
from spikeenv._envs.single import GymEnvironment
from spikeenv._frames.options import FrameOptions
from spikeenv._recording.dataset import Recording
from spikeenv._wrappers.stack import plain_env, tuned_for

_HINTS = {
    **dict.fromkeys(("time", "dt", "max_prob"), " Give it to the encoders."),
    "encoders": " Only the pipelines of compare_agents can have their own.",
    "episodes": " steps says how much to play, and episode_ids goes with an array.",
}


def open_sources(
    stack: ExitStack,
    source: Any,
    pipelines: Any,
    options: Mapping[str, Any],
    policy: Policy | None,
    labels: Any,
    episode_ids: Any,
    needs_unit: bool,
) -> dict[str, Source]:
    """Each pipeline's source, by name. `stack` closes the envs that are made here.

    `needs_unit` says whether any encoder takes only frames in [0, 1].
    """
    variants = pipeline_options(pipelines, options)
    for key in {key for own in variants.values() for key in own} - FRAME_OPTIONS.keys():
        known = [*FRAME_OPTIONS, "pipelines", "steps", "seeds", "labels", "budget", "progress"]
        hint = _HINTS.get(key) or did_you_mean(key, known)
        raise TypeError(f"compare has no argument {key!r}.{hint}")
    has_carry = isinstance(source, SpikingEnv) and source._frame_options.carry
    carry = {name: flag("carry", own.pop("carry", has_carry)) for name, own in variants.items()}
    for name, own in variants.items():
        if carry[name] and "temporal" in own:
            own["temporal"] = FrameOptions(temporal=own["temporal"], carry=True).temporal
    asked = [name for own in variants.values() for name in own]
    if asked and isinstance(source, SpikingEnv | Recording):
        raise ValueError(
            f"{'pipelines' if pipelines else asked[0]} applies to an id, a plain env or an "
            "array, but these frames are preprocessed already. Give the id."
        )
    if policy is not None and not isinstance(source, SpikingEnv):
        raise ValueError(
            "A policy needs the spikes that it was made for. Give the env that it plays, as "
            "GymEnvironment(id, encoder), or leave policy out."
        )
    if not isinstance(source, str | gymnasium.Env | Recording):
        return {
            name: from_array(source, variant, carry[name], labels, episode_ids, needs_unit)
            for name, variant in variants.items()
        }
    if episode_ids is not None:
        raise ValueError("episode_ids goes with an array of frames. For more play, raise steps.")
    if isinstance(source, Recording):
        return {name: from_recording(source, labels, carry[name]) for name in variants}
    if isinstance(source, SpikingEnv):
        return {name: played(source, policy, labels, carry[name]) for name in variants}
    if isinstance(source, str) and source.endswith((".h5", ".hdf5")):
        raise ValueError(f"To compare on a file, give spikeenv.Recording({source!r}).")
    if len(variants) > 1 and not isinstance(source, str):
        raise ValueError("Each of several pipelines needs an env of its own. Give the id.")
    sources = {}
    for name, variant in variants.items():
        env = GymEnvironment(source, **_for_spikes(source, variant))
        sources[name] = played(
            stack.enter_context(env) if isinstance(source, str) else env, None, labels, carry[name]
        )
    return sources


def _for_spikes(source: Any, options: dict[str, Any]) -> dict[str, Any]:
    """`options` with "tuned" written out, since an env with no encoder would take it for "auto"."""
    parsed = FrameOptions(**options)
    plain = plain_env(source, parsed)
    with nullcontext() if plain is source else closing(plain):
        tuned = tuned_for(plain)
    return options if tuned == "auto" else options | {"preprocess": list(parsed.items(tuned))}
