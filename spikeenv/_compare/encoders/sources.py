"""Where the compared frames come from: an env that is played, a recording or an array."""

import copy
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any, Protocol

import gymnasium
import numpy as np

from spikeenv._compare.encoders.arrays import Processed, frames_from
from spikeenv._compare.encoders.labels import (
    built_in_labeller,
    named_columns,
    observed_vector,
    stacked,
)
from spikeenv._compare.encoders.sample import Changes, Sample, signal_shape
from spikeenv._core.aliases import Array
from spikeenv._core.arguments import did_you_mean, is_list
from spikeenv._core.host import on_host
from spikeenv._core.limits import check_size
from spikeenv._core.spaces import value_range
from spikeenv._envs.policies import Policy
from spikeenv._envs.rollout import SpikingEnv, frames_of, play
from spikeenv._envs.shared import FRAME_OPTIONS
from spikeenv._envs.single import GymEnvironment
from spikeenv._recording.dataset import Recording

# Long games are cut short to give the probe ten episodes, but not before play has got going.
_PROBE_EPISODES, _SHORTEST_CUT, _SHORTEST_STRETCH = 10, 50, 10


class Source(Protocol):
    """The frames of one pipeline.

    Attributes:
        bounds: The range that they lie in.
        hides_signal: Whether they come from a temporal stage whose input cannot be set beside them.
    """

    name: str
    hides_signal: bool
    shape: tuple[int, ...]
    bounds: tuple[float, float]

    def sample(self, count: int, seed: int) -> Sample: ...


class Played:
    """Each seed plays its own games."""

    def __init__(self, env: SpikingEnv, policy: Policy | None, labels: Any) -> None:
        if not (labels is None or labels is False or callable(labels)):
            raise TypeError(
                "With an env, labels must be a function of (env, info), None for the built-in "
                "labels or False for none. Arrays of labels go with stored frames."
            )
        self._env, self._policy = env, policy
        self._labeller = built_in_labeller(env) if labels is None else labels
        self._observed = None if self._labeller or labels is False else observed_vector(env)
        self._signal_shape = signal_shape(env)
        self.hides_signal = frames_of(env).temporal is not None and self._signal_shape is None
        self.name, self.shape = str(frames_of(env).config["env"]), env.frame_space.shape
        low, high = value_range(env.frame_space)
        self.bounds = low * env.codec.max_prob, high * env.codec.max_prob

    def sample(self, count: int, seed: int) -> Sample:
        frames, first, answers = _room_for(count, self.shape), np.empty(count, bool), []
        longest = max(math.ceil(count / _PROBE_EPISODES), _SHORTEST_CUT) if self._labeller else None
        labeller = self._labeller or self._observed
        signal = None if self._signal_shape is None else _room_for(count, self._signal_shape)
        for place, info in enumerate(play(self._env, count, seed, self._policy, longest)):
            frames[place], first[place] = info["delta_obs"], info["first"]
            if signal is not None:
                signal[place] = info["gym_obs"]
            if labeller:
                answers.append(copy.deepcopy(labeller(self._env, info)))
        frames *= self._env.codec.max_prob
        changes = None if signal is None else Changes(frames, signal, first)
        if not self._observed:
            return Sample(
                frames, first, first.cumsum(), stacked(answers) if answers else {}, changes
            )
        # Nobody asked for these labels, so no game is cut short for them: stretches stand in.
        stretches = np.arange(count) // max(math.ceil(count / _PROBE_EPISODES), _SHORTEST_STRETCH)
        labels = named_columns({"observation": np.array(answers)}, count)
        return Sample(frames, first, stretches, labels if stretches[-1] >= 2 else {}, changes)


class Stored:
    """Each seed draws its own frames, if there are more than are asked for."""

    def __init__(self, store: Recording | Processed, labels: Any, episode_ids: Any) -> None:
        self._episode_ids = self._changes = None
        if isinstance(store, Recording):
            if episode_ids is not None:
                raise ValueError("A recording knows its episodes. Leave episode_ids out.")
            self._store: Recording | Array = store
            self._episode_ids = np.arange(len(store.episode_lengths)).repeat(store.episode_lengths)
            self.name, self._length = str(store.config["env"]), store.steps
            self.shape, self._gain = store.codec.frame_space.shape, store.codec.max_prob
            low, high = value_range(store.codec.frame_space)
            self.bounds = low * self._gain, high * self._gain
            self.hides_signal = store.config.get("temporal") is not None
        else:
            frames, self._changes, self.hides_signal = store
            self._store = frames
            self.name, self._length, self.shape = "stored frames", len(frames), frames.shape[1:]
            self.bounds, self._gain = (min(float(frames.min()), 0), max(float(frames.max()), 1)), 1
            if episode_ids is not None:
                self._episode_ids = np.asarray(on_host(episode_ids))
        if not self._length:
            raise ValueError("The recording has no steps to compare on.")
        if callable(labels):
            raise TypeError("With stored frames, labels must be an array with a row a frame.")
        unlabelled = labels is None or labels is False
        self._labels = {} if unlabelled else named_columns(labels, self._length)
        if self._labels and (
            self._episode_ids is None or self._episode_ids.shape != (self._length,)
        ):
            raise ValueError(
                "The probe is split by episode, so with labels give episode_ids too: the number of "
                f"each frame's episode, shape ({self._length},)."
            )

    def sample(self, count: int, seed: int) -> Sample:
        count = min(count, self._length)
        chosen = np.sort(np.random.default_rng(seed).choice(self._length, count, replace=False))
        frames, store = _room_for(count, self.shape), self._store
        for place, at in enumerate(chosen):
            frames[place] = (
                store.read(at, at + 1)["frames"][0] if isinstance(store, Recording) else store[at]
            )
        frames *= self._gain
        ids = np.zeros(self._length) if self._episode_ids is None else self._episode_ids
        first = (chosen == 0) | (ids[chosen] != ids[chosen - 1])
        labels = {name: values[chosen] for name, values in self._labels.items()}
        changes = self._changes and self._changes.part(count, seed)
        return Sample(frames, first, ids[chosen], labels, changes)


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
    variants = dict(_variants(pipelines, options))
    if isinstance(source, gymnasium.vector.VectorEnv):
        raise TypeError("compare plays one env, not a batch. Give its id or a GymEnvironment.")
    is_env = isinstance(source, str | gymnasium.Env)
    if (pipelines is not None or options) and isinstance(source, SpikingEnv | Recording):
        raise ValueError(
            f"{next(iter(options), 'pipelines')} applies to an id, a plain env or an array, but "
            "these frames are preprocessed already. Give the id."
        )
    if not is_env:
        if policy is not None:
            raise ValueError("Stored frames have been played already. Leave policy out.")
        if isinstance(source, Recording):
            return {"": Stored(source, labels, episode_ids)}
        return {
            name: Stored(frames_from(source, variant, episode_ids, needs_unit), labels, episode_ids)
            for name, variant in variants.items()
        }
    if episode_ids is not None:
        raise ValueError("episode_ids goes with an array of frames. For more play, raise steps.")
    if isinstance(source, SpikingEnv):
        return {"": Played(source, policy, labels)}
    if policy is not None:
        raise ValueError(
            "A policy needs the spikes that it was made for. Give the env that it plays, as "
            "GymEnvironment(id, encoder), in place of the id."
        )
    if isinstance(source, str) and source.endswith((".h5", ".hdf5")):
        raise ValueError(f"To compare on a file, give spikeenv.Recording({source!r}).")
    if len(variants) > 1 and not isinstance(source, str):
        raise ValueError("Each of several pipelines needs an env of its own. Give the id.")
    sources: dict[str, Source] = {}
    for name, variant in variants.items():
        env = GymEnvironment(source, **variant)
        sources[name] = Played(
            stack.enter_context(env) if isinstance(source, str) else env, policy, labels
        )
    return sources


def _variants(pipelines: Any, shared: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each pipeline's name and env options."""
    if is_list(pipelines) and all(isinstance(p, str) for p in pipelines):
        pipelines = {preset: preset for preset in pipelines}
    if pipelines is not None and not (isinstance(pipelines, Mapping) and pipelines):
        raise TypeError(
            "pipelines must be a list of presets, or a dict from names to what preprocess takes or "
            f"to env options, as in {{'moving': {{'history_length': 1}}}}; got {pipelines!r}."
        )
    own_options = {
        name: choice if isinstance(choice, Mapping) else {"preprocess": choice}
        for name, choice in (pipelines or {"": {}}).items()
    }
    for key in shared:
        if all(key in own for own in own_options.values()):
            raise ValueError(
                f"Every pipeline has its own {key}, so {key}={shared[key]!r} would go unused. "
                "Leave it out, or make it one of the pipelines."
            )
    for name, own in own_options.items():
        variant = {**shared, **own}
        for key in variant.keys() - FRAME_OPTIONS.keys():
            known = [*FRAME_OPTIONS, "pipelines", "steps", "seeds", "labels", "budget", "progress"]
            mend = " Give it to the encoders." if key in ("time", "dt", "max_prob") else ""
            if key == "episodes":
                mend = " steps says how much to play, and episode_ids goes with an array."
            raise TypeError(f"compare has no argument {key!r}.{mend or did_you_mean(key, known)}")
        yield str(name), variant


def _room_for(count: int, shape: tuple[int, ...]) -> Array:
    check_size("The compared frames", {"frames (steps)": count, "values": math.prod(shape)}, 4)
    return np.empty((count, *shape), np.float32)
