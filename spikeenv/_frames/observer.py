"""The one way from observations to frames and keys, for any number of envs."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array, Info
from spikeenv._core.blame import blame, blamed
from spikeenv._core.jit import kernel
from spikeenv._core.nested import map_leaves
from spikeenv._core.spaces import within_unit
from spikeenv._frames.checks import InputChecks, Report, doubtful_axes
from spikeenv._frames.options import EncoderNeeds, FrameOptions
from spikeenv._frames.parts import keeps_places
from spikeenv._frames.pipeline import Pipeline
from spikeenv._frames.presets import Context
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
        frame_space, parts: The space of what the encoder gets, and where the parts lie in it.
        is_default: Whether the user has left the choice of stages to spikeenv.
        checks: They look at the first observations.
    """

    def __init__(
        self, options: FrameOptions, needs: EncoderNeeds, context: Context, items: tuple[Any, ...]
    ) -> None:
        temporal, self.items = options.temporal_stage, items

        def accepted(space: Box) -> bool:
            try:
                output = BoundChain(temporal, space, needs.unit_range).spaces[-1]
            except ValueError:  # the temporal stage refuses this range
                return False
            return within_unit(output) or not needs.unit_range

        self.pipeline = Pipeline(items, context, accepted)
        self.is_default = options.preprocess == ("tuned",)
        if self.is_default and (doubts := doubtful_axes(self.pipeline)):
            raise ValueError(doubts[0])
        space = self.pipeline.space
        self.temporal = BoundChain(temporal, space, needs.unit_range) if temporal else None
        self.frame_space = self.temporal.spaces[-1] if self.temporal else space
        self.parts = self.pipeline.parts if keeps_places(temporal) else []
        self._begin(1)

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
        )
        # A row of the table of envs has its own ranges, so the declared ones do it no harm.
        has_row = self.is_default and self.items != ("auto",)
        self.checks = InputChecks(self.pipeline, numbers, checks_values=not has_row)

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
            if self.checks.report is None:
                # A temporal stage sends nothing for the change of observation at a reset.
                self.checks.see(readings, frames, first & bool(self.temporal), envs)
            if self.temporal is not None:
                outputs = self.temporal._advance(frames, first, state[1])
        except Exception as error:
            self._name_env(error, envs)
            raise
        keys = _count_on(state[0])
        if envs is not None:
            for whole, moved in zip(_arrays(self._state), _arrays(state), strict=True):
                whole[envs] = moved
        return frames, outputs, keys

    def _name_env(self, error: Exception, envs: Array | None) -> None:
        if self._numbers is not None and (place := blamed(error)) is not None:
            number = int(self._numbers[place if envs is None else envs[place]])
            blame(error, number).add_note(f"Raised by row {number} of the batch.")

    def seed(self, env: int, seed: int) -> None:
        """Start the keys of the env at this place from `seed`."""
        self._state[0][env] = first_key(seed)

    def state(self, env: int) -> Info:
        """All that is remembered of the env at this place."""
        temporal = self.temporal and self.temporal._save(self._state[1], env)
        return {"next_key": int(self._state[0][env]), "temporal": temporal}

    def restore(self, env: int, state: Info) -> None:
        """Go back to a `state`."""
        self._state[0][env] = state["next_key"]
        if self.temporal is not None:
            self.temporal._load(self._state[1], env, state["temporal"])


def _arrays(state: State) -> Iterator[Array]:
    for item in state:
        yield from _arrays(item) if isinstance(item, tuple) else [item]


@kernel
def _count_on(next_keys: Array) -> Array:
    keys = next_keys.copy()
    for env in range(len(keys)):
        next_keys[env] = 0 if keys[env] == KEY_COUNT - 1 else keys[env] + 1
    return keys
