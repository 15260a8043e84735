"""Stacks the wrappers around one env. A step comes out through them in the order they are built."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import gymnasium

from spikeenv._core.aliases import Env, Info
from spikeenv._core.describe import describe
from spikeenv._core.nested import random_states, set_random_states
from spikeenv._frames.observer import Observer
from spikeenv._frames.options import EncoderNeeds, FrameOptions
from spikeenv._frames.presets import Context
from spikeenv._frames.tuned import tuned_preprocess
from spikeenv._wrappers.base import InnerWrapper, find_wrapper, wrappers_of
from spikeenv._wrappers.conform import OLD_API, Conform
from spikeenv._wrappers.emulator import Emulator, atari_of, observations_are_wrapped
from spikeenv._wrappers.episodes import Episodes
from spikeenv._wrappers.ids import make_env
from spikeenv._wrappers.journal import Journal
from spikeenv._wrappers.plain import RepeatAction, ShowFrames

# Wrappers that watch an env and change nothing of its play.
_ONLOOKERS = {
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "HumanRendering",
}


@dataclass(frozen=True)
class Stack:
    """One env inside spikeenv's wrappers, and how its observations become frames.

    Attributes:
        emulator: The one that the observer's pipeline reads in place of observations, if any.
        config: What decides the game and its frames, as plain data.
    """

    env: Episodes
    emulator: Emulator | None
    observer: Observer
    config: Info

    def reading(self, observation: Any) -> Any:
        """What the observer is to get, now that `env` has given `observation`."""
        return observation if self.emulator is None else self.emulator.reading_for(observation)

    def state(self) -> Info:
        """All that is needed to go on with the game from here."""
        return {
            "journal": find_wrapper(self.env, Journal).state(),
            "episodes": self.env.state(),
            "action_space": random_states(self.env.action_space),
        }

    def restore(self, state: Info) -> tuple[Any, Info]:
        """Go back to a `state`, and give the observation and info at which it was taken."""
        latest = find_wrapper(self.env, Journal).restore(state["journal"])
        self.env.restore(state["episodes"], latest)
        set_random_states(self.env.action_space, state["action_space"])
        return latest


def stack_wrappers(
    source: str | Env, options: FrameOptions, needs: EncoderNeeds, known: Iterable[Observer] = ()
) -> Stack:
    """Wrap one env. If one of the `known` observers of the same options fits, it is shared."""
    env = plain_env(source, options)
    rules, atari, wrapped = options.rules, atari_of(env), observations_are_wrapped(env)
    is_atari = hasattr(env.unwrapped, "ale")
    if rules.frameskip and is_atari and (wrapped or atari is None):
        raise ValueError(
            "frameskip cannot replace the skip of an Atari env whose observations are "
            "wrapped. Give the id, or set the skip where you make the env."
        )
    if rules.max_pool and is_atari:
        raise ValueError(
            "max_pool is for envs other than Atari, where the presets 'binary' and 'gray84' join "
            "the last two frames. Use one of those, and leave max_pool out."
        )
    context = Context(
        env.observation_space,
        game=atari._game if atari and not wrapped and not atari.sound_obs else None,
        task=None if wrapped else task_of(env.unwrapped),
        screen=atari.ale.getScreenDims() if atari else (0, 0),
    )
    items = options.items("auto" if needs.is_analog else tuned_for(env))
    fitting = (one for one in known if one.pipeline.context.equals(context) and one.items == items)
    observer = next(fitting, None) or Observer(options, needs, context, items)
    pipeline, emulator = observer.pipeline, None
    if atari is not None:
        emulator = Emulator(
            atari,
            source=pipeline.source,
            pair=pipeline.joins_screens,
            observe=_has_other_wrappers(source, env) or options.keep_raw or pipeline.source is None,
            frameskip=rules.frameskip,
            on_frame=options.on_frame,
        )
        env = emulator.insert_beneath(env)
    config = {
        **_settings(env, emulator),
        "preprocess": _named_as_stored(items, context),
        "temporal": options.temporal_stage,
        "episode": rules,
        "clip_rewards": options.clips_rewards(is_atari),
        "frame_shape": observer.frame_space.shape,
    }
    is_gymnasiums = type(env.unwrapped).__module__.startswith("gymnasium.envs.")
    if emulator is None and (not is_gymnasiums or _has_other_wrappers(source, env)):
        env = Conform(env)
    env = Journal(env, emulator)
    if emulator is None and options.on_frame is not None:
        env = ShowFrames(env, options.on_frame)
    if emulator is None and rules.frameskip:
        env = RepeatAction(env, rules.frameskip, rules.max_pool)
    env = Episodes(env, rules, emulator.steps_to_press() if emulator else 1)
    return Stack(env, emulator if pipeline.source else None, observer, describe(config))


def tuned_for(env: Env) -> Any:
    """The value of `preprocess` that "tuned" stands for, when `env` feeds a spiking encoder."""
    return "auto" if observations_are_wrapped(env) else tuned_preprocess(env)


def _has_other_wrappers(source: str | Env, env: Env) -> bool:
    """Whether it may have wrappers that look at its observations, or change what it gives."""
    has_checker = any(type(w).__name__ == "PassiveEnvChecker" for w in wrappers_of(env))
    return (
        has_checker
        or not isinstance(source, str)
        or bool(env.spec and env.spec.additional_wrappers)
    )


def _named_as_stored(items: tuple[Any, ...], context: Context) -> list[Any]:
    """On Atari screens "auto" is "binary", and either may open what the other stored."""
    reads_screens = context.game is not None and len(context.space.shape or ()) > 1
    return ["binary", *items[1:]] if reads_screens and items[:1] == ("auto",) else list(items)


def plain_env(source: str | Env, options: FrameOptions) -> Env:
    """The plain env that an id or a ready env stands for."""
    if isinstance(source, str):
        return make_env(source, options.render_mode, options.env_kwargs or {})
    if not isinstance(source, gymnasium.Env):
        if any(kind.__module__.startswith("gym.") for kind in type(source).__mro__):
            raise TypeError(OLD_API)
        is_batch = isinstance(source, gymnasium.vector.VectorEnv)
        fix = " Give a vector env to BatchedEnvironment." if is_batch else ""
        raise TypeError(f"env must be an id or a gymnasium.Env, got {source!r}.{fix}")
    if any(isinstance(wrapper, Episodes) for wrapper in wrappers_of(source)):
        raise TypeError("This env already gives spikes. Give its id, or the env beneath it.")
    options.refuse_make_arguments(source.render_mode)
    return source


def task_of(env: object) -> str | None:
    """The name of the classic-control task that `env` is or derives from; or "minatar"."""
    if type(env).__module__ == "minatar.gym":
        return "minatar"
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
