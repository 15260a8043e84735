"""The envs of a batch, and the calls that can be made on them. Imports no torch."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from ctypes import c_int64
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box

from spikeenv._core.aliases import Array, Env, Info, Step
from spikeenv._envs.batch.table import FRAME_KEYS, entry_type
from spikeenv._frames.observe import OBSERVATION_KEYS, ObserveFrames
from spikeenv._frames.options import FrameOptions
from spikeenv._frames.stack import WrapperStack

IDLE = -1

# For each row that is to act, the name of a Row method and its arguments.
Calls: TypeAlias = Mapping[int, tuple[Any, ...]]
# Told of rows that are done while others are not, which only workers can be.
OnReady: TypeAlias = Callable[[range], None]
# The info of a row that moved, less what is in the table; and that of an episode's end, if the row
# was reset at once.
Outcome: TypeAlias = tuple[Info, Info | None]


class Summary(NamedTuple):
    """What a batch must know of a row."""

    frame_space: Box
    preprocessed_shape: tuple[int, ...]
    action_space: Space[Any]
    action_meanings: tuple[str, ...] | None
    metadata: Info
    render_mode: str | None
    config: Info


class _Moved(NamedTuple):
    info: Info
    reward: float = 0.0
    raw_reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    final: Info | None = None


class Row:
    """One env of a batch. The batch decides when it resets, so a row keeps no state of its own."""

    def __init__(self, frames: ObserveFrames, game: WrapperStack | None = None) -> None:
        self.frames, self._game = frames, game
        frames.lends = True

    def summary(self) -> Summary:
        frames, game = self.frames, self._game
        return Summary(
            frames.frame_space,
            frames.preprocessed_space.shape,
            frames.action_space,
            game.action_meanings if game else None,
            dict(frames.metadata),
            frames.render_mode,
            game.config if game else {},
        )

    def reset(self, seed: int | None = None, options: Info | None = None) -> _Moved:
        return _Moved(self.frames.reset(seed=seed, options=options)[1])

    def step(self, action: Any, reset_at_end: bool) -> _Moved | partial[_Moved]:
        """A game leaves its frames to be made by a later call, since its screens stay put."""
        played = self.frames.play(action)
        if self.frames.reads_emulator:
            return partial(self._observe, played, reset_at_end)
        return self._observe(played, reset_at_end)

    def _observe(self, played: Step, reset_at_end: bool) -> _Moved:
        _, reward, terminated, truncated, info = self.frames.observe(played)
        if reset_at_end and (terminated or truncated):
            info |= {key: info[key].astype(np.float32, "C") for key in FRAME_KEYS}
            first = self.frames.reset()[1]
            return _Moved(first, reward, info["raw_reward"], terminated, truncated, final=info)
        return _Moved(info, reward, info.pop("raw_reward"), terminated, truncated)

    def render(self) -> Any:
        return self.frames.render()

    def state(self) -> Info:
        return self._saveable().state()

    def restore(self, state: Info) -> _Moved:
        return _Moved(self._saveable().restore(state))

    def _saveable(self) -> WrapperStack:
        if self._game is None:
            raise TypeError(
                "A ready vector env cannot be saved. Give BatchedEnvironment an id, or functions "
                "that make the envs."
            )
        return self._game


@dataclass(frozen=True)
class Plan:
    """How to make a row, in this process or another."""

    source: str | Callable[[], Env]
    options: FrameOptions
    need_unit: bool
    spec: EnvSpec | None  # a spawned worker lacks the ids that were registered at run time

    def build(self) -> Row:
        if self.spec is not None:
            gymnasium.registry.setdefault(self.spec.id, self.spec)
        env = self.source if isinstance(self.source, str) else self.source()
        game = WrapperStack(env, self.options, self.need_unit)
        return Row(game.frames, game)


class Rows:
    """Rows that live in this process, by their place in `table`.

    `busy` is kept at the row that is being run, to know whom to blame.
    """

    def __init__(
        self, rows: Mapping[int, Row], table: Array | None = None, busy: c_int64 | None = None
    ) -> None:
        if len({id(row.frames.unwrapped) for row in rows.values()}) < len(rows):
            raise ValueError("Several rows got the same env. The function must make a new one.")
        self._rows, self._busy = rows, c_int64(IDLE) if busy is None else busy
        self.table = np.zeros(len(rows), entry_type(rows[0].frames)) if table is None else table

    def check_usable(self) -> None:
        """Rows of this process always are."""

    def run(self, calls: Calls, on_ready: OnReady | None = None) -> dict[int, Any]:
        """Make each call, and give each row's result: an `Outcome` if it moved."""
        results, busy = {}, self._busy
        try:
            for index, (method, *arguments) in calls.items():
                busy.value = index
                results[index] = getattr(self._rows[index], method)(*arguments)
            # Frames are made only now, together: after each emulator, that code would run cold.
            for index, result in results.items():
                busy.value = index
                moved = result() if isinstance(result, partial) else result
                if isinstance(moved, _Moved):
                    self.table[index] = (*map(moved.info.pop, OBSERVATION_KEYS), *moved[1:-1])
                    results[index] = moved.info, moved.final
        except Exception as error:
            error.add_note(f"Raised by row {busy.value} of the batch.")
            raise
        return results

    def close(self) -> None:
        """Close every env, even if one raises."""
        with ExitStack() as stack:
            for row in self._rows.values():
                stack.callback(row.frames.close)
