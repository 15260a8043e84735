"""Stacks the layers around one env. A frame passes through them in the order they are built."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from spikeenv._core.aliases import Env, Info
from spikeenv._core.describe import describe
from spikeenv._frames.atari.emulator import Emulator, atari_of, observations_are_wrapped
from spikeenv._frames.episodes import Episodes
from spikeenv._frames.ids import make_env
from spikeenv._frames.journal import Journal
from spikeenv._frames.observe import ObserveFrames
from spikeenv._frames.options import FrameOptions
from spikeenv._frames.plain import RepeatAction, ShowFrames
from spikeenv._frames.presets import Context
from spikeenv._frames.wrappers import InnerWrapper, wrappers_of

# Wrappers that watch an env and change nothing of its play.
_ONLOOKERS = {
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "HumanRendering",
}


class WrapperStack:
    """One env with all its layers; `frames` is the outermost."""

    def __init__(self, source: str | Env, options: FrameOptions, need_unit: bool) -> None:
        env = _opened(source, options)
        rules, atari, wrapped = options.rules, atari_of(env), observations_are_wrapped(env)
        is_atari = hasattr(env.unwrapped, "ale")
        if rules.frameskip and is_atari and (wrapped or atari is None):
            raise ValueError(
                "frameskip cannot replace the skip of an Atari env whose observations are "
                "wrapped. Give the id, or set the skip where you make the env."
            )
        readable = atari is not None and not wrapped and not atari.sound_obs
        context = Context(
            env.observation_space,
            game=atari._game if atari and readable else None,
            task=None if wrapped else task_of(env.unwrapped),
        )
        screen = atari.ale.getScreenDims() if atari else (0, 0)
        pipeline = options.pipeline(context, screen, need_unit)

        emulator = None
        if atari is not None:
            watched = not isinstance(source, str) or bool(env.spec and env.spec.additional_wrappers)
            watched |= any(type(w).__name__ == "PassiveEnvChecker" for w in wrappers_of(env))
            emulator = Emulator(
                atari,
                source=pipeline.source,
                pair=pipeline.joins_screens,
                observe=watched or options.keep_raw or pipeline.source is None,
                frameskip=rules.frameskip,
                on_frame=options.on_frame,
            )
            env = emulator.insert_beneath(env)
        played = _settings(env, emulator)
        env = self._journal = Journal(env, emulator)
        if emulator is None and options.on_frame is not None:
            env = ShowFrames(env, options.on_frame)
        if emulator is None and rules.frameskip:
            env = RepeatAction(env, rules.frameskip)
        env = self._episodes = Episodes(env, rules, emulator.steps_to_press() if emulator else 1)
        clip_rewards = is_atari if options.clip_rewards is None else options.clip_rewards
        self.frames = ObserveFrames(env, pipeline, options, emulator, clip_rewards)

        self.action_meanings = self._episodes.action_meanings
        screens = context.game is not None and len(context.space.shape or ()) > 1
        items = list(options.preprocess)
        self.config: Info = describe(
            {
                **played,
                "preprocess": ["binary", *items[1:]]
                if screens and items[:1] == ["auto"]
                else items,
                "temporal": options.temporal_stage,
                "episode": rules,
                "clip_rewards": clip_rewards,
                "frame_shape": self.frames.frame_space.shape,
            }
        )

    def state(self) -> Info:
        """Everything needed to go on from here, as plain data and arrays."""
        return {
            "frames": self.frames.state(),
            "journal": self._journal.state(),
            "episodes": self._episodes.state(),
            "action_space": random_states(self.frames.action_space),
        }

    def restore(self, state: Info) -> Info:
        """Go back to a `state`, and give the info of the observation at which it was taken."""
        self.frames.require_reset()
        latest = self._journal.restore(state["journal"])
        self._episodes.restore(state["episodes"], latest)
        self.frames.restore(state["frames"], latest[0])
        set_random_states(self.frames.action_space, state["action_space"])
        return {**latest[1], **self.frames.latest()}


def _opened(source: str | Env, options: FrameOptions) -> Env:
    if isinstance(source, str):
        return make_env(source, options.render_mode, options.env_kwargs or {})
    if not isinstance(source, gymnasium.Env):
        is_batch = isinstance(source, gymnasium.vector.VectorEnv)
        mend = " Give a vector env to BatchedEnvironment." if is_batch else ""
        raise TypeError(f"env must be an id or a gymnasium.Env, got {source!r}.{mend}")
    if any(isinstance(wrapper, ObserveFrames) for wrapper in wrappers_of(source)):
        raise TypeError("This env already gives spikes. Give its id, or the env beneath it.")
    options.refuse_make_arguments(source.render_mode)
    return source


def task_of(env: object) -> str | None:
    """The name of the classic-control task that `env` is or derives from."""
    for kind in type(env).__mro__:
        package, _, task = kind.__module__.rpartition(".")
        if package == "gymnasium.envs.classic_control":
            return task
    return None


def _settings(env: Env, emulator: Emulator | None) -> Info:
    """What decides which game `env` plays."""
    spec = env.unwrapped.spec
    kwargs = {k: v for k, v in (spec.kwargs if spec else {}).items() if k != "render_mode"}
    return {
        "env": spec.id if spec else type(env.unwrapped).__name__,
        "env_kwargs": emulator.settings() if emulator else kwargs,
        "wrappers": [
            {"type": type(wrapper).__name__, **getattr(wrapper, "_saved_kwargs", {})}
            for wrapper in wrappers_of(env)
            if not isinstance(wrapper, InnerWrapper) and type(wrapper).__name__ not in _ONLOOKERS
        ],
    }


def _generators(space: Space[Any]) -> Iterator[np.random.Generator]:
    yield space.np_random
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space.spaces:
            yield from _generators(part)


def random_states(space: Space[Any]) -> list[Any]:
    """The state that decides what `space.sample()` gives next."""
    return [generator.bit_generator.state for generator in _generators(space)]


def set_random_states(space: Space[Any], states: list[Any]) -> None:
    """Go back to `random_states`."""
    for generator, state in zip(_generators(space), states, strict=True):
        generator.bit_generator.state = state
