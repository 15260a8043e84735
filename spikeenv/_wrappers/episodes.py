"""Plays a game by its EpisodeRules and keeps its true score."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from spikeenv._core.aliases import Env, Info, Step
from spikeenv._core.arguments import one_of
from spikeenv._frames.rules import EpisodeRules
from spikeenv._wrappers.base import InnerWrapper, wrappers_of

_OPENING_ATTEMPTS = 10
# The joystick's radius and angle, and the button.
_CONTINUOUS_BUTTONS = {"NOOP": np.zeros(3, np.float32), "FIRE": np.array([0, 0, 1], np.float32)}


@dataclass(slots=True)
class _Progress:
    score: float = 0.0
    length: int = 0
    lives: int = 0
    paused: bool = False  # a life was lost, and the next reset carries on
    last_action: int = -1
    repeats: int = 0


class Episodes(InnerWrapper):
    """Applies `rules`. It goes by `info["lives"]` and the env's `get_action_meanings()`."""

    def __init__(self, env: Env, rules: EpisodeRules, fire_steps: int) -> None:
        super().__init__(env)
        meanings = _action_meanings(env)
        index = {meaning: action for action, meaning in enumerate(meanings or ())}
        buttons: Mapping[str, Any] = _CONTINUOUS_BUTTONS if _is_continuous_atari(env) else index
        for name in ("noop_max", "fire", "unstick_after", "actions"):
            if getattr(rules, name) and not (buttons if name in ("noop_max", "fire") else index):
                raise ValueError(
                    f"EpisodeRules({name}=...) needs discrete actions with known meanings, as "
                    f"Atari games have, and this env has none. Leave {name} out."
                )
        self._rules, self._noop, self._fire = rules, buttons.get("NOOP"), buttons.get("FIRE")
        self._serve = [self._fire] * fire_steps if rules.fire and self._fire is not None else []
        self._unstick_after = rules.unstick_after if self._fire is not None else None
        self._offered = [index[one_of("Each of actions", m, index)] for m in rules.actions or ()]
        if self._offered:
            self.action_space = Discrete(len(self._offered))
        self.action_meanings = tuple(rules.actions) if rules.actions else meanings
        self._random = np.random.default_rng()
        self._progress = _Progress()
        self._latest: tuple[Any, Info] = (None, {})

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        if seed is not None:
            self._random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1,)))
        finished: Info = {}
        if self._progress.paused and seed is None:
            self._progress.paused, self._progress.repeats = False, 0
            if self._survives(self._serve):
                return self._latest
            finished = {"game": self._game()}
        for attempt in range(_OPENING_ATTEMPTS + 1):
            self._latest = self.env.reset(seed=None if attempt else seed, options=options)
            self._progress = _Progress(lives=int(self._latest[1].get("lives", 0)))
            # A game too short for any opening is handed over as it starts.
            opening = [] if attempt == _OPENING_ATTEMPTS else self._opening()
            if not opening or self._survives(opening):
                break
        return self._latest[0], {**self._latest[1], **finished}

    def _opening(self) -> list[Any]:
        if self._noop is None or not self._rules.noop_max:
            return self._serve
        return [self._noop] * int(self._random.integers(self._rules.noop_max + 1)) + self._serve

    def _survives(self, actions: list[Any]) -> bool:
        """Play hidden steps, and say whether the game goes on."""
        return not any(any(self._hidden_step(action)[2:4]) for action in actions)

    def _hidden_step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._latest, progress = (observation, info), self._progress
        progress.score, progress.length = progress.score + float(reward), progress.length + 1
        progress.lives = int(info.get("lives", 0))
        return observation, float(reward), bool(terminated), bool(truncated), info

    def step(self, action: Any) -> Step:
        if self._offered:
            action = self._offered[action]
        if self._unstick_after:
            action = self._unstuck(action, self._unstick_after)
        observation, reward, terminated, truncated, info = self.env.step(action)
        progress, reward = self._progress, float(reward)
        progress.score += reward
        progress.length += 1
        terminated, truncated = bool(terminated), bool(truncated)
        over = terminated or truncated
        if (progress.lives or "lives" in info) and self._lost_a_life(info):
            if self._rules.life_loss != "ignore":
                terminated, over = True, over or self._rules.life_loss == "restart"
                progress.paused, self._latest = not over, (observation, info)
            for press in self._serve if self._rules.life_loss == "ignore" else ():
                if not over:
                    observation, extra, terminated, truncated, info = self._hidden_step(press)
                    reward, over = reward + extra, terminated or truncated
        if over:
            info = {**info, "game": self._game()}
        return observation, reward, terminated, truncated, info

    def _lost_a_life(self, info: Info) -> bool:
        had, self._progress.lives = self._progress.lives, int(info.get("lives", 0))
        # Some games show 0 lives for a few frames before they end; their end is the last loss.
        return 0 < self._progress.lives < had

    def _unstuck(self, action: int, limit: int) -> int | None:
        progress = self._progress
        progress.repeats = progress.repeats + 1 if action == progress.last_action else 1
        progress.last_action = int(action)
        if progress.repeats <= limit:
            return action
        progress.repeats = 0
        return self._fire

    def _game(self) -> Info:
        return {"score": self._progress.score, "length": self._progress.length}

    def state(self) -> Info:
        """All that the rules remember."""
        return {"progress": asdict(self._progress), "random": self._random.bit_generator.state}

    def restore(self, state: Info, latest: tuple[Any, Info]) -> None:
        """Go back to a `state`, once the game beneath has been brought back to `latest`."""
        self._progress, self._latest = _Progress(**state["progress"]), latest
        self._random.bit_generator.state = state["random"]


def has_own_actions(env: Env) -> bool:
    """Whether no wrapper has changed what the actions of the env at the bottom mean."""
    return env.action_space == env.unwrapped.action_space and not any(
        isinstance(wrapper, gymnasium.ActionWrapper)
        and not isinstance(wrapper, gymnasium.wrappers.StickyAction)
        for wrapper in wrappers_of(env)
    )


def _is_continuous_atari(env: Env) -> bool:
    base = env.unwrapped
    return hasattr(base, "ale") and getattr(base, "continuous", False) and has_own_actions(env)


def _action_meanings(env: Env) -> tuple[str, ...] | None:
    base = env.unwrapped
    if not (has_own_actions(env) and isinstance(env.action_space, Discrete)):
        return None
    return tuple(base.get_action_meanings()) if hasattr(base, "get_action_meanings") else None
