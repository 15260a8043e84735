"""Runs the input neurons of `carry=True` on whole frames, or on each part its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.blame import blame
from spikeenv._core.nested import Part, encoders_by_part, part_keys
from spikeenv.temporal._counts import count_space
from spikeenv.temporal._neurons import InputNeurons, bit_planes
from spikeenv.temporal._stage import State


class Carry:
    """Turns frames from `space` into frames that hold their window's spikes.

    Attributes:
        space: That of the outputs, in which the planes of bits lie side by side.
    """

    def __init__(self, neurons: Sequence[tuple[Part, InputNeurons]], space: Box) -> None:
        """The parts that the `neurons` stand for fill a flat frame, or several side by side."""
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
            env = int((~((frames >= 0) & (frames <= 1))).reshape(count, -1).any(1).argmax())
            found = f"from {frames[env].min():g} to {frames[env].max():g}"
            raise blame(ValueError(f"Input neurons need values in [0, 1], got {found}."), env)
        values, planes = frames.reshape(count, self._copies, self._size), []
        for place, (part, neurons) in enumerate(self._neurons):
            own = np.ascontiguousarray(values[..., part.start : part.stop]).reshape(count, -1)
            fired = neurons.advance(own, first, part_keys(keys, place), state[place])
            planes.append(fired.reshape(count, self._planes, self._copies, -1))
        joined = np.concatenate(planes, -1) if planes[1:] else planes[0]
        return joined.reshape(count, *self.space.shape)

    def run(self, frames: Array, first: Array, keys: Array) -> Array:
        """The outputs for one env's `frames`, `(N, ...)`, in their order."""
        state, begins = self.new_state(1), np.r_[True, first[1:]]
        steps = zip(
            frames[:, None], begins[:, None], np.array(keys, np.int64)[:, None], strict=True
        )
        return np.concatenate([self.advance(*step, state) for step in steps])


def carry_for(neurons: Any, parts: Sequence[Part], space: Box) -> Carry:
    """For frames from `space` with these `parts`, and `InputNeurons` or a dict of them by part."""
    if isinstance(neurons, InputNeurons):
        return Carry([(Part((), 0, space.shape), neurons)], space)
    return Carry(list(zip(parts, encoders_by_part(neurons, parts), strict=True)), space)
