"""A recording or an array as the source of a comparison."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from spikeenv._compare.encoders.sample import (
    Changes,
    Sample,
    Source,
    named_columns,
    room_for,
    signal_shape,
)
from spikeenv._core.aliases import Array
from spikeenv._core.host import on_host
from spikeenv._core.spaces import BINARY, FrameSpace, dtype_space
from spikeenv._envs.rollout import frames_of
from spikeenv._envs.single import GymEnvironment
from spikeenv._recording.dataset import Recording
from spikeenv._spikes.layouts import as_numbers
from spikeenv.preprocess import Rescale

_FOR_STORED = ("preprocess", "history_length", "delta", "temporal")


def from_recording(recording: Recording, labels: Any, carry: bool) -> Source:
    """Only the frames that are drawn are read."""
    if not recording.steps:
        raise ValueError("The recording has no steps to compare on.")
    if recording.codec._carried:
        raise ValueError(
            "This recording was made under carry=True, so it holds only spikes, and not what other "
            "encoders would be given. Compare on the env, or on a recording made without carry."
        )
    space, gain, config = recording.codec.frame_space, recording.codec.max_prob, recording.config
    ids = np.arange(len(recording.episode_lengths)).repeat(recording.episode_lengths)
    sample = _sampler(lambda at: gain * recording.read(at, at + 1)["frames"][0], ids, labels, carry)
    hides_signal = config.get("temporal") is not None
    return Source(str(config["env"]), space, gain, carry, hides_signal, sample)


def from_array(
    source: Any,
    options: Mapping[str, Any],
    carry: bool,
    labels: Any,
    episode_ids: Any,
    needs_unit: bool,
) -> Source:
    """The frames that an env with these `options` would make of an array.

    With no options, what is laid out as frames already is taken as it is, but for signed values
    where [0, 1] is needed.
    """
    if not isinstance(source, list | tuple) and not hasattr(source, "shape"):
        raise TypeError(
            f"compare needs an id, an env that is no batch, a Recording or frames; got {source!r}."
        )
    frames = array = as_numbers("frames", source)
    if not array.ndim or not array.size:
        raise ValueError(f"frames must be (N, C, H, W) or (N, L), got shape {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError("frames hold NaN or infinity. Replace them, for instance by nan_to_num.")
    for name in options.keys() - _FOR_STORED:
        raise ValueError(f"{name} applies to an env that is played, and not to an array.")
    ids = np.zeros(len(array)) if episode_ids is None else np.asarray(on_host(episode_ids))
    if ids.shape != (len(array),):
        raise ValueError(f"episode_ids must have shape ({len(array)},), got {ids.shape}.")
    has_colours_last = array.ndim == 4 and array.shape[-1] in (1, 3) and array.shape[1] > 4
    is_raw = bool(options) or has_colours_last or array.ndim == 1
    changes, has_temporal = None, False
    if is_raw or (needs_unit and array.min() < 0):
        options = options if is_raw else {"preprocess": Rescale()}
        array = array[:, None] if array.ndim == 1 else array
        env, first = GymEnvironment(_Stored(array), **options), np.r_[True, ids[1:] != ids[:-1]]
        frames = env.process(array, first=first)
        has_temporal = frames_of(env).given_temporal is not None
        if signal_shape(env) is not None:
            plain = GymEnvironment(_Stored(array), preprocess=options.get("preprocess", "auto"))
            changes = Changes(frames, plain.process(array), first)
    sample = _sampler(frames.__getitem__, ids, labels, carry, changes)
    if episode_ids is None and labels is not None and labels is not False:
        raise ValueError(
            "The probe is split by episode, so with labels give episode_ids too: the number of "
            f"each frame's episode, shape ({len(array)},)."
        )
    bounds = min(float(frames.min()), 0), max(float(frames.max()), 1)
    levels = BINARY if ((frames == 0) | (frames == 1)).all() else None
    space = FrameSpace(*bounds, frames.shape[1:], levels=levels)
    return Source("stored frames", space, 1, carry, has_temporal and not changes, sample)


def _sampler(
    frame_at: Callable[[int], Array],
    ids: Array,
    labels: Any,
    carry: bool,
    changes: Changes | None = None,
) -> Callable[[int, int], Sample]:
    """Each seed draws its own frames, if there are more than are asked for: in a row to carry."""
    if callable(labels):
        raise TypeError("With stored frames, labels must be an array with a row a frame.")
    columns = {} if labels is None or labels is False else named_columns(labels, len(ids))

    def sample(count: int, seed: int) -> Sample:
        count, random = min(count, len(ids)), np.random.default_rng(seed)
        if carry:
            chosen = random.integers(len(ids) - count + 1) + np.arange(count)
        else:
            chosen = np.sort(random.choice(len(ids), count, replace=False))
        frames = room_for(count, frame_at(0).shape)
        for place, at in enumerate(chosen):
            frames[place] = frame_at(at)
        first = (chosen == 0) | (ids[chosen] != ids[chosen - 1])
        drawn = {name: values[chosen] for name, values in columns.items()}
        return Sample(
            frames, first, ids[chosen], drawn, changes and changes.part(count, seed), carry
        )

    return sample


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
