"""Arrays as the source of a comparison: ready frames, or raw observations to be preprocessed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from spikeenv._compare.encoders.sample import Changes, signal_shape
from spikeenv._core.aliases import Array
from spikeenv._core.host import on_host
from spikeenv._core.spaces import FrameSpace, dtype_space
from spikeenv._envs.rollout import frames_of
from spikeenv._envs.single import GymEnvironment
from spikeenv._frames.stored import process
from spikeenv._spikes.layouts import as_numbers
from spikeenv.preprocess import Rescale

_FOR_STORED = ("preprocess", "history_length", "delta", "temporal")


class _Stored(gymnasium.Env[Any, Any]):
    """Declares a space for observations that have none. It is never played."""

    def __init__(self, observations: Array) -> None:
        self.action_space = Discrete(1)
        self.observation_space = dtype_space(observations[0])
        if observations.dtype not in (np.uint8, np.bool_):
            # A vector's elements may each have their own unit, and a picture's pixels do not.
            axis = 0 if observations.ndim == 2 else None
            low, high = observations.min(axis), observations.max(axis)
            is_unit = np.min(low) >= 0 and np.max(high) <= 1
            low, high = (0, 1) if is_unit else (low, high)
            self.observation_space = FrameSpace(
                low, high, observations.shape[1:], observations.dtype
            )


class Processed(NamedTuple):
    """An array's frames `(N, ...)`, and what a `Source` and a `Sample` say of them."""

    frames: Array
    changes: Changes | None = None
    hides_signal: bool = False


def frames_from(
    source: Any, options: Mapping[str, Any], episode_ids: Any, needs_unit: bool
) -> Processed:
    """The frames that an env with these `options` would make of an array.

    With no options, what is laid out as frames already is taken as it is, but for signed values
    where [0, 1] is needed.
    """
    if not isinstance(source, list | tuple) and not hasattr(source, "shape"):
        raise TypeError(
            f"compare needs an id, an env, a spikeenv.Recording or frames (N, ...), got {source!r}."
        )
    array = as_numbers("frames", source)
    if not array.ndim or not array.size:
        raise ValueError(f"frames must be (N, C, H, W) or (N, L), got shape {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError("frames hold NaN or infinity. Replace them, for instance by nan_to_num.")
    for name in options.keys() - _FOR_STORED:
        raise ValueError(f"{name} applies to an env that is played, and not to an array.")
    has_colours_last = array.ndim == 4 and array.shape[-1] in (1, 3) and array.shape[1] > 4
    if not (options or has_colours_last or array.ndim == 1):
        if not (needs_unit and array.min() < 0):
            return Processed(array)
        options = {"preprocess": Rescale()}
    array = array[:, None] if array.ndim == 1 else array
    episodes = np.zeros(len(array)) if episode_ids is None else np.asarray(on_host(episode_ids))
    if episodes.shape != (len(array),):
        raise ValueError(f"episode_ids must have shape ({len(array)},), got {episodes.shape}.")
    env, first = (
        GymEnvironment(_Stored(array), **options),
        np.r_[True, episodes[1:] != episodes[:-1]],
    )
    frames = env.process(array, first=first)
    if signal_shape(env) is None:
        return Processed(frames, hides_signal=frames_of(env).temporal is not None)
    signal = process(frames_of(env).observer, array, None, temporal=False)
    return Processed(frames, Changes(frames, signal, first))
