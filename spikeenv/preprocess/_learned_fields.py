"""The stage that holds what an agent has learned of its input."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.spaces import FrameSpace
from spikeenv.preprocess._stage import Stage
from spikeenv.preprocess._value_map import ValueMap


@dataclass(frozen=True)
class LearnedFields(Stage):
    """`nn.RunningNorm` and `nn.GaussianFields` with their numbers written out: `shape` to `(L,)`.

    The values at `places` in the flat frame are z-scored by `mean` and `std`, clipped to ±`clip`,
    and excite Gaussian fields with these `centres` and `widths`, `(len(places), n)`. The fields
    come first, and the other values follow as they are.
    """

    shape: tuple[int, ...]
    places: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    clip: float
    centres: tuple[tuple[float, ...], ...]
    widths: tuple[tuple[float, ...], ...]

    @cached_property
    def _terms(self) -> list[Array]:
        """Rounded as the torch modules round them, so that the spikes are those of training."""
        precision = np.power(self.widths, -2.0).astype(np.float32)
        terms = self.mean, np.reciprocal(self.std), self.centres, precision * (-0.5 / math.log(2))
        return [np.array(term, np.float32) for term in terms]

    def apply(self, frame: Array) -> Array:
        # Not in output_space, which a pipeline also tries on each part of a Dict by itself.
        if frame.shape[-len(self.shape) :] != self.shape:
            raise ValueError(
                f"These fields were learned on frames of shape {self.shape}, got {frame.shape}. "
                "Give the env that the agent was trained in."
            )
        mean, scale, centres, sharpness = self._terms
        leading = frame.shape[: -len(self.shape)]
        values = frame.astype(np.float32).reshape(*leading, math.prod(self.shape))
        with np.errstate(over="ignore"):
            z = ((values[..., self.places] - mean) * scale).clip(-self.clip, self.clip)
        fields = np.exp2(np.square(z[..., None] - centres) * sharpness, dtype=np.float64)
        parts = fields.reshape(*leading, centres.size), np.delete(values, self.places, -1)
        return np.concatenate(parts, -1, dtype=np.float32)

    def output_space(self, space: Space[Any]) -> Box:
        others = math.prod(self.shape) - len(self.places)
        return FrameSpace(0, 1, (np.size(self.centres) + others,))

    def value_map(self, space: Space[Any]) -> ValueMap | None:
        if space.shape != self.shape:
            return None
        places, mean, std = np.array(self.places, int), np.array(self.mean), np.array(self.std)
        middle, reach = np.zeros(self.shape), np.full(self.shape, np.inf)
        middle.flat[places], reach.flat[places] = mean, self.clip * std
        others = np.delete(np.arange(middle.size), places)
        centres = np.transpose(mean + std * np.transpose(self.centres))
        return ValueMap(
            sources=np.r_[places.repeat(centres.shape[-1]), others],
            centres=np.r_[centres.ravel(), others * np.nan],
            low=middle - reach,
            high=middle + reach,
        )
