"""Saves a game as the moment before its last reset and the actions since.

ALE's own snapshots lose the held sticky action, and in Qbert and Tetris more. A reset clears all
that they lose, so playing the episode again from there is exact, and it needs no knowledge of
wrappers such as TimeLimit either.
"""

import copy
import sys
import zlib
from contextlib import suppress
from typing import Any

from gymnasium import spaces

from spikeenv._core.aliases import Env, Info, Step
from spikeenv._core.nested import stacked, unstacked
from spikeenv._wrappers.attributes import CarriedState, data_digests, digest
from spikeenv._wrappers.base import InnerWrapper, wrappers_of
from spikeenv._wrappers.emulator import Emulator

_CARRY_STATE_ACROSS_RESETS = ("NormalizeObservation", "NormalizeReward", "Autoreset")
_LONGEST_UNVOUCHED = 100_000  # steps noted of a third-party env, whose episodes may never end
CUT_SHORT = (
    "A call on this env was cut short, by Ctrl-C or an error, so its game cannot be saved. Keep "
    "your last checkpoint; a reset(seed=...) makes the env saveable again."
)


class Journal(InnerWrapper):
    """Notes the resets and actions of `env`, if replaying them would bring it back."""

    def __init__(self, env: Env, emulator: Emulator | None) -> None:
        super().__init__(env)
        self._emulator, self._base = emulator, env.unwrapped
        parts = [*(w for w in wrappers_of(env) if not isinstance(w, InnerWrapper)), env.unwrapped]
        unknown = [part for part in (parts[:-1] if emulator else parts) if not _is_known(part)]
        self._obstacle = _obstacle(parts, unknown)
        self._is_vouched_for = not unknown
        # Also of an env that is vouched for, which may have been saved before it was.
        self._carried = CarriedState([self._base, *unknown])
        self._as_made = {} if emulator or self._obstacle else data_digests(env.unwrapped)
        self._longest = 0 if self._obstacle else _LONGEST_UNVOUCHED if unknown else sys.maxsize
        self._start: Info = {}
        self._actions: list[Any] = []
        self._steps_begun, self._score = 0, 0.0
        self._observation: Any = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        start: Info = {}
        if self._obstacle is None:
            generator = self._base.np_random
            start = {"seed": seed, "options": _copied(options)}
            start["console"] = self._emulator.snapshot() if self._emulator else None
            if self._is_vouched_for:
                start["random"] = generator.bit_generator.state
            else:
                start["carried"] = self._carried.save()
        self._observation, info = self.env.reset(seed=seed, options=options)
        self._start, self._actions, self._steps_begun, self._score = start, [], 0, 0.0
        return self._observation, info

    def step(self, action: Any) -> Step:
        self._steps_begun += 1
        result = self.env.step(action)
        if self._steps_begun <= self._longest:
            self._actions.append(action)
            self._observation = result[0]
            self._score += result[1]  # type: ignore[operator]
        return result

    def state(self) -> Info:
        """What `restore` needs."""
        if self._obstacle is not None:
            raise TypeError(f"This env cannot be saved: {self._obstacle}")
        if self._steps_begun > self._longest:
            raise TypeError(
                f"This env cannot be saved: its episode is over {self._longest:,} steps long. To "
                "keep more actions, give its class the attribute replayable = True."
            )
        if self._steps_begun != len(self._actions):
            raise RuntimeError(CUT_SHORT)
        checks = {"checksum": self._checksum(self._start), "attributes": self._attributes()}
        # As one array, since each array of a checkpoint costs a file in its archive.
        actions = stacked(self.action_space, self._actions) if self._actions else []
        return {**self._start, "actions": actions, **checks}

    def restore(self, state: Info) -> tuple[Any, Info]:
        """Replay the saved episode, unseen by `on_frame`; give its last observation and info."""
        generator = self._base.np_random
        if "random" in state:
            generator.bit_generator.state = state["random"]
        else:
            self._carried.restore(state["carried"])
        if self._emulator is None:
            return self._replay(state)
        self._emulator.restore(state["console"])
        on_frame, self._emulator.on_frame = self._emulator.on_frame, None
        try:
            return self._replay(state)
        finally:
            self._emulator.on_frame = on_frame

    def _replay(self, state: Info) -> tuple[Any, Info]:
        observation, info = self.reset(seed=state["seed"], options=state["options"])
        for action in unstacked(self.action_space, state["actions"]):
            observation, _, _, _, info = self.step(action)
        attributes = self._attributes()
        for name, saved in state.get("attributes", {}).items():
            if attributes.get(name, saved) != saved:
                raise RuntimeError(
                    f"This env has another {name!r} than the saved one had, so it would go on with "
                    "another game. If that is drawn when the env is made, as FrozenLake's map can "
                    "be, draw it once for both. If it does not affect play, as a time of day does "
                    "not, set replayable = True on env.unwrapped or its class, and load again. Or "
                    "call reset() to go on."
                )
        if self._checksum(state) != state["checksum"]:
            raise RuntimeError(
                "Replaying the saved episode led to another observation than the saved one, so "
                "the env depends on more than np_random and the actions, or has changed since. "
                "Call reset() to go on."
            )
        return observation, info

    def _attributes(self) -> dict[str, int]:
        """Digests of the attributes that must be the same after a replay, unless a user vouches."""
        if self._emulator is not None or getattr(self._base, "replayable", None) is True:
            return {}
        now = data_digests(self._base)
        constants = {name: crc for name, crc in now.items() if self._as_made.get(name) == crc}
        return constants | ({} if self._is_vouched_for else self._carried.value_digests())

    def _checksum(self, start: Info) -> int:
        if self._emulator is not None:
            return zlib.crc32(self._emulator.ram().tobytes())
        if "carried" in start:  # nobody had vouched for this env, so more is compared
            return digest([self._observation, self._score, self._carried.generators_digest()])
        # Stored checkpoints hold this one. Gymnasium cannot flatten every space or text.
        with suppress(NotImplementedError, KeyError, IndexError):
            if self.observation_space.is_np_flattenable:
                flat: Any = spaces.flatten(self.observation_space, self._observation)
                return zlib.crc32(flat.tobytes())
        return digest(self._observation)


def _copied(options: Info | None) -> Info | None:
    with suppress(Exception):  # what cannot be copied cannot be saved either, and is refused then
        return options and copy.deepcopy(options)
    return options


def _is_known(part: Env) -> bool:
    """Whether its episodes are known to follow from `np_random` and the actions."""
    is_gymnasiums = type(part).__module__.startswith("gymnasium.")
    return is_gymnasiums or getattr(part, "replayable", None) is True


def _obstacle(parts: list[Env], unknown: list[Env]) -> str | None:
    """Why replaying would not bring an env of these wrappers and base back, if it would not."""
    for name in (type(part).__name__ for part in parts):
        if name in _CARRY_STATE_ACROSS_RESETS:
            return f"{name} carries state across resets. Make the env without it."
    for part in unknown:
        # Atari wrappers often play on in `reset`, and a console's snapshot needs a true one.
        if hasattr(parts[-1], "ale") or getattr(part, "replayable", None) is False:
            return (
                f"{type(part).__name__} may keep state that a replay would lose. If its episodes "
                "follow from np_random and the actions alone, set replayable = True on it."
            )
    return None
