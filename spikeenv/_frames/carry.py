"""Runs the input neurons of `carry=True` on whole frames, or on each part its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.nested import Part, encoders_by_part, part_keys
from spikeenv.temporal._counts import count_space
from spikeenv.temporal._neurons import InputNeurons, bit_planes
from spikeenv.temporal._stage import State, refuse_values


class Carry:
    """Turns frames from `space` into frames that hold their window's spikes.

    Attributes:
        space: That of the outputs, in which the planes of bits lie side by side.
    """

    def __init__(self, given: Any, parts: Sequence[Part], space: Box) -> None:
        """It is `given` `InputNeurons`, or a dict of them for the `parts` of a flat frame."""
        neurons = [(Part((), 0, space.shape), given)]
        if not isinstance(given, InputNeurons):
            neurons = list(zip(parts, encoders_by_part(given, parts), strict=True))
        self._neurons, self._size = neurons, neurons[-1][0].stop
        self._copies = int(np.prod(space.shape)) // self._size
        self._planes, bits = bit_planes(neurons[0][1].steps)
        self.space = count_space(2**bits - 1, (self._planes * space.shape[0], *space.shape[1:]))

    def new_state(self, count: int) -> State:
        """Room for the neurons of `count` envs."""
        return tuple(
            own.new_state(count, self._copies * (part.stop - part.start))
            for part, own in self._neurons
        )

    def advance(self, frames: Array, first: Array, keys: Array, state: State) -> Array:
        """The outputs for `frames`, `(B, ...)`, with their `keys`. Moves `state` on."""
        count = len(frames)
        if not (frames.min() >= 0 and frames.max() <= 1):
            reason = "Input neurons need values in [0, 1], got {}."
            refuse_values(frames, ~((frames >= 0) & (frames <= 1)), reason)
        values, planes = frames.reshape(count, self._copies, self._size), []
        for place, (part, neurons) in enumerate(self._neurons):
            own = np.ascontiguousarray(values[..., part.start : part.stop]).reshape(count, -1)
            fired = neurons.advance(own, first, part_keys(keys, place), state[place])
            planes.append(fired.reshape(count, self._planes, self._copies, -1))
        joined = np.concatenate(planes, -1) if planes[1:] else planes[0]
        return joined.reshape(count, *self.space.shape)

    def run(self, frames: Array, first: Array, keys: Array, state: State = ()) -> Array:
        """The outputs for one env's `frames`, `(N, ...)`, in their order; from `state`, if any."""
        state, first = (state, first) if state else (self.new_state(1), np.r_[True, first[1:]])
        steps = zip(frames[:, None], first[:, None], keys[:, None], strict=True)
        return np.concatenate([self.advance(*step, state) for step in steps])
