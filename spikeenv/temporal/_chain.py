"""The `temporal` argument: a list of temporal stages, stateless stages and functions."""

import inspect
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array
from spikeenv._core.arguments import is_list
from spikeenv._core.blame import blame
from spikeenv._core.config_lists import from_omegaconf
from spikeenv._core.spaces import float_frames, output_of, within_unit
from spikeenv.preprocess import Stage
from spikeenv.preprocess._adapters import CheckUnit, Function, bound_for_batches
from spikeenv.preprocess._value_map import Traced, ValueMap, origins, traced
from spikeenv.temporal._stage import BatchStage, OneByOne, State, TemporalStage, for_batches


@dataclass(frozen=True)
class Chain:
    """A list that was given as `temporal`. Stored files know it by this name."""

    stages: tuple[Any, ...]


Temporal: TypeAlias = TemporalStage | Chain | None


def stages_of(temporal: Temporal) -> tuple[Any, ...]:
    """The temporal stages, stateless stages and functions in `temporal`."""
    return temporal.stages if isinstance(temporal, Chain) else (temporal,) if temporal else ()


@dataclass(frozen=True)
class Stateless(BatchStage):
    """A bound preprocessing stage among temporal ones."""

    stage: Stage

    def _new_state(self, count: int, shape: tuple[int, ...]) -> State:
        return ()

    def _advance(self, frames: Array, first: Array, state: State) -> Array:
        try:
            return np.array(self.stage.apply(frames), np.float32, order="C")
        except Exception as error:
            for env in range(len(frames)):
                try:
                    self.stage.apply(frames[env : env + 1])
                except Exception:
                    raise blame(error, env) from error.__cause__
            raise

    def value_map(self, space: Box) -> ValueMap | None:
        return self.stage.value_map(space)


class BoundChain(BatchStage):
    """`temporal` for frames from one space. Each step's output is the next one's input.

    A function declares no range. Where what follows needs [0, 1], as the encoder may with
    `need_unit`, that is checked frame by frame.

    Attributes:
        steps, spaces: The steps, and the space before each and after the last.
    """

    def __init__(self, temporal: Temporal, space: Box, need_unit: bool = False) -> None:
        self.steps: list[BatchStage] = []
        self.spaces, self._is_list = [space], isinstance(temporal, Chain)
        has_function = False
        for item in stages_of(temporal):
            if isinstance(item, TemporalStage):
                if has_function and not _accepts(item, self.spaces[-1]):
                    self._add_stateless(CheckUnit(in_temporal=True))
                self.spaces.append(float_frames(output_of(item, self.spaces[-1])))
                self.steps.append(for_batches(item, self.spaces[-1].shape))
            elif isinstance(item, Stage):
                self._add_stateless(item)
            else:
                self._add_stateless(Function(item, in_temporal=True))
                has_function = True
        if has_function and need_unit and not within_unit(self.spaces[-1]):
            self._add_stateless(CheckUnit(in_temporal=True))

    def _add_stateless(self, stage: Stage) -> None:
        bound, space = bound_for_batches(stage, self.spaces[-1], in_temporal=True)
        # A callable object may keep frames on itself, so each env gets a copy.
        is_object = isinstance(stage, Function) and not inspect.isfunction(stage.function)
        self.steps.append(OneByOne(Stateless(bound)) if is_object else Stateless(bound))
        self.spaces.append(float_frames(space))

    @cached_property
    def traced(self) -> list[Traced]:
        """What each step does to values."""
        return traced(self.steps, self.spaces)

    def origins(self) -> Array | None:
        """For each flat output, the flat place of the input that it is made from, if known."""
        return origins(self.traced, math.prod(self.spaces[0].shape))

    def _new_state(self, count: int, shape: tuple[int, ...]) -> State:
        inputs = zip(self.steps, self.spaces, strict=False)
        return tuple(step._new_state(count, space.shape) for step, space in inputs)

    def _advance(self, frames: Array, first: Array, state: State) -> Array:
        for step, own in zip(self.steps, state, strict=True):
            frames = step._advance(frames, first, own)
        return frames

    def _save(self, state: State, env: int) -> Any:
        saved = [step._save(own, env) for step, own in zip(self.steps, state, strict=True)]
        return saved if self._is_list else saved[0]

    def _load(self, state: State, env: int, own: Any) -> None:
        for step, *states in zip(self.steps, state, own if self._is_list else [own], strict=True):
            step._load(states[0], env, states[1])


def _accepts(stage: TemporalStage, space: Box) -> bool:
    try:
        output_of(stage, space)
    except ValueError:
        return False
    return True


def as_temporal(temporal: object) -> Temporal:
    """The `temporal` argument as one stage, or None."""
    if isinstance(temporal, Chain):
        return temporal
    for item in (items := flat_items(temporal)):
        if isinstance(item, type) or not callable(item):
            fix = " A preset goes in preprocess=." if isinstance(item, str) else ""
            raise TypeError(
                "temporal must be an instance of a TemporalStage, such as FrameStack(4), or a list "
                f"of them, of stateless stages and of functions, got {item!r}.{fix}"
            )
    if len(items) == 1 and isinstance(items[0], TemporalStage):
        return items[0]
    return Chain(items) if items else None


def flat_items(given: object) -> tuple[Any, ...]:
    """What the nested lists of `preprocess` or `temporal` hold, less each None."""
    given = from_omegaconf(given)
    if is_list(given):
        return tuple(item for part in given for item in flat_items(part))
    if hasattr(given, "encode") and callable(given):
        raise TypeError(f"{given} is an encoder. Give it as encoder=.")
    return () if given is None else (given,)
