"""Saves a game as the moment before its last reset and the actions since.

ALE's own snapshots lose the held sticky action, and in Qbert and Tetris more. A reset clears all
that they lose, so playing the episode again from there is exact, and it needs no knowledge of
wrappers such as TimeLimit either.
"""

import copy
import zlib
from typing import Any

from gymnasium import spaces

from spikeenv._core.aliases import Env, Info, Step
from spikeenv._frames.atari.emulator import Emulator
from spikeenv._frames.wrappers import InnerWrapper, wrappers_of

_CARRY_STATE_ACROSS_RESETS = ("NormalizeObservation", "NormalizeReward", "Autoreset")
CUT_SHORT = (
    "A call on this env was cut short, by Ctrl-C or an error, so its game cannot be saved. Keep "
    "your last checkpoint; a reset(seed=...) makes the env saveable again."
)


class Journal(InnerWrapper):
    """Notes the resets and actions of `env`, if replaying them would bring it back."""

    def __init__(self, env: Env, emulator: Emulator | None) -> None:
        super().__init__(env)
        self._emulator = emulator
        self._obstacle = _obstacle(env, emulator)
        self._start: Info = {}
        self._actions: list[Any] = []
        self._steps_begun = 0
        self._observation: Any = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        start: Info = {}
        if self._obstacle is None:
            start = {
                "seed": seed,
                "options": copy.deepcopy(options),
                "random": self.unwrapped.np_random.bit_generator.state,
                "console": self._emulator.snapshot() if self._emulator else None,
            }
        self._observation, info = self.env.reset(seed=seed, options=options)
        self._start, self._actions, self._steps_begun = start, [], 0
        return self._observation, info

    def step(self, action: Any) -> Step:
        self._steps_begun += 1
        result = self.env.step(action)
        if self._obstacle is None:
            self._actions.append(action)
            self._observation = result[0]
        return result

    def state(self) -> Info:
        """What `restore` needs."""
        if self._obstacle is not None:
            raise TypeError(f"This env cannot be saved: {self._obstacle}")
        if self._steps_begun != len(self._actions):
            raise RuntimeError(CUT_SHORT)
        return {**self._start, "actions": list(self._actions), "checksum": self._checksum()}

    def restore(self, state: Info) -> tuple[Any, Info]:
        """Replay the saved episode, unseen by `on_frame`; give its last observation and info."""
        self.unwrapped.np_random.bit_generator.state = state["random"]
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
        for action in state["actions"]:
            observation, _, _, _, info = self.step(action)
        if self._checksum() != state["checksum"]:
            raise RuntimeError(
                "Replaying the saved episode led to another observation than the saved one, so "
                "the env depends on more than np_random and the actions, or has changed since. "
                "Call reset() to go on."
            )
        return observation, info

    def _checksum(self) -> int:
        if self._emulator is not None:
            return zlib.crc32(self._emulator.ram().tobytes())
        flat: Any = spaces.flatten(self.observation_space, self._observation)
        return zlib.crc32(flat.tobytes())


def _obstacle(env: Env, emulator: Emulator | None) -> str | None:
    """Why replaying would not bring `env` back, if it would not."""
    if not env.observation_space.is_np_flattenable:
        return "its observations have no fixed size."
    parts: list[Env] = [w for w in wrappers_of(env) if not isinstance(w, InnerWrapper)]
    for part in parts if emulator else [*parts, env.unwrapped]:
        name = type(part).__name__
        if name in _CARRY_STATE_ACROSS_RESETS:
            return f"{name} carries state across resets. Make the env without it."
        known = type(part).__module__.startswith("gymnasium.")
        if not known and getattr(part, "replayable", False) is not True:
            return (
                f"nothing is known of the state of {name}. If its episodes follow from np_random "
                "and the actions alone, give the class the attribute replayable = True."
            )
    return None
