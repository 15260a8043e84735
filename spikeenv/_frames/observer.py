"""The one way from observations to frames and keys, for any number of envs."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array, Info
from spikeenv._core.blame import blame, blamed
from spikeenv._core.jit import kernel
from spikeenv._core.nested import Part, map_leaves, share_of
from spikeenv._core.spaces import FrameSpace, levels_of, within_unit
from spikeenv._frames.carry import Carry
from spikeenv._frames.checks import InputChecks, Report, doubtful_axes
from spikeenv._frames.options import EncoderNeeds, FrameOptions
from spikeenv._frames.parts import keeps_places
from spikeenv._frames.pipeline import Pipeline
from spikeenv._frames.presets import Context
from spikeenv._frames.temporal_parts import TemporalParts, each_part_auto
from spikeenv.temporal._chain import BoundChain
from spikeenv.temporal._stage import State

KEY_COUNT = 2**63


def first_key(seed: int | None) -> int:
    """Keys count up from a hash of the seed, so two seeds' runs all but never meet."""
    sequence = np.random.SeedSequence(seed, spawn_key=(0,))
    return int(sequence.generate_state(1, np.uint64)[0]) % KEY_COUNT


class Observer:
    """The stages of envs that observe alike, with each env's temporal state and next key.

    It is made for one env; `for_envs` gives one for more.

    Attributes:
        items: `preprocess`, with what "tuned" stands for in its place.
        pipeline, temporal: The bound preprocessing, and the bound temporal stage or None.
        input_space, parts: The space of the input neurons' values, and where the parts lie in it.
        carry, frame_space: The neurons under `carry`, or None; and the space of the final frames.
        inputs: The input neurons' values `(B, ...)` at the last call.
        is_default: Whether the user has left the choice of stages to spikeenv.
        checks: They look at the first observations.
    """

    def __init__(
        self, options: FrameOptions, needs: EncoderNeeds, context: Context, items: tuple[Any, ...]
    ) -> None:
        temporal, self.items = options.temporal_stage, items
        is_by_part = isinstance(temporal, Mapping)

        def accepted(space: Box, *path: Any) -> bool:
            stage, needs_unit = share_of(temporal, path), share_of(needs.unit_range, path)
            if isinstance(stage, Mapping) or isinstance(needs_unit, Mapping):
                return True  # each part inside has been asked
            try:
                output = BoundChain(stage, space, needs_unit).spaces[-1]
            except ValueError:  # the temporal stage refuses this range
                return False
            return within_unit(output) or not needs_unit

        own = each_part_auto(context.space) if is_by_part and items == ("auto",) else items
        self.pipeline = pipeline = Pipeline(own, context, accepted)
        self.is_default = options.preprocess == ("tuned",)
        if self.is_default and (doubts := doubtful_axes(pipeline)):
            raise ValueError(doubts[0])
        self.temporal: BoundChain | None = None
        self.parts, space = pipeline.parts, pipeline.space
        if is_by_part:
            self.temporal = each = TemporalParts(temporal, pipeline, needs.unit_range)
            self.parts = each.parts
        elif temporal is not None:
            self.temporal = BoundChain(temporal, space, needs.unit_range)
            self.parts = self.parts if keeps_places(self.temporal, space) else []
        self.input_space = self.temporal.spaces[-1] if self.temporal else space
        self.carry = needs.neurons and Carry(needs.neurons, self.parts, self.input_space)
        self.frame_space = self.carry.space if self.carry else self.input_space
        self._begin(1)

    def source_of(self, part: Part, temporal: Any) -> tuple[Box, Any]:
        """The space of one of the `parts`, and the share of the option `temporal` that made it."""
        whole, branch = self.input_space, dict(self.pipeline.branches(final=True)).get(part.path)
        if isinstance(self.temporal, TemporalParts):
            path = next(path for path in self.temporal.chains if part.path[: len(path)] == path)
            return self.temporal.chains[path].spaces[-1], self.temporal.given.get(path)
        if self.items == ("auto",) and self.temporal is None:  # only by itself may it be binary
            leaf = dict(self.pipeline.leaves())[part.path]
            return Pipeline(self.items, Context(leaf), lambda *_: True).space, None
        if branch is not None and self.temporal is None:
            return branch.space, None
        low, high = (
            bound.reshape(-1, self.parts[-1].stop)[:, part.start : part.stop].ravel()
            for bound in (whole.low, whole.high)
        )
        return FrameSpace(low, high, low.shape, levels=levels_of(whole)), temporal

    def for_envs(self, numbers: Sequence[int]) -> Self:
        """A new one for the sub-environments with these `numbers` in a batch."""
        twin = copy.copy(self)
        twin._begin(len(numbers), np.array(numbers))
        return twin

    def for_stored(self, count: int) -> Self:
        """A new one that takes `count` stored observations at a time, and checks none."""
        twin = copy.copy(self)
        twin._begin(count)
        twin.checks.report = Report(None, [], {})
        return twin

    def _begin(self, count: int, numbers: Array | None = None) -> None:
        self._numbers = numbers
        self._state: State = (
            np.random.default_rng().integers(KEY_COUNT, size=count),
            self.temporal._new_state(count, ()) if self.temporal else (),
            self.carry.new_state(count) if self.carry else (),
        )
        self.checks = InputChecks(self.pipeline, numbers, is_auto=self.items == ("auto",))

    def observe(
        self, readings: Any, first: Array, envs: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """The preprocessed frames, the encoder's frames and their keys: all new, and `(B, ...)`.

        Args:
            readings: A list or Gymnasium's batch of B observations, or of what the emulator gave.
            first: `(B,)` bool, set where an episode begins.
            envs: Whose they are, `(B,)` places among this observer's envs; None for all.
        """
        state = self._state if envs is None else map_leaves(lambda own: own[envs], self._state)
        try:
            try:
                frames = outputs = self.pipeline.apply(readings)
            except Exception as error:
                explained = self.pipeline.explained(error, readings)
                raise explained from explained.__cause__
            if len(frames) != len(first):
                raise ValueError(f"Expected {len(first)} observations, got {len(frames)}.")
            if self.temporal is not None:
                outputs = self.temporal._advance(frames, first, state[1])
            self.inputs, keys = outputs, np.empty(len(first), np.int64)
            _count_on(state[0], keys)
            if self.carry is not None:
                outputs = self.carry.advance(outputs, first, keys, state[2])
        except Exception as error:
            self._name_env(error, envs)
            raise
        if self.checks.report is None:
            # A temporal stage sends nothing for the change of observation at a reset.
            self.checks.see(readings, frames, first & bool(self.temporal), envs)
        if envs is not None:
            for whole, moved in zip(_arrays(self._state), _arrays(state), strict=True):
                whole[envs] = moved
        return frames, outputs, keys

    def _name_env(self, error: Exception, envs: Array | None) -> None:
        if self._numbers is not None and (place := blamed(error)) is not None:
            number = int(self._numbers[place if envs is None else envs[place]])
            blame(error, number).add_note(f"Raised by sub-environment {number}.")

    def seed(self, env: int, seed: int) -> None:
        """Start the keys of the env at this place from `seed`."""
        self._state[0][env] = first_key(seed)

    def set_keys(self, keys: Array) -> None:
        """Give the envs these `keys`, `(B,)`, for their next observations."""
        self._state[0][: len(keys)] = keys

    def state(self, env: int) -> Info:
        """All that is remembered of the env at this place."""
        temporal = self.temporal and self.temporal._save(self._state[1], env)
        own = {"next_key": int(self._state[0][env]), "temporal": temporal}
        neurons = [array[env].copy() for array in _arrays(self._state[2])]
        return own | {"neurons": neurons} if neurons else own

    def restore(self, env: int, state: Info) -> None:
        """Go back to a `state`."""
        self._state[0][env] = state["next_key"]
        if self.temporal is not None:
            self.temporal._load(self._state[1], env, state["temporal"])
        for array, saved in zip(_arrays(self._state[2]), state.get("neurons", ()), strict=True):
            array[env] = saved


def _arrays(state: State) -> Iterator[Array]:
    for item in state:
        yield from _arrays(item) if isinstance(item, tuple) else [item]


@kernel
def _count_on(next_keys: Array, keys: Array) -> None:
    for env, key in enumerate(next_keys[: len(keys)]):
        keys[env], next_keys[env] = key, 0 if key == KEY_COUNT - 1 else key + 1
