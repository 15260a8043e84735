"""The outermost wrapper left of the cut: it turns observations into frames and keys."""

import copy
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from spikeenv._core.aliases import Array, Info, Step
from spikeenv._frames.options import FrameOptions
from spikeenv._frames.pipeline import Pipeline
from spikeenv._frames.watch import Watch
from spikeenv._wrappers.base import InnerWrapper
from spikeenv._wrappers.emulator import Emulator
from spikeenv._wrappers.episodes import Episodes
from spikeenv._wrappers.journal import CUT_SHORT

KEY_COUNT = 2**63
# What must be known of an observation to give it out again.
OBSERVATION_KEYS = ("gym_obs", "delta_obs", "spike_key", "first")


class ObserveFrames(InnerWrapper):
    """Observes `delta_obs`, and adds it, `gym_obs`, `spike_key` and `first` to the info.

    A temporal stage's state may hold these frames: copy them before they reach a user.

    Attributes:
        config: What decides the game and its frames, as plain data.
        reading: What the pipeline last read: the observation, or what the emulator gave.
        watch: If set, it is shown the first observations.
    """

    def __init__(
        self,
        env: Episodes,
        pipeline: Pipeline,
        options: FrameOptions,
        emulator: Emulator | None,
        config: Info,
    ) -> None:
        super().__init__(env)
        self.pipeline, self.config, self.action_meanings = pipeline, config, env.action_meanings
        self.observation_space = self.frame_space = options.frame_space(pipeline.space)
        self.temporal = options.temporal_runner(pipeline.space, self.frame_space)
        self.given_temporal = options.temporal_stage  # as the user wrote it: not bound
        self.reading: Any = None
        self.watch: Watch | None = None
        self.step_count = 0
        self._emulator = emulator if pipeline.source else None
        self.keeps_raw, self._clip_rewards = options.keep_raw, config["clip_rewards"]
        self._next_key = first_key(None)
        self._finished = True
        self._in_mid_call = False  # the game has moved on from the last frame given out
        self._last_frames: tuple[Array, ...] = ()  # unless `reading` gives them again
        self._first: bool | None = None  # whether they began an episode; None before any

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self._in_mid_call = True
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._next_key = first_key(seed)
            self.action_space.seed(seed)
        self._finished, self.step_count = True, 0
        info = self._observe(observation, info, first=True)
        self._finished = False
        return info["delta_obs"], info

    def step(self, action: Any) -> Step:
        if self._finished:
            cause = "no episode has begun" if self._first is None else "the episode has ended"
            raise ResetNeeded(f"Cannot step: {cause}. Call reset() first.")
        self._in_mid_call = True
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._finished = terminated or truncated
        self.step_count += 1
        info = self._observe(observation, info, first=False)
        info["raw_reward"] = reward = float(reward)
        if self._clip_rewards:
            reward = float((reward > 0) - (reward < 0))
        return info["delta_obs"], reward, terminated, truncated, info

    def move_without_frames(self, action: Any, reset_instead: bool) -> Step:
        """What the env beneath gives, for a batch that makes many rows' frames in one call.

        It uses up a key. There must be no emulator to read and no temporal stage.
        """
        self._in_mid_call = True
        if reset_instead:
            observation, info = self.env.reset()
            result: Step = (observation, 0.0, False, False, info)
            self.step_count = 0
        else:
            result = self.env.step(action)
            self.step_count += 1
        self.reading, self._finished, self._last_frames = result[0], result[2] or result[3], ()
        self._next_key = (self._next_key + 1) % KEY_COUNT
        self._first, self._in_mid_call = reset_instead, False
        return result

    def _observe(self, observation: Any, info: Info, first: bool) -> Info:
        """From what the emulator and the episode rules gave, up to the cut."""
        emulator = self._emulator
        self.reading = observation if emulator is None else emulator.reading_for(observation)
        frame = self.pipeline.apply(self.reading)
        if self.watch is not None and self.watch.report is None:
            self.watch.see(observation, frame, first and self.temporal is not None)
        output = frame if self.temporal is None else self.temporal.advance(frame, first)
        self._last_frames = (frame, output) if self.temporal else ()
        key = self._next_key
        self._next_key, self._first, self._in_mid_call = (key + 1) % KEY_COUNT, first, False
        info = {**info, "gym_obs": frame, "delta_obs": output, "spike_key": key, "first": first}
        if self.keeps_raw:
            info["raw_obs"] = copy.deepcopy(observation)
        return info

    def latest(self) -> Info:
        """The `OBSERVATION_KEYS` of the last observation, with frames of their own."""
        if self._first is None:
            raise ResetNeeded("There is no observation yet. Call reset() first.")
        frames = [frame.copy() for frame in self._last_frames]
        frames = frames or [self.pipeline.apply(self.reading)] * 2
        values = (*frames, (self._next_key - 1) % KEY_COUNT, self._first)
        return dict(zip(OBSERVATION_KEYS, values, strict=True))

    def trace(self) -> list[tuple[str, Array]]:
        """Each preprocessing stage's label and output for the last observation."""
        self.latest()
        return list(self.pipeline.trace(self.reading))

    def state(self) -> Info:
        """All that this wrapper remembers."""
        if self._in_mid_call:
            raise RuntimeError(CUT_SHORT)
        return {
            "latest": self.latest(),
            "next_key": self._next_key,
            "step_count": self.step_count,
            "finished": self._finished,
            "temporal": self.temporal and self.temporal.state,
        }

    def restore(self, state: Info, observation: Any) -> None:
        """Go back to a `state`, once the game beneath has been brought back to `observation`."""
        self.reading = observation if self._emulator is None else self._emulator.reading
        latest = state["latest"]
        self._last_frames, self._first = (latest["gym_obs"], latest["delta_obs"]), latest["first"]
        self._next_key, self.step_count = state["next_key"], state["step_count"]
        self._finished, self._in_mid_call = state["finished"], False
        if self.temporal is not None:
            self.temporal.state = state["temporal"]

    def require_reset(self) -> None:
        """Refuse to step until the next reset or restore."""
        self._finished = self._in_mid_call = True


def first_key(seed: int | None) -> int:
    """Keys count up from a hash of the seed, so two seeds' runs all but never meet."""
    sequence = np.random.SeedSequence(seed, spawn_key=(0,))
    return int(sequence.generate_state(1, np.uint64)[0]) % KEY_COUNT
