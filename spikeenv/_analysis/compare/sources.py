"""Where the compared frames come from: an env that is played, a recording or an array."""

import copy
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Protocol

import gymnasium
import numpy as np

from spikeenv._analysis.compare.arrays import frames_from
from spikeenv._analysis.compare.labels import built_in_labeller, named_columns, stacked
from spikeenv._core.aliases import Array
from spikeenv._core.host import on_host
from spikeenv._core.spaces import value_range
from spikeenv._envs.policies import Policy
from spikeenv._envs.rollout import SpikingEnv, frames_of, play
from spikeenv._envs.shared import FRAME_OPTIONS
from spikeenv._envs.single import GymEnvironment
from spikeenv._recording.dataset import Recording
from spikeenv.encoders._arguments import did_you_mean, is_list
from spikeenv.encoders._limits import check_size

# Long games are cut short to give the probe ten episodes, but not before play has got going.
_PROBE_EPISODES, _SHORTEST_CUT = 10, 50


@dataclass(frozen=True)
class Sample:
    """The frames `(N, ...)` that all encoders get, with each one's episode and labels `(N,)`."""

    frames: Array
    episode_ids: Array
    labels: dict[str, Array]

    @property
    def labelled_episodes(self) -> int:
        """The number of episodes with a frame whose labels are all known."""
        known = ~np.isnan(list(self.labels.values())).any(0)
        return len(np.unique(self.episode_ids[known])) if self.labels else 0


class Source(Protocol):
    """The frames of one pipeline. `bounds` is the range that they lie in."""

    name: str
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
        self.name, self.shape = str(frames_of(env).config["env"]), env.frame_space.shape
        low, high = value_range(env.frame_space)
        self.bounds = low * env.codec.max_prob, high * env.codec.max_prob

    def sample(self, count: int, seed: int) -> Sample:
        frames, first, answers = _room_for(count, self.shape), np.empty(count, bool), []
        longest = max(math.ceil(count / _PROBE_EPISODES), _SHORTEST_CUT) if self._labeller else None
        for place, info in enumerate(play(self._env, count, seed, self._policy, longest)):
            frames[place], first[place] = info["delta_obs"], info["first"]
            if self._labeller:
                answers.append(copy.deepcopy(self._labeller(self._env, info)))
        frames *= self._env.codec.max_prob
        return Sample(frames, first.cumsum(), stacked(answers) if answers else {})


class Stored:
    """Each seed draws its own frames, if there are more than are asked for."""

    def __init__(self, store: Recording | Array, labels: Any, episode_ids: Any) -> None:
        self._episode_ids = None
        if isinstance(store, Recording):
            if episode_ids is not None:
                raise ValueError("A recording knows its episodes. Leave episode_ids out.")
            self._store: Recording | Array = store
            self._episode_ids = np.arange(len(store.episode_lengths)).repeat(store.episode_lengths)
            self.name, self._length = str(store.config["env"]), store.steps
            self.shape, self._gain = store.codec.frame_space.shape, store.codec.max_prob
            low, high = value_range(store.codec.frame_space)
            self.bounds = low * self._gain, high * self._gain
        else:
            self._store = frames = store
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
        episode_ids = np.zeros(count) if self._episode_ids is None else self._episode_ids[chosen]
        return Sample(frames, episode_ids, {k: v[chosen] for k, v in self._labels.items()})


def open_sources(
    stack: ExitStack,
    source: Any,
    pipelines: Any,
    options: Mapping[str, Any],
    policy: Policy | None,
    labels: Any,
    episode_ids: Any,
) -> dict[str, Source]:
    """Each pipeline's source, by name. `stack` closes the envs that are made here."""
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
            name: Stored(frames_from(source, variant, episode_ids), labels, episode_ids)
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
            known = [*FRAME_OPTIONS, "pipelines", "steps", "seeds", "labels", "progress"]
            mend = " Give it to the encoders." if key in ("time", "dt", "max_prob") else ""
            if key == "episodes":
                mend = " steps says how much to play, and episode_ids goes with an array."
            raise TypeError(f"compare has no argument {key!r}.{mend or did_you_mean(key, known)}")
        yield str(name), variant


def _room_for(count: int, shape: tuple[int, ...]) -> Array:
    check_size("The compared frames", {"frames (steps)": count, "values": math.prod(shape)}, 4)
    return np.empty((count, *shape), np.float32)
