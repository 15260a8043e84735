"""The one wrapper that talks to ALE."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NoReturn

import gymnasium
import numpy as np
from ale_py import ALEInterface, ALEState
from ale_py.env import AtariEnv

from spikeenv._core.aliases import Array, Env, Info, Step
from spikeenv._frames.presets import Source
from spikeenv._wrappers.base import InnerWrapper, wrappers_of

# Listed, so that an argument which ALE adds later does not make stored checkpoints look foreign.
_SETTINGS = (
    "game",
    "mode",
    "difficulty",
    "obs_type",
    "repeat_action_probability",
    "full_action_space",
    "continuous",
    "continuous_action_threshold",
    "max_num_frames_per_episode",
    "sound_obs",
)


def atari_of(env: Env) -> AtariEnv | None:
    """The ALE env at the bottom of `env`, unless a subclass has changed how it plays."""
    base = env.unwrapped
    return base if isinstance(base, AtariEnv) and type(base).step is AtariEnv.step else None


def observations_are_wrapped(env: Env) -> bool:
    """Whether a wrapper is known to change what the env at the bottom observes."""
    return env.observation_space != env.unwrapped.observation_space or any(
        isinstance(wrapper, gymnasium.ObservationWrapper) or "MaxAndSkip" in type(wrapper).__name__
        for wrapper in wrappers_of(env)
    )


def _reader(ale: ALEInterface, source: Source | None) -> Callable[[], Array | None]:
    if source == "palette":
        # Only the last two are ever in use, and memory that is used again is still in the cache.
        pair = np.empty((2, 1, *ale.getScreenDims()), np.uint8)
        screens = itertools.cycle([(screen[0], screen) for screen in pair])

        def read_palette() -> Array:
            plane, screen = next(screens)
            ale.getScreen(plane)
            return screen  # type: ignore[no-any-return]

        return read_palette
    if source == "gray":
        return lambda: ale.getScreenGrayscale()[None]
    if source == "rgb":
        return lambda: ale.getScreenRGB().transpose(2, 0, 1)
    return ale.getRAM if source == "ram" else lambda: None


class Emulator(InnerWrapper):
    """Plays the frame skip as `AtariEnv.step` does, and keeps what the pipeline reads.

    `reading` is the `source`, `(C, H, W)` or the RAM, or with `pair` those of the last two frames.
    The env's own observation takes a twentieth of a step to read, so it is None unless `observe`.
    """

    def __init__(
        self,
        atari: AtariEnv,
        *,
        source: Source | None,
        pair: bool,
        observe: bool,
        frameskip: int | None,
        on_frame: Callable[[Array], object] | None,
    ) -> None:
        super().__init__(atari)
        self._atari, self._ale, self._buttons = atari, atari.ale, atari._action_set
        self._pair, self._observe = pair, observe
        self._frameskip = frameskip or atari._frameskip
        self._read = _reader(atari.ale, source)
        self.on_frame = on_frame
        self.reading: Any = None
        self.observation: Any = None

    def insert_beneath(self, env: Env) -> Env:
        """Take the place next to ALE in `env`, so that TimeLimit goes on counting steps."""
        others = [wrapper for wrapper in wrappers_of(env) if not isinstance(wrapper, Emulator)]
        if not others:
            return self
        others[-1].env = self
        return env

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self.observation, info = self._atari.reset(seed=seed, options=options)
        screen = self._read()
        self.reading = (screen, screen) if self._pair else screen
        if self.on_frame is not None:
            self.on_frame(self._ale.getScreenRGB())
        return self.observation, dict(info)

    def step(self, action: Any) -> Step:
        ale, atari, skip = self._ale, self._atari, self._frameskip
        frames = skip if isinstance(skip, int) else int(atari.np_random.integers(*skip))
        button, strength = self._tilt(action) if atari.continuous else (self._buttons[action], 1.0)
        reward, over, read, pair, on_frame = 0.0, False, self._read, self._pair, self.on_frame
        for _ in range(frames):
            # A finished game draws nothing more, but each act still draws a sticky-action number.
            reward += ale.act(button, strength)
            if not over:
                over = ale.game_over()
                if pair:
                    self.reading = (self.reading[1], read())
                if on_frame is not None:
                    on_frame(ale.getScreenRGB())
        if not pair:
            self.reading = read()
        self.observation = atari._get_obs() if self._observe else None
        terminated = over and ale.game_over(with_truncation=False)
        info: Any = atari._get_info()
        return self.observation, reward, terminated, over and ale.game_truncated(), info

    def reading_for(self, observation: Any) -> Any:
        """`reading`, given the observation as it came out of the wrappers above."""
        if observation is not self.observation and not np.array_equal(
            observation, self.observation
        ):
            raise ValueError(
                "A wrapper changes this game's observations, but the preset reads the emulator and "
                "would pass it by. Make it a gymnasium.ObservationWrapper, or wrap the env last in "
                "TransformObservation(env, lambda x: x, None), to have it read as an image."
            )
        return self.reading

    def _tilt(self, action: Any) -> tuple[Any, float]:
        """The button and the strength of a continuous action."""
        atari = self._atari
        radius, angle, fire = action
        dead_zone = atari.continuous_action_threshold
        x, y = (
            int(np.sign(tilt)) if abs(tilt) > dead_zone else 0
            for tilt in (radius * np.cos(angle), radius * np.sin(angle))
        )
        return atari.map_action_idx(x, y, bool(fire > dead_zone)), radius

    def steps_to_press(self) -> int:
        """For how many steps to hold a button so that sticky actions all but never swallow it."""
        sticky = self._ale.getFloat("repeat_action_probability")
        if not 0 < sticky < 1:
            return 1
        return math.ceil(math.log(1e-4, sticky) / int(np.min(self._frameskip)))

    def settings(self) -> Info:
        """What decides which game is played."""
        made_with = self._atari._ezpickle_kwargs
        return {**{name: made_with[name] for name in _SETTINGS}, "frameskip": self._frameskip}

    def ram(self) -> Array:
        """The console's 128 bytes."""
        return self._ale.getRAM()

    def snapshot(self) -> Array:
        """The console and its random state. Exact only if a reset comes next."""
        return np.frombuffer(self._ale.cloneState(include_rng=True).serialize(), np.uint8)

    def restore(self, snapshot: Array) -> None:
        """Go back to a `snapshot`."""
        self._ale.restoreState(ALEState(snapshot.tobytes()))

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A copied or pickled Atari env would start a new game. Use state_dict() and "
            "load_state_dict(), or send env.codec if only the encoding is needed."
        )
