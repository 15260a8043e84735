"""The spikes that the agent's env will give, made inside training from that env's input values."""

import copy
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from spikeenv._core.aliases import Array, Info
from spikeenv._envs.single import GymEnvironment
from spikeenv._frames.carry import Carry
from spikeenv.encoders import Encoder
from spikeenv.nn import Spikes


class InputSpikes(Spikes):
    """Values `(B, ...)` and their keys to spikes `(T, B, ...)`."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder, time_first=True)

    def keys_of(self, info: Info, moves_on: bool = True) -> Array:
        """What decides the spikes beside the values. Each observation `moves_on` once."""
        keys: Array = info["spike_key"]
        return keys

    def in_a_row(self, values: Tensor) -> Tensor:
        """The spikes of one env's `values`, `(N, ...)`, one after another."""
        return self.forward(values, range(len(values)))


class CarriedSpikes(InputSpikes):
    """The input neurons of `env`, which has carry=True, for `count` envs.

    Their spikes depend on the past. So `keys_of` moves them on, and gives those spikes as bits.
    """

    def __init__(self, env: GymEnvironment, count: int) -> None:
        super().__init__(env.encoder)
        self._codec = replace(env.codec, time_first=True)
        self._carry = cast(Carry, env._observer.carry)
        self._state = self._carry.new_state(count)
        for place, array in enumerate(array for part in self._state for array in part):
            self.register_buffer(f"neurons_{place}", torch.from_numpy(array))  # the same memory

    def keys_of(self, info: Info, moves_on: bool = True) -> Array:
        frames, first, keys = (np.asarray(info[k]) for k in ("delta_obs", "first", "spike_key"))
        state = self._state if moves_on else copy.deepcopy(self._state)
        return self._carry.advance(frames, first, keys, state)

    def in_a_row(self, values: Tensor) -> Tensor:
        keys = np.arange(len(values))
        return self.forward(values, self._carry.run(values.numpy(), keys == 0, keys))

    def forward(self, x: Tensor, keys: Any = None) -> Tensor:
        return self._codec.encode(keys, range(len(x)))
