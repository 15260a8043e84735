"""The last layer left of the cut: it turns observations into frames and keys."""

import copy
from types import NoneType
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from spikeenv._core.aliases import Array, Env, Info, Step
from spikeenv._frames.atari.emulator import Emulator
from spikeenv._frames.journal import CUT_SHORT
from spikeenv._frames.options import FrameOptions
from spikeenv._frames.pipeline import Pipeline
from spikeenv._frames.wrappers import InnerWrapper
from spikeenv.temporal import DeltaHistory
from spikeenv.temporal._stage import kept_output

KEY_COUNT = 2**63
# What must be known of an observation to give it out again.
OBSERVATION_KEYS = ("gym_obs", "delta_obs", "spike_key", "first")


class ObserveFrames(InnerWrapper):
    """Observes `delta_obs`, and adds it, `gym_obs`, `spike_key` and `first` to the info."""

    def __init__(
        self,
        env: Env,
        pipeline: Pipeline,
        options: FrameOptions,
        emulator: Emulator | None,
        clip_rewards: bool,
    ) -> None:
        super().__init__(env)
        # A copy, or a user's stage that keeps anything on itself would mix the rows of a batch.
        self._pipeline, self._temporal = pipeline, copy.deepcopy(options.temporal_stage)
        self._emulator = emulator if pipeline.source else None
        # The usual frames stay bools until they are given out, which moves a quarter of the memory.
        self.holds_masks = pipeline.gives_mask and type(self._temporal) in (DeltaHistory, NoneType)
        self.lends = False  # whether the caller makes its own float32 copies of the frames, at once
        self.reads_emulator = self._emulator is not None
        self._keep_raw, self._clip_rewards = options.keep_raw, clip_rewards
        self.preprocessed_space, self._shape = pipeline.space, pipeline.space.shape
        self.observation_space = self.frame_space = options.frame_space(pipeline.space)
        self.step_count = 0
        self._next_key = first_key(None)
        self._finished = True
        self._behind = False  # the game has moved on from the last frame given out
        self._temporal_state: Any = None
        self._reading: Any = None
        self._kept: tuple[Array, ...] = ()  # the last frame, before and after the temporal stage
        self._first: bool | None = None  # whether it began an episode; None before any

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self._behind = True
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._next_key = first_key(seed)
            self.action_space.seed(seed)
        self._finished, self.step_count = True, 0
        info = self._emit(observation, info, first=True)
        self._finished = False
        return info["delta_obs"], info

    def step(self, action: Any) -> Step:
        return self.observe(self.play(action))

    def play(self, action: Any) -> Step:
        """The first half of a step, which moves the game. Give its result to `observe`."""
        if self._finished:
            cause = "no episode has begun" if self._first is None else "the episode has ended"
            raise ResetNeeded(f"Cannot step: {cause}. Call reset() first.")
        self._behind = True
        return self.env.step(action)

    def observe(self, played: Step) -> Step:
        """The second half of a step, which makes the frames."""
        observation, reward, terminated, truncated, info = played
        self._finished = terminated or truncated
        self.step_count += 1
        info = self._emit(observation, info, first=False)
        info["raw_reward"] = reward = float(reward)
        if self._clip_rewards:
            reward = float((reward > 0) - (reward < 0))
        return info["delta_obs"], reward, terminated, truncated, info

    def _emit(self, observation: Any, info: Info, first: bool) -> Info:
        emulator = self._emulator
        if emulator is not None and observation is not emulator.observation:
            _require_unchanged(observation, emulator.observation)
        self._reading = observation if emulator is None else emulator.reading
        frame_of = self._pipeline.mask if self.holds_masks else self._pipeline
        gym_obs = delta_obs = frame_of(self._reading)
        if gym_obs.shape != self._shape:  # the kernels go by the declared one
            raise ValueError(
                f"A preprocessed frame has shape {gym_obs.shape}, but {self._shape} is declared. "
                "Correct the env's observation_space, or the output_space of your stage."
            )
        if self._temporal is not None:
            self._kept = _, delta_obs = gym_obs, self._advance(gym_obs, first)
            if not self.lends:  # users get copies, so that they cannot corrupt a history
                gym_obs, delta_obs = gym_obs.astype(np.float32), delta_obs.astype(np.float32, "C")
        elif self.holds_masks and not self.lends:
            gym_obs = delta_obs = gym_obs.astype(np.float32)
        key = self._next_key
        self._next_key, self._first, self._behind = (key + 1) % KEY_COUNT, first, False
        info = {
            **info,
            "gym_obs": gym_obs,
            "delta_obs": delta_obs,
            "spike_key": key,
            "first": first,
        }
        if self._keep_raw:
            info["raw_obs"] = copy.deepcopy(observation)
        return info

    def _advance(self, frame: Array, first: bool) -> Array:
        stage = self._temporal
        assert stage is not None
        output, self._temporal_state = (
            stage.start(frame) if first else stage.step(frame, self._temporal_state)
        )
        if self.holds_masks:
            return output
        output = kept_output(stage, output)
        if output.shape != self.frame_space.shape:
            raise ValueError(
                f"{stage} gave shape {output.shape}, but its output_space declares "
                f"{self.frame_space.shape}. Make the two agree."
            )
        return output

    def latest(self) -> Info:
        """The `OBSERVATION_KEYS` of the last observation, with frames of their own."""
        if self._first is None:
            raise ResetNeeded("There is no observation yet. Call reset() first.")
        if self._temporal is None:
            frames = [self._pipeline(self._reading)] * 2
        else:
            frames = [frame.astype(np.float32, "C") for frame in self._kept]
        values = (*frames, (self._next_key - 1) % KEY_COUNT, self._first)
        return dict(zip(OBSERVATION_KEYS, values, strict=True))

    def history(self) -> dict[int, Array]:
        """The frames that the delta history has stored."""
        if isinstance(self._temporal, DeltaHistory):
            return self._temporal._slots(self._temporal_state)
        return {}

    def trace(self) -> list[tuple[str, Array]]:
        """Each preprocessing stage's label and output for the last observation."""
        self.latest()
        return list(self._pipeline.trace(self._reading))

    def state(self) -> Info:
        """All that this layer remembers."""
        if self._behind:
            raise RuntimeError(CUT_SHORT)
        return {
            "latest": self.latest(),
            "next_key": self._next_key,
            "step_count": self.step_count,
            "finished": self._finished,
            "temporal": self._history_as(np.float32, self._temporal_state),
        }

    def restore(self, state: Info, observation: Any) -> None:
        """Go back to a `state`, once the game beneath has been brought back to `observation`."""
        self._reading = observation if self._emulator is None else self._emulator.reading
        latest = state["latest"]
        self._kept, self._first = (latest["gym_obs"], latest["delta_obs"]), latest["first"]
        self._next_key, self.step_count = state["next_key"], state["step_count"]
        self._finished, self._behind = state["finished"], False
        self._temporal_state = self._history_as(bool, state["temporal"])

    def _history_as(self, dtype: type, state: Any) -> Any:
        """A saved history is float32, however it is held."""
        if state is None or not self.holds_masks:
            return state
        return state[0], tuple(frame.astype(dtype) for frame in state[1])

    def require_reset(self) -> None:
        """Refuse to step until the next reset or restore."""
        self._finished = self._behind = True


def _require_unchanged(observation: Any, own: Any) -> None:
    if not np.array_equal(observation, own):
        raise ValueError(
            "A wrapper changes this game's observations, but the preset reads the emulator and "
            "would pass it by. Make it a gymnasium.ObservationWrapper, or wrap the env last in "
            "TransformObservation(env, lambda x: x, None), to have it read as an image."
        )


def first_key(seed: int | None) -> int:
    """Keys count up from a hash of the seed, so two seeds' runs all but never meet."""
    sequence = np.random.SeedSequence(seed, spawn_key=(0,))
    return int(sequence.generate_state(1, np.uint64)[0]) % KEY_COUNT
