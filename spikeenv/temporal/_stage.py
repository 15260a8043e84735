"""The base classes of temporal stages."""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from spikeenv._core.aliases import Array
from spikeenv._core.blame import blame
from spikeenv._core.limits import check_size
from spikeenv._core.spaces import (
    is_built_in,
    looks_channels_last,
    stacks_on_first_axis,
    value_range,
    within_unit,
)
from spikeenv.preprocess._value_map import ValueMap, users_map

State: TypeAlias = tuple[Any, ...]  # arrays `(B, ...)`, or such tuples


class TemporalStage(ABC):
    """An immutable rule from a sequence of float32 frames to another, with explicit state.

    To write one, subclass this as a frozen dataclass and define `start` and `step`, and
    `output_space` if the shape or range changes. The state may nest tuples, lists and dicts of
    arrays, numbers, strings and None; an env's `state_dict` saves it. Do not change a given frame.

    >>> FrameDifference()([[0.0], [1.0], [0.25]])  # ON, then OFF
    array([[0.  , 0.  ],
           [1.  , 0.  ],
           [0.  , 0.75]], dtype=float32)
    """

    @abstractmethod
    def start(self, frame: Array) -> tuple[Array, Any]:
        """The output for an episode's first frame, and the first state."""

    @abstractmethod
    def step(self, frame: Array, state: Any) -> tuple[Array, Any]:
        """The output for a later frame, and the next state."""

    def output_space(self, space: Box) -> Box:
        """The space of the outputs for frames from `space`; by default its shape and range."""
        return Box(space.low, space.high)

    def value_map(self, space: Box) -> ValueMap | None:
        """What it does to values from `space`, as a preprocessing stage says; None is unknown."""
        return None

    def __call__(self, frames: ArrayLike, *, first: ArrayLike | None = None) -> Array:
        """Run on stored frames `(N, ...)`. `first`, `(N,)` bool, marks where episodes begin."""
        stored = np.asarray(frames, np.float32, order="C")
        if stored.ndim < 2 or not len(stored):
            fix = " Give a single signal as frames[:, None]." if stored.ndim == 1 else ""
            raise ValueError(
                f"frames must be (N, ...) with N at least 1, got shape {stored.shape}.{fix}"
            )
        if np.isnan(stored).any():
            raise ValueError("frames hold NaN. Fill the gaps first, or leave those frames out.")
        begins = np.zeros(len(stored), bool) if first is None else np.asarray(first, bool)
        if begins.shape != (len(stored),):
            raise ValueError(f"first must have shape ({len(stored)},), got {begins.shape}.")
        shape = stored.shape[1:]
        declared = self.output_space(Box(stored.min(), stored.max(), shape))
        in_doubt = len(shape) == 2 or looks_channels_last(shape)
        if in_doubt and stacks_on_first_axis(self, shape, declared.shape):
            fix = "frames[:, None]" if len(shape) == 2 else "frames.transpose(0, 3, 1, 2)"
            raise ValueError(
                f"{type(self).__name__} takes frames (N, C, H, W) or (N, L), got shape "
                f"{stored.shape}. Give {fix}."
            )
        return for_batches(self)._run(stored, begins)


class BatchStage(TemporalStage):
    """A temporal stage that moves many envs in one call. One env is a batch of one."""

    @abstractmethod
    def _new_state(self, count: int, shape: tuple[int, ...]) -> State:
        """Room for the state of `count` envs whose frames have `shape`."""

    @abstractmethod
    def _advance(self, frames: Array, first: Array, state: State) -> Array:
        """New outputs `(B, ...)` for float32 `frames` `(B, ...)` in C order. Moves `state` on.

        Where `first`, `(B,)`, is set, an episode begins and the old state is ignored.
        """

    def _save(self, state: State, env: int) -> Any:
        """One env's state, as `start` and `step` return it and as checkpoints hold it."""
        own = tuple(array[env].copy() for array in state)
        return own[0] if len(own) == 1 else own or None

    def _load(self, state: State, env: int, own: Any) -> None:
        """The reverse of `_save`."""
        for array, saved in zip(state, (own,) if len(state) == 1 else own or (), strict=True):
            if np.shape(saved) != array.shape[1:]:
                raise ValueError(f"The frames of {type(self).__name__} must all have one shape.")
            array[env] = saved

    def _run(self, frames: Array, first: Array) -> Array:
        """The outputs for one env's `frames`, `(N, ...)`, in their order."""
        state = self._new_state(1, frames.shape[1:])
        steps = zip(frames[:, None], np.r_[True, first[1:]][:, None], strict=True)
        return np.concatenate([self._advance(frame, begins, state) for frame, begins in steps])

    def start(self, frame: Array) -> tuple[Array, Any]:
        return self.step(frame, None)

    def step(self, frame: Array, state: Any) -> tuple[Array, Any]:
        frames = np.array(frame, np.float32, order="C")[None]
        batch = self._new_state(1, frames.shape[1:])
        if state is not None:
            self._load(batch, 0, state)
        return self._advance(frames, np.array([state is None]), batch)[0], self._save(batch, 0)


@dataclass(frozen=True)
class OneByOne(BatchStage):
    """A user's stage, run on each env's frame in turn. Its output must have `shape`, if given."""

    stage: TemporalStage
    shape: tuple[int, ...] | None = None

    def _new_state(self, count: int, shape: tuple[int, ...]) -> State:
        stages = np.empty(count, object)
        for env in range(count):
            stages[env] = copy.deepcopy(self.stage)  # it may keep frames on itself
        return stages, np.empty(count, object)

    def _advance(self, frames: Array, first: Array, state: State) -> Array:
        (stages, states), outputs = state, []
        # Copies both ways: the stage may keep its frame, and may write to its output again.
        for env, (stage, frame) in enumerate(zip(stages, map(np.copy, frames), strict=True)):
            try:
                output, own = stage.start(frame) if first[env] else stage.step(frame, states[env])
                outputs.append(np.array(output, np.float32))
                if self.shape not in (None, outputs[-1].shape):
                    raise ValueError(
                        f"{stage} gave shape {outputs[-1].shape}, but its output_space declares "
                        f"{self.shape}. Make the two agree."
                    )
            except Exception as error:
                blame(error, env)
                raise
            states[env] = own
        return np.array(outputs)

    def _save(self, state: State, env: int) -> Any:
        return state[1][env]

    def _load(self, state: State, env: int, own: Any) -> None:
        state[1][env] = own

    def value_map(self, space: Box) -> ValueMap | None:
        return users_map(self.stage, space)


def for_batches(stage: TemporalStage, shape: tuple[int, ...] | None = None) -> BatchStage:
    """`stage` as one that takes batches. A user's subclass may have its own `start` and `step`."""
    return stage if isinstance(stage, BatchStage) and is_built_in(stage) else OneByOne(stage, shape)


def flat(frames: Array, axes: int = 1) -> Array:
    """A view of a C-ordered array, in which all but the first `axes` are one axis."""
    return frames.reshape(*frames.shape[:axes], -1)


def refuse_values(frames: Array, wrong: Array, reason: str) -> NoReturn:
    """Raise for the first of the `frames`, `(B, ...)`, that has a value marked as `wrong`."""
    env = int(flat(wrong).any(1).argmax())
    values = f"values from {frames[env].min():g} to {frames[env].max():g}"
    raise blame(ValueError(reason.format(values)), env)


def check_buffer(stage: TemporalStage, frames: int, space: Box) -> None:
    """Refuse a stage that would keep too many frames."""
    factors = {"stored frames": frames, "values a frame": math.prod(space.shape)}
    check_size(f"The buffer of {type(stage).__name__}", factors, 4)


def require_unit(user: str, space: Box) -> None:
    """Refuse frames that a stage which clamps at 1 would saturate."""
    if not within_unit(space):
        low, high = value_range(space)
        raise ValueError(
            f"{user} needs frames in [0, 1], but these lie in [{low:g}, {high:g}]. "
            "Put Rescale(low, high) before it, or use FrameDifference or StepForward."
        )
