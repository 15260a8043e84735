"""Rate codes: the stronger the input, the more spikes."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from spikeenv._core.arguments import real_number, set_fields
from spikeenv.encoders._encoder import BuiltinEncoder, whole_steps
from spikeenv.encoders._law import Law


class _RateEncoder(BuiltinEncoder):
    @cached_property
    @abstractmethod
    def _law(self) -> Law: ...

    def decode(self, spikes: Any) -> torch.Tensor:
        """The rate of `spikes`, `(B, T, ...)`, over that of input 1, clipped to 1: `(B, ...)`."""
        return (super().decode(spikes) / self._law.input_scale).clamp(0, 1)


@dataclass(frozen=True)
class BernoulliEncoder(_RateEncoder):
    """Each of the T = time/dt steps (ms) fires by its own toss of a coin.

        P(s[t] = 1) = max_prob * x

    The spike count is binomial, with Fano factor 1 - p. This is the law of BindsNET's `bernoulli`,
    snnTorch's `spikegen.rate` and SpikingJelly's `PoissonEncoder`.
    """

    max_prob: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, max_prob=real_number("max_prob", self.max_prob, above=0, maximum=1))

    @cached_property
    def _law(self) -> Law:
        return Law("random", self.max_prob)


@dataclass(frozen=True)
class PoissonEncoder(_RateEncoder):
    """A Poisson process of `max_rate * x` Hz in steps of `dt` ms, with a refractory period if set.

        P(s[t] = 1) = p = max_rate * x * dt / 1000

    After a spike a neuron is silent for r = refractory/dt steps (ms; a whole number of steps).
    While awake it fires with p / (1 - p * r), and it starts as if it had been running for ever, so
    the rate is p at every step from the first. `max_rate` can be at most 1000 / (dt + refractory).

    With `refractory=0` this is the law of Norse's `poisson_encode`. For the general process
    see Gerstner et al. 2014, Neuronal Dynamics, chapter 7.
    """

    max_rate: float = 100.0
    refractory: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(
            self,
            max_rate=real_number("max_rate", self.max_rate, above=0),
            refractory=real_number("refractory", self.refractory, minimum=0),
        )
        highest = 1000 / (self.dt * (1 + self._law.pause_steps))
        if self.max_rate > highest * (1 + 2e-7):
            raise ValueError(
                f"max_rate must be at most 1000 / (dt + refractory) = {highest:.10g} Hz, got "
                f"{self.max_rate:.10g}. Lower max_rate, dt or refractory."
            )

    @cached_property
    def _law(self) -> Law:
        dead = whole_steps("refractory", self.refractory, self.dt)
        chance = min(self.max_rate * self.dt / 1000, 1 / (1 + dead))
        return Law("refractory" if dead else "random", chance, pause_steps=dead)


@dataclass(frozen=True)
class RegularEncoder(_RateEncoder):
    """Evenly spaced spikes over T = time/dt steps (ms), from a neuron with no leak.

        v += max_prob * x;  s[t] = v >= 1;  v -= s[t]

    So floor(n * max_prob * x) spikes fall in the first n steps. The sum is kept in fixed point and
    forgives float32's rounding: 0.01 fires on the 100th step. After `Population` this is the input
    code as in PopSAN (Tang et al. 2020, arXiv:2010.09635).
    """

    max_prob: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, max_prob=real_number("max_prob", self.max_prob, above=0, maximum=1))

    @cached_property
    def _law(self) -> Law:
        return Law("regular", self.max_prob)
