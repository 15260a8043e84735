"""What `train` makes of an env and its options: envs to play in, and the network's input."""

import copy
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.wrappers import NormalizeObservation

from spikeenv._core.aliases import Array, Env, Info
from spikeenv._core.arguments import did_you_mean, flag
from spikeenv._core.config_lists import from_omegaconf
from spikeenv._core.seeding import seeded_globals
from spikeenv._core.spaces import is_binary
from spikeenv._core.warning import warn
from spikeenv._envs.batch.environment import BatchedEnvironment
from spikeenv._envs.policies import Policy
from spikeenv._envs.rollout import frames_of, play
from spikeenv._envs.shared import FRAME_OPTIONS
from spikeenv._envs.single import GymEnvironment
from spikeenv._frames.options import FrameOptions
from spikeenv._frames.rules import EpisodeRules
from spikeenv._spikes.codec import SpikeCodec
from spikeenv._spikes.windows import refuse_short_window
from spikeenv._wrappers.base import wrappers_of
from spikeenv._wrappers.ids import make_env
from spikeenv._wrappers.scoring import with_true_rewards
from spikeenv._wrappers.stack import tuned_for
from spikeenv.encoders import RegularEncoder
from spikeenv.nn._spikes import slope_of
from spikeenv.training._frames import (
    atari_input,
    default_preprocess,
    is_plain_atari,
    through_fields,
    tuned_input,
)
from spikeenv.training._input_spikes import CarriedSpikes, InputSpikes
from spikeenv.training._network import Actor, Inputs, input_shape
from spikeenv.training._settings import TRAINING_SEEDS, Settings, settings_for
from spikeenv.training._stored import StoredRun, require_same

ENV_OPTIONS = tuple(k for k in FRAME_OPTIONS if k not in ("keep_raw", "on_frame", "render_mode"))
BATCH_OPTIONS = ("parallel", "timeout", "start_method")
_MOST_INPUTS = 60_000  # each has a synapse on every neuron of the first layer
_SHORTEST_SIDE = 7  # of a picture that gets convolutions with no option
_ATARI_RULES = EpisodeRules(noop_max=7, fire=True)
_LARGEST_REWARD = 1e15  # the square of a sum of them must fit into float32


class Task:
    """An id or a function that makes an env, with `train`'s `encoder` and `**options`.

    Attributes:
        env_options: Those that make its frames, with `preprocess` filled in.
        encoder: The agent's env's. `inputs_for` may make an Encoder of it.
        network: "dense", "conv" or the user's own.
        settings: The trainer's, before the user's choices.
        counts_lives: Whether a lost life ends the return, as it does under Atari's default rules.
        may_hold_code: Whether functions of the user's may make them, which no file can describe.
    """

    def __init__(
        self,
        source: Any,
        encoder: Any,
        network: Any,
        options: Mapping[str, Any],
        stored: StoredRun | None,
        progress: bool,
    ) -> None:
        _check_arguments(source, options)
        self.source, self._is_stored = source, stored is not None
        self.encoder = from_omegaconf(encoder)
        self.carry = flag("carry", options.get("carry", False))
        if stored:
            require_same({"carry": stored.arguments.get("carry", False)}, {"carry": self.carry})
        self._batch_options = {k: v for k, v in options.items() if k in BATCH_OPTIONS}
        given = {k: v for k, v in options.items() if k in ENV_OPTIONS}
        is_id, choices = isinstance(source, str), (self.encoder, FrameOptions(**given).temporal)
        # Carried neurons pass no gradient, and the network's own fields would mix the parts.
        self._is_fixed = self.carry or any(isinstance(each, Mapping) for each in choices)
        self.may_hold_code = not is_id or "preprocess" in given or "temporal" in given
        bare = make_env(source, None, given.get("env_kwargs") or {}) if is_id else source()
        if not isinstance(bare, gymnasium.Env):
            raise TypeError(f"The function must make one gymnasium.Env, but it gave {bare!r}.")
        with bare:
            if stored is None:
                refuse_moving_statistics(bare)
            self.name = bare.spec.id if bare.spec else type(bare.unwrapped).__name__
            modes = bare.metadata.get("render_modes", ()) if is_id else [bare.render_mode]
            self.renders = "rgb_array" in modes
            self.env_options = given | _input_options(bare, given, stored, self._is_fixed, progress)
            if (is_atari := is_plain_atari(bare)) or stored:
                self.env_options.setdefault("episode", stored.rules if stored else _ATARI_RULES)
            # The rules decide, which a checkpoint holds, so a resumed run learns as it did.
            self.counts_lives = is_atari and self.env_options["episode"] == _ATARI_RULES
        with self.single(**self.env_options) as env:
            self.action_space, marks = env.action_space, through_fields(env)
            is_unscaled = "preprocess" not in given and not frames_of(env).given_temporal
            is_unscaled &= network == "dense" or not _is_picture(env.frame_space.shape)
            if stored:  # whether preprocess was given then shows in how many values had fields
                require_same(stored.env_config, frames_of(env).config)
                means = stored.checkpoint["parts"]["network"].get("inputs.norm.mean", ())
                is_unscaled = len(means) > marks.sum()
            unscaled = bare.observation_space if is_unscaled else None
            self._through_fields = through_fields(env, unscaled) & (not self._is_fixed)
            self._frame_space = env.frame_space
        shape = input_shape(self._through_fields)
        is_picture = _is_picture(shape)
        if network is None:
            is_conv = stored.arguments.get("network") == "conv" if stored else is_picture
            network = "conv" if is_conv else "dense"
        picture = shape if network == "conv" or (is_picture and callable(network)) else ()
        self.network = network
        self.settings = settings_for(self.action_space, picture, self._can_fail)
        if self.encoder is None:  # further time steps would only repeat a binary frame
            is_one_enough = network == "conv" and is_binary(self._frame_space)
            self.encoder = RegularEncoder(time=1 if is_one_enough else 5)

    def single(self, **options: Any) -> GymEnvironment:
        """One new env with these options."""
        return GymEnvironment(self.source() if callable(self.source) else self.source, **options)

    def batch(self, count: int, **options: Any) -> BatchedEnvironment:
        """New envs with these options."""
        return BatchedEnvironment(self.source, count, **options, **self._batch_options)

    def scoring_batch(self, count: int, **options: Any) -> BatchedEnvironment:
        """The same, but in the task's own rewards."""
        source = with_true_rewards(self.source)
        return BatchedEnvironment(source, count, **options, **self._batch_options)

    def play(self, steps: int, policy: Policy | None = None) -> list[Info]:
        """The info of that many observations, from one seed. With no `policy`, at random."""
        with self.single(**self.env_options) as env:
            infos = list(play(env, steps, TRAINING_SEEDS, policy))
        self.check(np.stack([info["delta_obs"] for info in infos]), np.zeros(0))
        return infos

    def _can_fail(self) -> bool:
        """Whether random play terminates an episode, as opposed to running out of time."""
        with self.batch(4, **self.env_options) as envs, seeded_globals(0):
            envs.reset(seed=TRAINING_SEEDS)
            return any(envs.step(envs.action_space.sample())[2].any() for _ in range(500))

    def sample_of_play(self) -> list[float] | None:
        """Numbers that tell one function's env or frames from another's, as names cannot.

        None for an env that plays differently each time.
        """
        samples, actions = [], copy.deepcopy(self.action_space)
        for _ in range(2):
            actions.seed(0)  # not the env's seed, or actions would follow its draws
            with seeded_globals(0):
                infos = self.play(20, lambda _: actions.sample())
            frames = np.stack([info["delta_obs"].ravel() for info in infos]).clip(-1e9, 1e9)
            sums = frames @ np.linspace(1, 2, frames.shape[1])
            samples.append(sums.tolist() + [info.get("raw_reward", 0.0) for info in infos])
        return samples[0] if samples[0] == samples[1] else None

    def check(self, frames: Array, rewards: Array) -> None:
        """Refuse a value that cannot be learned from. A z-score clips an infinite one."""
        bad = ~np.isfinite(frames)
        if bad.any() and (bad := np.isnan(frames) | (bad & ~self._through_fields)).any():
            what = f"{frames[bad][0]} as value {bad.argmax() % bad[0].size} of an observation"
        elif (bad := ~(np.abs(rewards) < _LARGEST_REWARD)).any():
            what = f"a reward of {rewards[bad][0]:g}"
        else:
            return
        raise ValueError(
            f"{self.name} gave {what}, which an agent cannot learn from. Fix that in the env; a "
            "run with a folder can then be resumed."
        )

    def inputs_for(self, fields: str, settings: Settings) -> tuple[Inputs, InputSpikes]:
        """The network's input stage, and what makes spikes of that stage's output."""
        shape = input_shape(self._through_fields)
        if (size := math.prod(shape)) > _MOST_INPUTS:
            raise ValueError(
                f"Frames of shape {self._through_fields.shape} would need {size:,} input neurons, "
                f"and the agent takes {_MOST_INPUTS:,}. Shrink them with Subsample in preprocess, "
                "and scale pictures to [0, 1] with Rescale, so that they get no fields."
            )
        if fields == "learned" and self._is_fixed:
            raise ValueError(
                "fields='learned' cannot be used with carry=True, or with an encoder or temporal "
                "stage for each part: the input stages are then the env's own. Leave fields out."
            )
        spikes = self._spikes_for(shape, settings.num_envs)
        encoder, has_fields = spikes.encoder, bool(self._through_fields.any())
        has_slope = slope_of(encoder) is not None
        if fields == "learned" and not has_slope:
            raise ValueError(
                f"Fields cannot be learned through {type(encoder).__name__}, which passes no "
                "gradient. Let them be 'fixed', or use Regular, Bernoulli, Poisson or Repeat."
            )
        if fields == "learned" and not has_fields:
            raise ValueError(
                "There are no fields to learn: these frames lie in [0, 1], and go straight to the "
                "encoder. Leave fields out, or for continuous values give preprocess=None."
            )
        _warn_if_faint(spikes, shape)
        learnable = has_fields and has_slope and fields != "fixed"
        return Inputs(self._through_fields, settings.field_sigma, learnable), spikes

    def _spikes_for(self, shape: tuple[int, ...], count: int) -> InputSpikes:
        if self._is_fixed:
            with self.single(encoder=self.encoder, **self.env_options) as env:
                is_carried = env._observer.carry is not None
                return CarriedSpikes(env, count) if is_carried else InputSpikes(env.encoder)
        fields = Box(0, 1, shape)
        self.encoder = encoder = SpikeCodec(fields, self.encoder).encoder
        try:
            refuse_short_window(
                encoder, fields if self._through_fields.any() else self._frame_space
            )
        except ValueError:
            if not self._is_stored:
                raise
            # A stored agent plays on with the window that it learned from. No subclass is checked.
            self.encoder = type(type(encoder).__name__, (type(encoder),), {})(**asdict(encoder))
        return InputSpikes(self.encoder)

    def options_for(self, actor: Actor) -> dict[str, Any]:
        """Those of an env that gives `actor` its input spikes."""
        # With time first, as many envs as time steps would be read with their axes swapped.
        options = {**self.env_options, "encoder": self.encoder, "time_first": False}
        if (fields := actor.inputs.as_stage()) is None:
            return options
        parsed = FrameOptions(**self.env_options)
        if parsed.temporal_stage is None:
            return options | {"preprocess": [*parsed.preprocess, fields]}
        stages = getattr(parsed.temporal_stage, "stages", [parsed.temporal_stage])
        return options | {"history_length": None, "delta": 1, "temporal": [*stages, fields]}


def _is_picture(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and min(shape[-2:]) >= _SHORTEST_SIDE


def _input_options(
    env: Env, given: Mapping[str, Any], stored: StoredRun | None, is_fixed: bool, progress: bool
) -> dict[str, Any]:
    """`preprocess`, and `temporal` if it has a default. A stored run keeps those that it had."""
    missing = {"preprocess", "temporal"} - given.keys()
    if "history_length" in given:
        missing.discard("temporal")
    kept = {k: stored.rebuilt(k) for k in missing & stored.arguments.keys()} if stored else {}
    if "preprocess" in given:
        # Training's envs have no encoder, and to those "tuned" would mean "auto".
        return kept | {"preprocess": list(FrameOptions(**given).items(tuned_for(env)))}
    if kept:
        return kept
    if screen := atari_input(env):  # a run that does not say its input had one binary frame
        return {"preprocess": "binary"} if stored else {name: screen[name] for name in missing}
    if is_fixed and (row := tuned_input(env)):
        return row
    need_unit = is_fixed or FrameOptions(**given).temporal_stage is not None
    return {"preprocess": default_preprocess(env, need_unit, progress)}


def refuse_moving_statistics(env: Env) -> None:
    """Refuse an env whose observations would mean something else in each new copy of it."""
    for wrapper in wrappers_of(env):
        if isinstance(wrapper, NormalizeObservation) and wrapper.update_running_mean:
            raise ValueError(
                "NormalizeObservation starts its statistics anew in each env, so the agent would "
                "be scored and played on other inputs than it learned from. Make the env without "
                "it: train z-scores observations itself, and keeps the statistics with the agent."
            )


def _check_arguments(source: object, options: Mapping[str, Any]) -> None:
    if not (isinstance(source, str) or callable(source)):
        raise TypeError(
            f"train plays many envs, so it needs an id, or a function that makes one; got {source}."
        )
    known = (*ENV_OPTIONS, *BATCH_OPTIONS)
    for name in options.keys() - known:
        raise TypeError(
            f"train has no argument {name!r}.{did_you_mean(name, known)} Of an env's options it "
            f"takes {', '.join(known)}."
        )


def _warn_if_faint(source: InputSpikes, shape: tuple[int, ...]) -> None:
    spikes = source.in_a_row(torch.ones(20 + 1000 // math.prod(shape), *shape))
    if (count := int(spikes.count_nonzero()) / spikes[0].numel()) < 0.9:
        warn(
            f"{source.encoder} hardly fires: {count:.2g} spikes a decision for the strongest "
            "input, so the agent will learn little. Give it more time or a higher rate."
        )
