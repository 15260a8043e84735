"""What `train` makes of an env and its options: envs to play in, and the network's input."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box

from spikeenv._core.arguments import did_you_mean
from spikeenv._core.warning import warn
from spikeenv._envs.batch.environment import BatchedEnvironment
from spikeenv._envs.rollout import play
from spikeenv._envs.single import GymEnvironment
from spikeenv._spikes.codec import SpikeCodec
from spikeenv._wrappers.ids import make_env
from spikeenv.encoders import Encoder, RegularEncoder
from spikeenv.nn._spikes import slope_of
from spikeenv.training._frames import default_preprocess, through_fields
from spikeenv.training._network import Inputs
from spikeenv.training._settings import TRAINING_SEEDS

_TEMPORAL_OPTIONS = ("history_length", "temporal")
ENV_OPTIONS = ("preprocess", *_TEMPORAL_OPTIONS, "delta", "episode", "clip_rewards", "env_kwargs")
BATCH_OPTIONS = ("parallel", "timeout", "start_method")
_MOST_INPUTS = 50_000  # each has a synapse on every neuron of the first layer


class Task:
    """An id or a function that makes an env, with `train`'s `**options`.

    Attributes:
        env_options: Those that make its frames, with `preprocess` filled in.
    """

    def __init__(self, source: Any, options: Mapping[str, Any], progress: bool) -> None:
        _check_arguments(source, options)
        self._source = source
        self._batch_options = {k: v for k, v in options.items() if k in BATCH_OPTIONS}
        self.env_options = {k: v for k, v in options.items() if k in ENV_OPTIONS}
        unscaled: list[tuple[Any, ...]] = []
        with contextlib.closing(self._bare_env()) as bare:
            self.name = bare.spec.id if bare.spec else type(bare.unwrapped).__name__
            modes = bare.metadata.get("render_modes", ())
            self._draws = "rgb_array" in (modes if isinstance(source, str) else [bare.render_mode])
            if "preprocess" not in options:
                need_unit = any(options.get(name) is not None for name in _TEMPORAL_OPTIONS)
                chosen = default_preprocess(bare, need_unit, progress)
                self.env_options["preprocess"], unscaled = chosen
        with self._single() as env:
            self.action_space = env.action_space
            self._through_fields = through_fields(env, unscaled)

    def _bare_env(self) -> gymnasium.Env[Any, Any]:
        if isinstance(self._source, str):
            return make_env(self._source, None, self.env_options.get("env_kwargs") or {})
        env = self._source()
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f"The function must make one gymnasium.Env, but it gave {env!r}.")
        return env

    def _single(self, **options: Any) -> GymEnvironment:
        if isinstance(self._source, str):
            return GymEnvironment(self._source, **self.env_options, **options)
        return GymEnvironment(self._source(), **self.env_options)

    def batch(self, rows: int, **options: Any) -> BatchedEnvironment:
        """New envs that give frames, and leave the spikes to the network."""
        options |= self.env_options | self._batch_options
        return BatchedEnvironment(self._source, rows, **options)

    def random_frames(self) -> torch.Tensor:
        """250 frames from random play, the same at each call."""
        with self._single() as env:
            frames = [info["delta_obs"] for info in play(env, 1000, TRAINING_SEEDS)]
        return torch.from_numpy(np.stack(frames[::4]))

    @contextlib.contextmanager
    def rendered(self) -> Iterator[GymEnvironment | None]:
        """One env that draws its screen; None if this one cannot."""
        with (
            self._single(render_mode="rgb_array")
            if self._draws
            else contextlib.nullcontext() as env
        ):
            yield env

    def inputs_for(self, encoder: Any, fields: str, sigma: float) -> tuple[Inputs, Encoder]:
        """The network's input stage, and `encoder` as an Encoder of that stage's output."""
        shape = Inputs.shape_for(self._through_fields)
        if (size := math.prod(shape)) > _MOST_INPUTS:
            raise ValueError(
                f"Frames of shape {self._through_fields.shape} would need {size:,} input neurons, "
                f"and the agent takes {_MOST_INPUTS:,}. Shrink them with Subsample in preprocess, "
                "and scale pictures to [0, 1] with Rescale, so that they get no fields."
            )
        given = RegularEncoder(time=5) if encoder is None else encoder
        encoder = SpikeCodec(Box(0, 1, shape), given).encoder
        has_slope = slope_of(encoder) is not None
        if fields == "learned" and not has_slope:
            raise ValueError(
                f"Fields cannot be learned through {type(encoder).__name__}, which passes no "
                "gradient. Let them be 'fixed', or use Regular, Bernoulli, Poisson or Repeat."
            )
        if fields == "learned" and not self._through_fields.any():
            raise ValueError(
                "There are no fields to learn: these frames lie in [0, 1], and go straight to the "
                "encoder. Leave fields out, or for continuous values give preprocess=None."
            )
        _warn_if_faint(encoder, shape)
        return Inputs(self._through_fields, sigma, has_slope and fields != "fixed"), encoder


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


def _warn_if_faint(encoder: Encoder, shape: tuple[int, ...]) -> None:
    rows = 1 + 1000 // math.prod(shape)
    spikes = encoder.encode(np.ones((rows, *shape), np.float32), range(rows))
    if (count := int(spikes.count_nonzero()) / spikes[:, 0].numel()) < 0.9:
        warn(
            f"{encoder} hardly fires: {count:.2g} spikes a decision for the strongest input, so "
            "the agent will learn little. Give it more time or a higher rate."
        )
