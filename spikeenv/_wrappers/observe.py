"""The wrapper that gives one env's frames and keys, as a batch of one."""

import copy
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from spikeenv._core.aliases import Array, Info, Step
from spikeenv._frames.observer import KEY_COUNT
from spikeenv._frames.options import FrameOptions
from spikeenv._wrappers.base import InnerWrapper
from spikeenv._wrappers.journal import CUT_SHORT
from spikeenv._wrappers.stack import Stack

# What must be known of an observation to give it out again.
OBSERVATION_KEYS = ("gym_obs", "delta_obs", "spike_key", "first")
_FIRST = {True: np.array([True]), False: np.array([False])}


class ObserveFrames(InnerWrapper):
    """Observes `delta_obs`, and adds all `OBSERVATION_KEYS` to the info.

    Attributes:
        config: What decides the game and its frames, as plain data.
        reading: What the pipeline last read: the observation, or what the emulator gave.
        given_temporal: The temporal stage as the user wrote it, not bound.
    """

    def __init__(self, stack: Stack, options: FrameOptions) -> None:
        super().__init__(stack.env)
        self._stack, self.observer, self.config = stack, stack.observer, stack.config
        self.pipeline, self.temporal = self.observer.pipeline, self.observer.temporal
        self.observation_space = self.observer.frame_space
        self.given_temporal = options.temporal_stage
        self.reading: Any = None
        self.step_count = 0
        self._keep_raw, self._clip_rewards = options.keep_raw, self.config["clip_rewards"]
        self._finished = True
        self._in_mid_call = False  # the game has moved on from the last frame given out
        self._last_output: Array | None = None  # unless `reading` gives it again
        self._first: bool | None = None  # whether it began an episode; None before any

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self._in_mid_call = True
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self.observer.seed(0, seed)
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

    def _observe(self, observation: Any, info: Info, first: bool) -> Info:
        self.reading = self._stack.reading(observation)
        frames, outputs, keys = self.observer.observe([self.reading], _FIRST[first])
        frame = output = frames[0]
        self._last_output = None
        if outputs is not frames:
            output = outputs[0]
            self._last_output = output.copy()  # the user may write to it
        self._first, self._in_mid_call, key = first, False, keys.item()
        info = {**info, "gym_obs": frame, "delta_obs": output, "spike_key": key, "first": first}
        if self._keep_raw:
            info["raw_obs"] = copy.deepcopy(observation)
        return info

    def latest(self) -> Info:
        """The `OBSERVATION_KEYS` of the last observation, with frames of their own."""
        if self._first is None:
            raise ResetNeeded("There is no observation yet. Call reset() first.")
        frame = self.pipeline.apply([self.reading])[0]
        frames = frame, frame if self._last_output is None else self._last_output.copy()
        key = (self.observer.state(0)["next_key"] - 1) % KEY_COUNT
        return dict(zip(OBSERVATION_KEYS, (*frames, key, self._first), strict=True))

    def state(self) -> Info:
        """All that is needed to go on from here."""
        if self._in_mid_call:
            raise RuntimeError(CUT_SHORT)
        own = {"latest": self.latest(), "step_count": self.step_count, "finished": self._finished}
        if self.observer.carry:  # the frame no longer shows them
            own["inputs"] = self.observer.inputs
        return {"frames": own | self.observer.state(0), **self._stack.state()}

    def restore(self, state: Info) -> Info:
        """Go back to a `state`, and give the info of the observation at which it was taken."""
        self._finished = self._in_mid_call = True
        observation, info = self._stack.restore(state)
        own, latest = state["frames"], state["frames"]["latest"]
        self.observer.restore(0, own)
        self.observer.inputs = own.get("inputs", latest["delta_obs"][None])
        self.reading = self._stack.reading(observation)
        self._last_output, self._first = latest["delta_obs"], latest["first"]
        self.step_count, self._finished = own["step_count"], own["finished"]
        self._in_mid_call = False
        return {**info, **self.latest()}
